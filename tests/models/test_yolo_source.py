"""The built-in network's settings, advice and image sizes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ppdet_eval.config import load_config
from ppdet_eval.config.schema import STANDARD_ANCHORS, NmsSettings
from ppdet_eval.detectors.decoding import ForwardPass
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.graph.framework import paddle
from tests.support import noise, tiny_tensors
from tests.workloads import save_checkpoint, source_at


def source_of(settings, naming="paddledetection_2"):
    path = save_checkpoint(tiny_tensors(naming=naming), Path("a.pdparams"))
    return source_at(path, load_config(None, settings), ["cat", "dog"])


@pytest.mark.parametrize("side", [320, 416, 608])
def test_sizes_are_truncated_as_paddledetection_does_it(side):
    source = source_of({"reader.size": side})
    decoding = replace(source.decoding, truncates_size=True)
    heads = [np.full((1, 21, side // stride, side // stride), -99, "f") for stride in (32, 16, 8)]
    heads[0][0, :7, 0, 0] = 9  # one box, which the image's edges clip
    for height in range(700, 740):
        image = source.preprocessing.resize(np.zeros((height, 1280, 3), np.uint8))
        inputs = source.preprocessing.network_inputs([image])
        theirs = paddle.to_tensor(inputs["im_shape"]) / paddle.to_tensor(inputs["scale_factor"])
        forward = ForwardPass([image], source.preprocessing, inputs, {"image"}, heads)
        ((boxes, _),) = decoding.candidates(forward, 2, NmsSettings())
        assert (boxes[0, :1:-1] + 1).tolist() == theirs.astype("int32")[0].tolist()


@pytest.mark.parametrize(
    ("naming", "normalized", "last_row"),
    [("paddledetection_2", True, 718), ("paddledetection_2", False, 719), ("course", True, 719)],
)
def test_only_its_key_names_with_its_nms_truncate(naming, normalized, last_row):
    settings = {"reader.size": 416, "nms.normalized": normalized, "model.anchors": [[999, 999]] * 9}
    source = source_of(settings, naming)
    image = source.preprocessing.resize(noise(size=(100, 720)))
    (found,) = source.load(Workspace(None, "paddle", 1)).detect([image])
    assert found.rows[:, 5].max() == last_row


def test_settings_name_what_applies():
    settings = source_of({"reader.interpolation": "cubic"}).settings()
    assert settings["reader.interpolation"] == "cubic"
    assert settings["model.anchors"] == STANDARD_ANCHORS
    assert {"reader.mean", "reader.channel_order", "nms.conf_threshold"} <= settings.keys()
    assert not {"model.factory", "model.config", "reader.workers"} & settings.keys()


@pytest.mark.parametrize("settings", [{}, {"reader.size": 800, "model.anchors": [[5, 5]] * 9}])
def test_each_alternative_is_another_model(settings):
    source = source_of(settings)
    others = [source_of(settings | each.settings) for each in source.alternatives()]
    assert len({each.fingerprint for each in [source, *others]}) == len(others) + 1 <= 20
