"""The tables that people read, laid out once for the terminal, the page and notebooks.

With `brief`, a long table keeps only the rows that matter most, and says where the rest are.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from ppdet_eval.analysis.diagnosis import MEANINGS, Diagnosis
from ppdet_eval.analysis.inventory import Inventory
from ppdet_eval.metrics.scores import Counts, Tally
from ppdet_eval.report.text import UNDEFINED, percent, points, score_text, span
from ppdet_eval.results import Comparison, Evaluation, Inference, Result, competing

_Row = TypeVar("_Row")
_LONG = 20  # a brief table of more rows than this is cut
_KEPT = 12
COUNT_HEADINGS = ["TP", "FP", "FN", "Precision", "Recall", "F1"]


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]
    marked: int | None = None  # the row that stands out
    word_columns: tuple[int, ...] = (0,)  # the rest hold numbers
    footnotes: Sequence[str] = ()


def brief_tables(evaluation: Evaluation) -> Iterator[Table]:
    """The classes, whatever the user asked for, and the ranking. The report has the rest."""
    best = evaluation.best_result
    yield class_table(best, brief=True)
    if best.coco:
        yield coco_table(best)
    if evaluation.thresholds:
        yield threshold_table(evaluation, brief=True)
    if evaluation.comparison and any(map(evaluation.settings.get, ("compare", "baseline"))):
        yield comparison_table(evaluation.comparison, brief=True)
    if best.protocols:
        yield protocol_table(evaluation, brief=True)
    if len(evaluation.results) > 1 or best.ms_per_image is not None:
        yield checkpoint_table(evaluation, brief=True)


def checkpoint_table(evaluation: Evaluation, brief: bool = False) -> Table:
    results, footnotes = _leading_results(evaluation, brief)
    columns = {
        "Checkpoint": [each.name for each in results],
        "mAP": [percent(each.mAP) for each in results],
        "95% interval": [span(each.interval) for each in results],
        "vs best": [points(each.difference) for each in results],
        "paired interval": [span(each.difference_interval, signed=True) for each in results],
        "ms/image": [_milliseconds(each.ms_per_image) for each in results],
        "": [_standing(each) for each in results],
    }
    for heading in list(columns)[1:-1]:
        columns[heading] = [cell.replace(UNDEFINED, "") for cell in columns[heading]]
        if not any(columns[heading]):
            del columns[heading]
    if any(map(_is_tied_by_luck, results)):
        count = len(competing(evaluation.results))
        footnotes.insert(0, f"* Behind as a pair, but the best of {count} is partly luck.")
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    marked = columns["Checkpoint"].index(evaluation.best)
    return Table("Checkpoints (%)", [*columns], rows, marked, (0, len(columns) - 1), footnotes)


def class_table(result: Result, brief: bool = False) -> Table:
    """Each class's AP, and its counts at the user's threshold, or else at that of its best F1."""
    classes = tallies(result)[:-1]
    kept = _cut(classes, brief, lambda each: 2 if each[1] is None else each[1])
    has_threshold = bool(result.overall and result.overall.at_threshold)
    rows = []
    for name, ap, tally in [*kept, tallies(result)[-1]]:
        counts = tally.at_threshold if has_threshold else tally.best_f1 or tally.all_detections
        threshold = score_text(counts.threshold) if counts and counts.threshold is not None else ""
        figures = percent(ap), percent(tally.roc_auc), f"{tally.truths:,}"
        rows.append([name, *figures, threshold, *count_cells(counts)])
    where = "the score threshold" if has_threshold else "the score with the best F1"
    return Table(
        f"Classes of {result.name}, counted from {where} up (%)",
        ["Class", "AP", "ROC AUC", "Truths", "Score", *COUNT_HEADINGS],
        rows,
        marked=len(rows) - 1,
        footnotes=_where_the_rest_are(kept, classes, "weakest", "classes"),
    )


def all_detections_table(result: Result) -> Table:
    rows = [
        [
            name,
            *count_cells(tally.all_detections),
            score_text(tally.best_f1.threshold if tally.best_f1 else None),
        ]
        for name, _, tally in tallies(result)
    ]
    headings = ["Class", *COUNT_HEADINGS, "Best F1 at"]
    return Table(f"{result.name}, over all detections (%)", headings, rows, len(rows) - 1)


def threshold_table(evaluation: Evaluation, brief: bool = False) -> Table:
    """The scores that reach `metric.min_recall` or `metric.min_precision`."""
    thresholds, metric = evaluation.thresholds or [], evaluation.settings["metric"]
    wishes = [
        f"{100 * metric[f'min_{figure}']:g}% {figure}"
        for figure in ("recall", "precision")
        if metric.get(f"min_{figure}") is not None
    ]
    kept = _cut(
        thresholds,
        brief,
        lambda each: (
            3 if each.recall is None else each.reached + each.recall * (each.precision or 0)
        ),
    )
    rows = [
        [
            each.name,
            score_text(each.threshold),
            *(percent(each.recall), span(each.recall_interval)),
            *(percent(each.precision), span(each.precision_interval)),
            "" if each.reached else "no labels" if each.recall is None else "cannot reach it",
        ]
        for each in kept
    ]
    return Table(
        f"Thresholds of {evaluation.best} for {' and '.join(wishes)} (%)",
        ["Class", "Score", "Recall", "95% interval", "Precision", "95% interval", ""],
        rows,
        word_columns=(0, 6),
        footnotes=[
            "The intervals are for new images. thresholds.json holds the exact scores.",
            *_where_the_rest_are(kept, thresholds, "weakest", "thresholds"),
        ],
    )


def comparison_table(comparison: Comparison, brief: bool = False) -> Table:
    changes = [each for each in comparison.classes if each.change is not None]
    kept = _cut(changes, brief, lambda each: -abs(each.change or 0))
    columns = 3 if any(each.interval for each in kept) else 2
    rows = [[each.name, points(each.change), span(each.interval, signed=True)] for each in kept]
    return Table(
        f"{comparison.first} against {comparison.second} (points of AP)",
        ["Class", "Change", "paired interval"][:columns],
        [row[:columns] for row in rows],
        footnotes=_where_the_rest_are(kept, changes, "largest", "comparison"),
    )


def protocol_table(evaluation: Evaluation, brief: bool = False) -> Table:
    results, footnotes = _leading_results(evaluation, brief)
    rows = [
        [result.name, *map(percent, result.protocols.values())]
        for result in results
        if result.protocols
    ]
    headings = ["Checkpoint", *(evaluation.best_result.protocols or {})]
    return Table("mAP under each protocol (%)", headings, rows, footnotes=footnotes)


def coco_table(result: Result) -> Table:
    figures = result.coco or {}
    names, values = list(figures), list(map(percent, figures.values()))
    rows = [values[:6], names[6:], values[6:]]
    return Table(f"COCO summary of {result.name} (%)", names[:6], rows, word_columns=())


def size_table(result: Result) -> Table:
    edges = ["up to 32 x 32", "32 x 32 to 96 x 96", "from 96 x 96"]
    sizes = zip(result.ap_by_size.items(), edges, strict=True)
    rows = [[name, edge, percent(ap)] for (name, ap), edge in sizes]
    headings = ["Size", "Area in pixels", "mAP"]
    return Table(f"{result.name} by object size (%)", headings, rows, word_columns=(0, 1))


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


def inference_table(inference: Inference) -> Table:
    """The classes that were found. If there are few, the others too."""
    thresholds = inference.draw_threshold
    if not isinstance(thresholds, dict):
        thresholds = dict.fromkeys(inference.drawn, thresholds)
    rows = [
        [name, score_text(thresholds[name]), f"{count:,}"]
        for name, count in inference.drawn.items()
        if count or len(inference.drawn) <= _LONG
    ]
    title = "Drawn, from these scores up" if inference.pictures else "Found, from these scores up"
    return Table(title, ["Class", "Score", "Detections"], rows)


def tallies(result: Result) -> list[tuple[str, float | None, Tally]]:
    """Each class with its AP, then all of them together."""
    overall = [("all classes", result.mAP, result.overall)] if result.overall else []
    return [*((each.name, each.ap, each) for each in result.classes), *overall]


def count_cells(counts: Counts | None) -> list[str]:
    """Under `COUNT_HEADINGS`."""
    if counts is None:
        return [UNDEFINED] * len(COUNT_HEADINGS)
    numbers = (f"{number:,}" for number in (counts.tp, counts.fp, counts.fn))
    return [*numbers, *map(percent, (counts.precision, counts.recall, counts.f1))]


def _standing(result: Result) -> str:
    if result.same_as:
        return f"same as {result.same_as}"
    if result.standing == "dropped":
        return f"dropped after {result.dropped_after:,} images"
    if result.standing == "tied":
        return "tied with best" + (" *" if _is_tied_by_luck(result) else "")
    return result.standing or ""


def _is_tied_by_luck(result: Result) -> bool:
    """Whether it is tied although its paired interval lies below 0."""
    _, high = result.difference_interval or (0, 0)
    return result.standing == "tied" and not result.same_as and high < 0


def _milliseconds(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:,.{1 if value < 100 else 0}f}"


def _leading_results(evaluation: Evaluation, brief: bool) -> tuple[list[Result], list[str]]:
    def order(result: Result) -> float:
        is_needed = result.name == evaluation.best or result.standing == "baseline"
        return -2 if is_needed else 1 if result.mAP is None else -result.mAP

    kept = _cut(evaluation.results, brief, order)
    return kept, _where_the_rest_are(kept, evaluation.results, "highest", "checkpoints")


def _cut(rows: list[_Row], brief: bool, order: Callable[[_Row], float]) -> list[_Row]:
    """If there are too many, the rows that come first by `order`, in their own order."""
    if not brief or len(rows) <= _LONG:
        return rows
    places = sorted(range(len(rows)), key=lambda place: order(rows[place]))
    return [rows[place] for place in sorted(places[:_KEPT])]


def _where_the_rest_are(kept: list[_Row], rows: list[_Row], which: str, file: str) -> list[str]:
    if len(kept) == len(rows):
        return []
    return [f"These are the {len(kept)} {which} of {len(rows):,}. All are in tables/{file}.csv."]
