from pathlib import Path

import numpy as np
import pytest

import ppdet_eval
from ppdet_eval.analysis.diagnosis import find_mistakes, image_counts, outcomes_at
from ppdet_eval.metrics.scores import curves_of
from tests.simulation import World
from tests.support import read_json, score, write, write_json, xml
from tests.workloads import write_scoring_files


def test_each_kind_of_error_once():
    objects = [("cat", x, 0, x + 99, 99) for x in range(0, 1000, 200)] + [("dog", 0, 500, 99, 599)]
    write("xmls/a.xml", xml(*objects, size=(1200, 1200)))
    rows = [
        [1, 0.9, 200, 0, 299, 99],  # wrong class
        [0, 0.8, 460, 0, 559, 99],  # localisation
        [1, 0.7, 660, 0, 759, 99],  # both
        [1, 0.6, 900, 900, 999, 999],  # background
        [0, 0.5, 0, 0, 99, 99],
        [0, 0.4, 1, 0, 99, 99],  # duplicate
        [1, 0.3, 0, 500, 99, 599],
    ]
    write_json("saved.json", [["a", rows]])
    diagnosis = score({"report": True, "metric.score_threshold": 0}).diagnosis
    assert [each.count for each in diagnosis.errors] == [1, 1, 1, 1, 1, 2]
    assert diagnosis.errors[4].gain == pytest.approx((1 / 3 - 1 / 4) / 2)
    assert diagnosis.confusion == [
        *[("cat", "cat", 1), ("cat", "dog", 1), ("cat", None, 3)],
        *[("dog", "dog", 1), (None, "cat", 2), (None, "dog", 2)],
    ]
    suspects = [(each.score, each.predicted, each.labelled) for each in diagnosis.label_errors]
    assert suspects == [(0.9, "dog", "cat"), (0.6, "dog", None)]


def tide(labels, results):
    """The counts and the gains, in points, that tidecv finds."""
    tidecv = pytest.importorskip("tidecv")
    truth, found = tidecv.Data("truth"), tidecv.Data("found")
    for each in labels["annotations"]:
        truth.add_ground_truth(each["image_id"], each["category_id"], each["bbox"])
    for each in results:
        found.add_detection(each["image_id"], each["category_id"], each["score"], each["bbox"])
    run = tidecv.TIDE().evaluate(truth, found)
    gains = run.fix_main_errors()
    return [len(run.error_dict[kind]) for kind in gains], list(gains.values())


def test_generated_errors_agree_with_tidecv(cli, tmp_path):
    world = World.draw(200)
    settings = write_scoring_files(tmp_path, world, {"a": world.detect(0.5, seed=0)})
    cli("score", "-o", *settings, "export=coco", "metric.protocol=coco")
    counts, gains = tide(*(read_json(f"output/score/coco/{n}.json") for n in ("labels", "results")))
    errors = read_json("output/score/metrics.json")["diagnosis"]["errors"]
    assert [each["count"] for each in errors] == counts
    assert [100 * each["gain"] for each in errors] == pytest.approx(gains, abs=0.1)


def test_coco100_agrees_with_tidecv(shared):
    labels, results = (
        shared / f"real/published/coco100/{n}.json" for n in ("annotations", "detections")
    )
    names = [each["name"] for each in read_json(labels)["categories"]]
    metric = ppdet_eval.DetectionMAP(len(names), protocol="coco")
    metric.update_from_files(results, labels, names)
    mistakes, (counts, gains) = (
        find_mistakes(metric.get_matches()),
        tide(read_json(labels), read_json(results)),
    )
    assert [each.count for each in mistakes.breakdown()] == counts

    # tidecv's mean takes a class with detections and no truth as 0, until those are all mended.
    def tide_mean(mended):
        aps, stays = mistakes.class_aps(mended), mistakes.rows[mistakes.kind != mended]
        is_detected = np.isin(np.arange(len(aps)), mistakes.matches.detections.label[stays])
        return 100 * np.nansum(aps) / np.count_nonzero(is_detected | ~np.isnan(aps))

    assert [tide_mean(kind) - tide_mean(None) for kind in range(6)] == pytest.approx(gains, abs=0.1)


def test_every_suspect_label_is_listed():
    write("xmls/a.xml", xml(("cat", 0, 0, 9, 9)))
    write_json("saved.json", [["a", [[0, 0.9, 50, 50, 60, 60]] * 150]])
    evaluation = score({"report": True, "metric.score_threshold": 0.5})
    assert len(evaluation.diagnosis.label_errors) == 150
    assert len(Path("output/score/tables/label_errors.csv").read_bytes().splitlines()) == 1 + 150


@pytest.mark.parametrize("protocol", ["integral", "coco"])
def test_the_counts_of_images_add_up_to_those_of_classes(protocol):
    world = World.draw(40, classes=3)
    world.truth.difficult[::9] = True
    matches = world.measure(world.detect(0.5, seed=0), protocol).get_matches()
    thresholds = np.array([0.1, 0.5, matches.detections.score[matches.ranking[-200]]])
    by_image = image_counts(outcomes_at(matches, thresholds), 40)
    by_class = [curve.counts(t) for curve, t in zip(curves_of(matches)[1], thresholds, strict=True)]
    assert (
        by_image.sum(axis=0).tolist() == np.sum([(c.tp, c.fn, c.fp) for c in by_class], 0).tolist()
    )
    wanted = np.bincount(matches.truth.image[matches.wanted()], minlength=40)
    assert by_image[:, :2].sum(axis=1).tolist() == wanted.tolist()
