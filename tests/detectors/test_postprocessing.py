"""Decoding and NMS, against Paddle's own operators."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppdet_eval import nms
from ppdet_eval.config.schema import ModelSettings, NmsSettings
from ppdet_eval.detectors.nms import multiclass_nms
from ppdet_eval.detectors.yolo_heads import decode_heads
from ppdet_eval.graph.framework import paddle
from tests.metrics.reference import boxes, iou


@pytest.mark.parametrize("least", [0, 0.01, 0.5])
@pytest.mark.parametrize(("rows", "columns"), [(3, 3), (2, 5)])
def test_decoding_agrees_with_yolo_box(least, rows, columns):
    random, model = np.random.default_rng(0), ModelSettings()
    heads = [random.normal(0, 2, (27, rows << k, columns << k)).astype("f") for k in range(3)]
    heads[0][4, 0, 0] = 0  # an objectness of exactly 0.5
    theirs = [
        paddle.vision.ops.yolo_box(
            paddle.to_tensor(head[None]),
            paddle.to_tensor([[480, 640]], "int32"),
            [side for anchor in mask for side in model.anchors[anchor]],
            *(4, least, 32 >> level),
        )
        for level, (head, mask) in enumerate(zip(heads, model.anchor_masks, strict=True))
    ]
    box, score = (np.concatenate([pair[k].numpy()[0] for pair in theirs]) for k in (0, 1))
    ours, kept = decode_heads(heads, model, (640, 480), least), score.any(axis=1)
    np.testing.assert_allclose(ours[0], box[kept], atol=1e-3)
    np.testing.assert_allclose(ours[1].T, score[kept], atol=1e-6)


nms_settings = st.builds(
    NmsSettings,
    score_threshold=st.sampled_from([0, 0.25]),
    nms_threshold=st.sampled_from([0, 0.45, 0.5, 1]),
    nms_top_k=st.sampled_from([-1, 5, 200]),
    keep_top_k=st.sampled_from([-1, 1, 20]),
    normalized=st.booleans(),
    multi_label=st.booleans(),
)


@settings(max_examples=300)
@given(
    nms_settings, st.sampled_from([1, 12, 400]), st.sampled_from([8, 10**6]), st.integers(0, 999)
)
def test_nms_agrees_with_multiclass_nms3(rules, count, levels, seed):
    random = np.random.default_rng(seed)
    corner = random.integers(0, 12, (count, 2))
    box = np.hstack([corner, corner + random.integers(1, 9, (count, 2))]).astype("f")
    score = (random.integers(levels, size=(3, count)) / levels).astype("f")
    competing = score * (rules.multi_label | (np.c_[:3] == score.argmax(axis=0)))
    theirs, *_ = paddle._C_ops.multiclass_nms3(
        *(paddle.to_tensor(box[None]), paddle.to_tensor(competing[None]), None),
        *(rules.score_threshold, rules.nms_top_k, rules.keep_top_k, rules.nms_threshold),
        *(rules.normalized, 1.0, -1),
    )
    assert multiclass_nms(box, score, rules).rows.tolist() == theirs.numpy().tolist()


@given(st.lists(st.tuples(st.integers(0, 3), boxes())), st.booleans())
def test_public_nms(rows, offset):
    kept = []
    for index in sorted(range(len(rows)), key=lambda index: -rows[index][0]):
        if all(iou(rows[index][1], rows[other][1], offset) <= 0.5 for other in kept):
            kept.append(index)
    assert nms([box for _, box in rows], [s for s, _ in rows], 0.5, offset).tolist() == kept
