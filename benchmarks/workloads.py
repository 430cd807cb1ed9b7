"""The data sets and checkpoints that only the benchmarks run on."""

import io
import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from ppdet_eval.models.yolov3.recognition import Tensor, recognise
from sample.draw import NAMES, write_dataset
from tests.workloads import ROOT, save_checkpoint


def drawn_data_set(folder: Path, images: int) -> list[str]:
    """Beetles like the sample's, but others. Returns the settings that point at them."""
    write_dataset(folder, images, seed=images)
    return _settings_for(folder)


def _settings_for(folder: Path) -> list[str]:
    places = {"dataset.images": "images", "dataset.annotations": "annotations/xmls"}
    places["output_dir"] = "output"
    return [*(f"{key}={folder / p}" for key, p in places.items()), f"classes=[{','.join(NAMES)}]"]


def save_variations(tensors: dict[str, Tensor], count: int, folder: Path) -> Path:
    """Checkpoints that differ just enough to be computed one by one."""
    for number in range(count):
        nudged = {key: tensor * np.float32(1 + number / 1e6) for key, tensor in tensors.items()}
        save_checkpoint(nudged, folder / f"{number}.pdparams")
    return folder


def untrained(tensors: dict[str, Tensor], classes: int) -> dict[str, Tensor]:
    """With new output layers, whose every box passes the thresholds."""
    random, fresh = np.random.default_rng(0), dict(tensors)
    for conv in recognise(tensors).outputs:
        kernel, bias = conv.tensor_keys()
        shape = 3 * (5 + classes), *tensors[kernel].shape[1:]
        fresh[kernel] = random.normal(0, 0.01, shape).astype(np.float32)
        fresh[bias] = np.zeros(shape[0], np.float32)
    return fresh


def copied_data_set(folder: Path, images: int, size: tuple[int, int] | None = None) -> list[str]:
    """The sample's images, over and over, each with a comment that makes its bytes its own."""
    originals = []
    for path in sorted((ROOT / "sample/val/images").iterdir())[:images]:
        data = io.BytesIO(path.read_bytes())
        if size:
            Image.open(path).resize(size).save(data := io.BytesIO(), "JPEG", quality=92)
        xml = (ROOT / f"sample/val/annotations/xmls/{path.stem}.xml").read_bytes()
        originals.append((data.getvalue(), xml))
    for part in ("images", "annotations/xmls"):
        (folder / part).mkdir(parents=True)
    for number, (jpeg, xml) in zip(range(images), itertools.cycle(originals)):
        comment = b"\xff\xfe\x00\x0a%08d" % number
        (folder / f"images/{number:06}.jpeg").write_bytes(jpeg[:2] + comment + jpeg[2:])
        (folder / f"annotations/xmls/{number:06}.xml").write_bytes(xml)
    return [*_settings_for(folder), "dataset.size_mismatch=rescale"]
