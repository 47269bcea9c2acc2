"""Measure the latency and throughput of `encode` on each route, and what int8 costs.

python -m pipelines.benchmarks.serving RUN SOURCE
"""

import argparse
import multiprocessing
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import tf_lifelong
from tf_lifelong.api.deployment import export
from tf_lifelong.cli.process import tune_process
from tf_lifelong.data.readers import open_source
from tf_lifelong.deploy.folders import ONNX_FILES

Encode = Callable[[np.ndarray], object]

BATCH_SIZE = 64
CALLERS = 4
ROUNDS = 25
SECONDS_PER_TURN = 0.2
SAVED_MODEL, ONNX, INT8, GRPC = "SavedModel", "ONNX, one thread", "ONNX int8, one thread", "gRPC"


def serve_until_told(base_path: Path, parent: Connection) -> None:
    """Send the address of an embedded server, and stop it at the next message."""
    tune_process(training=False)
    from tf_lifelong.deploy.server import Server

    with Server(base_path) as server:
        parent.send(server.address)
        parent.recv()


@contextmanager
def server_process(base_path: Path) -> Iterator[str]:
    """Yield the address of a server that does not share the client's interpreter."""
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=serve_until_told, args=(base_path, theirs))
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        ours.send(None)
        process.join()


def calls_per_second(encode: Encode, images: np.ndarray, callers: int) -> float:
    """Return the rate that some threads reach together, each making one call at a time."""

    def keep_calling(_: int) -> int:
        calls = 0
        while time.perf_counter() - start < SECONDS_PER_TURN:
            encode(images)
            calls += 1
        return calls

    encode(images)
    with ThreadPoolExecutor(callers) as pool:
        start = time.perf_counter()
        return sum(pool.map(keep_calling, range(callers))) / (time.perf_counter() - start)


def measure(routes: dict[str, Encode], images: np.ndarray) -> dict[str, np.ndarray]:
    """Return each route's images per second: singly, in batches, and with several callers."""
    loads = (1, 1), (BATCH_SIZE, 1), (BATCH_SIZE, CALLERS)
    rates = defaultdict(list)
    # The routes take turns, so that a busy moment of the machine does not fall on one of them.
    for _ in range(ROUNDS):
        for name, encode in routes.items():
            rates[name].append([n * calls_per_second(encode, images[:n], k) for n, k in loads])
    return {name: np.median(rounds, axis=0) for name, rounds in rates.items()}


def print_tables(
    rates: dict[str, np.ndarray], size: dict[str, int], accuracy: dict[str, float]
) -> None:
    """Print the measurements, and then the ratios."""
    print(
        f"| Route | Batch 1 (ms) | Batch {BATCH_SIZE} (ms) | Batch {BATCH_SIZE} (images/s) "
        f"| With {CALLERS} callers (images/s) |\n|---|--:|--:|--:|--:|"
    )
    for name, (single, batched, parallel) in rates.items():
        latencies = f"{1000 / single:.3f} | {1000 * BATCH_SIZE / batched:.2f}"
        print(f"| {name} | {latencies} | {batched:,.0f} | {parallel:,.0f} |")
    onnx, grpc = (rates[route] / rates[SAVED_MODEL] for route in (ONNX, GRPC))
    print(
        "\n| Comparison | Result |\n|---|--:|\n"
        f"| ONNX against the SavedModel, batch 1 | {onnx[0]:.1f}× faster |\n"
        f"| gRPC against the SavedModel, batch {BATCH_SIZE}, one caller | {grpc[1]:.0%} |\n"
        f"| The same with {CALLERS} callers | {grpc[2]:.0%} |\n"
        f"| int8 encoder against float32 | {size[ONNX] / size[INT8]:.1f}× smaller |\n"
        f"| Accuracy of int8 and of float32 | {accuracy[INT8]:.2%} and {accuracy[ONNX]:.2%} |"
    )


def benchmark(run: Path, source: str, scratch: Path) -> None:
    """Export a run into `scratch` and measure every route."""
    tune_process(training=False)
    model = tf_lifelong.load(run)
    import tensorflow as tf

    from tf_lifelong.deploy.client import Client
    from tf_lifelong.deploy.exporting.onnx_files import OnnxFiles

    task = open_source(source).load_test(model.preprocessing)
    images, labels = task.test.images(), model.catalog.class_ids(task.class_names, task.test.labels)
    if not (known := labels >= 0).any():
        raise tf_lifelong.LifelongError(f"{source} has no class that the model knows.")
    saved_model, float32 = export(model, scratch / "float32", encoder_only=True)
    _, int8 = export(model, scratch / "int8", int8=True, encoder_only=True)
    folders = {ONNX: float32, INT8: int8}
    size = {name: (each / ONNX_FILES["encode"]).stat().st_size for name, each in folders.items()}
    files = {name: OnnxFiles(folder, threads=1) for name, folder in folders.items()}
    accuracy = {}
    for name, each in files.items():
        batches = np.split(images, range(BATCH_SIZE, len(images), BATCH_SIZE))
        probs = np.vstack([each.run("encode", {"image": x})["class_probs"] for x in batches])
        accuracy[name] = np.mean((probs.argmax(axis=1) == labels)[known])

    loaded = tf.saved_model.load(str(saved_model))
    signature = loaded.signatures["encode"]
    with server_process(saved_model.parent) as address, Client(address) as client:
        routes: dict[str, Encode] = {
            "Python `Model`": model.encode,
            SAVED_MODEL: lambda x: [y.numpy() for y in signature(image=tf.constant(x)).values()],
            ONNX: lambda x: files[ONNX].run("encode", {"image": x}),
            INT8: lambda x: files[INT8].run("encode", {"image": x}),
            GRPC: client.encode,
        }
        rates = measure(routes, np.resize(images, (BATCH_SIZE, *images.shape[1:])))
    print_tables(rates, size, accuracy)


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("source", help="labelled images of classes that the model knows")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark(arguments.run, arguments.source, Path(scratch))


if __name__ == "__main__":
    main()
