"""ONNX files: the real PP-YOLOE's, and copies of it with one change."""

import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.models.test_exported import detect
from tests.support import refusal, write


@pytest.fixture
def exports(shared):
    pytest.importorskip("onnxruntime")
    return shared / "real/ppyoloe/exported"


@pytest.fixture
def model(exports):
    shutil.copyfile(exports / "onnx/infer_cfg.yml", "infer_cfg.yml")
    return pytest.importorskip("onnx").load(exports / "onnx/model.onnx")


@pytest.fixture
def photograph(shared):
    return cv2.imread(str(min((shared / "real/bccd/images").iterdir())))[..., ::-1].copy()


def saved(model):
    return write("changed.onnx", model.SerializeToString())


def by_score(rows):
    return rows[np.argsort(-rows[:, 1], kind="stable")]


def test_nms_keys_give_what_they_give_the_paddle_export(exports, photograph):
    settings = {"nms.nms_threshold": 0.3, "nms.keep_top_k": 12, "nms.normalized": False}
    ours, theirs = (detect(exports / n, settings, image=photograph) for n in ("onnx", "paddle3"))
    assert ours.capped_by == ("nms.keep_top_k=12",)
    np.testing.assert_allclose(ours.rows, theirs.rows, atol=0.01)


def test_an_unfamiliar_ending_runs_whole_and_takes_no_keys(exports, model, photograph):
    rows = model.graph.output[0]
    model.graph.node.add(op_type="Relu", input=[rows.name], output=["clipped"])
    rows.name = "clipped"
    whole = detect(saved(model), image=photograph).rows
    cut = detect(exports / "onnx", image=photograph).rows
    np.testing.assert_allclose(by_score(whole), by_score(cut).clip(0), atol=1e-4)
    assert "cannot be changed" in refusal(detect, saved(model), {"nms.keep_top_k": 5})


@pytest.mark.parametrize("place", ["weights", "constant", "branch", "sparse"])
def test_a_model_may_not_read_other_files(model, place):
    attribute = model.graph.node[0].attribute[0]
    tensor = {
        "weights": model.graph.initializer.add,
        "constant": lambda: attribute.t,
        "branch": attribute.g.initializer.add,
        "sparse": lambda: model.graph.sparse_initializer.add().values,
    }[place]()
    tensor.data_location = 1
    assert "changed.onnx: it keeps weights in other files" in refusal(detect, saved(model))


def test_custom_operators_are_refused_by_name(model):
    model.graph.node[0].attribute[0].g.node.add(op_type="Mine", domain="my.ops")
    assert "'my.ops.Mine'" in refusal(detect, saved(model))


def test_a_damaged_model_gets_one_line(model):
    data = model.SerializeToString()
    for damaged in (b"", b"version https://git-lfs", data[: len(data) // 2]):
        assert "not an ONNX model" in refusal(detect, write("bad.onnx", damaged))
    model.graph.node[0].op_type = "Unheard"
    message = refusal(detect, saved(model))
    assert message.startswith("ONNX Runtime cannot run it") and "\n" not in message


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_package_is_named(model, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    assert f"pip install onnx onnxruntime numpy=={np.__version__}" in refusal(detect, saved(model))


def test_the_missing_description_is_named():
    write("model.onnx", "")
    assert "no infer_cfg.yml" in refusal(detect, Path("model.onnx"))
