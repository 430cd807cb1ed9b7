import shutil
from pathlib import Path

import numpy as np
import pytest

import ppdet_eval
from ppdet_eval.analysis.uncertainty import Evidence, Uncertainty
from tests.analysis.data_set_kinds import KINDS, find_by_chance
from tests.analysis.trials import judge_equals
from tests.simulation import World
from tests.support import read_json, score, sweep, write, write_image, write_json, xml
from tests.workloads import write_scoring_files

CAT = ("cat", 10, 10, 50, 50)
HIT = [0, 0.9, 10, 10, 50, 50]


def score_sets(folder, world, sets, **settings):
    places = dict(each.split("=") for each in write_scoring_files(folder, world, sets))
    return ppdet_eval.score(**places, **settings, report=False)


@pytest.mark.parametrize("kind", KINDS)
def test_equal_detectors_are_seldom_called_apart(kind):
    trials = [judge_equals(kind, "independent", 2, seed) for seed in range(40)]
    is_apart, class_misses, class_intervals, maps, low, high = np.transpose(trials)
    assert is_apart.sum() <= 4
    assert class_misses.sum() / class_intervals.sum() <= 0.1
    assert ((low <= maps.mean()) & (maps.mean() <= high)).mean() >= 0.9


def test_rare_classes_seldom_part_equal_predictions(tmp_path):
    apart = 0
    for seed in range(40):
        world = KINDS["rare classes"](seed, images=60).world
        sets = {name: find_by_chance(world, 0.7, 2 * seed + k) for k, name in enumerate("ab")}
        results = score_sets(tmp_path / str(seed), world, sets).results
        apart += any(each.standing == "behind" for each in results)
    assert apart <= 3


@pytest.mark.parametrize(("boxes", "standing"), [(1, "tied"), (4, "tied"), (8, "behind")])
def test_a_few_boxes_decide_only_as_a_sign_test_would(boxes, standing):
    for image in range(30):
        write(f"xmls/{image}.xml", xml(*[CAT] * (image < boxes)))
    write_json("sets/a.json", [[str(k), [[0, 1 - k / 100, *CAT[1:]]]] for k in range(boxes)])
    write_json("sets/b.json", [["0", []]])
    evaluation = score({"predictions": "sets"})
    best, other = evaluation.results
    assert (best.mAP, other.mAP, other.standing) == (1, 0, standing)
    assert (other.difference_interval[1] < 0) == (standing == "behind")
    assert ("cannot tell" in evaluation.verdict) == (standing == "tied")
    assert best.interval[0] < 0.9


def test_a_perfect_11point_score_allows_for_one_miss():
    for image in range(200):
        write(f"xmls/{image}.xml", xml(CAT))
    write_json("saved.json", [[str(k), [[0, 1 - k / 999, *CAT[1:]]]] for k in range(200)])
    assert score({"metric.protocol": "11point"}).best_result.interval == pytest.approx((10 / 11, 1))


def test_a_gap_is_held_against_the_luck_of_many():
    def standing(count):
        maps = np.array([0.8, 0.8 - 0.035, *[0.799] * (count - 2)])
        noise = np.random.default_rng(0).normal(0, 0.01, (count, 2001))
        noise[:, 0] = 0
        ranked = [Evidence(e, e[:, None], np.ones(2001), (0, 0)) for e in maps[:, None] + noise]
        uncertainty = Uncertainty(np.arange(10), 2000, seed=0)
        return uncertainty.difference(ranked[1], ranked[0]).interval[1], uncertainty.behind(ranked)

    (upper_end, alone), (_, among_many) = standing(2), standing(30)
    assert upper_end < 0
    assert (alone, any(among_many)) == ([False, True], False)


