"""A user's class that `model.factory` names."""

import importlib
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from ppdet_eval.graph.framework import paddle
from tests.support import TEST, edit, execute, python, read_json, refusal, sweep, tool, write
from tests.workloads import save_checkpoint

CODE = """
import numpy as np
import paddle
from paddle import nn

GAIN = float(open("gain.txt").read())
LOG = open("log.txt", "a")

class Mine(nn.Layer):
    def __init__(self, classes=2):
        super().__init__()
        self.mine = nn.Conv2D(3, 3 * (5 + classes), 32, stride=32)

    def forward(self, images):
        return [self.mine(images) * 1.0 * GAIN]

    def boxes(self, images):
        size = paddle.full([1, 2], 64, "int32")
        head = self.mine(images)
        return paddle.vision.ops.yolo_box(head, size, [10, 13, 16, 30, 33, 23], 2, 0.01, 32, False)

    def rows(self, images):
        boxes, scores = self.boxes(images)
        labels = paddle.argmax(scores, -1, keepdim=True).astype("float32")
        return paddle.concat([labels, scores.max(-1, keepdim=True), boxes], -1)

class Untraceable(Mine):
    def forward(self, images):
        return [paddle.to_tensor(np.clip(np.array(self.mine(images)), -99, 99))]

class TracesWrongly(Mine):
    def forward(self, images):
        return [self.mine(images) * (1 if isinstance(images, paddle.Tensor) else 2)]

class ReadyForExport(Mine):
    def forward(self, images):
        return [self.mine(images) * (1 if paddle.in_dynamic_mode() else 2)]

class Branches(Mine):
    def forward(self, images):
        head = self.mine(images)
        if images.abs().max() > 100:
            head = head * 2
        return {"only": head}

class BranchesOnSize(Mine):
    def forward(self, images):
        return self.mine(images) * (1 if images.shape[2] > 64 else 2)

class Boxes(Mine):
    def forward(self, x):
        return self.boxes(x)

class ScaledBoxes(Mine):
    def forward(self, scale_factor, image):
        boxes, scores = self.boxes(image)
        return boxes / paddle.tile(scale_factor.flip(1), [2]), scores.transpose([0, 2, 1])

class Rows(Mine):
    def forward(self, image, im_shape=None, scale_factor=None):
        return self.rows(image)

class UntraceableRows(Mine):
    def forward(self, image, im_shape=None, scale_factor=None):
        return self.rows(image).numpy()[0].tolist()

class RowsOfADict(Mine):
    def forward(self, inputs):
        rows = self.rows(inputs["image"])[0]
        boxes = rows[:, 2:] / paddle.tile(inputs["scale_factor"].flip(1), [2])
        count = paddle.full([1], 12, "int32")
        return {"bbox_num": count, "bbox": paddle.concat([rows[:, :2], boxes], 1)}

class EvalDecodes(Mine):
    def eval(self):
        self.forward = self.rows
        return super().eval()

class DerivesOnLoading(Mine):
    def set_state_dict(self, state):
        super().set_state_dict(state)
        self.doubled = self.mine.weight * 2

    def forward(self, images):
        kernel = getattr(self, "doubled", self.mine.weight) / 2
        return nn.functional.conv2d(images, kernel, stride=32)

class Logs(Mine):
    def forward(self, images):
        print(float(images.mean()), file=LOG)
        return self.mine(images)

class HasATypo(Mine):
    def forward(self, images):
        return self.boxes(images)[self.treshold]

class WithNumbers(Mine):
    def __init__(self):
        super().__init__()
        self.gain = self.create_parameter([])
        self.register_buffer("order", paddle.zeros([21], "int32"))
        self.offset = paddle.full([1], 0.5)

    def forward(self, images):
        return paddle.index_select(self.mine(images), self.order, 1) * self.gain + self.offset - 0.5
"""
MINE = {"weights": "mine", "model.factory": "my_model:Mine"}
HEADS = MINE | {"model.anchor_masks": [[0, 1, 2]]}
WEIGHTS = {
    "mine.weight": np.random.default_rng(0).normal(0, 0.02, (21, 3, 32, 32)),
    "mine.bias": np.zeros(21),
}


@pytest.fixture(autouse=True)
def my_model(pets, monkeypatch):
    write("my_model.py", CODE)
    write("gain.txt", "1")
    save_checkpoint(WEIGHTS, Path("mine.pdparams"))
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    sys.modules.pop("my_model", None)


