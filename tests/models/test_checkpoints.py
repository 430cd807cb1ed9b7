import csv
import os
import pickle
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from ppdet_eval.graph.framework import paddle
from ppdet_eval.models.checkpoint import parse_checkpoint
from ppdet_eval.models.yolov3.layer import YOLOv3
from ppdet_eval.models.yolov3.recognition import recognise
from ppdet_eval.models.yolov3.wiring import DARKNET53_DEPTHS, NAMINGS
from tests.support import refusal, sweep, tiny_tensors, write

TENSORS = tiny_tensors()
STEM = "backbone.conv0.conv.weight"


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    assert all(np.array_equal(found[key], expected[key]) for key in expected)


@pytest.fixture(scope="module")
def model():
    network = recognise(TENSORS)
    model = YOLOv3(network.nodes, network.kernel_shapes)
    model.set_state_dict(TENSORS)
    return model


def save(state, **keywords):
    if keywords.get("safetensors") and paddle.__version__ < "3.2":  # it cannot write them yet
        arrays = {key: tensor.numpy() for key, tensor in state.items()}
        safetensors.numpy.save_file(arrays, "saved.pdparams")
    else:
        paddle.save(state, "saved.pdparams", **keywords)


def optimizer_state(model):
    optimizer = paddle.optimizer.Adam(0.0, parameters=model.parameters())
    sum(parameter.sum() for parameter in model.parameters() if parameter.trainable).backward()
    optimizer.step()
    return optimizer.state_dict()


@pytest.mark.parametrize("keywords", [{}, {"protocol": 2}, {"protocol": 3}, {"safetensors": True}])
def test_what_paddle_saves(model, keywords):
    save(model.state_dict(), **keywords)
    assert_same(parse_checkpoint(Path("saved.pdparams").read_bytes()), TENSORS)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("is_nested", [False, True])
def test_beside_an_epoch_and_an_optimizer(model, is_nested, protocol):
    others = {"epoch": 5, "loss": np.float32(0.5), "optimizer": optimizer_state(model)}
    state = {"model": model.state_dict()} if is_nested else model.state_dict()
    paddle.save({**state, **others}, "saved.pdparams", protocol)
    assert_same(parse_checkpoint(Path("saved.pdparams").read_bytes()), TENSORS)


@pytest.mark.parametrize("keywords", [{}, {"safetensors": True}])
def test_whole_and_lone_numbers_are_read_and_are_no_weights_of_the_network(model, keywords):
    others = {"steps": np.array([2**24 + 1], np.int32), "best_loss": np.array(np.inf, np.float32)}
    state = model.state_dict() | {key: paddle.to_tensor(each) for key, each in others.items()}
    save(state, **keywords)
    tensors = parse_checkpoint(Path("saved.pdparams").read_bytes())
    assert_same(tensors, TENSORS | others)
    assert_same(recognise(tensors).tensors, TENSORS)


def test_a_safetensors_file_without_a_suffix_is_found(pets):
    safetensors.numpy.save_file(TENSORS | {"steps": np.ones(1, np.int32)}, write("run/epoch5", ""))
    assert [result.name for result in sweep().results] == ["epoch5"]


def test_an_optimizer_alone_is_refused(model):
    paddle.save(optimizer_state(model), "saved.pdopt")
    assert "optimizer's state" in refusal(parse_checkpoint, Path("saved.pdopt").read_bytes())


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def test_a_raw_tensor_is_read_without_eval():
    content = OrderedDict(a=Call(eval, "data", {"data": np.ones(2)}))
    assert_same(parse_checkpoint(pickle.dumps(content, 4)), {"a": [1, 1]})


@pytest.mark.parametrize("layout", [np.asfortranarray, np.float64, np.float16])
def test_other_layouts_of_numbers(layout):
    numbers = np.arange(6.0).reshape(2, 3)
    assert_same(parse_checkpoint(pickle.dumps({"a": layout(numbers)}, 4)), {"a": numbers})


def test_a_real_fluid_checkpoint(shared):
    path = shared / "formats/fluid_protocol2_linear.pdparams"
    assert_same(parse_checkpoint(path.read_bytes()), paddle.load(str(path), return_numpy=True))


@pytest.mark.parametrize(
    "value",
    [
        Call(os.mkdir, "ran"),
        Call(eval, "__import__('os').mkdir('ran')", {}),
        Call(exec, "import os; os.mkdir('ran')"),
        np.array([Call(os.mkdir, "ran")], object),
    ],
)
def test_a_checkpoint_cannot_run_code(value):
    assert refusal(parse_checkpoint, pickle.dumps({**TENSORS, "extra": value}, 4))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (bytes(256) + b"TNUM", "early binary format"),
        (b"<html>", "not a checkpoint"),
        (pickle.dumps(TENSORS, 4)[:5000], "truncated or damaged"),
        (pickle.dumps({STEM: np.full(3, np.nan)}, 4), "not finite"),
        (pickle.dumps({"model": TENSORS, "ema": TENSORS}, 4), "several models"),
    ],
    ids=range(5),
)
def test_refusals(data, message):
    assert message in refusal(parse_checkpoint, data)


@pytest.mark.parametrize("naming", NAMINGS)
def test_names_and_shapes_are_the_published_ones(shared, naming):
    with open(shared / "formats/yolov3_keys.tsv") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    tensors = {
        row[naming]: np.broadcast_to(
            np.float32(at), [*map(int, row["shape_with_7_classes"].split("x"))]
        )
        for at, row in enumerate(rows)
    }
    network = recognise(tensors)
    assert_same(
        {key: tensor.flat[0] for key, tensor in network.tensors.items()},
        {row["paddledetection_2"]: at for at, row in enumerate(rows)},
    )
    widths = [network.kernel_shapes[conv.name][0] for conv in network.convolutions]
    assert widths == [conv.full_width or 36 for conv in network.convolutions]


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("depths", [(1, 3, 2, 1, 2), DARKNET53_DEPTHS])
def test_any_naming_order_and_depth(naming, depths):
    backwards = dict(reversed(tiny_tensors(naming=naming, depths=depths).items()))
    assert_same(recognise(backwards).tensors, tiny_tensors(depths=depths))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({key: t for key, t in TENSORS.items() if key != STEM}, f"1 missing tensor ({STEM})"),
        (TENSORS | {"fc.weight": np.ones(1)}, "1 extra tensor (fc.weight)"),
        (TENSORS | {STEM: TENSORS[STEM][:, :1]}, f"{STEM} is [2, 1, 3, 3]"),
        ({"mine.weight": np.ones(1)}, "set model.factory"),
    ],
)
def test_loading_is_strict(tensors, message):
    assert message in refusal(recognise, tensors)
