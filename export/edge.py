"""Classify and generate images with onnxruntime, NumPy and Pillow alone.

It needs Python 3.10 and Pillow 12, or newer ones.

python edge.py DIR/onnx/2 classify photo.jpg scan.png
python edge.py DIR/onnx/2 generate out/ -n 8 --label cat
"""

import argparse
import json
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

UNKNOWN_ABOVE = 0.95


def load(path: Path) -> tuple[onnxruntime.InferenceSession, dict[str, Any]]:
    """Return the session of an ONNX file, and the description in its metadata."""
    if not path.is_file():
        raise ValueError(f"There is no {path}.")
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return session, json.loads(session.get_modelmeta().custom_metadata_map["description"])


def classify(folder: Path, files: list[Path]) -> None:
    """Print each file's class, its probability, its task, and whether the image is unknown."""
    session, description = load(folder / "encoder.onnx")
    # The export carries the very module that read the images in training.
    images = runpy.run_path(str(folder / "images.py"))
    preprocessing = images["Preprocessing"].from_dict(description["preprocessing"])
    names = [output.name for output in session.get_outputs()]
    for file in files:
        image = images["read_image"](file, preprocessing)
        rows = session.run(names, {"image": image[None]})
        outputs = {name: row for name, (row,) in zip(names, rows, strict=True)}
        classes = outputs["class_probs"]
        label = description["classes"][classes.argmax()] if len(classes) else ""
        task = description["tasks"][outputs["task_probs"].argmax()]
        columns = [file, label, f"{classes.max(initial=0):.4f}", task]
        if "novelty" in outputs:
            columns.append("unknown" if outputs["novelty"] > UNKNOWN_ABOVE else "known")
        print(*columns, sep="\t")


def generate(
    folder: Path, out: Path, n: int, task: str | None, label: str | None, seed: int | None
) -> None:
    """Write `n` PNG files, and print the class and the task of each."""
    session, description = load(folder / "generator.onnx")
    tasks, classes = description["tasks"], [*description["classes"], ""]  # −1 is unlabelled.
    pairs = [
        (task_id, class_id)
        for task_id, class_id, _ in description["pairs"]
        if task in (None, tasks[task_id]) and label in (None, classes[class_id])
    ]
    if not pairs:
        raise ValueError(
            f"The model draws no such task and class. It has {tasks} and {classes[:-1]}."
        )
    rng = np.random.default_rng(seed)
    _, (_, noise_size) = description["inputs"]["generate"]["noise"]
    out.mkdir(parents=True, exist_ok=True)
    for index, (task_id, class_id) in enumerate(rng.choice(pairs, n)):
        inputs = {
            "noise": rng.standard_normal((1, noise_size), np.float32),
            "class_id": np.array([class_id], np.int32),
            "task_id": np.array([task_id], np.int32),
        }
        (image,) = session.run(["image"], inputs)
        file = out / f"{index:06}.png"
        Image.fromarray(image.squeeze()).save(file)
        print(file, classes[class_id], tasks[task_id], sep="\t")


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="one version's ONNX files: DIR/onnx/<n>")
    commands = parser.add_subparsers(required=True)
    classifying = commands.add_parser("classify", help="name the class and task of image files")
    classifying.add_argument("files", type=Path, nargs="+")
    classifying.set_defaults(command=classify)
    generating = commands.add_parser("generate", help="write generated images to a folder")
    generating.add_argument("out", type=Path)
    generating.add_argument("-n", type=int, default=8, help="how many")
    generating.add_argument("--task")
    generating.add_argument("--label")
    generating.add_argument("--seed", type=int)
    generating.set_defaults(command=generate)
    arguments = vars(parser.parse_args())
    try:
        arguments.pop("command")(**arguments)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
