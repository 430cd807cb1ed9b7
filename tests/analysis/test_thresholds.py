from types import SimpleNamespace

import numpy as np
import pytest

import ppdet_eval
from ppdet_eval.analysis.thresholds import find_thresholds
from ppdet_eval.metrics.scores import curves_of
from tests.analysis.data_set_kinds import KINDS
from tests.support import score, write, write_json, xml


@pytest.mark.parametrize("protocol", ["integral", "coco"])
def test_thresholds_for_a_recall_reach_it_and_the_next_score_does_not(shared, bccd, protocol):
    saved = sorted((shared / "real/bccd/paddledetection").iterdir())[-1]
    settings = bccd | {"predictions": saved, "metric.protocol": protocol}
    found = ppdet_eval.score(**settings, **{"metric.min_recall": 0.95}).thresholds
    assert [each.reached for each in found] == [True] * 3

    def counts_at(thresholds):
        fed_back = ppdet_eval.score(**settings | {"metric.score_threshold": thresholds})
        return [each.at_threshold for each in fed_back.best_result.classes]

    counts = counts_at("output/score/thresholds.json")
    assert [(c.recall, c.precision) for c in counts] == [(t.recall, t.precision) for t in found]
    assert all(each.recall >= 0.95 for each in counts)
    higher = [float(np.nextafter(each.threshold, 1)) for each in found]
    assert all(each.recall < 0.95 for each in counts_at(higher))


@pytest.mark.parametrize(
    ("min_recall", "min_precision", "expected"),
    [
        (0.4, None, (0.8, True, 0.4, 1)),
        (0.5, None, (0.6, True, 0.6, 0.75)),  # equal scores stand or fall together
        (0.9, None, (0.3, False, 0.8, 4 / 7)),
        (None, 0.7, (0.6, True, 0.6, 0.75)),
        (None, 0.5, (0.3, True, 0.8, 4 / 7)),  # lower scores add only false alarms
    ],
)
def test_the_threshold_for_each_wish(min_recall, min_precision, expected):
    hits, alarms = [0.9, 0.8, 0.6, 0.3], [0.6, 0.5, 0.4, 0.2]
    cats = [("cat", 20 * k, 0, 20 * k + 10, 10) for k in range(5)]
    write("xmls/a.xml", xml(*cats, ("dog", 0, 20, 9, 29)))
    rows = [[0, each, *cat[1:]] for each, cat in zip(hits, cats, strict=False)]
    write_json("saved.json", [["a", rows + [[0, each, 0, 50, 9, 59] for each in alarms]]])
    wishes = {"metric.min_recall": min_recall, "metric.min_precision": min_precision}
    cat, dog, bird = score(wishes | {"classes": ["cat", "dog", "bird"]}).thresholds
    assert (cat.threshold, cat.reached, cat.recall, cat.precision) == pytest.approx(expected)
    assert cat.recall_interval[0] < 0.1 < 0.9 < cat.recall_interval[1]  # it is one image
    assert (dog.threshold, dog.reached, dog.recall) == (None, False, 0)
    assert (bird.threshold, bird.reached, bird.recall) == (None, False, None)


def coverage(kind, wishes, trials):
    """How often the intervals of recall and of precision hold the figure on many new images."""
    population = KINDS[kind](seed=trials, images=9000)
    _, curves = curves_of(population.match(population.world.detect(1.5, trials, per_image=0)))
    classes = SimpleNamespace(classes=[""] * len(curves), scored=np.ones(len(curves), bool))
    held = []
    for seed in range(trials):
        scenario = KINDS[kind](seed)
        matches = scenario.match(scenario.world.detect(1.5, seed, per_image=0))
        found = find_thresholds(matches, classes, scenario.groups, *wishes)
        for each, curve in zip(found, curves, strict=True):
            if each.threshold is not None:
                new = curve.counts(each.threshold)
                low, high = np.transpose([each.recall_interval, each.precision_interval])
                figures = np.array([new.recall, new.precision or 0])
                held.append((low <= figures) & (figures <= high))
    return np.mean(held, axis=0)


@pytest.mark.parametrize("wishes", [(0.95, None), (None, 0.9)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_intervals_hold_on_new_images(kind, wishes):
    assert coverage(kind, wishes, trials=50).min() >= 0.92
