"""The command line. Results go to stdout; progress, notes and errors go to stderr."""

import logging
import sys
from collections.abc import Sequence

from tf_lifelong.cli.parser import build_parser
from tf_lifelong.errors import LifelongError

_INTERRUPTED, _PIPE_CLOSED = 130, 141
_TRAINING = ("train", "learn", "forget")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = build_parser().parse_args(arguments)
    # Imported only now, so that --help and a mistyped option answer at once.
    from tf_lifelong.cli import process

    process.tune_process(training=options.command in _TRAINING)
    with process.collector_paused():
        from tf_lifelong.cli import commands
    logger, handler = logging.getLogger("tf_lifelong"), logging.StreamHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        status = getattr(commands, options.command)(options) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # A reader such as `head` has seen enough.
        process.discard_stdout()
        return _PIPE_CLOSED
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
