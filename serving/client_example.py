"""Draw some images from a served model, and have it classify and redraw them.

python serving/client_example.py [HOST:PORT]
"""

import sys

import numpy as np

from tf_lifelong import Client


def main(address: str = "127.0.0.1:8500") -> None:
    """Print what the model makes of its own images."""
    with Client(address) as client:
        samples = client.generate(8, seed=0)
        encoding = client.encode(samples.x)
        redrawn = client.decode(*encoding.latents, version=encoding.version)
    print(f"version {encoding.version}")
    errors = np.abs(redrawn.x.astype(int) - samples.x).mean(axis=(1, 2, 3))
    for drawn, seen, error in zip(samples.label, encoding.label, errors, strict=True):
        print(f"drawn as {drawn}, classified as {seen}, redrawn within {error:.1f} of 255")


if __name__ == "__main__":
    main(*sys.argv[1:])
