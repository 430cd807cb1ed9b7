"""Networks that the user's ppdet builds: with a stand-in for it, and with the real one."""

import json
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import ppdet_eval
from ppdet_eval.models.ppdet import bridge
from tests.support import copy_ppdet, edit, files_under, read_json, refusal, write, write_image

CONFIG = """
architecture: Recital
Recital: {nms: {keep_top_k: 10}, pretrained: somewhere}
use_gpu: true
weights: run
metric: VOC
map_type: integral
num_classes: 2
EvalDataset: !VOCDataSet {anno_path: val.txt, label_list: label_list.txt}
EvalReader:
  sample_transforms:
  - Decode: {}
  - Resize: {target_size: [32, 48], keep_ratio: false}
  - Permute: {}
"""
ROWS = np.float32([[0, 0.75, 10, 10, 50, 50], [1, 0.5, 60, 20, 90, 70]])
QUIET = {"report": False, "reader.workers": 0}
PATH = "checkout/configs/recital.yml"


@pytest.fixture
def checkout(pets):
    source = Path(__file__).with_name("fake_checkout")
    shutil.copytree(source, "checkout", ignore=shutil.ignore_patterns("__pycache__"))
    write(PATH, CONFIG)
    write("label_list.txt", "cat\ndog")
    write("val.txt", "images/a.1.jpg xmls/a.1.xml\nimages/a.2.jpg xmls/a.2.xml")
    save("run/1.pdparams", rows=ROWS * np.float32([1, 1, 1, 1, 0.5, 1]))
    save("run/2.pdparams", rows=ROWS)


def save(path, **tensors):
    write(path, pickle.dumps(tensors, protocol=4))


def run(changes=(), path=PATH):
    return ppdet_eval.test(path, **QUIET | dict(changes))


def rows_of(name="infer"):
    return np.float32(read_json(f"output/{name}.json")[0][1])


def process_ids():
    return list(map(int, Path("processes.log").read_text().split()))


def test_a_model_that_does_not_export_runs_over_there(checkout):
    before = files_under("checkout")
    evaluation = run()
    assert (evaluation.best, evaluation.mAP) == ("2", 0.75)  # one cat of two, and the dog
    assert any(
        "static program does not run (TypeError: this Paddle" in note for note in evaluation.notes
    )
    assert files_under("checkout") == before
    assert len(process_ids()) == 2  # one for the trace, and one for all checkpoints
    assert not any(map(psutil.pid_exists, process_ids()))


def test_a_crash_in_the_export_costs_only_speed(checkout, monkeypatch):
    monkeypatch.setenv("FAKE_CRASH_IN_EXPORT", "1")
    assert run().mAP == 0.75
    assert "engine=ncnn is set, but" in refusal(run, {"engine": "ncnn"})


def test_their_gpu_is_used_where_we_have_none(checkout, monkeypatch):
    monkeypatch.setenv("FAKE_GPU", "1")
    assert run().mAP == 0.75
    assert "ppdet (gpu)" in Path("output/metrics.json").read_text()
    assert len(process_ids()) == 1


def test_stored_predictions_last_until_their_code_or_network_changes(checkout, monkeypatch):
    monkeypatch.setenv("FAKE_GPU", "1")
    run()
    run({"map_type": "11point", "weights": "run/2"})
    assert len(process_ids()) == 1
    edit("checkout/ppdet/modeling.py", "0.125", "0.25")
    run()
    assert 0.25 in rows_of()[:, 1]
    run({"Recital.nms.keep_top_k": 2})
    assert len(rows_of()) == 2


def test_the_users_keys_apply_or_are_refused(checkout, monkeypatch):
    monkeypatch.setenv("FAKE_GPU", "1")
    run({"reader.size": 64})
    assert 64 in rows_of()[:, 4]
    evaluation = run({"weights": "run/2", "vary": {"nms.keep_top_k": [1, 2]}})
    assert [result.mAP for result in evaluation.results] == [0.25, 0.75]
    assert "nms.conf_threshold is set, but" in refusal(run, {"nms.conf_threshold": 0.1})
    assert "no NormalizeImage step" in refusal(run, {"reader.mean": [0, 0, 0]})
    assert "model.anchors is set, but" in refusal(run, {"model.anchors": [*range(1, 19)]})


def test_a_step_of_their_own_runs_in_their_reader(checkout):
    edit(PATH, "  - Permute", "  - Fill: {value: 7}\n  - Permute")
    run({"reader.size": [32, 64]})
    assert [64, 7] in rows_of()[:, 4:].tolist()


