"""A detector of one random convolution, exported in the way that PaddleDetection exports."""

import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import yaml

from ppdet_eval.graph.framework import nn, paddle

STEPS = [
    {"type": "Resize", "target_size": [64, 64], "keep_ratio": False, "interp": 1},
    {"type": "NormalizeImage", "mean": [0.5] * 3, "std": [0.25] * 3, "is_scale": True},
    {"type": "Permute"},
]
OWN_NMS = {
    "score_threshold": 0.3,
    "nms_top_k": 50,
    "keep_top_k": 20,
    "nms_threshold": 0.6,
    "normalized": True,
}


class TinyDetector(nn.Layer):
    """`ending` says what it returns; `forward` lists them."""

    def __init__(self, seed, class_count, ending):
        super().__init__()
        self.conv, self.ending = nn.Conv2D(3, 4 + class_count, 8, stride=8), ending
        weights = np.random.default_rng(seed).normal(0, 0.1, self.conv.weight.shape)
        self.conv.weight.set_value(weights.astype(np.float32))

    def forward(self, image, scale_factor):
        values = nn.functional.sigmoid(self.conv(image)).flatten(2)
        corners, sizes = values[:, :2] * 40, values[:, 2:4] * 16 + 8
        boxes = paddle.concat([corners, corners + sizes], axis=1).transpose([0, 2, 1])
        scores = values[:, 4:]
        if self.ending == "yolo":
            head = paddle.concat([self.conv(image), self.conv(image)[:, :1]], axis=1)
            sizes = (64 / scale_factor).astype("int32")
            boxes, scores = paddle.vision.ops.yolo_box(head, sizes, [9, 9], 2, 0.005, 8)
            return boxes, scores
        if self.ending == "unscaled boxes":
            return boxes, scores
        if self.ending == "joined":
            return paddle.concat([boxes, scores.transpose([0, 2, 1])], axis=2)
        boxes = boxes / scale_factor.flip(1).tile([1, 2]).unsqueeze(1)
        if self.ending == "boxes":
            return boxes, scores
        if self.ending == "sums":
            return boxes.sum(), scores.sum()
        if self.ending == "rows":  # as DETR gives them
            labels = scores.argmax(axis=1).astype("float32").unsqueeze(2)
            rows = paddle.concat([labels, scores.max(axis=1).unsqueeze(2), boxes], axis=2)
            return rows.reshape([-1, 6]), paddle.ones_like(labels).sum([1, 2]).astype("int32")
        if self.ending == "matrix nms":
            rows, _, counts = paddle._C_ops.matrix_nms(
                boxes, scores, 0.3, 50, 20, 0.3, False, 2.0, -1, True
            )
            return rows, counts
        rows, _, counts = paddle._C_ops.multiclass_nms3(
            boxes, scores, None, *OWN_NMS.values(), 1.0, 1 if self.ending == "background" else -1
        )
        if self.ending == "nms and masks":  # as R-CNN, it goes on after its NMS
            return paddle.abs(rows), counts, rows.unsqueeze(2).tile([1, 1, 5])
        return rows, counts


@cache
def _program_and_params(seed, class_count, ending, side):
    specs = [
        paddle.static.InputSpec([None, 3, side, side], name="image"),
        paddle.static.InputSpec([None, 2], name="scale_factor"),
    ]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = paddle.jit.to_static(
            TinyDetector(seed, class_count, ending), specs, full_graph=True
        )
        used = specs[:1] if ending in ("unscaled boxes", "joined") else specs
        paddle.jit.save(model, f"{folder}/model", used)
        return [Path(folder, f"model.{suffix}").read_bytes() for suffix in ("json", "pdiparams")]


def save_tiny_export(folder, seed=0, classes=("cat", "dog"), ending="nms", side=None, **changes):
    """`side` fixes the input's size, and `changes` replace keys of infer_cfg.yml."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    program, params = _program_and_params(seed, len(classes), ending, side)
    (folder / "model.json").write_bytes(program)
    (folder / "model.pdiparams").write_bytes(params)
    keys = {"mode": "paddle", "metric": "VOC", "arch": "YOLO", "Preprocess": STEPS}
    text = yaml.safe_dump(keys | {"label_list": list(classes)} | changes, sort_keys=False)
    (folder / "infer_cfg.yml").write_text(text)
    return folder
