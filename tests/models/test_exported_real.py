"""A trained PP-YOLOE's three exports, against PaddleDetection's figures. These need ../shared."""

import pytest

from tests.support import execute, python, read_json, share_matched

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
    theirs = read_json(model / "paddledetection/7.json")
    for kind in maps:
        ours = dict(read_json(f"output/predictions/{kind}.json"))
        assert all(len(ours[name]) == len(rows) for name, rows in theirs)
        assert share_matched(theirs, ours) >= 0.999, kind
