"""The plain way to predict: a dygraph model, `yolo_box` and NumPy NMS, one image after another.

python -m benchmarks.baseline CHECKPOINT THREADS IMAGE...

It prints its seconds per image. THREADS is 0 for Paddle's default.
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np

from ppdet_eval.arrays import Floats
from ppdet_eval.boxes import iou_table
from ppdet_eval.config.schema import Config
from ppdet_eval.graph.framework import paddle
from ppdet_eval.models.yolov3.layer import YOLOv3
from ppdet_eval.models.yolov3.recognition import recognise

SETTINGS = Config()


def predict(model: YOLOv3, path: str) -> list[list[float]]:
    reader, rules = SETTINGS.reader, SETTINGS.nms
    pixels = np.asarray(cv2.imread(path))[..., ::-1]
    image = (cv2.resize(pixels, reader.size) / 255 - reader.mean) / reader.std
    heads = model(paddle.to_tensor(image.transpose(2, 0, 1)[None], "float32"))
    size, decoded = paddle.to_tensor([pixels.shape[:2]], "int32"), []
    for level, (head, mask) in enumerate(zip(heads, SETTINGS.model.anchor_masks, strict=True)):
        anchors = [side for anchor in mask for side in SETTINGS.model.anchors[anchor]]
        layout = anchors, head.shape[1] // 3 - 5, rules.conf_threshold, 32 >> level
        decoded.append(paddle.vision.ops.yolo_box(head, size, *layout))
    boxes, scores = (paddle.concat(part, axis=1).numpy()[0] for part in zip(*decoded, strict=True))
    rows = [
        [label, column[index], *boxes[index]]
        for label, column in enumerate(scores.T)
        for index in suppress(boxes, column)
    ]
    return sorted(rows, key=lambda row: -row[1])[: rules.keep_top_k]


def suppress(boxes: Floats, scores: Floats) -> list[int]:
    rules, kept = SETTINGS.nms, []
    order = np.argsort(-scores)[: min(rules.nms_top_k, (scores > rules.score_threshold).sum())]
    while len(order):
        kept.append(order[0])
        order = order[iou_table(boxes[order[:1]], boxes[order], 1)[0] <= rules.nms_threshold]
    return kept


def seconds_per_image(checkpoint: Path, paths: list[str]) -> float:
    """Start-up and the first image are not counted, which favours the baseline."""
    state = paddle.load(str(checkpoint), return_numpy=True)
    network = recognise(state)
    model = YOLOv3(network.nodes, network.kernel_shapes)
    model.set_state_dict(state)
    model.eval()
    with paddle.no_grad():
        predict(model, paths[0])
        start = time.perf_counter()
        for path in paths[1:]:
            predict(model, path)
    return (time.perf_counter() - start) / len(paths[1:])


if __name__ == "__main__":
    if threads := int(sys.argv[2]):
        paddle.base.core.set_num_threads(threads)
    print(seconds_per_image(Path(sys.argv[1]), sys.argv[3:]))
