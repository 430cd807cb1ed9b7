"""What `test`, `score` and `infer` return. `metrics.json` is an `Evaluation`, written out."""

import json
from dataclasses import dataclass, fields
from typing import Any, Literal

import msgspec

from ppdet_eval.analysis.advice import Advice, ClassOrder
from ppdet_eval.analysis.diagnosis import Diagnosis, ResultDetails
from ppdet_eval.analysis.thresholds import ClassThreshold
from ppdet_eval.analysis.uncertainty import Interval
from ppdet_eval.arrays import Floats
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.metrics.scores import Scores

FORMAT_VERSION = 1
Standing = Literal["best", "tied", "behind", "dropped", "baseline"]


class Result(Scores):
    """One model under one set of settings, or one set of saved predictions."""

    name: str
    source: str  # the path of its model or its predictions
    sha256: str
    run: str | None = None  # the training run's folder
    epoch: int | None = None
    varied: dict[str, Any] = msgspec.field(default_factory=dict)  # its values of the keys in vary
    same_as: str | None = None  # it is a copy of this result, and no contender of its own
    route: str | None = None  # what built its network, and what ran it
    ms_per_image: float | None = None
    standing: Standing | None = None  # None when there are no intervals to tell by
    interval: Interval | None = None
    difference: float | None = None  # from the best, so above 0 only for a baseline
    difference_interval: Interval | None = None
    dropped_after: int | None = None  # images
    protocols: dict[str, float | None] | None = None
    notes: list[str] = msgspec.field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Result {self.name!r}: mAP={self.mAP}, standing={self.standing!r}>"


class ClassChange(msgspec.Struct, frozen=True):
    name: str
    change: float | None  # AP of the first checkpoint, minus that of the second
    interval: Interval | None


class Comparison(msgspec.Struct, frozen=True):
    """How two results differ, class by class."""

    first: str
    second: str
    classes: list[ClassChange]  # from the largest gain to the largest loss


class DatasetSummary(msgspec.Struct, frozen=True):
    images: int
    boxes: int
    labels_sha256: str
    images_sha256: str | None


class Gate(msgspec.Struct, frozen=True):
    passed: bool
    reason: str


class Evaluation(msgspec.Struct, frozen=True, kw_only=True):
    """The results of `test` or `score`, with the verdict on them."""

    format_version: int = FORMAT_VERSION
    command: str
    protocol: str
    iou: str  # '0.50' or '0.50:0.95'
    best: str
    verdict: str
    gate: Gate | None = None
    notes: list[str]
    advice: list[Advice] = []
    refused: dict[str, str]  # checkpoints that could not be tested, and why
    results: list[Result]
    comparison: Comparison | None
    better_class_order: ClassOrder | None
    thresholds: list[ClassThreshold] | None = None  # of the best
    candidate: str | None = None  # the first of `compare`; None stands for the best
    diagnosis: Diagnosis | None = None  # of the candidate; made with the report
    dataset: DatasetSummary
    resamples: int
    forward_passes: int = 0
    advice_passes: int = 0  # further ones, which tried other settings
    software: dict[str, str]
    settings: dict[str, Any]
    set_keys: list[str] = []  # those that the user set; the rest are defaults or a model's own
    created: str
    output_dir: str = ""
    files: list[str] = []  # all that this run wrote there

    def result_named(self, name: str) -> Result:
        return next(result for result in self.results if result.name == name)

    @property
    def best_result(self) -> Result:
        return self.result_named(self.best)

    @property
    def candidate_result(self) -> Result:
        return self.result_named(self.candidate or self.best)

    @property
    def mAP(self) -> float | None:
        """That of the best."""
        return self.best_result.mAP

    def __repr__(self) -> str:
        return f"<Evaluation: {self.verdict}>"


@dataclass(frozen=True)
class Findings:
    """An evaluation, with all else that the report and the tables are made from."""

    evaluation: Evaluation
    dataset: Dataset
    candidate: ResultDetails | None  # None if neither the report nor a comparison needs it
    reference: ResultDetails | None  # the baseline, or the second of `compare`


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Inference:
    """The detections of `infer`, and a summary of them."""

    checkpoint: str
    images: int
    detections: int
    draw_threshold: float | dict[str, float]
    drawn: dict[str, int]  # by class, the detections from draw_threshold up
    notes: list[str]
    output_dir: str
    pictures: int  # the number that were drawn
    classes: list[str]
    boxes: dict[str, Floats]  # by image, [N, 6]: class, score, xmin, ymin, xmax, ymax in pixels

    def summary(self) -> dict[str, Any]:
        """All but the boxes, which `infer.json` holds."""
        return {
            each.name: getattr(self, each.name) for each in fields(self) if each.name != "boxes"
        }

    def __repr__(self) -> str:
        return f"<Inference: {self.detections:,} detections in {self.images:,} images>"


def competing(results: list[Result]) -> list[Result]:
    """All results but copies and the baseline."""
    return [each for each in results if not each.same_as and each.standing != "baseline"]


def baseline_of(results: list[Result]) -> Result | None:
    """The baseline itself, and not a copy of it."""
    return next(
        (each for each in results if each.standing == "baseline" and not each.same_as), None
    )


def as_json(value: object, indent: int | None = 1) -> bytes:
    text = json.dumps(
        msgspec.to_builtins(value), ensure_ascii=False, indent=indent, allow_nan=False
    )
    # A path that is not valid Unicode keeps its odd bytes as JSON escapes.
    return f"{text}\n".encode(errors="backslashreplace")
