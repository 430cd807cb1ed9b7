import shutil
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import ppdet_eval
from ppdet_eval.progress import Progress, default_progress
from tests.report.conftest import NAMES
from tests.support import ROOT

# Slow enough to be shown. The kernel's messages are recorded, since the bar removes itself.
LONG_JOB = """
import time
from ppdet_eval.progress import default_progress
progress = default_progress()
progress.begin("Predicting", 4)
time.sleep(1.05)
progress.advance(2)
progress.close()
"""


def test_an_evaluation_shows_itself_without_its_files(awkward_names):
    evaluation = ppdet_eval.score(**awkward_names)
    assert isinstance(evaluation, ppdet_eval.Evaluation)
    shutil.rmtree("output")
    page = BeautifulSoup(evaluation._repr_html_(), "html.parser")
    assert evaluation.verdict in page.text
    assert set(NAMES) <= {cell.text for cell in page("td")}
    assert [image["src"][:14] for image in page("img")] == ["data:image/png"]
    assert not page("script")


def test_progress_is_silent_outside_a_kernel():
    assert type(default_progress()) is Progress


def test_the_example_in_a_real_kernel():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    for folder in ("configs", "sample", "ppdet_eval", "tests"):
        Path(folder).symlink_to(ROOT / folder)
    Path("examples").mkdir()
    notebook = nbformat.read(ROOT / "examples/best_epoch.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(LONG_JOB))
    displayed = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *arguments):
            if message["msg_type"] == "display_data":
                displayed.append(message["content"]["data"]["text/html"])
            return super().process_message(message, *arguments)

    Client(notebook, timeout=300, resources={"metadata": {"path": "examples"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    evaluation, best, in_hand, inference, *_ = (
        output.data for output in outputs if output.output_type == "execute_result"
    )
    assert "epoch_25 is best" in evaluation["text/html"]
    assert len(evaluation["text/plain"]) < 300
    assert "in 24 images" in inference["text/html"]
    best_map = float(best["text/plain"].rstrip(")").split()[-1])
    assert float(in_hand["text/plain"]) == pytest.approx(best_map, abs=1e-4)
    submission = {"predictions": "output/pred_results.json", "metric.protocol": "course"}
    assert ppdet_eval.score("configs/sample.yml", **submission, report=False).mAP == best_map

    assert 'value="2" max="4"></progress> Predicting: 2 of 4 images' in displayed[-1]
    assert outputs[-1].data["text/html"] == ""
