import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from ppdet_eval.prediction.runner import LocalRunner
from tests.support import (
    TEST,
    edit,
    execute,
    options,
    python,
    save_tiny_checkpoint,
    sweep,
    tool,
    write,
    write_image,
)

pytestmark = pytest.mark.usefixtures("run")


def predictions(folder="output"):
    paths = [Path(folder, "infer.json"), *sorted(Path(folder, "predictions").iterdir())]
    return [path.read_bytes() for path in paths]


def test_a_rerun_loads_no_model(monkeypatch):
    first = sweep()
    monkeypatch.delattr(LocalRunner, "run")
    assert (first.forward_passes, sweep().forward_passes) == (4, 0)
    assert sweep().results == first.results
    edit("xmls/a.1.xml", "dog", "cat")
    assert sweep({"metric.protocol": "coco", "reader.batch_size": 1}).forward_passes == 0


def test_what_is_new_costs_only_itself():
    sweep()
    shutil.copy("run/epoch_2.pdparams", "run/model_final.pdparams")
    assert sweep().forward_passes == 0
    save_tiny_checkpoint("run/epoch_3.pdparams", seed=3)
    assert sweep().forward_passes == 2
    write_image("images/b.jpg")
    assert sweep().forward_passes == 3


def test_copies_are_computed_once():
    shutil.copy("run/epoch_1.pdparams", "run/best_model.pdparams")
    evaluation = sweep()
    assert (len(evaluation.results), evaluation.forward_passes) == (3, 4)


@pytest.mark.parametrize(
    "change",
    [
        {"nms.score_threshold": 0.3},
        {"nms.normalized": True},
        {"reader.size": [96, 64]},
        {"reader.interpolation": "cubic"},
        {"reader.mean": [0, 0, 0]},
        {"model.anchors": [[9, 9]] * 9},
        {"engine": "ncnn"},
        {"threads": 2},
    ],
)
def test_a_setting_that_shapes_predictions_is_part_of_the_key(change):
    sweep()
    assert sweep(change).forward_passes == 4


@pytest.mark.parametrize(
    ("path", "rewrite"),
    [
        ("run/epoch_1.pdparams", lambda path: save_tiny_checkpoint(path, seed=9)),
        ("images/a.1.jpg", lambda path: write_image(path, 9, format="BMP")),
        ("xmls/a.1.xml", lambda path: edit(path, "cat", "dog")),
    ],
)
def test_a_new_file_under_the_same_name_size_and_time(path, rewrite):
    write_image("images/a.1.jpg", 1, format="BMP")
    first, status = sweep().results[0], os.stat(path)
    rewrite(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert os.stat(path).st_size == status.st_size
    assert sweep().results[0].mAP == sweep({"output_dir": "fresh"}).results[0].mAP != first.mAP


@pytest.mark.parametrize("damage", [lambda data: data[:99], lambda data: data[:-1] + b"\1"])
def test_a_damaged_store_is_rebuilt(damage):
    sweep()
    whole = predictions()
    for path in Path("output").rglob("*.rows"):
        write(path, damage(path.read_bytes()))
    assert (sweep().forward_passes, sweep().forward_passes) == (4, 0)
    assert predictions() == whole


def test_the_store_can_be_off():
    assert [sweep({"store": False}).forward_passes for _ in range(2)] == [4, 4]
    assert list(Path("output").rglob("*.rows")) == []


def test_two_runs_at_once():
    sweep({"output_dir": "alone"})
    runs = [subprocess.Popen(tool("test", TEST), stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [each.wait(120) for each in runs] == [0, 0]
    assert predictions() == predictions("alone")
    assert sweep().forward_passes == 0


KILLED_AT_A_RENAME = """
import itertools, os
from ppdet_eval.cli.main import main
from ppdet_eval.prediction import predictor
predictor.SAVE_EVERY_SECONDS = 0
renames, fatal = itertools.count(1), int(sys.argv.pop(1))
def die(event, arguments):
    if event == "os.rename" and str(arguments[1]).startswith("output") and next(renames) == fatal:
        os.kill(os.getpid(), 9)
sys.addaudithook(die)
main(sys.argv[1:])
"""


# Renames 1 to 4 store an image's rows. From then on, the results are put in place.
@pytest.mark.parametrize(
    ("rename", "passes_left"), [(1, 4), (2, 3), (4, 1), (5, 0), (6, 0), (9, 0)]
)
def test_a_killed_run_resumes(rename, passes_left):
    sweep({"output_dir": "whole"})
    settings = options(TEST | {"reader.batch_size": 1})
    assert (
        execute(python(KILLED_AT_A_RENAME, str(rename), "test", *settings)).status
        == -signal.SIGKILL
    )
    assert sweep().forward_passes == passes_left
    assert predictions() == predictions("whole")
    assert [*Path("output").rglob("stage-*"), *Path("output").rglob("*.tmp")] == []