def test_a_changed_step_is_not_passed_over(checkout):
    edit("checkout/ppdet/data/transform.py", "image[..., ::-1]", "image * 0 + 9")
    assert "Set model.own_reader=true" in refusal(run)
    run({"model.own_reader": True})
    assert 9 in rows_of()[:, 5]


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"others": ROWS}, "1 tensor missing (rows); 1 tensor extra (others)"),
        ({"rows": ROWS[:1]}, "rows is [1, 6], not [2, 6]"),
    ],
)
def test_loading_is_strict(checkout, tensors, message):
    save("odd.pdparams", **tensors)
    assert message in refusal(run, {"weights": "odd"})


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import no_such_library", "| ModuleNotFoundError: No module named 'no_such_library'"),
        ("import os; print('Last words'); os._exit(7)", "(exit status 7). Its last lines:"),
        ("import socket; socket.socket().connect('no such socket')", "tried to download"),
    ],
)
def test_a_failure_over_there_shows_its_last_lines(checkout, code, message):
    write("checkout/ppdet/modeling.py", code)
    error = refusal(run)
    assert message in error
    assert "Set model.python" in error and "export the model" in error
    assert len(process_ids()) == 1


def test_without_a_ppdet_both_ways_on_are_named(checkout):
    shutil.copy(PATH, "outside.yml")
    error = refusal(run, path="outside.yml")
    assert "Set model.python" in error and "export the model" in error
    assert "is not a program" in refusal(run, {"model.python": "absent"})
    assert "has no ppdet folder" in refusal(run, {"model.root": "run"})
    assert run({"model.root": "checkout"}, "outside.yml").mAP == 0.75


@pytest.mark.skipif(os.name == "nt", reason="the wrapper is a shell script")
def test_the_python_may_be_a_wrapper(checkout):
    script = f'#!/bin/sh\necho Hello\nPYTHONPATH=checkout exec "{sys.executable}" "$@"\n'
    write("wrappers/python", script).chmod(0o755)
    shutil.copy(PATH, "outside.yml")
    assert run({"model.python": "wrappers/python"}, "outside.yml").mAP == 0.75


def test_score_and_check_need_no_network(checkout):
    edit(PATH, "architecture: Recital", "architecture: SOLOv2")
    assert "SOLOv2 gives masks alone" in refusal(run)
    assert ppdet_eval.score(PATH, predictions="saved.json", report=False).mAP > 0.75
    assert not ppdet_eval.check(PATH).problems
    assert not os.path.exists("processes.log")


def test_another_class_count_is_named(checkout):
    assert "num_classes: 80, but the run has 2 classes" in refusal(run, {"num_classes": 80})


def test_arrays_cross_as_they_are(tmp_path):
    arrays = {"a": np.arange(6).reshape(2, 3).T, "b": np.empty((0, 6)), "c": np.array(True)}
    with open(tmp_path / "pipe", "w+b") as pipe:
        bridge.send(pipe, {"request": "é"}, arrays)
        pipe.seek(0)
        assert repr(bridge.receive(pipe)) == repr(({"request": "é"}, arrays))
        pipe.truncate(pipe.tell() - 1)
        pipe.seek(0)
        with pytest.raises(EOFError):
            bridge.receive(pipe)


@pytest.fixture
def ppyoloe(shared, trainer_python, tmp_path, monkeypatch):
    monkeypatch.chdir(shared / "real/ppyoloe")
    return {"model.python": trainer_python, "output_dir": tmp_path / "output"}


def test_a_real_save_dir_gives_paddledetections_figures(ppyoloe, monkeypatch):
    settings = ppyoloe | {"weights": "output/ppyoloe_bccd"}
    results = {each.name: each for each in run(settings, "configs/ppyoloe_bccd.yml").results}
    expected = read_json("expected.json")
    assert {name: results[name].mAP for name in expected} == pytest.approx(expected, abs=1e-4)
    assert [name for name in results if not results[name].same_as] == list(expected)
    assert "ncnn (cpu)" in (ppyoloe["output_dir"] / "metrics.json").read_text()

    monkeypatch.setattr("subprocess.Popen", None)
    assert run(settings, "configs/ppyoloe_bccd.yml").mAP == results["7"].mAP