def run(name, settings=HEADS, **more):
    """The evaluation, and the rows of all images."""
    evaluation = sweep(settings | {"model.factory": f"my_model:{name}"} | more)
    return evaluation, np.array([r for _, rows in read_json("output/infer.json") for r in rows])


@pytest.fixture
def expected():
    """The rows of `Mine`, from a function that computes the same."""
    kernel = paddle.to_tensor(WEIGHTS["mine.weight"], "float32")

    def heads(image):
        return paddle.nn.functional.conv2d(paddle.to_tensor(image), kernel, stride=32)

    sweep({"weights": heads, "model.anchor_masks": [[0, 1, 2]], "output_dir": "expected"})
    return np.array([row for _, rows in read_json("expected/infer.json") for row in rows])


def assert_same_rows(found, expected):
    assert len(expected)
    ordered = [rows[np.argsort(rows[:, 1])] for rows in (found, expected)]
    np.testing.assert_allclose(*ordered, atol=1e-2)


def test_a_class_is_traced_for_the_fast_engine_and_its_predictions_are_stored():
    save_checkpoint(WEIGHTS | {"mine.bias": np.ones(21)}, Path("other.pdparams"))
    evaluation, _ = run("Mine", weights=["mine", "other"], engine="ncnn")
    assert evaluation.best_result.route == "a trace of my_model:Mine, on ncnn (cpu)"
    assert read_json("output/predictions/mine.json") != read_json("output/predictions/other.json")
    assert evaluation.forward_passes == 4
    assert "my_model" not in sys.modules and psutil.Process().children() == []
    edit("my_model.py", "* GAIN]", "* GAIN]  # a remark computes nothing")
    assert execute(tool("test", TEST | HEADS | {"engine": "ncnn"})).status == 0
    assert read_json("output/metrics.json")["forward_passes"] == 0


@pytest.mark.parametrize(
    ("name", "reason", "engines"),
    [
        ("Untraceable", "looks at the data", "dygraph (cpu), ncnn (cpu)"),
        ("Branches", "looks at the data", "dygraph (cpu), ncnn (cpu)"),
        ("TracesWrongly", "gives other boxes for a.1.jpg", "dygraph (cpu)"),
    ],
)
def test_what_tracing_cannot_follow_runs_its_own_code_and_is_not_stored(
    name, reason, engines, expected
):
    evaluation, rows = run(name, engine="auto")
    (note,) = [note for note in evaluation.notes if "which is slower" in note]
    assert reason in note and evaluation.software["engine"] == engines
    assert run(name, engine="auto")[0].forward_passes >= 2
    assert_same_rows(rows, expected)


@pytest.mark.parametrize(
    ("name", "route"),
    [("ReadyForExport", "a trace of"), ("DerivesOnLoading", "on dygraph"), ("Logs", "sublayers")],
)
def test_what_its_own_code_does_around_a_loop_is_done(name, route, expected):
    evaluation, rows = run(name, engine="auto")
    assert_same_rows(rows, expected)
    assert route in evaluation.best_result.route


def test_an_override_of_eval_is_called():
    assert_same_rows(run("EvalDecodes", MINE)[1], run("Rows", MINE)[1])


def test_a_branch_on_the_inputs_size_is_traced_for_that_size():
    larger = HEADS | {"reader.size": [96, 96], "engine": "auto"}
    evaluation, rows = run("BranchesOnSize", larger)
    assert evaluation.software["engine"] == "ncnn (cpu)"
    assert_same_rows(rows, run("Mine", larger)[1])


def test_boxes_with_scores_get_our_nms_in_the_images_own_pixels():
    everything = {"nms.nms_threshold": 1.0}
    _, rows = run("Boxes", MINE | everything)
    assert_same_rows(run("ScaledBoxes", MINE | everything)[1], rows)
    _, clipped = run("Mine", HEADS | everything)
    rows[:, 2:] = rows[:, 2:].clip(0, (99, 79, 99, 79))
    assert_same_rows(rows, clipped)


