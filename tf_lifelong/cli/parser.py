"""The commands and their options."""

import argparse
from argparse import ArgumentParser
from typing import Any, NoReturn

_SOURCE = (
    "an image folder, a CSV file of labels, a zip archive, an .npz file, a TFDS name, "
    "sample:mnist or sample:fashion"
)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


class _ShowVersion(argparse.Action):
    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # Slow enough to show in `--help`.

        print("tf-lifelong", version("tf-lifelong"))
        parser.exit()


def build_parser() -> ArgumentParser:
    """Return the parser of `tf-lifelong`."""
    root = _Parser(
        prog="tf-lifelong",
        description="Learn image tasks one after another, keep no old images, and do not forget.",
        epilog=f"A SOURCE is {_SOURCE}. NAME=SOURCE names its task.",
    )
    root.add_argument("--version", action=_ShowVersion, nargs=0, help="show the release, and exit")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add in (
        *(_train, _learn, _check, _classify, _info, _rename, _merge, _forget, _rollback),
        *(_evaluate, _encode, _generate),
        *(_reconstruct, _interpolate, _traverse, _report, _export, _serve),
    ):
        name = add.__name__.lstrip("_")
        add(
            commands.add_parser(name, help=add.__doc__, description=add.__doc__, allow_abbrev=False)
        )
    return root


def _train(parser: ArgumentParser) -> None:
    """Learn a stream of tasks; by default the two bundled samples."""
    add = parser.add_argument
    add("config", nargs="?", metavar="CONFIG.yaml", help="settings, which the options override")
    add("--task", dest="tasks", action="append", metavar="SOURCE", help=f"{_SOURCE}; repeatable")
    add("--out", metavar="RUN", help="the run folder (default: under runs/, named by the settings)")
    add("--method", help="vaegan, triplet, finetune, ewc, vae-replay, gan-replay or joint")
    add("--split", type=int, metavar="N", help="cut the one source into N tasks, by class")
    add("--dirichlet", type=float, metavar="ALPHA", help="cut it by Dirichlet shares instead")
    add("--shape", metavar="HxWxC", help="the shape to draw (default: from the sources)")
    add(
        "--backbone",
        metavar="NAME",
        help="auto (default), none, dinov2-small, resnet18, hf://ORG/NAME or a folder",
    )
    add(
        "--no-generator",
        dest="generator",
        action="store_false",
        default=None,
        help="only classify and embed, in a fraction of the time",
    )
    _add_learning(parser)


def _learn(parser: ArgumentParser) -> None:
    """Add one task to a run, without the old data."""
    add = parser.add_argument
    add("run", metavar="RUN")
    add("source", metavar="SOURCE", help=_SOURCE)
    add("--test", action="append", default=[], metavar="SOURCE", help="an old task's test images")
    add("--accept-forgetting", action="store_true", help="keep an update that fails the check")
    _add_learning(parser)


def _check(parser: ArgumentParser) -> None:
    """Show what training would see in a source, and every bad file."""
    add = parser.add_argument
    add("source", metavar="SOURCE", help=_SOURCE)
    add(
        "--sheet", metavar="FILE.png", help="draw some images of each class, as the model gets them"
    )
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--run", metavar="RUN", help="fit the images to this run's model")
    target.add_argument("--shape", metavar="HxWxC", help="as in train")
    add("--backbone", metavar="NAME", help="as in train; none checks for a model without one")
    _add_settings(parser)


def _classify(parser: ArgumentParser) -> None:
    """Write a CSV table of each image's label, its probability, and whether it is unknown."""
    _add_run(parser)
    parser.add_argument("source", metavar="SOURCE", help=f"an image file, or {_SOURCE}")
    parser.add_argument("--out", metavar="FILE.csv", help="(default: standard output)")
    _add_reading(parser)


def _info(parser: ArgumentParser) -> None:
    """Show what a model knows, how well, and its history."""
    _add_run(parser)
    parser.add_argument("--json", action="store_true")


def _rename(parser: ArgumentParser) -> None:
    """Give a class or a task another name, in a new version."""
    for name in ("run", "old", "new"):
        parser.add_argument(name, metavar=name.upper())
    parser.add_argument("--task", action="store_true", help="rename a task, not a class")


def _merge(parser: ArgumentParser) -> None:
    """Make several classes one, in a new version."""
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("classes", nargs="+", metavar="CLASS")
    parser.add_argument("--into", required=True, metavar="NAME", help="a new name or a known class")


def _forget(parser: ArgumentParser) -> None:
    """Remove a class or a task, in a new version."""
    parser.add_argument("run", metavar="RUN")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--class", dest="label", metavar="NAME")
    what.add_argument("--task", metavar="NAME")
    parser.add_argument(
        "--erase",
        action="store_true",
        help="also delete, for good, the versions, logs and outputs in RUN that hold it",
    )


