"""The same as `tf-lifelong export`.

python export/export_model.py RUN --out DIR [--int8] [--encoder-only]
"""

import sys

from tf_lifelong.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
