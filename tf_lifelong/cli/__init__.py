"""The command line. Results go to stdout; progress, notes and errors go to stderr."""

import logging
import sys
from collections.abc import Sequence

from tf_lifelong.cli.parser import build_parser
from tf_lifelong.errors import LifelongError

_INTERRUPTED = 130
_TRAINING = ("train", "learn", "forget")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = build_parser().parse_args(arguments)
    # Imported only now, so that --help and a mistyped option answer at once.
    from tf_lifelong.cli import commands, process

    process.tune_process(training=options.command in _TRAINING)
    logger, handler = logging.getLogger("tf_lifelong"), logging.StreamHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        return getattr(commands, options.command)(options) or 0
    except LifelongError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        resumable = options.command in _TRAINING
        print("\nInterrupted." + resumable * " The same command will resume.", file=sys.stderr)
        return _INTERRUPTED
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