@pytest.mark.parametrize("kind", KINDS)
def test_none_is_behind_beside_an_interval_that_reaches_zero(kind):
    scenario = KINDS[kind](seed=0, images=90)
    uncertainty = Uncertainty(scenario.groups, 300, seed=0)
    found = [find_by_chance(scenario.world, chance, 0) for chance in np.linspace(0.95, 0.2, 16)]
    evidence = [uncertainty.evidence(scenario.match(each)) for each in found]
    evidence.sort(key=lambda each: -each.maps[0])
    ends = np.array([uncertainty.difference(each, evidence[0]).interval[1] for each in evidence])
    behind = uncertainty.behind(evidence)
    assert behind[-1]
    assert (ends[behind] < 0).all()


def test_score_compares_saved_predictions(cli, tmp_path):
    world = World.draw(100)
    sets = {"9": world.detect(0, 1), "10": world.detect(1.5, 2), "11": world.detect(1.5, 3)}
    settings = *write_scoring_files(tmp_path, world, sets), "report=false"
    outcome = cli("score", "-o", *settings, "compare=[10, 9]")
    metrics = read_json("output/score/metrics.json")
    weak, *strong = metrics["results"]
    assert (weak["name"], weak["standing"]) == ("9", "behind")
    assert {each["standing"] for each in strong} == {"best", "tied"}
    assert weak["interval"][0] < weak["mAP"] < weak["interval"][1]
    assert weak["difference_interval"][0] < weak["difference"] < weak["difference_interval"][1] < 0
    assert all(0 < c["interval"][0] < c["change"] for c in metrics["comparison"]["classes"])
    assert "cannot tell it from" in outcome.out
    cli("score", "-o", *settings)
    assert read_json("output/score/metrics.json")["results"] == metrics["results"]


def test_a_large_run_says_how_to_get_its_intervals(cli, tmp_path):
    world = World.draw(300)
    settings = write_scoring_files(tmp_path, world, {"a": world.detect(1, 0)})
    outcome = cli("score", "-o", *settings, "report=false", "metric.protocol=coco")
    assert "Ask for them with -o metric.resamples=1000" in outcome.err


def copy_notes(evaluation):
    return [note for note in evaluation.notes if note.startswith("Copies")]


def test_copies_are_known_by_their_bytes(run):
    for number in range(10):
        write_image(f"images/b{number}.jpg", seed=1 if number < 3 else 10 + number)
        write(f"xmls/b{number}.xml", xml(CAT))
    (note,) = copy_notes(sweep())
    assert "3 images" in note
    assert "9 distinct images" in note


def test_without_images_a_copy_has_the_same_labels_and_detections():
    for image in range(12):
        write(f"xmls/{image}.xml", xml(*[CAT] * (image < 9)))
    rows = [[str(image), [[0, 0.9 - max(image, 2) / 100, *HIT[2:]]]] for image in range(9)]
    write_json("sets/a.json", rows)
    assert "2 images" in copy_notes(score({"predictions": "sets"}))[0]
    write_json("sets/b.json", [["0", [HIT]]])
    assert "1 image." in copy_notes(score({"predictions": "sets"}))[0]


def test_bccd_three_times_over_gives_the_same_verdict(bccd):
    listed = bccd["dataset.list"]
    for folder in ("images", "xmls"):
        Path(folder).mkdir()
    for line in listed.read_text().splitlines():
        for folder, path in zip(("images", "xmls"), line.split(), strict=True):
            for copy in "abc":
                shutil.copy(listed.parent / path, f"{folder}/{copy}{Path(path).name}")
    settings = bccd | {"weights": [bccd["weights"] / f"epoch_{n:03}.pdparams" for n in (80, 100)]}
    once = ppdet_eval.test(**settings)
    settings |= {"dataset.list": None, "dataset.images": "images", "dataset.annotations": "xmls"}
    thrice = ppdet_eval.test(**settings)
    assert [each.standing for each in thrice.results] == ["best", "tied"]
    intervals = [each.results[1].difference_interval for each in (once, thrice)]
    assert intervals[1] == pytest.approx(intervals[0], abs=0.002)
    assert "144 images" in copy_notes(thrice)[0]
    assert not copy_notes(once)
