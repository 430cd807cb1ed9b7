"""Generated labels and predictions in the formats of other tools."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from ppdet_eval.boxes import Detections
from tests.simulation import SIDE, World


def write_other_formats(folder: Path, world: World, found: Detections) -> None:
    """The folders `labelme`, `yolo` and `per_image`, with the names of `write_scoring_files`."""
    for part in ("labelme", "yolo", "per_image"):
        (folder / part).mkdir()
    blank = io.BytesIO()
    Image.new("1", (SIDE, SIDE)).save(blank, "PNG")
    for image in range(len(world.sizes)):
        name, truth = f"{image:06}", world.truth[world.truth.image == image]
        shapes = [
            {"label": f"class{label}", "shape_type": "rectangle", "points": [box[:2], box[2:]]}
            for label, box in zip(truth.label, truth.box.tolist(), strict=True)
        ]
        labelme = {"shapes": shapes, "imageWidth": SIDE, "imageHeight": SIDE}
        (folder / f"labelme/{name}.json").write_text(json.dumps(labelme))

        low, high = truth.box[:, :2] / SIDE, truth.box[:, 2:] / SIDE
        rows = np.column_stack([truth.label, (low + high) / 2, high - low])
        np.savetxt(folder / f"yolo/{name}.txt", rows, "%g")
        (folder / f"yolo/{name}.png").write_bytes(blank.getvalue())

        here = found[found.image == image]
        rows = np.column_stack([here.label, here.score, here.box])
        np.savetxt(folder / f"per_image/{name}.txt", rows, "class%d %g %g %g %g %g")
