"""Train on a stream of tasks; the same as `tf-lifelong train`."""

import sys

from tf_lifelong.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
