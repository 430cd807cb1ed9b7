"""Models of different kinds go through one run, the store, --watch, the race and the cluster."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

import ppdet_eval
from ppdet_eval.models.discovery import find_models
from ppdet_eval.pipeline import watching
from tests.models.tiny_export import save_tiny_export
from tests.support import TEST, refusal, sweep, write

EXPORTS = {"weights": "exports", "classes": None}


@pytest.fixture(autouse=True)
def exports(run):
    for seed, name in enumerate(["first", "second"]):
        save_tiny_export(Path("exports", name), seed)


def maps(evaluation):
    return {each.name: each.mAP for each in evaluation.results}


@pytest.mark.parametrize(
    "place", ["exports/first", "exports/f*", "exports/first/*", "exports/first/model.pdiparams"]
)
def test_any_file_of_an_export_stands_for_it(place):
    assert [model.path for model in find_models([place])] == [Path("exports/first")]


def test_one_run_compares_kinds_and_stores_them():
    mixed = {"weights": ["run", "exports"], "model.anchor_masks": [[6, 7, 8], [3, 4, 5], [0, 1, 2]]}
    evaluation = sweep(mixed)
    assert maps(evaluation) == maps(sweep()) | maps(sweep(EXPORTS))
    assert all(each.ms_per_image > 0 for each in evaluation.results)
    assert (evaluation.forward_passes, sweep(mixed).forward_passes) == (8, 0)


def test_a_damaged_export_does_not_stop_a_sweep():
    write("exports/first/infer_cfg.yml", "[")
    evaluation = sweep(EXPORTS)
    assert (list(evaluation.refused), evaluation.best) == (["first"], "second")


@pytest.mark.parametrize("key", [{"model.anchors": [[9, 9]] * 9}, {"model.python": "python3"}])
def test_a_key_that_no_model_uses_is_an_error(key):
    assert next(iter(key)) in refusal(sweep, EXPORTS | key)


def test_an_export_as_the_baseline():
    evaluation = sweep({"baseline": "exports/first", "find_best": True})
    assert evaluation.result_named("first").mAP == maps(sweep(EXPORTS))["first"]


def test_watch_sees_a_new_export(monkeypatch):
    monkeypatch.setattr(watching, "POLL_SECONDS", 0.01)
    shutil.move("exports/second", "later")
    with closing(ppdet_eval.watch(**TEST | EXPORTS)) as evaluations:
        assert list(maps(next(evaluations))) == ["first"]
        shutil.move("later", "exports/second")
        assert maps(next(evaluations)) == maps(sweep(EXPORTS | {"output_dir": "fresh"}))


def test_on_a_cluster():
    pytest.importorskip("distributed")
    assert maps(sweep(EXPORTS | {"cluster": "local", "store": False})) == maps(sweep(EXPORTS))