def _rollback(parser: ArgumentParser) -> None:
    """Write an earlier version's content again, as a new version."""
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("number", type=_natural, metavar="N")


def _evaluate(parser: ArgumentParser) -> None:
    """Score a model on real test images."""
    _add_run(parser)
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help=_SOURCE)
    add("--json", action="store_true", help="print every score as JSON")
    add("--sample-accuracy", action="store_true", help="test a classifier trained on samples")
    _add_judging(parser)


def _encode(parser: ArgumentParser) -> None:
    """Embed and classify every image of a source."""
    _add_run(parser)
    parser.add_argument("source", metavar="SOURCE", help=f"an image file, or {_SOURCE}")
    parser.add_argument("--out", required=True, metavar="FILE.npz|FILE.csv")
    _add_reading(parser)


def _generate(parser: ArgumentParser) -> None:
    """Generate images of any task and class that the model has learned."""
    _add_run(parser)
    add = parser.add_argument
    add("-n", type=int, default=64, help="how many images (default: %(default)s)")
    add("--task", metavar="NAME")
    add("--label", metavar="NAME")
    add("--seed", type=_natural, metavar="S", help="(default: new images each time)")
    add("--out", required=True, metavar="FILE.npz|GRID.png|FOLDER")


def _reconstruct(parser: ArgumentParser) -> None:
    """Redraw images from their latents."""
    _add_run(parser)
    parser.add_argument("source", metavar="SOURCE", help=f"an image file, or {_SOURCE}")
    parser.add_argument("-n", type=_natural, help="only the first n (default: all; 16 in a .png)")
    _add_picture(parser)


def _interpolate(parser: ArgumentParser) -> None:
    """Morph one image into another, through z, class and task."""
    _add_run(parser)
    parser.add_argument("images", nargs=2, metavar="IMAGE", help="a file, or SOURCE#INDEX")
    parser.add_argument("--steps", type=int, default=10)
    _add_picture(parser)


def _traverse(parser: ArgumentParser) -> None:
    """Move one coordinate of an image's z from -3 to 3."""
    _add_run(parser)
    add = parser.add_argument
    add("image", metavar="IMAGE", help="a file, or SOURCE#INDEX")
    add("--latent", type=int, action="append", help="repeatable (default: the 8 most informative)")
    add("--steps", type=int, default=10)
    _add_picture(parser)


def _report(parser: ArgumentParser) -> None:
    """Write a self-contained HTML page about a run."""
    _add_run(parser)
    add = parser.add_argument
    add(
        "sources", nargs="*", metavar="SOURCE", help="real images to score, and to show on the page"
    )
    add("--out", metavar="FILE.html", help="(default: RUN/report.html)")
    add("--compare", metavar="RUN", help="a run whose latent map to draw beside this one's")
    _add_judging(parser)


def _export(parser: ArgumentParser) -> None:
    """Write a SavedModel and ONNX files."""
    _add_run(parser)
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--int8", action="store_true", help="quantise the ONNX encoder")
    parser.add_argument("--encoder-only", action="store_true", help="leave the generator out")


def _serve(parser: ArgumentParser) -> None:
    """Serve an export over TF-Serving's gRPC protocol."""
    parser.add_argument("directory", metavar="DIR")
    parser.add_argument("--port", type=_natural, default=8500, help="(default: %(default)s)")
    parser.add_argument("--host", default="127.0.0.1", help="(default: %(default)s)")


def _add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--version", type=int, metavar="N", help="(default: the newest)")


def _add_learning(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--preset", help="fast, standard or best")
    add("--labels", metavar="N[,N...]|none", help="keep this many labels in each task")
    add("--classes", metavar="shared|new", help="what bare integer labels of a later source mean")
    add("--accept-labels", action="store_true", help="learn labels that contradict the model")
    add("--seed", type=int, metavar="S")
    _add_settings(parser)


def _add_settings(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="any setting"
    )
    _add_reading(parser)


def _add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--skip-bad", action="store_true", default=None, help="go on without unreadable files")
    add("--value-range", nargs=2, type=float, metavar=("BLACK", "WHITE"), help="of the pixels")
    add("--tfds-dir", metavar="DIR", help="where TFDS keeps its datasets")


def _add_judging(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--features",
        metavar="NETWORK",
        help="judge generation by classifier, inception or FILE.onnx",
    )
    add("--samples", type=_natural, default=10_000, help="the most images for it in each task")
    _add_reading(parser)


def _add_picture(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="FILE.png|FILE.npz")
    _add_reading(parser)


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0; got {text!r}")
    return int(text)
