"""Small files and short calls that many tests share."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

import numpy as np
import pytest
from PIL import Image

import ppdet_eval
from ppdet_eval.models.yolov3.wiring import IMAGE, Conv, UpsampleConcat, wire
from tests.bright_spots import BrightSpots
from tests.workloads import save_checkpoint

ROOT = Path(__file__).resolve().parent.parent

SAVED = [
    ["a.1", [[0, 0.9, 10, 10, 50, 50], [1, 0.8, 60, 20, 90, 70], [0, 0.95, 70, 0, 90, 15]]],
    ["a.2", [[0, 0.05, 20, 20, 60, 60]]],
]
PETS_MAP = pytest.approx((7 / 12 + 1) / 2)  # the cats rank miss, hit, hit; the dog is found
LABELS = {"classes": ["cat", "dog"], "dataset.annotations": "xmls", "report": False}
SCORE = LABELS | {"predictions": "saved.json"}
# Paddle in this process is the quickest way through a tiny network.
TEST = LABELS | {
    "weights": "run",
    "dataset.images": "images",
    "reader.size": [64, 64],
    "reader.workers": 0,
    "engine": "paddle",
    "threads": 1,
    "metric.iou_threshold": 0.05,  # which random weights can reach
}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def score(changes=()):
    return ppdet_eval.score(**SCORE | dict(changes))


def sweep(changes=()):
    return ppdet_eval.test(**TEST | dict(changes))


def refusal(function, *arguments, **keywords):
    with pytest.raises(ppdet_eval.InputError) as caught:
        function(*arguments, **keywords)
    return str(caught.value)


def options(settings):
    """The same settings, for the command line."""
    return ["-o", *(f"{key}={json.dumps(value, default=str)}" for key, value in settings.items())]


def tool(name, settings):
    return [sys.executable, str(ROOT / f"tools/{name}.py"), *options(settings)]


def python(code, *arguments):
    return [sys.executable, "-c", f"import sys; sys.path[0] = {str(ROOT)!r}\n{code}", *arguments]


def execute(command, env=(), timeout=120, **keywords):
    keywords |= {"capture_output": True, "encoding": "utf-8", "timeout": timeout}
    done = subprocess.run(command, env=os.environ | dict(env), **keywords)
    assert "Traceback" not in done.stderr
    return Outcome(done.returncode, done.stdout, done.stderr)


def xml(*objects, size=(100, 80)):
    """Each object is a name, four corners, and perhaps a `difficult` flag."""
    lines = ["<annotation>", "<filename>x.jpg</filename>"]
    lines.append("<size><width>{}</width><height>{}</height></size>".format(*size))
    for name, xmin, ymin, xmax, ymax, *difficult in objects:
        lines += [
            f"<object><name>{escape(name)}</name><difficult>{sum(difficult)}</difficult>",
            f"<bndbox><xmin>{xmin}</xmin><ymin>{ymin}</ymin>",
            f"<xmax>{xmax}</xmax><ymax>{ymax}</ymax></bndbox></object>",
        ]
    return "\n".join([*lines, "</annotation>"])


def write(path, content, encoding="utf-8"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def write_json(path, value):
    return write(path, json.dumps(value, ensure_ascii=False))


def read_json(path):
    return json.loads(Path(path).read_bytes())


def edit(path, old, new):
    text = Path(path).read_text("utf-8")
    assert old in text
    write(path, text.replace(old, new))


def noise(seed=0, size=(100, 80)):
    return np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8)


def write_image(path, seed=0, size=(100, 80), **keywords):
    Image.fromarray(noise(seed, size)).save(write(path, b""), **keywords)


def files_under(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def tiny_tensors(seed=0, classes=2, naming="paddledetection_2", depths=(1,) * 5, narrowing=16):
    """Random weights for a YOLOv3 with few blocks and few channels."""
    random, widths, tensors = np.random.default_rng(seed), {IMAGE: 3}, {}
    for step in wire(depths):
        inputs = [widths[source] for source in step.sources]
        widths[step.name] = sum(inputs) if isinstance(step, UpsampleConcat) else inputs[0]
        if isinstance(step, Conv):
            width = widths[step.name] = step.full_width // narrowing or 3 * (5 + classes)
            kernel, *vectors = step.tensor_keys(naming)
            shape = width, inputs[0], step.kernel, step.kernel
            tensors[kernel] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
            for place, key in enumerate(vectors):
                is_factor = not step.is_output and place in (0, 3)
                tensors[key] = random.uniform(-0.3, 0.3, width) + is_factor
    return {key: tensor.astype(np.float32) for key, tensor in tensors.items()}


def save_tiny_checkpoint(path, **keywords):
    return save_checkpoint(tiny_tensors(**keywords), Path(path))


SPOTS = {"classes": ["spot"], "dataset.images": "spots", "dataset.annotations": "spots"}
SPOTS |= {"report": False}


def bright_spots(name, min_area=0):
    return BrightSpots(path=Path(name), digest=str(min_area), min_area=min_area)


def write_spots(name, boxes, size=(100, 80)):
    """A black image with white boxes, whose corners are inclusive, and its labels."""
    pixels = np.zeros((*size[::-1], 3), np.uint8)
    for xmin, ymin, xmax, ymax in boxes:
        pixels[ymin : ymax + 1, xmin : xmax + 1] = 255
    Image.fromarray(pixels).save(write(f"spots/{name}.png", b""))
    write(f"spots/{name}.xml", xml(*(("spot", *box) for box in boxes), size=size))


def share_matched(theirs, ours):
    """Of the rows of a reference in the layout of infer.json. `ours` are by the image's name.

    OpenCV's cubic resizing rounds a few pixels otherwise from one processor to the next.
    """
    matched = []
    for name, rows in theirs:
        gaps = np.abs(np.reshape(rows, (-1, 1, 6)) - np.reshape(ours[name], (-1, 6)))
        matched += (gaps <= [0, 1e-3, 0.1, 0.1, 0.1, 0.1]).all(axis=2).any(axis=1).tolist()
    return np.mean(matched)


def copy_ppdet(python, checkout):
    asked = "import importlib.util as u; print(u.find_spec('ppdet').submodule_search_locations[0])"
    shutil.copytree(execute([python, "-c", asked]).out.strip(), Path(checkout, "ppdet"))
