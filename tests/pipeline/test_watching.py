import shutil
from contextlib import closing
from pathlib import Path

import pytest

import ppdet_eval
from ppdet_eval.config import load_config
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.pipeline import watching
from ppdet_eval.pipeline.testing import read_inputs
from tests.support import (
    TEST,
    edit,
    files_under,
    read_json,
    refusal,
    save_tiny_checkpoint,
    sweep,
    write,
    write_image,
)

pytestmark = pytest.mark.usefixtures("run")


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(watching, "POLL_SECONDS", 0.01)


def watch(changes=()):
    return closing(ppdet_eval.watch(**TEST | dict(changes)))


def maps(evaluation):
    return {each.name: each.mAP for each in evaluation.results}


def test_a_half_written_file_is_waited_out():
    whole = save_tiny_checkpoint("spare", seed=3).read_bytes()

    class SlowTrainer(ppdet_eval.Progress):
        def say(self, message):
            if "tried again" in message:
                write("run/epoch_3.pdparams", whole)

    with watch({"progress": SlowTrainer()}) as evaluations:
        assert [len(next(evaluations).results) for _ in range(2)] == [1, 2]
        write("run/epoch_3.pdparams", whole[:5000])
        Path("run/epoch_1.pdparams").unlink()
        last = next(evaluations)
    assert ([each.name[-1] for each in last.results], last.refused) == ([*"123"], {})
    assert len(read_json("output/metrics.json")["results"]) == 3


@pytest.mark.parametrize("store", [True, False])
def test_a_restart_keeps_the_checkpoints_that_the_trainer_deleted(store):
    first = sweep({"store": store})
    predictions = files_under("output/predictions")
    Path(first.best_result.source).unlink()
    for _ in range(2):
        with watch({"store": store}) as evaluations:
            again = next(evaluations)
        assert (maps(again), again.best) == (maps(first), first.best)
        assert files_under("output/predictions") == predictions


def test_a_deleted_checkpoint_and_its_copy_stay_one_contender():
    shutil.copy("run/epoch_1.pdparams", "run/best_model.pdparams")
    sweep()
    Path("run/epoch_1.pdparams").unlink()
    with watch() as evaluations:
        copies = {each.name: each.same_as for each in next(evaluations).results}
    assert copies == {"best_model": "epoch_1", "epoch_1": None, "epoch_2": None}


@pytest.mark.parametrize("change", ["images", "settings", "a cleared setting"])
def test_they_go_when_they_would_no_longer_compare(change):
    sweep({"nms.keep_top_k": 5} if change == "a cleared setting" else {})
    Path("run/epoch_1.pdparams").unlink()
    if change == "images":
        write_image("images/a.1.jpg", seed=9)
    with watch({"nms.keep_top_k": 5} if change == "settings" else {}) as evaluations:
        assert list(maps(next(evaluations))) == ["epoch_2"]


def test_edited_labels_are_read_again():
    before = sweep()
    with watch() as evaluations:
        assert maps(next(evaluations)) == maps(before)
        edit("xmls/a.1.xml", "cat", "dog")
        after = next(evaluations)
    assert after.forward_passes == 0
    assert maps(after) == maps(sweep({"output_dir": "fresh"})) != maps(before)


def test_labels_that_are_broken_for_a_while():
    whole = Path("xmls/a.1.xml").read_text()

    class Labeller(ppdet_eval.Progress):
        def say(self, message):
            if "a.1.xml" in message:
                write("xmls/a.1.xml", whole.replace("cat", "dog"))

    sweep()
    with watch({"progress": Labeller()}) as evaluations:
        next(evaluations)
        write("xmls/a.1.xml", "<annotation>")
        assert next(evaluations).best_result.classes[1].truths == 2


def test_a_mistyped_compare_is_an_error():
    with watch({"compare": ["epoch_1", "epoch2"]}) as evaluations:
        assert "Did you mean 'epoch_2'?" in refusal(next, evaluations)


def test_against_a_baseline():
    save_tiny_checkpoint("released.pdparams", seed=7)
    with watch({"baseline": "released", "gate.max_drop": 1}) as evaluations:
        first = next(evaluations)
    assert (list(maps(first)), first.gate.passed) == (["epoch_1", "released"], True)


@pytest.mark.parametrize(
    ("settings", "respelt"),
    [({}, {"weights": "./run/"}), ({"vary": {"reader.size": [96]}}, {})],
)
def test_the_same_settings_in_other_words_keep_them(settings, respelt):
    first = sweep(settings)
    Path("run/epoch_1.pdparams").unlink()
    with watch(settings | respelt) as evaluations:
        assert maps(next(evaluations)) == maps(first)


def test_compare_waits_for_checkpoints_that_are_still_to_come():
    Path("run/epoch_2.pdparams").rename("later")
    with watch({"compare": ["epoch_1", "epoch_2"]}) as evaluations:
        assert any("Nothing is compared" in note for note in next(evaluations).notes)
        Path("later").rename("run/epoch_2.pdparams")
        assert next(evaluations).comparison.second == "epoch_2"


def test_its_own_results_are_not_taken_for_new_labels():
    settings = {"output_dir": "xmls/output"}
    sweep(settings)
    inputs = read_inputs(load_config(None, TEST | settings), Workspace())
    assert inputs.label_files == sorted(Path("xmls").glob("*.xml"))
