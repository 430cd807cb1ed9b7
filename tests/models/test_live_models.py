"""A layer or a function that is passed as `weights`."""

import importlib
import itertools
import random
import threading
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

import ppdet_eval
from ppdet_eval.graph.framework import nn, paddle
from tests.support import noise, read_json, refusal, sweep, write

pytestmark = [pytest.mark.usefixtures("pets"), pytest.mark.filterwarnings("ignore:When training")]
HEADS = {"model.anchor_masks": [[0, 1, 2]], "engine": "auto"}
BOX = np.float32([[0, 0, 64, 64]])
THEIR_CONFIG = """
architecture: Mine
EvalReader:
  sample_transforms:
  - Decode: {}
  - Resize: {target_size: [32, 48], keep_ratio: false}
  - NormalizeImage: {norm_type: none}
  - Permute: {}
"""


class Live(nn.Layer):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain = gain
        self.conv, self.frozen = nn.Conv2D(3, 21, 32, stride=32), nn.BatchNorm2D(21)
        self.norm, self.dropout = nn.BatchNorm2D(21), nn.Dropout(0.5)
        self.frozen.training = False

    def forward(self, images):
        self.outputs = [self.dropout(self.norm(self.frozen(self.conv(images)))) * self.gain]
        return self.outputs


@pytest.fixture(autouse=True)
def seeded():
    paddle.seed(0)


def predictions(model, settings=HEADS):
    evaluation = sweep(settings | {"weights": model})
    return evaluation, read_json("output/infer.json")


def train(model, steps, between=lambda: None):
    """Each step's loss. `between` is called where a gradient is still to be computed, and used."""
    optimizer, losses = paddle.optimizer.SGD(0.1, parameters=model.parameters()), []
    for _ in range(steps):
        images = paddle.randn([2, 3, 64, 64]) * random.random() + np.random.random()
        loss = model(images)[0].abs().mean()
        between()
        loss.backward()
        between()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    return losses


def seeded_model():
    for seed in (paddle.seed, np.random.seed, random.seed):
        seed(1)
    return Live()


@pytest.mark.parametrize("as_given", [lambda model: model, lambda model: lambda x: model(x)])
def test_training_goes_on_as_if_nothing_had_happened(as_given):
    undisturbed = seeded_model()
    expected = train(undisturbed, 2)
    model = seeded_model()
    assert train(model, 2, lambda: predictions(as_given(model))) == expected
    assert [each.training for each in model.sublayers()] == [True, False, True, True]
    assert paddle.in_dynamic_mode()
    for key, tensor in undisturbed.state_dict().items():
        assert np.array_equal(model.state_dict()[key].numpy(), tensor.numpy())


def test_each_epoch_is_tested_anew():
    model, seen = Live(gain=0.98), []
    for _ in range(2):
        train(model, 1)
        evaluation, found = predictions(model)
        assert evaluation.software["engine"] == "ncnn (cpu)" and found not in seen
        seen.append(found)
    assert predictions(model)[0].forward_passes == 0
    _, as_dygraph = predictions(lambda images: model(images))
    np.testing.assert_allclose(as_dygraph[0][1], seen[-1][0][1], atol=1e-3)


def test_what_it_computes_decides_the_key(monkeypatch):
    model = Live()
    seen = [predictions(model)[1]]
    model.gain = 2.0
    seen.append(predictions(model)[1])
    model.gain = paddle.full([1], 3.0)
    seen.append(predictions(model)[1])
    model.gain.set_value(np.full(1, 4, np.float32))
    seen.append(predictions(model)[1])
    monkeypatch.setattr(Live, "forward", lambda self, images: [self.conv(images)])
    seen.append(predictions(model)[1])
    assert all(seen.count(each) == 1 for each in seen)


def test_a_class_without_a_file_and_a_method_of_it():
    cell = "class Cell(Live):\n    def heads(self, images):\n        return self(images)[0]"
    exec(compile(cell, "<cell>", "exec"), names := {"Live": Live, "__name__": "__main__"})
    model = names["Cell"]()
    evaluation, found = predictions(model.heads)
    assert evaluation.software["engine"] == "ncnn (cpu)"
    assert found == predictions(model)[1]


