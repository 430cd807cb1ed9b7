"""What `test` and `score` return. `metrics.json` is an `Evaluation`, written out."""

import json
from typing import Any, Literal

import msgspec

from ppdet_eval.analysis.bootstrap import Interval
from ppdet_eval.analysis.class_order import ClassOrder
from ppdet_eval.analysis.comparison import Comparison
from ppdet_eval.analysis.diagnosis import Diagnosis
from ppdet_eval.metrics.scores import Scores

FORMAT_VERSION = 1
Standing = Literal["best", "tied", "behind", "dropped"]


class Result(Scores):
    """One checkpoint, or one set of saved predictions."""

    name: str
    source: str
    sha256: str
    standing: Standing | None = None  # None when there are no intervals to tell by
    interval: Interval | None = None
    difference: float | None = None  # from the best, so never above 0
    difference_interval: Interval | None = None
    dropped_after: int | None = None  # images
    protocols: dict[str, float | None] | None = None
    notes: list[str] = msgspec.field(default_factory=list)


class DatasetSummary(msgspec.Struct, frozen=True):
    images: int
    boxes: int
    labels_sha256: str
    images_sha256: str | None


class Evaluation(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    command: str
    protocol: str
    iou: str  # '0.50' or '0.50:0.95'
    best: str
    verdict: str
    notes: list[str]
    refused: dict[str, str]  # checkpoints that could not be tested, and why
    results: list[Result]
    comparison: Comparison | None
    better_class_order: ClassOrder | None
    diagnosis: Diagnosis | None = None  # of the best; made with the report
    dataset: DatasetSummary
    resamples: int
    forward_passes: int = 0
    software: dict[str, str]
    settings: dict[str, Any]
    created: str
    output_dir: str = ""
    files: list[str] = []  # all that this run wrote there

    @property
    def best_result(self) -> Result:
        return next(result for result in self.results if result.name == self.best)

    @property
    def mAP(self) -> float | None:
        """That of the best."""
        return self.best_result.mAP


def as_json(value: object, indent: int | None = 1) -> bytes:
    text = json.dumps(
        msgspec.to_builtins(value), ensure_ascii=False, indent=indent, allow_nan=False
    )
    # A path that is not valid Unicode keeps its odd bytes as JSON escapes.
    return f"{text}\n".encode(errors="backslashreplace")
