"""A trained PP-YOLOE's three exports, against PaddleDetection's figures. These need ../shared."""

import numpy as np
import pytest

from tests.support import execute, python, read_json

TEST = """
import ppdet_eval
dataset = {"images": sys.argv[2], "annotations": sys.argv[3]}
ppdet_eval.test(weights=sys.argv[1], dataset=dataset, report=False)
"""


def test_each_export_gives_paddledetections_map_and_rows(shared):
    pytest.importorskip("onnxruntime")
    model, data = shared / "real/ppyoloe", shared / "real/bccd"
    command = python(TEST, model / "exported", data / "images", data / "annotations")
    outcome = execute(command, timeout=600)
    assert outcome.status == 0, outcome.err

    maps = {each["name"]: each["mAP"] for each in read_json("output/metrics.json")["results"]}
    expected = pytest.approx(read_json(model / "expected.json")["7"], abs=1e-4)
    assert maps == {"onnx": expected, "paddle2": expected, "paddle3": expected}
    for kind in maps:
        ours, is_matched = dict(read_json(f"output/predictions/{kind}.json")), []
        for name, rows in read_json(model / "paddledetection/7.json"):
            assert len(ours[name]) == len(rows)
            # OpenCV's cubic resizing rounds a few pixels otherwise on some processors.
            gaps = np.abs(np.array(rows)[:, None] - ours[name])
            is_matched += list((gaps <= [0, 1e-3, 0.1, 0.1, 0.1, 0.1]).all(axis=2).any(axis=1))
        assert np.mean(is_matched) >= 0.999, kind