def test_a_function_of_arrays_is_never_answered_from_the_store():
    answer = [[0, 0.9, 10, 10, 50, 50]]

    def detect(image, scale_factor):
        assert isinstance(image, np.ndarray) and image.shape == (1, 3, 64, 64)
        return np.array(answer) * (1, 1, *1 / np.tile(scale_factor[0, ::-1], 2))

    assert predictions(detect, {})[1][0][1] == [pytest.approx([0, 0.9, 15.625, 12.5, 78.125, 62.5])]
    answer.clear()
    evaluation, found = predictions(lambda image: answer, {})
    assert found == [["a.1", []], ["a.2", []]]
    assert evaluation.forward_passes >= 2


def test_infer_takes_a_layer():
    model = Live()
    (_, expected), _ = predictions(model)[1]
    settings = {"classes": ["cat", "dog"], "dataset.images": "images", "reader.size": 64}
    inference = ppdet_eval.infer(weights=model, draw=False, **settings | HEADS)
    np.testing.assert_allclose(inference.boxes["a.1"], expected, atol=1e-3)


def diverged():
    model = Live()
    model.conv.bias.set_value(np.full(21, np.nan, np.float32))
    return model


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (Live, HEADS | {"cluster": "local"}, "exists only in this process"),
        (lambda: Live, {}, "the class Live, which is no model"),
        (lambda: Live().state_dict(), {}, "which is no model"),
        (diverged, HEADS, "training diverged"),
        (lambda: lambda image: 1 / 0, {}, "ZeroDivisionError"),
        (lambda: lambda image: "cat", {}, "returns a str, which is neither rows"),
    ],
)
def test_mistakes_are_named(make, settings, message):
    assert message in refusal(predictions, make(), settings)


@dataclass(slots=True)
class Knobs:
    bonus: float = 0.0


KNOBS = Knobs()


class Tuned(Live):
    def forward(self, images):
        heads = self.conv(images)  # only its real weights make these large enough for the bonus
        return [heads - 20 + (heads > 10).astype("float32") * KNOBS.bonus]


def test_a_changed_setting_outside_the_layer_is_what_runs(monkeypatch):
    model = Tuned()
    model.conv.bias.set_value(paddle.full([21], 20.0))
    _, before = predictions(model)
    monkeypatch.setattr(KNOBS, "bonus", 0.5)
    evaluation, after = predictions(model)
    assert after != before
    np.testing.assert_allclose(after[0][1], predictions(lambda x: model(x))[1][0][1], atol=0.02)
    assert evaluation.best_result.route == "a trace of Tuned, on ncnn (cpu)"


def test_a_layer_that_cannot_be_copied_runs_as_it_is():
    class Locked(Live):
        def forward(self, images):
            with self.lock:
                return super().forward(images)

    model = Locked()
    model.lock = threading.Lock()
    evaluation, _ = predictions(model)
    assert evaluation.best_result.route == "Locked, on dygraph (cpu)"
    assert any("a copy of it does not run" in note for note in evaluation.notes)


def test_the_callers_flags_are_as_they_were():
    flag = "FLAGS_enable_pir_in_executor_trace_run"  # a build for the CPU has none of cuDNN's
    paddle.set_flags({flag: False})
    predictions(Live(), HEADS | {"engine": "paddle"})
    assert paddle.get_flags(flag) == {flag: False}


def test_a_paddledetection_config_says_how_a_layer_was_trained():
    class Reporter(nn.Layer):
        def forward(self, inputs):
            height, width = inputs["image"].shape[2:]
            box = paddle.to_tensor([[0, 0.5, 0, 0, width, height]])
            return box + paddle.to_tensor([[0, 0, 1.0, 0, 0, 0]]) * inputs["image"].mean()

    write("theirs.yml", THEIR_CONFIG)
    data = {"images": "images", "annotations": "xmls"}
    ppdet_eval.test(
        "theirs.yml", weights=Reporter(), classes=["cat", "dog"], dataset=data, report=False
    )
    ((_, _, xmin, _, xmax, ymax),) = read_json("output/infer.json")[0][1]
    assert (xmin, xmax, ymax) == pytest.approx((0.5 * 100 / 48, 100, 80), abs=0.05)
    assert read_json("output/metrics.json")["settings"]["reader"]["size"] == [32, 48]


def test_what_a_layer_changes_in_itself_is_put_back():
    class Restless(Live):
        def __init__(self):
            super().__init__()
            self.history, self.level = [], paddle.zeros([1])

        def forward(self, images):
            self.history.append(self.level.add_(paddle.ones([1])).item())
            seen.append(self.history[-1])
            self.frozen = nn.Identity()
            return super().forward(images)

    seen, model = [], Restless()
    keys = list(model.state_dict())
    predictions(model)
    assert (model.history, model.level.item(), list(model.state_dict())) == ([], 0, keys)
    assert seen[:2] == [1, 2]


