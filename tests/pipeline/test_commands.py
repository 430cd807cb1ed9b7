import json
import re
from pathlib import Path

import pytest
from PIL import Image

import ppdet_eval
from ppdet_eval.config.schema import KEYS
from tests.support import (
    SCORE,
    TEST,
    options,
    read_json,
    refusal,
    save_tiny_checkpoint,
    score,
    sweep,
    tiny_tensors,
    write,
)
from tests.workloads import save_checkpoint

pytestmark = pytest.mark.usefixtures("run")
ONE = TEST | {"weights": "run/epoch_1"}


@pytest.mark.parametrize(
    ("command", "settings", "line"),
    [
        ("score", SCORE, r"Detection mAP\(0\.50\) = 79\.17%"),
        ("score", SCORE | {"metric.protocol": "coco"}, r"Detection mAP\(0\.50:0\.95\) = 83\.33%"),
        ("test", ONE, r"Detection mAP\(0\.05\) = \d+\.\d\d%"),
        ("test", TEST, r"epoch_[12]: Detection mAP\(0\.05\) = \d+\.\d\d%"),
    ],
)
def test_the_last_line(cli, command, settings, line):
    outcome = cli(command, *options(settings))
    *_, protocol, _, last = outcome.out.splitlines()
    assert re.fullmatch(line, last)
    assert protocol.startswith(f"Protocol: {settings.get('metric.protocol', 'integral')}")


def test_the_files_of_a_sweep(cli):
    metrics = json.loads(cli("test", "--json", *options(TEST)).out)
    assert metrics == read_json("output/metrics.json")
    assert (metrics["format_version"], metrics["protocol"]) == (1, "integral")
    assert read_json("output/infer.json") == read_json(f"output/predictions/{metrics['best']}.json")
    assert all(Path("output", name).is_file() for name in metrics["files"])
    for result in metrics["results"]:
        metric = ppdet_eval.DetectionMAP(2, 0.05)
        metric.update_from_files(
            f"output/predictions/{result['name']}.json", "xmls", ["cat", "dog"]
        )
        assert metric.get_mAP() == result["mAP"] > 0
        assert [each["name"] for each in result["classes"]] == ["cat", "dog"]


def test_all_protocols_side_by_side(cli):
    lines = cli("score", "--all-protocols", *options(SCORE)).out.splitlines()
    assert ["saved", "79.17", *["83.33"] * 4, "79.17", "83.33"] in map(str.split, lines)


def test_a_sweep_goes_on_past_bad_checkpoints(cli):
    save_tiny_checkpoint("run/epoch_3.pdparams", classes=5)
    write("run/epoch_4.pdparams", Path("run/epoch_1.pdparams").read_bytes()[:999])
    exploding = {key: t * 1e30 if t.ndim > 1 else t for key, t in tiny_tensors().items()}
    save_checkpoint(exploding, Path("run/epoch_5.pdparams"))
    outcome = cli("test", *options(TEST))
    assert outcome.status == 2
    assert "epoch_3.pdparams: it was trained for 5 classes, but classes names 2" in outcome.err
    assert "epoch_4.pdparams: it is truncated" in outcome.err
    assert "epoch_5.pdparams: its outputs are not finite" in outcome.err
    assert [each["name"] for each in read_json("output/metrics.json")["results"]] == [
        "epoch_1",
        "epoch_2",
    ]


@pytest.mark.parametrize("images", ["images", "images/*.jpg", "images/a.2.jpg"])
def test_infer(cli, images):
    sweep(ONE)
    settings = ONE | {"dataset.images": images, "dataset.annotations": None, "draw_threshold": 0.3}
    summary = json.loads(cli("infer", "--json", *options(settings)).out)
    found = read_json("output/infer/infer.json")
    assert found == read_json("output/infer.json")[-len(found) :]
    assert sum(summary["drawn"].values()) == sum(r[1] >= 0.3 for _, rows in found for r in rows) > 0
    assert Image.open("output/infer/pictures/a.2.jpg").size == (100, 80)


def test_help_gives_every_key(cli, capsys):
    with pytest.raises(SystemExit):
        cli("test", "--help")
    text = capsys.readouterr().out
    assert all(f"  {key}=" in text for key in KEYS)


def test_leftovers_go_but_other_files_stay():
    sweep({"report": True})
    mine = write("output/predictions/mine.json", "[]"), write("output/plots/f1.png", "retouched")
    sweep(ONE)
    assert not Path("output/predictions/epoch_2.json").exists()
    assert not Path("output/report.html").exists()
    assert all(path.exists() for path in mine)


def test_another_commands_results_are_not_replaced():
    sweep()
    assert "written by test" in refusal(score, {"output_dir": "output"})
    assert "written by test" in refusal(ppdet_eval.infer, **ONE, output_dir="output")
    write("mine/infer.json", "precious")
    assert "written by something else" in refusal(sweep, {"output_dir": "mine"})
    assert score({"output_dir": "output", "overwrite": True}).files


def test_inputs_are_never_replaced():
    Path("images").rename("pictures")
    into_the_images = ONE | {"dataset.images": "pictures", "output_dir": ".", "overwrite": True}
    assert "own input" in refusal(ppdet_eval.infer, **into_the_images)
    Path("saved.json").rename("infer.json")
    onto_itself = {"predictions": "infer.json", "export": "infer", "output_dir": "."}
    assert "own input" in refusal(score, onto_itself | {"overwrite": True})


def test_a_result_that_was_changed_since_is_not_replaced():
    sweep()
    write("output/infer.json", "precious")
    assert "infer.json, last written by something else" in refusal(sweep)
    assert Path("output/infer.json").read_text() == "precious"


def test_a_checkpoint_outlives_the_rewriting_of_its_copy():
    write("run/best_model.pdparams", Path("run/epoch_2.pdparams").read_bytes())

    class Trainer(ppdet_eval.Progress):
        def begin(self, *_):
            save_tiny_checkpoint("run/best_model.pdparams", seed=3)

    evaluation = sweep({"progress": Trainer()})
    assert [each.name for each in evaluation.results] == ["epoch_1", "epoch_2"]
    assert "changed during the run" in evaluation.refused["best_model"]


def test_an_override_that_does_nothing_is_pointed_out(cli):
    outcome = cli("score", *options(SCORE | {"nms.score_threshold": 0.5}))
    assert "Note: score does not use nms.score_threshold." in outcome.err


def test_a_forgotten_flag(cli, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli("test", "weights=run")
    assert "settings after -o" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("slip", "mend"),
    [
        ({"model": len}, "weights=model"),
        ({"model": {"factory": Path}}, ":Path'"),
        ({"weights": len, "model.factory": "a:b"}, "weights holds none"),
    ],
)
def test_slips_in_a_notebook(slip, mend):
    with pytest.raises(ppdet_eval.InputError, match=mend) as caught:
        sweep(slip)
    assert caught.value._render_traceback_() == [f"InputError: {caught.value}"]
