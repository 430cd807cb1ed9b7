import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from ppdet_eval.cli.main import main
from tests.support import ROOT, SAVED, Outcome, save_tiny_checkpoint, write_image, write_json, xml

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and our processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("PPDET_EVAL_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"It may not skip here: {report.longrepr}"
    return report


@pytest.fixture
def shared():
    if not (folder := ROOT.parent / "shared").is_dir():
        pytest.skip("the reference data is not in ../shared")
    return folder


@pytest.fixture
def bccd(shared):
    """The settings that PaddleDetection's reference figures were made with."""
    folder = shared / "real/bccd"
    return {
        "config": ROOT / "configs/yolov3_paddledetection.yml",
        "weights": folder / "checkpoints",
        "classes": folder / "label_list.txt",
        "dataset.list": folder / "test.txt",
        "report": False,
    }


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pets():
    """Two labelled images, and saved predictions that score `PETS_MAP`."""
    write_image("images/a.1.jpg", seed=1)
    write_image("images/a.2.jpg", seed=2)
    Path("xmls").mkdir()
    Path("xmls/a.1.xml").write_text(xml(("cat", 10, 10, 50, 50), ("dog", 60, 20, 90, 70)))
    Path("xmls/a.2.xml").write_text(xml(("cat", 20, 20, 60, 60)))
    write_json("saved.json", SAVED)


@pytest.fixture
def run(pets):
    """The pets, and two tiny checkpoints."""
    for epoch in (1, 2):
        save_tiny_checkpoint(f"run/epoch_{epoch}.pdparams", seed=epoch)


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        status = main(list(map(str, arguments)))
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture
def trainer_python():
    return os.environ.get("PPDET_EVAL_TRAINER_PYTHON") or pytest.skip("there is no trainer")
