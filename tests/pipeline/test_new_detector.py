"""A kind of detector that the package does not know goes through all of it."""

from dataclasses import dataclass

import pytest

import ppdet_eval
from tests.bright_spots import BrightSpots
from tests.support import ROOT, SPOTS, bright_spots, execute, python, refusal, write_spots

MODELS = {"weights": [bright_spots("keen"), bright_spots("blind", 999), bright_spots("half", 200)]}


@pytest.fixture(autouse=True)
def spots():
    for shift in range(60):
        write_spots(shift, [(shift, 5, shift + 9, 14), (20, 30, 49 + shift % 7, 49)])


def maps(evaluation):
    return {each.name: each.mAP for each in evaluation.results}


def test_it_takes_under_thirty_lines():
    assert len((ROOT / "tests/bright_spots.py").read_text().splitlines()) < 30


def test_through_the_store():
    first, second = (ppdet_eval.test(**SPOTS | MODELS) for _ in range(2))
    assert maps(first) == maps(second) == {"blind": 0, "half": 0.5, "keen": 1}
    assert (first.forward_passes, second.forward_passes) == (180, 0)
    assert all(each.ms_per_image > 0 for each in second.results)


def test_through_the_race():
    evaluation = ppdet_eval.test(**SPOTS | MODELS, find_best=True)
    assert maps(evaluation) == {"blind": None, "half": None, "keen": 1}
    assert evaluation.forward_passes < 180


def test_the_race_finishes_what_is_to_be_compared():
    settings = {"find_best": True, "compare": ["half", "keen"]}
    evaluation = ppdet_eval.test(**SPOTS | MODELS | settings)
    assert maps(evaluation) == {"blind": None, "half": 0.5, "keen": 1}
    assert evaluation.comparison.classes[0].change == -0.5


def test_through_the_cluster():
    pytest.importorskip("distributed")
    evaluation = ppdet_eval.test(**SPOTS | MODELS, cluster="local")
    assert maps(evaluation) == {"blind": 0, "half": 0.5, "keen": 1}


def test_through_infer():
    inference = ppdet_eval.infer(**SPOTS, weights=bright_spots("half", 200), draw=False)
    assert inference.boxes["0"].tolist() == [[0, pytest.approx(0.9), 20, 30, 49, 49]]
    assert (inference.detections, inference.pictures) == (60, 0)


def test_a_key_that_it_cannot_honour_is_an_error():
    message = refusal(ppdet_eval.test, **SPOTS | MODELS, nms={"keep_top_k": 5})
    assert "nms.keep_top_k" in message


@pytest.mark.parametrize(
    ("rows", "message"),
    [([[1, 0.5, 0, 0, 9, 9]], "predicts class 1"), ([[0, 0.5, 0, 0, 9]], r"must be [N, 6]")],
)
def test_its_rows_are_checked(rows, message):
    class Wrong(ppdet_eval.Detector):
        def detect(self, images):
            return [ppdet_eval.ImageDetections(rows)]

    @dataclass(frozen=True, kw_only=True)
    class WrongSource(BrightSpots):
        def load(self, runtime):
            return Wrong()

    assert message in refusal(ppdet_eval.test, **SPOTS, weights=WrongSource(path=ROOT, digest=""))


def test_preprocessing_that_a_script_defines():
    script = f"""
import pathlib, ppdet_eval
from ppdet_eval.detectors.preprocessing_steps import Permute
from tests.bright_spots import BrightSpots

class Inverted(ppdet_eval.Preprocessing):
    def resize(self, pixels):
        return super().resize(255 - pixels)

source = BrightSpots(path=pathlib.Path("a"), digest="", preprocessing=Inverted((Permute(),)))
print(ppdet_eval.infer(**{SPOTS}, weights=source, draw=False).boxes["0"][:, 2:].tolist())
"""
    assert execute(python(script)) == (0, "[[0.0, 0.0, 99.0, 79.0]]\n", "")
