"""YOLOv3-DarkNet53 checkpoints whose key names are none of the known ones."""

import itertools
from pathlib import Path

import cv2
import numpy as np
import pytest

import ppdet_eval
from ppdet_eval.graph.framework import nn, paddle
from ppdet_eval.models.checkpoint import parse_checkpoint
from ppdet_eval.models.yolov3.recognition import recognise
from ppdet_eval.models.yolov3.wiring import DARKNET53_DEPTHS, convolutions, wire
from sample.draw import NAMES
from tests.student_model import student_model
from tests.support import ROOT, refusal, tiny_tensors, write
from tests.workloads import sample_tensors, save_checkpoint

TENSORS = tiny_tensors(depths=DARKNET53_DEPTHS)
CONVS = convolutions(wire())
ENDINGS = {
    "paddle 2": ("c.weight", "n.weight", "n.bias", "n._mean", "n._variance"),
    "paddle 1.6": ("c._filter_param", "n._scale", "n._bias", "n._mean", "n._variance"),
    "converted": ("0.weight", "1.weight", "1.bias", "1.running_mean", "1.running_var"),
}
SAME_PADDING = """
from tests.student_model import StudentYolo, nn

def build():
    model = StudentYolo(stem=4)
    for unit in model.shrink:
        width, inputs, *_ = unit[0].weight.shape
        unit[0] = nn.Conv2D(inputs, width, 3, 2, padding="SAME")
    return model
"""


def is_downsample(conv):
    return conv.stride == 2


def head_of(conv):
    return int(conv.name.split(".")[2]) if "backbone" not in conv.name else -1


ORDERS = {
    "as they run": lambda conv: 0,
    "the course's": lambda conv: (head_of(conv), is_downsample(conv) and "stage" in conv.name),
    "downsampling first": lambda conv: (conv is not CONVS[0], not is_downsample(conv)),
    "outputs last": lambda conv: conv.is_output,
    "transitions last": lambda conv: "transition" in conv.name,
    "tips last": lambda conv: conv.is_output or conv.name.endswith("tip"),
    "finest head first": lambda conv: (head_of(conv) >= 0, -head_of(conv)),
    "heads before the backbone": lambda conv: head_of(conv) < 0,
}


def renamed(convs, endings=ENDINGS["paddle 2"], tensors=TENSORS):
    return {
        f"layer{place}.{ending}": tensors[key]
        for place, conv in enumerate(convs)
        for key, ending in zip(
            conv.tensor_keys(), ("weight", "bias") if conv.is_output else endings, strict=True
        )
    }


def assert_recognised(tensors, expected=TENSORS):
    network = recognise(tensors)
    assert network.naming is None
    assert network.tensors.keys() == expected.keys()
    assert all(np.array_equal(network.tensors[key], expected[key]) for key in expected)


@pytest.mark.parametrize(("order", "endings"), list(itertools.product(ORDERS, ENDINGS)))
def test_any_usual_order_and_names(order, endings):
    assert_recognised(renamed(sorted(CONVS, key=ORDERS[order]), ENDINGS[endings]))


def test_other_depths():
    depths = (2, 1, 3, 1, 2)
    tensors = tiny_tensors(depths=depths)
    assert_recognised(renamed(convolutions(wire(depths)), tensors=tensors), tensors)


def test_paddles_own_flat_names_with_all_batch_norms_last():
    convs, norms = {}, {}
    for place, conv in enumerate(CONVS):
        kernel, *vectors = (TENSORS[key] for key in conv.tensor_keys())
        convs[f"conv2d_{place}.w_0"] = kernel
        if conv.is_output:
            convs[f"conv2d_{place}.b_0"] = vectors[0]
        else:
            leaves = dict(zip(("w_0", "b_0", "w_1", "w_2"), vectors, strict=True))
            norms |= {f"batch_norm_{place}.{leaf}": leaves[leaf] for leaf in sorted(leaves)}
    assert_recognised(convs | norms)


def test_sorted_keys_as_in_a_safetensors_file():
    course = tiny_tensors(naming="course", depths=DARKNET53_DEPTHS)
    assert_recognised({f"net.{key}": course[key] for key in sorted(course)})


def test_a_known_naming_with_one_word_changed():
    course = tiny_tensors(naming="course", depths=DARKNET53_DEPTHS)
    assert_recognised({key.replace("detecton", "detection"): t for key, t in course.items()})


def test_an_order_that_says_nothing_is_refused_with_the_layers_in_doubt():
    apart = sorted(CONVS, key=lambda conv: "stage.2." in conv.name and conv.name.endswith("conv2"))
    message = refusal(recognise, renamed(apart))
    assert "does not show where these layers belong: layer" in message


@pytest.mark.parametrize(
    ("tensors", "reason"),
    [
        (renamed(CONVS) | {"fc.weight": np.ones((4, 4))}, "fc is no convolution or batch norm"),
        (renamed(CONVS[:52]), "and that network would have"),
        (renamed(CONVS[:-1]), "2 convolutions without a batch norm"),
        (renamed(CONVS[1:]), "reads the image"),
    ],
)
def test_another_network_is_pointed_to_its_config_export_or_class(tensors, reason):
    message = refusal(recognise, tensors)
    assert all(part in message for part in (reason, "-c its_config.yml", "export", "model.factory"))


