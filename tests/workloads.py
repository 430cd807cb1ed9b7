"""Labels, predictions, checkpoints and mosaics to run the commands on."""

import itertools
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ppdet_eval.arrays import run_slices
from ppdet_eval.boxes import Detections
from ppdet_eval.config.schema import Config
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.data.export import infer_json
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.data.pixels import load_pixels
from ppdet_eval.detectors.base import ModelSource
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.models.checkpoint import parse_checkpoint
from ppdet_eval.models.discovery import find_models
from ppdet_eval.models.routes import choose_route
from ppdet_eval.models.yolov3.recognition import Tensor, recognise
from sample.draw import voc_xml
from tests.simulation import SIDE, World

ROOT = Path(__file__).resolve().parent.parent
SAMPLE_CHECKPOINT = ROOT / "sample/checkpoints/epoch_25.pdparams"


def write_scoring_files(folder: Path, world: World, sets: dict[str, Detections]) -> list[str]:
    """Labels and predictions. Returns the settings that point at them."""
    names = [f"{number:06}" for number in range(len(world.sizes))]
    classes = [f"class{label}" for label in range(world.class_count)]
    for part in ("xmls", "predictions"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    labels = np.column_stack([world.truth.label, world.truth.box]).astype(int)
    parts = run_slices(np.bincount(world.truth.image, minlength=len(names)))
    for name, rows in zip(names, parts, strict=True):
        xml = voc_xml(f"{name}.jpg", (SIDE, SIDE), labels[rows].tolist(), classes)
        (folder / "xmls" / f"{name}.xml").write_bytes(xml)
    for name, detections in sets.items():
        (folder / "predictions" / f"{name}.json").write_bytes(infer_json(names, detections))
    (folder / "classes.txt").write_text("\n".join(classes))
    places = {"dataset.annotations": "xmls", "predictions": "predictions", "classes": "classes.txt"}
    return [f"{key}={folder / place}" for key, place in places.items()]


def source_at(path: Path, config: Config, classes: list[str] | None = None) -> ModelSource:
    """Of a model that needs neither an image nor a process to choose its route."""
    (model,) = find_models([str(path)])
    classes = classes or model.read_classes() or []
    return choose_route(
        model, model.read_digest(), config, classes, ImageInfo("", 0, 0), Workspace()
    )


def sample_tensors() -> dict[str, Tensor]:
    return parse_checkpoint(SAMPLE_CHECKPOINT.read_bytes())


def widened(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A full-size network that computes what a narrow one does.

    Each channel is there several times, and whatever reads it takes an equal share of each copy.
    """
    network = recognise(tensors)
    wide: dict[str, Tensor] = {}
    for position, conv in enumerate(network.convolutions):
        kernel, *vectors = (network.tensors[key] for key in conv.tensor_keys())
        if position == 0:
            copies = conv.full_width // len(kernel)
        else:
            kernel = np.repeat(kernel / np.float32(copies), copies, axis=1)
        parts = [part.repeat(1 if conv.is_output else copies, 0) for part in (kernel, *vectors)]
        wide.update(zip(conv.tensor_keys(), parts, strict=True))
    return wide


def save_checkpoint(tensors: dict[str, Tensor], path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(tensors, protocol=4))
    return path


def write_mosaics(dataset: Dataset, folder: Path, count: int = 0, side: int = 6) -> dict[str, Any]:
    """Grids of a data set's images, with their labels. Returns the settings that tile them.

    Each image is used once, unless `count` asks for more mosaics than that makes.
    """
    width, height = dataset.sizes.max(axis=0).astype(int).tolist()
    random, cells = np.random.default_rng(0), side * side
    count = count or max(len(dataset.names) // cells, 1)
    order = itertools.chain(
        range(len(dataset.names)), random.integers(len(dataset.names), size=count * cells)
    )
    folder.mkdir(parents=True)
    for number in range(count):
        mosaic, labels = Image.new("RGB", (side * width, side * height)), []
        for cell, index in enumerate(itertools.islice(order, cells)):
            corner = cell % side * width, cell // side * height
            mosaic.paste(Image.fromarray(load_pixels(dataset.images[dataset.names[index]])), corner)
            truth = dataset.truth[dataset.truth.image == index]
            labels += np.column_stack([truth.label, truth.box + corner * 2]).astype(int).tolist()
        mosaic.save(folder / f"{number}.jpg", quality=95)
        xml = voc_xml(f"{number}.jpg", mosaic.size, labels, dataset.classes)
        (folder / f"{number}.xml").write_bytes(xml)
    places = {
        "dataset.images": str(folder),
        "dataset.annotations": str(folder),
        "dataset.list": None,
    }
    return {**places, "slice.size": [height, width]}
