"""NMS names a cap exactly when lifting it could have given the image other rows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ppdet_eval.config.schema import NmsSettings
from ppdet_eval.detectors.nms import multiclass_nms


@given(st.sampled_from([-1, 0, 3, 30]), st.sampled_from([-1, 0, 1, 8, 40]), st.integers(0, 999))
def test_a_cap_is_named_when_it_cuts_something_off(nms_top_k, keep_top_k, seed):
    random = np.random.default_rng(seed)
    count = random.integers(0, 40)
    boxes = np.float32(20 * np.arange(count)[:, None] + [0, 0, 10, 10])  # none overlaps another
    scores = random.random((3, count), np.float32) ** 4
    settings = NmsSettings(nms_top_k=nms_top_k, keep_top_k=keep_top_k)
    found = multiclass_nms(boxes, scores, settings)
    for key in ("nms_top_k", "keep_top_k"):
        lifted = multiclass_nms(boxes, scores, replace(settings, **{key: -1}))
        is_named = f"nms.{key}={getattr(settings, key)}" in found.capped_by
        assert is_named == (lifted.rows.tolist() != found.rows.tolist())


def test_suppressed_boxes_do_not_count_as_cut_off():
    boxes, scores = np.float32([[0, 0, 9, 9]] * 500), np.full((2, 500), 0.5, np.float32)
    rows, capped_by = multiclass_nms(boxes, scores, NmsSettings(keep_top_k=2))
    assert (rows[:, 0].tolist(), capped_by) == ([0, 1], ())
