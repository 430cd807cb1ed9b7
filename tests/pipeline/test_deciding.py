"""Variants, training runs, copies, the baseline, the gate and thresholds."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ppdet_eval
from ppdet_eval.metrics.matching import match
from ppdet_eval.pipeline import scoreboard
from ppdet_eval.pipeline.contenders import Contender, named
from tests.simulation import World
from tests.support import (
    SAVED,
    SCORE,
    TEST,
    options,
    read_json,
    refusal,
    save_tiny_checkpoint,
    score,
    sweep,
    write,
    write_json,
    xml,
)
from tests.workloads import write_scoring_files


def names_of(*paths):
    return [
        (each.name, each.run, each.epoch)
        for each in named([Contender(path=Path(p)) for p in paths])
    ]


def test_two_runs_are_named_alike():
    paths = [
        f"{place}.pdparams" for place in ("a/9", "a/19", "a/99", "a/best_model", "b/9", "b/19")
    ]
    assert names_of(*paths) == [
        *[("a_9", "a", 9), ("a_19", "a", 19), ("a_99", "a", 99), ("a_best_model", "a", None)],
        *[("b_9", "b", 9), ("b_19", "b", 19)],
    ]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["r/epoch_5/model.pdparams", "r/last"], [("last", "r", None), ("model", "r", 5)]),
        (
            ["r/epoch_5/model", "r/epoch_10/model"],
            [("epoch_5_model", "r", 5), ("epoch_10_model", "r", 10)],
        ),
        (
            ["r/darknet53-yolov3", "r/yolo_epoch7"],
            [("darknet53-yolov3", "r", None), ("yolo_epoch7", "r", 7)],
        ),
        (["a/first_1", "b/second"], [("first_1", "a", 1), ("second", "b", None)]),
        (["x/out/1", "y/out/1"], [("x_out_1", "x_out", 1), ("y_out_1", "y_out", 1)]),
    ],
)
def test_runs_and_epochs(paths, expected):
    assert names_of(*paths) == expected


def test_compare_takes_the_best_of_each_run(pets):
    for seed, name in enumerate(["a/9", "a/19", "b/9", "b/19"]):
        save_tiny_checkpoint(f"runs/{name}.pdparams", seed=seed)
    evaluation = sweep({"weights": "runs", "compare": ["b", "a"]})
    best = [
        max((r for r in evaluation.results if r.run == run), key=lambda r: r.mAP) for run in "ba"
    ]
    assert [evaluation.comparison.first, evaluation.comparison.second] == [r.name for r in best]
    assert evaluation.candidate == best[0].name


def test_the_copies_in_a_save_dir_are_one_contender(bccd):
    layout = {"2": 3, "79": 80, "best_model": 80, "best_model/model": 80, "model_final": 100}
    for name, epoch in layout.items():
        Path(f"save/{name}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(bccd["weights"] / f"epoch_{epoch:03}.pdparams", f"save/{name}.pdparams")
    evaluation = ppdet_eval.test(**bccd | {"weights": "save"})
    copies = {each.name: (each.same_as, each.epoch) for each in evaluation.results if each.same_as}
    assert copies == {"best_model": ("79", 79), "model": ("79", 79)}
    assert (evaluation.best, evaluation.comparison.second) == ("79", "model_final")
    assert evaluation.verdict == (
        "79 scores highest, but 72 images cannot tell it from model_final. "
        "It is ahead of 1 other by more than chance."
    )


def test_variants_share_a_pass_and_equal_separate_runs(bccd):
    settings = bccd | {"weights": bccd["weights"] / "epoch_080"}
    grid = {"reader.size": [320, 416], "nms.nms_threshold": [0.3, 0.45, 0.6]}
    evaluation = ppdet_eval.test(**settings, vary=grid)
    assert (evaluation.forward_passes, len({each.mAP for each in evaluation.results})) == (144, 6)
    assert evaluation.results[0].name == "epoch_080 size=320x320 nms_threshold=0.3"
    assert read_json("output/metrics.json")["results"][5]["varied"]["reader.size"] == [416, 416]
    for result in evaluation.results:
        alone = ppdet_eval.test(**settings | result.varied, store=False)
        assert (alone.mAP, alone.forward_passes) == (result.mAP, 72)


def test_variants_of_tiles_share_a_pass_too(run):
    grid = {"slice.size": [None, 64], "nms.keep_top_k": [1, 5]}
    evaluation = sweep({"vary": grid})
    assert (len(evaluation.results), evaluation.forward_passes) == (8, 8)
    alone = sweep({"slice.size": 64, "nms.keep_top_k": 5, "output_dir": "alone"})
    together = evaluation.result_named("epoch_2 slice.size=64x64 keep_top_k=5")
    assert alone.result_named("epoch_2").classes == together.classes


def test_a_variant_that_cannot_run_is_refused_alone(run):
    evaluation = sweep({"weights": "run/epoch_1", "vary.reader.size": [64, 100]})
    assert "needs multiples of 32" in evaluation.refused["epoch_1 size=100x100"]
    assert evaluation.best == "epoch_1 size=64x64"


def test_the_gate_on_bccd(bccd, cli):
    folder = bccd["weights"]
    flags = "-c", bccd.pop("config")
    settings = bccd | {"baseline": folder / "epoch_080", "gate.max_drop": 0.01}
    outcome = cli("test", *flags, *options(settings | {"weights": folder / "epoch_040"}))
    metrics = read_json("output/metrics.json")
    assert (outcome.status, metrics["best"], metrics["gate"]["passed"]) == (3, "epoch_040", False)
    assert metrics["gate"]["reason"] in outcome.out + outcome.err
    assert "points below the baseline epoch_080 (paired interval -" in metrics["gate"]["reason"]
    assert cli("test", *flags, *options(settings | {"weights": folder / "epoch_090"})).status == 0


@pytest.fixture
def simulated(tmp_path):
    world = World.draw(60, classes=3)
    sets = {"weak": world.detect(0, 1), "fair": world.detect(1, 2), "strong": world.detect(2, 3)}
    places = dict(each.split("=") for each in write_scoring_files(tmp_path, world, sets))
    return places | {"report": False}


def test_the_baseline_takes_no_part_and_the_candidate_is_diagnosed(simulated):
    evaluation = ppdet_eval.score(**simulated | {"report": True}, baseline="predictions/strong")
    standings = {each.name: each.standing for each in evaluation.results}
    assert standings == {"fair": "best", "weak": "behind", "strong": "baseline"}
    assert (evaluation.comparison.first, evaluation.comparison.second) == ("fair", "strong")
    alone = ppdet_eval.score(**simulated | {"report": True, "predictions": "predictions/fair"})
    assert (evaluation.diagnosis, evaluation.gate) == (alone.diagnosis, None)


@pytest.mark.parametrize(
    ("gate", "status"),
    [({"min_map": 0.79}, 0), ({"min_map": 0.8}, 3), ({"max_drop": 0, "min_map": 0.8}, 3)],
)
def test_the_exit_status_of_the_gate(pets, cli, gate, status):
    assert cli("score", *options(SCORE | {"gate": gate, "baseline": "saved.json"})).status == status
    reason = read_json("output/score/metrics.json")["gate"]["reason"]
    assert "gate.max_drop" not in reason and "scores 79.17%" in reason


def test_saved_predictions_as_the_baseline_of_a_test(run):
    first = sweep({"output_dir": "released"})
    evaluation = sweep({"baseline": "released/infer.json", "gate.max_drop": 0})
    assert (evaluation.result_named("infer").mAP, evaluation.gate.passed) == (first.mAP, True)


def test_a_baseline_that_cannot_be_used_stops_the_run(run):
    assert "baseline: none are at gone" in refusal(sweep, {"baseline": "gone"})
    assert "baseline must be one model" in refusal(sweep, {"baseline": "run"})
    save_tiny_checkpoint("other.pdparams", classes=5)
    assert "baseline: other.pdparams: it was trained" in refusal(sweep, {"baseline": "other"})
    assert "score runs no model" in refusal(score, {"baseline": "other.pdparams"})


def test_thresholds_reach_their_recall_when_fed_back(shared, bccd):
    settings = bccd | {"predictions": shared / "real/bccd/paddledetection/epoch_100.json"}

    def recalls(threshold):
        classes = ppdet_eval.score(
            **settings, metric={"score_threshold": threshold}
        ).best_result.classes
        return np.array([each.at_threshold.recall for each in classes])

    found = ppdet_eval.score(**settings, metric={"min_recall": 0.95}, output_dir="first").thresholds
    reached = np.array([each.reached for each in found])
    assert reached.sum() >= 2
    assert ((recalls("first/thresholds.json") >= 0.95) == reached).all()
    assert (recalls([np.nextafter(each.threshold, 1) for each in found]) < 0.95).all()


def test_infer_takes_thresholds_back(run):
    write_json("thresholds.json", {"dog": 0, "cat": 1})
    settings = TEST | {"weights": "run/epoch_1", "draw_threshold": "thresholds.json"}
    inference = ppdet_eval.infer(**settings)
    dogs = sum((rows[:, 0] == 1).sum() for rows in inference.boxes.values())
    assert inference.drawn == {"cat": 0, "dog": dogs} and dogs


def test_only_the_settings_that_were_used_are_recorded(run):
    assert not {"reader", "nms", "weights"} & score({"reader.size": 416}).settings.keys()
    settings = sweep().settings
    assert (list(settings["reader"]["size"]), settings["nms"]["keep_top_k"]) == ([64, 64], 100)


@pytest.mark.parametrize(
    "caps", [{"nms.keep_top_k": 1}, {"nms.keep_top_k": -1, "nms.nms_top_k": 1}]
)
def test_a_cap_that_was_reached_where_objects_were_missed(run, caps):
    write("xmls/a.2.xml", xml(*(("cat", x, 20, x + 9, 29) for x in range(0, 90, 15))))
    expected = f"capped by {[*caps][-1]}=1: it was reached in"
    for _ in range(2):  # the second time from the store
        assert any(expected in note for note in sweep(caps).notes)
    assert not any("top_k" in note for note in sweep(dict.fromkeys(caps, -1)).notes)


def test_an_evaluation_is_frozen(pets):
    with pytest.raises(AttributeError):
        score().best = "another"


@pytest.mark.parametrize("find_best", [False, True])
def test_a_copy_of_the_baseline_cannot_pass_the_gate(run, find_best):
    released = sweep().best_result
    shutil.copy(released.source, "run/best_model.pdparams")
    evaluation = sweep({"baseline": released.source, "gate.max_drop": 0, "find_best": find_best})
    copy = evaluation.result_named("best_model")
    assert (copy.same_as, copy.standing, evaluation.gate.passed) == (
        released.name,
        "baseline",
        False,
    )


def test_what_is_wrong_with_the_baseline_is_said(pets):
    write_json("released.json", read_json("saved.json")[:1])
    notes = score({"baseline": "released.json"}).notes
    assert any(note.startswith("released: The predictions do not mention 1 lab") for note in notes)


def test_a_refused_checkpoint_is_not_replaced_in_compare(run):
    write("run/epoch_3.pdparams", b"junk")
    evaluation = sweep({"compare": ["epoch_3", "epoch_1"]})
    assert evaluation.comparison is None
    assert "Nothing is compared, since epoch_3 or epoch_1 has no result." in evaluation.notes


@pytest.mark.parametrize(
    ("key", "file"),
    [("metric.score_threshold", "thresholds.json"), ("baseline", "predictions/epoch_1.json")],
)
def test_an_earlier_result_that_is_an_input_stays_and_stays_ours(run, key, file):
    sweep({"metric.min_recall": 0.5})
    for _ in range(2):
        sweep({"weights": "run/epoch_2", key: f"output/{file}"})
    assert file in sweep({"metric.min_recall": 0.5}).files


def test_a_class_that_is_never_found_keeps_no_false_alarm(pets):
    write_json("saved.json", [["a.1", [[0, 90, 10, 10, 50, 50], [1, 100, 0, 0, 5, 5]]]])
    score({"metric.min_recall": 0.5})
    assert read_json("output/score/thresholds.json") == {"cat": 90, "dog": 101}


def test_the_best_is_matched_again_only_once_when_the_baseline_scores_higher(pets, monkeypatch):
    write_json("worse.json", SAVED[1:])
    matched = []

    def counting_match(detections, *others):
        matched.append(len(detections))
        return match(detections, *others)

    monkeypatch.setattr(scoreboard, "match", counting_match)
    settings = {"predictions": "worse.json", "baseline": "saved.json", "export": "ranked"}
    assert score(settings | {"metric.min_recall": 0.5}).best == "worse"
    assert matched == [1, 4, 1]