def test_their_reader_feeds_our_engine(ppyoloe):
    changes = {"weights": "output/ppyoloe_bccd/7", "EvalDataset.sample_num": 2}
    run(ppyoloe | changes | {"model.own_reader": True}, "configs/ppyoloe_bccd.yml")
    theirs = dict(read_json("paddledetection/7.json"))
    for name, rows in read_json(ppyoloe["output_dir"] / "infer.json"):
        gaps = np.abs(np.array(rows)[:, None] - theirs[name])
        assert (gaps <= [0, 1e-4, *[0.02] * 4]).all(axis=2).any(axis=1).mean() > 0.98
    assert "ncnn (cpu)" in (ppyoloe["output_dir"] / "metrics.json").read_text()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("stage_fn", "open('written', 'w') and CSPStage"),
        ("block_fn", "[BasicBlock for _ in open('written', 'w')][0]"),
        ("norm_layer", "os.system"),
        ("act_fn", "exec"),
        ("a_forks_key", " open('written', 'w')"),
    ],
)
def test_a_value_that_their_layers_would_evaluate_is_refused_by_key(checkout, key, value):
    edit(PATH, "use_gpu: true", f"CustomCSPPAN: {{{key}: {json.dumps(value)}}}")
    assert f"CustomCSPPAN.{key} is" in refusal(run)
    assert not os.path.exists("processes.log")
    edit(PATH, json.dumps(value), "nn.LayerNorm")
    assert run().mAP == 0.75


def test_two_runs_in_threads_keep_their_own_processes(checkout, monkeypatch):
    monkeypatch.setenv("FAKE_GPU", "1")
    other_maps = []

    class Interrupter(ppdet_eval.Progress):
        def advance(self, steps=1):
            if not other_maps:
                with ThreadPoolExecutor(1) as thread:
                    other_maps.append(thread.submit(run, {"output_dir": "other"}).result().mAP)

    for number in range(30):
        write_image(f"more/{number}.png", number)
    evaluation = run(
        {"progress": Interrupter(), "dataset.backgrounds": "more", "reader.batch_size": 1}
    )
    assert (other_maps, evaluation.refused, len(process_ids())) == ([0.75], {}, 2)


def test_a_repeated_run_remembers_that_it_does_not_export(checkout):
    first, started = run(), len(process_ids())
    again = run()
    assert (again.forward_passes, again.notes, len(process_ids())) == (0, first.notes, started)


@pytest.mark.parametrize("step", ["mkdir: {path: written}", "DecodeCache: {cache_root: written}"])
def test_a_reader_calls_only_steps_that_prepare_an_image(checkout, step):
    edit(PATH, "  - Permute", f"  - {step}\n  - Permute")
    edit("checkout/ppdet/data/transform.py", "class Fill:", "class DecodeCache:")
    assert "is no step that only prepares an image" in refusal(run)
    assert not os.path.exists("written")


def test_a_mistake_leaves_no_mark_on_the_next_run(checkout, monkeypatch):
    monkeypatch.setenv("FAKE_GPU", "1")
    for mistake in ({"model.downsample_ratio": 16}, {"nms.conf_threshold": 0.1}):
        assert "is set, but" in refusal(run, mistake)
    assert not any("more slowly" in note for note in run().notes)


def test_an_edit_beside_their_package_is_seen(checkout, monkeypatch):
    monkeypatch.setenv("FAKE_GPU", "1")
    edit("checkout/ppdet/modeling.py", "0.125", "__import__('knobs').SCORE")
    for score in (0.25, 0.375):
        write("checkout/knobs.py", f"SCORE = {score}")
        run()
        assert score in rows_of()[:, 1]


def test_the_truth_is_the_network_as_their_evaluation_runs_it(ppyoloe, tmp_path):
    """Deploying merges the two branches of a block, and so would hide an edit to one of them."""
    copy_ppdet(ppyoloe["model.python"], tmp_path / "checkout")
    backbone = tmp_path / "checkout/ppdet/modeling/backbones/cspresnet.py"
    edit(backbone, "y = self.conv1(x) + self.conv2(x)", "y = 0.7 * self.conv1(x) + self.conv2(x)")
    changes = {"weights": "output/ppyoloe_bccd/7", "EvalDataset.sample_num": 2}
    evaluation = run(
        ppyoloe | changes | {"model.root": tmp_path / "checkout"}, "configs/ppyoloe_bccd.yml"
    )
    assert evaluation.best_result.route == "your ppdet, on ppdet (cpu)"