@pytest.mark.parametrize("name", ["Rows", "UntraceableRows", "RowsOfADict"])
def test_final_rows_are_taken_as_they_are(name):
    _, expected = run("Boxes", MINE | {"nms.nms_threshold": 1.0, "nms.multi_label": False})
    evaluation, rows = run(name, MINE)
    assert_same_rows(rows, expected)
    assert ("dygraph" in evaluation.software["engine"]) == name.startswith("Untraceable")
    assert len(run(name, MINE | {"nms.keep_top_k": 3})[1]) == 6


def test_lone_and_whole_numbers_are_loaded(expected):
    numbers = {"gain": np.array(1.0), "order": np.arange(21, dtype=np.int32), "loss": np.array(2.0)}
    save_checkpoint(WEIGHTS | numbers, Path("numbers.pdparams"))
    assert_same_rows(run("WithNumbers", weights="numbers")[1], expected)


@pytest.mark.parametrize("is_imported", [False, True])
@pytest.mark.parametrize("change", [("my_model.py", "1.0", "2.0"), ("gain.txt", "1", "2")])
def test_an_edit_within_one_process_is_what_runs(change, is_imported, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    save_checkpoint({key: 2 * each for key, each in WEIGHTS.items()}, Path("doubled.pdparams"))
    if is_imported:
        sys.path.insert(0, str(Path.cwd()))
        imported = importlib.import_module("my_model")
    _, expected = run("Mine", weights="doubled")
    run("Mine")
    edit(*change)
    assert_same_rows(run("Mine")[1], expected)
    assert not is_imported or sys.modules["my_model"] is imported


def test_an_edit_after_a_refusal_is_what_runs():
    edit("my_model.py", "* GAIN]", "* GAIN, images]")
    assert "grids" in refusal(run, "Mine")
    edit("my_model.py", "* GAIN, images]", "]")
    assert "model.anchors" in refusal(run, "Boxes", MINE | {"model.anchors": [[1, 1]] * 9})
    edit("my_model.py", "return self.boxes(x)", "return self.mine(x)")
    assert len(run("Boxes")[1])


@pytest.mark.parametrize("name", ["Mine", "TracesWrongly"])
def test_on_a_cluster(name, expected):
    pytest.importorskip("distributed")
    assert_same_rows(run(name, cluster="local", output_dir="output", store=False)[1], expected)


def test_a_class_of_the_running_script(expected):
    settings = TEST | HEADS | {"model.factory": "__main__:Mine"}
    script = f"{CODE}\nimport ppdet_eval; print(ppdet_eval.test(**{settings}).best_result.route)"
    assert execute(python(script)).out == "a trace of __main__:Mine, on paddle (cpu)\n"
    found = np.array([row for _, rows in read_json("output/infer.json") for row in rows])
    assert_same_rows(found, expected)


def test_paddles_flags_are_set_before_the_users_code_runs():
    flag = "FLAGS_cudnn_deterministic"
    try:
        paddle.set_flags({flag: False})
    except ValueError:  # a build for the CPU has none of cuDNN's, so another of ours stands in
        flag = "FLAGS_enable_pir_in_executor_trace_run"
        paddle.set_flags({flag: False})
    write("my_model.py", f"{CODE}\nassert all(paddle.get_flags({flag!r}).values())")
    assert len(run("Mine")[1])


def test_a_class_for_paddle_1_is_told_that_it_is_not_needed():
    write("my_model.py", "import paddle.fluid as fluid")
    message = refusal(sweep, HEADS)
    assert "my_model.py, line 1: Paddle 3 has no paddle.fluid" in message
    assert "loads without its class" in message


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.factory": "my_model.py"}, "Write module:callable"),
        ({"model.factory": "absent:Mine"}, "No module named 'absent'"),
        ({"model.factory": "builtins:dict"}, "returned dict"),
        ({"model.args.width": 1}, "unexpected keyword argument 'width'"),
        ({"model.args.classes": "x"}, "my_model.py, line 12"),
        ({"model.args.classes": 3}, "another number of classes"),
        ({"model.factory": "my_model:WithNumbers"}, "2 missing tensors (gain, order)"),
        ({"model.factory": "my_model:HasATypo"}, "no attribute 'treshold'"),
        ({"model.downsample_ratio": 16}, "call for grids of"),
        ({"model.factory": "my_model:Boxes"}, "model.anchor_masks is set, but"),
    ],
)
def test_mistakes_are_named(changes, message):
    assert message in refusal(sweep, HEADS | changes)
