"""Classes that a trace would get wrong, on the sample. The figures are those of plain dygraph."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ppdet_eval
from tests.support import ROOT, edit, files_under, read_json, write
from tests.workloads import sample_tensors, save_checkpoint

CODE = """
import paddle
import paddle.nn.functional as F
import utils.post
from ppdet_eval.models.yolov3.layer import YOLOv3
from ppdet_eval.models.yolov3.wiring import kernel_shapes, wire

ANCHORS = [[116, 90, 156, 198, 373, 326], [30, 61, 62, 45, 59, 119], [10, 13, 16, 30, 33, 23]]
STRIDES = 32, 16, 8
ONE = paddle.to_tensor([1.0])

class Sample(YOLOv3):
    def __init__(self):
        super().__init__(wire(), kernel_shapes(wire(), 4, 36))

    def decoded(self, image):
        size = paddle.shape(image)[2:].astype("int32").unsqueeze(0)
        levels = zip(YOLOv3.forward(self, image), ANCHORS, STRIDES)
        parts = [paddle.vision.ops.yolo_box(h, size, a, 7, 0.005, s) for h, a, s in levels]
        return [paddle.concat(list(each), 1) for each in zip(*parts)]

    def confident_rows(self, image):
        boxes, scores = (each[0] for each in self.decoded(image))
        label, best = scores.argmax(1, keepdim=True).astype("float32"), scores.max(1, keepdim=True)
        return paddle.concat([label, best, boxes], 1)[paddle.nonzero(best[:, 0] > 0.3)[:, 0]]

class NmsIfMany(Sample):
    def forward(self, image):
        rows = self.confident_rows(image)
        if rows.shape[0] <= 1:
            return rows
        rows = rows[rows[:, 1].argsort(descending=True)]
        return rows[paddle.vision.ops.nms(rows[:, 2:], 0.45)]

class PadsIfEmpty(Sample):
    def forward(self, image):
        rows = self.confident_rows(image)
        return rows if rows.shape[0] > 0 else paddle.full([1, 6], -1.0)

class WithHelper(Sample):
    def forward(self, image):
        boxes, scores = self.decoded(image)
        return boxes, utils.post.filtered(scores)

class ModuleTensor(Sample):
    def forward(self, image):
        return super().forward(image / ONE)

class CrashesTheTracer(Sample):
    def forward(self, image):
        return super().forward(paddle.divide(image, ONE))

class CachedGrids(Sample):
    def __init__(self):
        super().__init__()
        self.register_buffer("anchors", paddle.zeros([3, 3, 2]))
        self.grids, self.sizes = [paddle.zeros([1])] * 3, [None] * 3

    def forward(self, image):
        found = []
        for level, head in enumerate(super().forward(image)):
            rows, columns = head.shape[2:]
            head = head.reshape([1, 3, 12, rows, columns]).transpose([0, 1, 3, 4, 2])
            if self.grids[level].shape[:2] != [rows, columns]:
                places = paddle.meshgrid(paddle.arange(rows * 1.0), paddle.arange(columns * 1.0))
                self.grids[level] = paddle.stack(places[::-1], 2)
                self.sizes[level] = self.anchors[level].reshape([3, 1, 1, 2]) / 2
            centre = (F.sigmoid(head[..., :2]) + self.grids[level]) * STRIDES[level]
            half = head[..., 2:4].exp() * self.sizes[level]
            scores = F.sigmoid(head[..., 4:5]) * F.sigmoid(head[..., 5:])
            joined = paddle.concat([centre - half, centre + half, scores], -1)
            found.append(joined.reshape([1, -1, 11]))
        return paddle.concat(found, 1)

class OtherwiseInTheDark(Sample):
    def forward(self, image):
        heads = super().forward(image)
        if isinstance(image, paddle.Tensor) and float(image.mean()) < -0.3:
            return [head + 9 for head in heads]
        return heads
"""
HELPER = """
LOWEST_SCORE = 0.01

def filtered(scores):
    return scores * (scores > LOWEST_SCORE).astype("float32")
"""
SAMPLE = {
    "weights": ROOT / "sample/checkpoints/epoch_25",
    "classes": "Boerner Leconte Linnaeus acuminatus armandi coleoptera linnaeus".split(),  # noqa: SIM905
    "dataset.images": ROOT / "sample/val/images",
    "dataset.annotations": ROOT / "sample/val/annotations/xmls",
    "report": False,
    "metric.resamples": 0,
}


@pytest.fixture(autouse=True)
def classes():
    write("classes.py", CODE)
    write("utils/post.py", HELPER)


def run(name, **changes):
    return ppdet_eval.test(**SAMPLE | {"model.factory": f"classes:{name}"} | changes)


def points(evaluation):
    return round(100 * evaluation.mAP, 2)


@pytest.mark.parametrize(("name", "expected"), [("NmsIfMany", 99.21), ("PadsIfEmpty", 89.28)])
def test_a_branch_on_the_number_of_boxes_is_not_frozen(name, expected):
    evaluation = run(name)
    assert points(evaluation) == expected
    assert "over traced sublayers" in evaluation.best_result.route
    assert any("looks at the data" in note for note in evaluation.notes)


def test_an_edit_to_a_submodule_is_what_runs():
    early = ROOT / "sample/checkpoints/epoch_05"
    assert points(run("WithHelper", weights=early)) == 77.06
    edit("utils/post.py", "0.01", "0.30")
    assert points(run("WithHelper", weights=early)) == 60.32


def test_cached_grids_are_traced_with_each_checkpoints_own_anchors():
    anchors = np.float32(
        [116, 90, 156, 198, 373, 326, 30, 61, 62, 45, 59, 119, 10, 13, 16, 30, 33, 23]
    )
    for name, scale in (("halved", 0.5), ("right", 1)):
        tensors = sample_tensors() | {"anchors": scale * anchors.reshape(3, 3, 2)}
        save_checkpoint(tensors, Path(f"run/{name}.pdparams"))
    halved, right = run("CachedGrids", weights="run").results
    assert (round(100 * right.mAP, 2), halved.mAP < 0.1) == (99.17, True)
    assert right.route == halved.route == "a trace of classes:CachedGrids, on ncnn (cpu)"


@pytest.mark.parametrize("name", ["ModuleTensor", "CrashesTheTracer"])
def test_a_tensor_at_module_level_crashes_nothing(name):
    assert points(run(name)) == 99.17


def test_a_trace_is_held_against_the_emptiest_image_too_and_its_pictures_are_replaced():
    for number in (1, 2, 3):
        write(f"some/{number}.jpeg", (ROOT / f"sample/val/images/{number}.jpeg").read_bytes())
    photograph = np.array(Image.open("some/1.jpeg"))
    photograph[:] = photograph[:50, :50].mean() / 4
    Image.fromarray(photograph).save("some/4.jpeg")

    def infer(output_dir):
        settings = {"dataset.images": "some", "model.factory": "classes:OtherwiseInTheDark"}
        return ppdet_eval.infer(**SAMPLE | settings, output_dir=output_dir)

    (note,) = infer("first").notes
    assert "its trace gives other boxes for 4.jpeg" in note
    edit("classes.py", "isinstance(image, paddle.Tensor) and ", "")
    infer("second")
    for (_, ours), (_, theirs) in zip(
        *map(read_json, ("first/infer.json", "second/infer.json")), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=0.01)
    pictures = (list(files_under(f"{name}/pictures").values()) for name in ("first", "second"))
    assert sorted(next(pictures)) == sorted(next(pictures))