class Averaging(nn.Layer):
    """Paddle's tracer drops these steps, and with them every use of the image."""

    def __init__(self):
        super().__init__()
        self.register_buffer("corner", paddle.full([1, 2], 8.0), persistable=False)

    def rows(self, images):
        self.corner.scale_(0.5)
        self.corner.add_(images[0, 0, :1, :2].abs() + 10)
        return paddle.concat([paddle.to_tensor([[0.0, 0.9, 1.0, 1.0]]), self.corner], 1)

    def forward(self, images):
        return self.rows(images)


class AveragingAndScaling(Averaging):
    def forward(self, images, scale_factor):
        rows = self.rows(images)
        return paddle.concat([rows[:, :2], rows[:, 2:] / scale_factor.flip(1).tile([1, 2])], 1)


@pytest.mark.parametrize("kind", [Averaging, AveragingAndScaling])
def test_a_buffer_that_is_changed_in_place_gives_what_a_plain_loop_gives(kind):
    model, settings = kind(), {"engine": "auto", "reader.size": 32}
    _, found = predictions(model, settings)
    assert model.corner.tolist() == [[8, 8]]
    _, steps = predictions(lambda x: [[0, 0.9, 1, 1, *np.abs(x[0, 0, 0, :2]) + 10]], settings)
    corner = 8 * np.array(steps[0][1][0][2:4])  # the images have one size
    for (_, (row,)), (_, (step,)) in zip(found, steps, strict=True):
        corner = corner / 2 + step[4:]
        np.testing.assert_allclose(row, [*step[:4], *corner], atol=1e-3)


def test_a_sublayer_that_its_parent_has_changed_runs_its_own_code():
    class Parent(nn.Layer):
        def __init__(self):
            super().__init__()
            self.body = Live()

        def forward(self, images):
            self.body.gain = 1.0 if float(images.mean()) > -1 else 2.0
            return self.body(images)

    Image.fromarray(noise() // 8).save(write("dark/night.png", b""))
    model, settings = Parent(), HEADS | {"dataset.backgrounds": "dark"}
    evaluation, found = predictions(model, settings)
    assert "over traced sublayers" in evaluation.best_result.route
    for (_, rows), (_, expected) in zip(
        found, predictions(lambda x: model(x), settings)[1], strict=True
    ):
        np.testing.assert_allclose(rows, expected, atol=1e-3)


def test_a_function_that_writes_a_log_leaves_its_layer_alone():
    with open("log.txt", "w") as a_log:
        model = Live()
        predictions(lambda images: a_log.write("called") and model(images))
    assert not model.norm._mean.any() and model.training


def test_modules_that_import_each_other_are_copied(monkeypatch):
    write("circle/__init__.py", "from circle import knobs")
    write("circle/knobs.py", "import circle\nGAIN = 1.0")
    monkeypatch.syspath_prepend(".")
    circle = importlib.import_module("circle")

    class Circular(Live):
        def forward(self, images):
            return [self.conv(images) * circle.knobs.circle.knobs.GAIN]

    assert predictions(Circular())[0].best_result.route.startswith("a trace")


@pytest.mark.parametrize(
    "detect",
    [
        lambda image, scale_factor: np.clip(BOX / np.tile(scale_factor[0, ::-1], 2), 0, 100),
        lambda image, scale_factor: BOX[BOX[:, 2] / scale_factor[0, 1] > 70],
    ],
)
def test_only_the_boxes_say_whether_scale_factor_was_applied(detect):
    def rows(image, scale_factor):
        return [[0, 0.5, *box] for box in detect(image, scale_factor).tolist()]

    assert predictions(rows, {})[1][0][1] == [pytest.approx([0, 0.5, 0, 0, 100, 80])]


@pytest.mark.parametrize("empty_call", [0, 2])
def test_boxes_with_scores_may_be_none_for_an_image(empty_call):
    calls = itertools.count()

    def detect(image):
        return None if next(calls) == empty_call else (BOX[None], np.float32([[[0.5], [0]]]))

    assert [len(rows) for _, rows in predictions(detect, {})[1]] == [1, int(not empty_call)]
