import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppdet_eval import average_precision
from tests.metrics import reference
from tests.metrics.reference import Image, data_sets, measured
from tests.simulation import World

VOC = ["integral", "11point", "voc07", "voc12", "tutorial", "course"]


@pytest.mark.parametrize(
    ("ranking", "truths", "figures"),
    [
        ("FTT", 2, [0.5833, 0.6667, 0.6667, 0.6667, 0.6667]),
        ("TTT", 10, [0.3, 0.3636, 0.2727, 0.3, 0.3069]),
        ("T" * 6, 10, [0.6, 0.6364, 0.5455, 0.6, 0.6040]),
        ("T" * 7, 10, [0.7, 0.7273, 0.6364, 0.7, 0.6931]),
        ("TTTTFTFFF", 6, [0.8056, 0.7879, 0.7879, 0.8056, 0.8036]),
        ("", 1, [0] * 5),
        ("F", 0, [None] * 5),
    ],
)
def test_cases_that_tell_the_protocols_apart(ranking, truths, figures):
    hits = [letter == "T" for letter in ranking]
    ours = [average_precision(hits, truths, name) for name in [*VOC[:4], "coco"]]
    assert ours == pytest.approx(figures, abs=5e-5)


@settings(max_examples=300)
@given(data_sets, st.sampled_from([0.3, 0.5, 1]), st.booleans(), st.sampled_from([None, 0.1]))
def test_voc_protocols_agree_with_the_slow_scorer(data, threshold, inclusive, enclosure):
    for name in VOC:
        metric = measured(
            data, threshold, protocol=name, inclusive=inclusive, enclosure_iou=enclosure
        )
        rules = name, threshold, inclusive, enclosure
        expected = [reference.voc_ap(data, label, *rules) for label in range(reference.CLASSES)]
        assert [each.ap for each in metric.get_scores().classes] == pytest.approx(
            expected, abs=1e-12
        )


def assert_agrees_with_pycocotools(data):
    ours = measured(data, protocol="coco", crowds=True).get_scores().coco
    assert list(ours.values()) == pytest.approx(reference.pycocotools_figures(data), abs=1e-12)


@settings(max_examples=300)
@given(data_sets)
def test_coco_agrees_with_pycocotools(data):
    assert_agrees_with_pycocotools(data)


def test_coco_agrees_with_pycocotools_on_crowded_images():
    world = World.draw(3, reference.CLASSES, objects=60)
    found, truth = world.detect(1, seed=0, per_image=400), world.truth
    assert np.bincount(found.image * 3 + found.label).max() > 100
    data = [Image([], []) for _ in world.sizes]
    for at, *row in zip(found.image, found.label, found.score.round(2), found.box, strict=True):
        data[at].found.append(row)
    for row, (at, label, box) in enumerate(zip(truth.image, truth.label, truth.box, strict=True)):
        data[at].truth.append((label, row % 9 == 0, box))
    assert_agrees_with_pycocotools(data)


@pytest.mark.parametrize(("inclusive", "expected"), [(None, 0), (True, 1)])
def test_an_overlap_exactly_at_the_threshold(inclusive, expected):
    data = [Image([(0, 1, (0, 0, 9, 4))], [(0, 0, (0, 0, 9, 9))])]
    assert measured(data, inclusive=inclusive).get_mAP() == expected


def test_under_coco_a_difficult_box_absorbs_one_detection_and_a_crowd_many():
    twice = [(0, 0.9, (50, 50, 90, 90))] * 2
    truth = [(0, 1, (50, 50, 90, 90)), (0, 0, (0, 0, 9, 9))]
    data = [Image([*twice, (0, 0.1, (0, 0, 9, 9))], truth)]
    assert measured(data, protocol="coco").get_mAP() == 0.5
    assert measured(data, protocol="coco", crowds=True).get_mAP() == 1
