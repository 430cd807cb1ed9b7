"""The tables as CSV, in fractions at full precision, safe to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from ppdet_eval.analysis.diagnosis import ResultDetails, image_counts, more_errors
from ppdet_eval.analysis.thresholds import ClassThreshold
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.scores import Counts, curves_of
from ppdet_eval.report.tables import tallies
from ppdet_eval.results import Evaluation, Findings

Row = Sequence[object]
_NO_INTERVAL = (None, None)


def csv_files(findings: Findings) -> dict[str, bytes]:
    evaluation = findings.evaluation
    tables: dict[str, Iterable[Row]] = {
        "checkpoints": _checkpoints(evaluation),
        "classes": _classes(evaluation),
    }
    if comparison := evaluation.comparison:
        pair = comparison.first, comparison.second
        tables["comparison"] = [
            ("first", "second", "class", "change", "low", "high"),
            *((*pair, c.name, c.change, *(c.interval or _NO_INTERVAL)) for c in comparison.classes),
        ]
    if evaluation.thresholds:
        tables["thresholds"] = _thresholds(evaluation.thresholds)
    if findings.candidate and findings.reference:
        tables["changes"] = _changes(findings.candidate, findings.reference, findings.dataset)
    if diagnosis := evaluation.diagnosis:
        tables["errors"] = [
            ("error", "count", "gain"),
            *map(msgspec.structs.astuple, diagnosis.errors),
        ]
        tables["confusion"] = [("label", "detection", "count"), *diagnosis.confusion]
        tables["label_errors"] = [
            ("image", "predicted", "score", "labelled", "xmin", "ymin", "xmax", "ymax"),
            *((s.image, s.predicted, s.score, s.labelled, *s.box) for s in diagnosis.label_errors),
        ]
    return {f"{name}.csv": as_csv(rows) for name, rows in tables.items()}


def ranked_detections(matches: Matches, dataset: Dataset) -> Iterator[Row]:
    yield "class", "image", "score", "hit", "tp", "fp", "precision", "recall"
    for name, curve in zip(dataset.classes, curves_of(matches)[1], strict=True):
        images = (dataset.names[image] for image in matches.detections.image[curve.rows].tolist())
        alarms = np.cumsum(~curve.is_hit)
        recall = curve.recall if curve.truth_count else np.full(len(alarms), None)
        columns = (
            curve.score,
            curve.is_hit.astype(int),
            curve.found,
            alarms,
            curve.precision,
            recall,
        )
        for row in zip(images, *(column.tolist() for column in columns), strict=True):
            yield name, *row


def as_csv(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")  # the mark tells Excel


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name such as `=1+1`, unless an apostrophe leads it."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def _checkpoints(evaluation: Evaluation) -> Iterator[Row]:
    others = list(evaluation.best_result.protocols or {})
    yield (
        *("name", "protocol", "mAP", "low", "high"),
        *("difference", "difference_low", "difference_high", "standing", "dropped_after", *others),
        *("run", "epoch", "varied", "ms_per_image", "same_as"),
    )
    for each in evaluation.results:
        yield (
            *(each.name, evaluation.protocol, each.mAP, *(each.interval or _NO_INTERVAL)),
            *(each.difference, *(each.difference_interval or _NO_INTERVAL)),
            *(each.standing, each.dropped_after, *map((each.protocols or {}).get, others)),
            *(each.run, each.epoch, json.dumps(each.varied) if each.varied else None),
            *(each.ms_per_image, each.same_as),
        )


def _thresholds(thresholds: list[ClassThreshold]) -> Iterator[Row]:
    yield (
        *("class", "threshold", "reached", "recall", "recall_low", "recall_high"),
        *("precision", "precision_low", "precision_high"),
    )
    for each in thresholds:
        yield (
            *(each.name, each.threshold, int(each.reached)),
            *(each.recall, *(each.recall_interval or _NO_INTERVAL)),
            *(each.precision, *(each.precision_interval or _NO_INTERVAL)),
        )


def _changes(candidate: ResultDetails, reference: ResultDetails, dataset: Dataset) -> Iterator[Row]:
    counted = "hits", "misses", "false_alarms"
    yield (
        *("image", "candidate", *(f"candidate_{name}" for name in counted)),
        *("reference", *(f"reference_{name}" for name in counted), "more_errors"),
    )
    ours, theirs = (
        image_counts(each.outcomes, len(dataset.names)) for each in (candidate, reference)
    )
    changes = more_errors(candidate, reference, len(dataset.names)).tolist()
    rows = zip(dataset.names, ours.tolist(), theirs.tolist(), changes, strict=True)
    for image, our_counts, their_counts, more in rows:
        yield image, candidate.name, *our_counts, reference.name, *their_counts, more


def _classes(evaluation: Evaluation) -> Iterator[Row]:
    yield "name", "class", "ap", "truths", "roc_auc", "over", *Counts.__struct_fields__
    for result in evaluation.results:
        for name, ap, tally in tallies(result):
            for over in ("all_detections", "at_threshold", "best_f1"):
                if counts := getattr(tally, over):
                    figures = ap, tally.truths, tally.roc_auc
                    yield result.name, name, *figures, over, *msgspec.structs.astuple(counts)
