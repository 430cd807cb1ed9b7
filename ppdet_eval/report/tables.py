"""The tables that people read, laid out once for both the terminal and the page."""

from typing import NamedTuple

from ppdet_eval.analysis.comparison import Comparison
from ppdet_eval.analysis.diagnosis import Diagnosis
from ppdet_eval.analysis.error_types import MEANINGS
from ppdet_eval.analysis.inventory import Inventory
from ppdet_eval.analysis.results import Evaluation, Result
from ppdet_eval.metrics.curves import Counts
from ppdet_eval.metrics.protocols import PROTOCOLS
from ppdet_eval.metrics.scores import Tally
from ppdet_eval.report.text import UNDEFINED, percent, points, span, standing


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]
    marked: int | None = None  # the row that stands out
    word_columns: tuple[int, ...] = (0,)  # the rest hold numbers


def checkpoint_table(evaluation: Evaluation) -> Table:
    columns = {
        "Checkpoint": lambda result: result.name,
        "mAP": lambda result: percent(result.mAP),
        "95% interval": lambda result: span(result.interval),
        "vs best": lambda result: points(result.difference),
        "paired interval": lambda result: span(result.difference_interval, signed=True),
        "": standing,
    }
    if not evaluation.resamples:
        del columns["95% interval"], columns["paired interval"]
    rows = [
        [
            cell(result).replace(UNDEFINED, "") if place else result.name
            for place, cell in enumerate(columns.values())
        ]
        for result in evaluation.results
    ]
    marked = evaluation.results.index(evaluation.best_result)
    return Table("Checkpoints (%)", [*columns], rows, marked, (0, len(columns) - 1))


def class_table(result: Result) -> Table:
    rows = [
        [
            name,
            percent(ap),
            f"{tally.truths:,}",
            *_counts(tally.all_detections),
            percent(tally.roc_auc),
        ]
        for name, ap, tally in tallies(result)
    ]
    headings = ["Class", "AP", "Truths", *_COUNT_HEADINGS, "ROC AUC"]
    return Table(f"{result.name}, over all detections (%)", headings, rows, len(rows) - 1)


def threshold_table(result: Result) -> Table:
    """At the user's threshold if there is one, and always with the threshold of the best F1."""
    given = result.overall.at_threshold if result.overall else None
    rows = []
    for name, _, tally in tallies(result):
        best = f"{tally.best_f1.threshold:.3f}" if tally.best_f1 else UNDEFINED
        rows.append([name, *_counts(tally.at_threshold if given else tally.best_f1), best])
    where = f"from score {given.threshold:g} up" if given else "at the score with the best F1"
    headings = ["Class", *_COUNT_HEADINGS, "Best F1 at"]
    return Table(f"{result.name}, {where} (%)", headings, rows, len(rows) - 1)


def comparison_table(comparison: Comparison, most: int | None = None) -> Table:
    changes = [each for each in comparison.classes if each.change is not None]
    title = f"{comparison.first} against {comparison.second} (points of AP)"
    if most and len(changes) > most:
        changes = changes[: most // 2] + changes[-most // 2 :]
        title += ", largest gains and losses"
    rows = [[each.name, points(each.change), span(each.interval, signed=True)] for each in changes]
    return Table(title, ["Class", "Change", "paired interval"], rows)


def protocol_table(evaluation: Evaluation) -> Table:
    rows = [
        [result.name, *map(percent, result.protocols.values())]
        for result in evaluation.results
        if result.protocols
    ]
    return Table("mAP under each protocol (%)", ["Checkpoint", *PROTOCOLS], rows)


def coco_table(figures: dict[str, float | None]) -> Table:
    names, values = list(figures), list(map(percent, figures.values()))
    return Table("COCO summary (%)", names[:6], [values[:6], names[6:], values[6:]], 1, ())


def size_table(result: Result) -> Table:
    edges = ["up to 32 x 32", "32 x 32 to 96 x 96", "from 96 x 96"]
    sizes = zip(result.ap_by_size.items(), edges, strict=True)
    rows = [[name, edge, percent(ap)] for (name, ap), edge in sizes]
    return Table("By object size (%)", ["Size", "Area in pixels", "mAP"], rows, None, (0, 1))


def error_table(diagnosis: Diagnosis) -> Table:
    rows = [[e.name, MEANINGS[e.name], f"{e.count:,}", points(e.gain)] for e in diagnosis.errors]
    return Table(
        "By kind of error", ["Error", "Meaning", "Count", "mAP if mended"], rows, None, (0, 1)
    )


def inventory_table(inventory: Inventory) -> Table:
    rows = [
        [
            each.name,
            *(f"{n:,}" for n in (each.images, each.boxes, each.difficult, *each.sizes.values())),
            "{:.0f} x {:.0f}".format(*each.median_box) if each.median_box else UNDEFINED,
        ]
        for each in inventory.classes
    ]
    headings = ["Class", "Images", "Boxes", "Difficult", "Small", "Medium", "Large", "Median box"]
    return Table("Classes", headings, rows)


def tallies(result: Result) -> list[tuple[str, float | None, Tally]]:
    """Each class with its AP, then all of them together."""
    overall = [("all classes", result.mAP, result.overall)] if result.overall else []
    return [*((each.name, each.ap, each) for each in result.classes), *overall]


_COUNT_HEADINGS = ["TP", "FP", "FN", "Precision", "Recall", "F1"]


def _counts(counts: Counts | None) -> list[str]:
    if counts is None:
        return [UNDEFINED] * len(_COUNT_HEADINGS)
    numbers = (f"{number:,}" for number in (counts.tp, counts.fp, counts.fn))
    return [*numbers, *map(percent, (counts.precision, counts.recall, counts.f1))]