def arrays_of(model):
    return {key: tensor.numpy() for key, tensor in model.state_dict().items()}


def on_the_sample(weights, **settings):
    write("four.txt", "1\n2\n3\n4\n")
    return ppdet_eval.test(
        ROOT / "configs/sample.yml",
        weights=weights,
        dataset={
            "images": ROOT / "sample/val/images",
            "annotations": ROOT / "sample/val/annotations/xmls",
            "list": "four.txt",
        },
        reader={"workers": 0},
        engine="paddle",
        report=False,
        **settings,
    )


def test_a_students_checkpoint_loads_without_its_class():
    save_checkpoint(sample_tensors(), Path("run/known.pdparams"))
    save_checkpoint(arrays_of(student_model(sample_tensors())), Path("run/unknown.pdparams"))
    evaluation = on_the_sample("run")
    known, unknown = evaluation.results
    assert unknown.mAP == pytest.approx(known.mAP, abs=1e-6) and known.mAP > 0.9
    assert any("though its key names are unknown" in note for note in evaluation.notes)


def test_reversed_concatenations_are_refused_even_beside_a_usual_checkpoint():
    for name, backbone_first in (("usual", False), ("reversed", True)):
        model = student_model(sample_tensors(), backbone_first)
        save_checkpoint(arrays_of(model), Path(f"run/{name}.pdparams"))
    (message,) = on_the_sample("run").refused.values()
    assert "reversed.pdparams" in message
    assert "heads.1.five.0.0 seems to take the backbone's features first" in message


def test_exchanged_layers_are_refused_by_name():
    model = student_model(sample_tensors())
    five = model.heads[1].five
    five[1], five[3] = five[3], five[1]
    save_checkpoint(arrays_of(model), Path("mine.pdparams"))
    assert "what reaches heads.1.five.1.0 is far from" in refusal(on_the_sample, "mine")


@pytest.mark.filterwarnings("ignore:When training")
def test_paddles_default_slope_is_refused(shared):
    folder = shared / "real/bccd"
    model = student_model(
        parse_checkpoint((folder / "checkpoints/epoch_100.pdparams").read_bytes())
    )
    for layer in model.sublayers():
        if isinstance(layer, nn.LeakyReLU):
            layer._negative_slope = 0.01
        elif isinstance(layer, nn.BatchNorm2D):
            layer._momentum = 0.0
    files = sorted(folder.rglob("*.jpg"))[:6]
    pixels = np.stack([cv2.resize(cv2.imread(str(file)), (608, 608))[:320] for file in files])
    images = (pixels[..., ::-1] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with paddle.no_grad():  # in training mode, so that the statistics become its own
        model(paddle.to_tensor(images.transpose(0, 3, 1, 2), "float32"))
    save_checkpoint(arrays_of(model), Path("mine.pdparams"))
    settings = {"classes": folder / "label_list.txt", "dataset.list": folder / "test.txt"}
    assert "slope 0.01" in refusal(ppdet_eval.test, weights="mine", **settings)


def test_a_doubt_is_lifted_by_another_checkpoint_of_the_run_in_any_order():
    late = arrays_of(student_model(sample_tensors()))
    early = late | {"groups.2.3.widen.1._variance": late["groups.2.3.widen.1._variance"] * 50}
    save_checkpoint(early, Path("run/1.pdparams"))
    save_checkpoint(late, Path("run/2.pdparams"))
    save_checkpoint(late, Path("other_run/2.pdparams"))
    assert "together with a later epoch" in refusal(on_the_sample, "run/1")
    assert list(on_the_sample(["run/1", "other_run"]).refused) == ["1"]
    assert not on_the_sample("run").refused


@pytest.mark.parametrize("epoch", ["05", "25"])
def test_same_padding_is_refused_until_its_class_is_named(epoch):
    """Turned by 180 degrees, the sample's network is one that was trained with such padding."""
    usual = parse_checkpoint((ROOT / f"sample/checkpoints/epoch_{epoch}.pdparams").read_bytes())
    tensors = {}
    for key, tensor in arrays_of(student_model(usual)).items():
        tensor = tensor[..., ::-1, ::-1].copy() if tensor.ndim == 4 else tensor
        if "predict.1" in key:
            tensor.reshape(3, 12, -1)[:, :2] *= -1
        tensors[key] = tensor
    save_checkpoint(tensors, Path("mine.pdparams"))
    assert "trained for 7 classes" in refusal(on_the_sample, "mine", classes=[*NAMES, "other"])
    message = refusal(on_the_sample, "mine")
    assert 'padding="SAME"' in message and "Name its class with model.factory" in message
    if epoch == "25":
        write("mine.py", SAME_PADDING)
        assert on_the_sample("mine", model={"factory": "mine:build"}).mAP > 0.9
