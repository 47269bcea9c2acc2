"""`python -m tf_lifelong`."""

import sys

from tf_lifelong.cli import main

sys.exit(main())
