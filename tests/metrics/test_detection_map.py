import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdet_eval import DetectionMAP, box_iou, roc_auc
from ppdet_eval.graph.framework import paddle
from ppdet_eval.metrics.scores import Counts
from tests.metrics import reference
from tests.support import PETS_MAP, SAVED, refusal, score

TRUTH = [([[10, 10, 50, 50], [60, 20, 90, 70]], [0, 1]), ([[20, 20, 60, 60]], [0])]


def fed(convert=list, **keywords):
    metric = DetectionMAP(2, **keywords)
    for (_, rows), (boxes, labels) in zip(SAVED, TRUTH, strict=True):
        metric.update(convert(rows), convert(boxes), convert(labels))
    return metric


@pytest.mark.parametrize("convert", [list, np.array, paddle.to_tensor])
def test_lists_arrays_and_tensors(convert):
    assert fed(convert).get_mAP() == PETS_MAP


def test_in_a_training_loop():
    metric = fed()
    assert metric.get_mAP() == PETS_MAP
    metric.update([], [[1, 1, 9, 9]], [[1]])
    assert metric.get_mAP() == pytest.approx((7 / 12 + 1 / 2) / 2)
    metric.reset()
    assert metric.get_mAP() is None


def test_a_reused_buffer_changes_nothing():
    metric, rows = DetectionMAP(1), np.array([[0.0, 1, 1, 1, 9, 9]])
    metric.update(rows, rows[:, 2:], [0])
    rows[:] = 0
    assert metric.get_mAP() == 1


@given(reference.data_sets)
def test_image_by_image_equals_all_at_once(data):
    metric = DetectionMAP(reference.CLASSES)
    for found, truth in data:
        labels, difficult, boxes = ([each[k] for each in truth] for k in range(3))
        rows = [(label, score, *box) for label, score, box in found]
        metric.update(rows, boxes, labels, difficult, [reference.SIDE] * 2)
    assert metric.get_scores() == reference.measured(data).get_scores()


def test_from_files(pets):
    metric = DetectionMAP(2)
    metric.update_from_files("saved.json", "xmls", ["cat", "dog"])
    assert metric.get_mAP() == score().mAP == PETS_MAP
    assert "num_classes is 2" in refusal(metric.update_from_files, "saved.json", "xmls", ["cat"])


def test_only_classes():
    assert fed(only_classes=[0]).get_mAP() == pytest.approx(7 / 12)


def test_counts():
    cats = fed().get_scores(score_threshold=0.9).classes[0]
    assert cats.all_detections == Counts(None, 2, 1, 0, 2 / 3, 1, 0.8)
    assert cats.at_threshold == Counts(0.9, 1, 1, 1, 0.5, 0.5, 0.5)
    assert (cats.best_f1.threshold, cats.roc_auc, cats.truths) == (0.05, 0, 2)


def test_the_ranked_table(pets):
    score({"export": "ranked"})
    with open("output/score/tables/ranked.csv", encoding="utf-8-sig") as file:
        rows = list(csv.reader(file))
    assert rows[0] == ["class", "image", "score", "hit", "tp", "fp", "precision", "recall"]
    assert rows[2] == ["cat", "a.1", "0.9", "1", "1", "1", "0.5", "0.5"]


@given(reference.data_sets)
def test_no_threshold_beats_the_best_f1(data):
    metric = reference.measured(data)
    best = metric.get_scores().overall.best_f1
    tried = [
        metric.get_scores(s).overall.at_threshold.f1 for each in data for _, s, _ in each.found
    ]
    assert (best.f1 if best else 0) == max((f1 or 0 for f1 in tried), default=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 1, 1, 1, 9]], [], []), "infer must be [N, 6]"),
        (([[2, 1, 1, 1, 9, 9]], [], []), "from 0 to 1"),
        (([[0, np.nan, 1, 1, 9, 9]], [], []), "not finite"),
        (([], [[1, 1, 9, 9]], []), "need as many values"),
        (([], np.ones((2, 3, 4)), []), "one image at a time"),
    ],
)
def test_bad_arguments(arguments, message):
    assert message in refusal(DetectionMAP(2).update, *arguments)


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans())))
def test_roc_auc_is_the_share_of_pairs_won(rows):
    wins = [(a > b) + (a == b) / 2 for a, hit in rows if hit for b, other in rows if not other]
    expected = sum(wins) / len(wins) if wins else None
    assert roc_auc([row[0] for row in rows], [row[1] for row in rows]) == pytest.approx(expected)


@given(
    st.lists(reference.boxes(), max_size=4), st.lists(reference.boxes(), max_size=4), st.booleans()
)
def test_box_iou(a, b, offset):
    assert box_iou(a, b, offset).tolist() == [[reference.iou(x, y, offset) for y in b] for x in a]
