"""Tiles on 6x6 mosaics of a data set: our merge against the `sahi` package's, and the cost.

python -m benchmarks.slicing CONFIG [KEY=VALUE ...]

The config names one narrow checkpoint and a data set. A tile is the size of its largest image.
"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import ppdet_eval
from benchmarks.forward import bare_seconds
from benchmarks.timing import seconds_of, tool
from ppdet_eval.arrays import Floats, Ints
from ppdet_eval.boxes import Detections
from ppdet_eval.config import load_config
from ppdet_eval.config.loading import parse_override
from ppdet_eval.data.dataset import Dataset, load_dataset
from ppdet_eval.data.pixels import load_pixels
from ppdet_eval.detectors.tiling import merge_tiles, tile_boxes
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.models.checkpoint import parse_checkpoint
from ppdet_eval.models.discovery import find_models
from tests.workloads import save_checkpoint, source_at, widened, write_mosaics

TiledImage = tuple[list[Floats], Ints]  # each tile's rows, and the tiles


def detect_tiles(path: str, settings: dict[str, Any], mosaics: Dataset) -> list[TiledImage]:
    config = load_config(path, settings | {"slice.size": None})
    source = source_at(Path(str(config.weights)), config, mosaics.classes)
    tiled = []
    with closing(source.load(Workspace())) as detector, ThreadPoolExecutor(2) as threads:
        for image in mosaics.images.values():
            pixels = load_pixels(image)
            tiles = tile_boxes(pixels.shape[:2], settings["slice.size"], config.slice.overlap)
            crops = (
                [source.preprocessing.resize(pixels[y0:y1, x0:x1])] for x0, y0, x1, y1 in tiles
            )
            tiled.append(([found.rows for (found,) in threads.map(detector.detect, crops)], tiles))
    return tiled


def merged_by_sahi(rows_of_tiles: list[Floats], tiles: Ints, method: str, metric: str) -> Floats:
    from sahi.postprocess import combine
    from sahi.prediction import ObjectPrediction

    predictions = [
        ObjectPrediction(
            [x0 + left, y0 + top, x1 + left, y1 + top], int(label), str(label), score=score
        )
        for rows, (left, top, _, _) in zip(rows_of_tiles, tiles.tolist(), strict=True)
        for label, score, x0, y0, x1, y1 in rows.tolist()
    ]
    merge = getattr(combine, f"{method}Postprocess")(0.5, metric, class_agnostic=False)
    return np.array([[p.category.id, p.score.value, *p.bbox.to_xyxy()] for p in merge(predictions)])


def map_of(rows_of_images: list[Floats], mosaics: Dataset) -> float:
    metric = ppdet_eval.DetectionMAP(len(mosaics.classes))
    metric.update_from_columns(Detections.from_images(rows_of_images), mosaics.truth, mosaics.sizes)
    return metric.get_mAP() or 0


def main(path: str, overrides: list[str], scratch: Path) -> None:
    given = {key: value for each in overrides for key, value in parse_override(each).items()}
    config = load_config(path, given)
    singles = load_dataset(config, needs_images=True)
    quiet: dict[str, Any] = {"output_dir": str(scratch / "output"), "report": False, "store": False}
    print(f"single images: {ppdet_eval.test(path, **given | quiet).mAP:.2%}")

    settings = given | quiet | write_mosaics(singles, scratch / "mosaics")
    mosaics = load_dataset(load_config(path, settings), needs_images=True)
    tiled = detect_tiles(path, settings, mosaics)
    print(f"our merge: {map_of([merge_tiles(*each) for each in tiled], mosaics):.2%}")
    for method in ("GreedyNMM", "NMM", "NMS"):
        for metric in ("IOS", "IOU"):
            rows = [merged_by_sahi(*each, method, metric) for each in tiled]
            print(f"sahi, {method} by {metric}: {map_of(rows, mosaics):.2%}")

    narrow = parse_checkpoint(find_models([str(config.weights)])[0].path.read_bytes())
    for name, tensors, count in (("as given", narrow, 12), ("full size", widened(narrow), 3)):
        settings |= write_mosaics(singles, scratch / name, count)
        settings["weights"] = save_checkpoint(tensors, scratch / f"{name}.pdparams")
        options = [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]
        passes = count * len(tiled[0][1])
        # Half of the bare passes go before and half after, so that drift cancels.
        bare = bare_seconds(tensors, passes // 2)
        whole = seconds_of([*tool("test", *options), f"-c{path}"])
        bare += bare_seconds(tensors, passes // 2)
        print(f"{name}: {whole:.1f} s, {passes} bare passes {bare:.1f} s: {whole / bare:.2f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], sys.argv[2:], Path(temporary))
