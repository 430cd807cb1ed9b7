"""The report's plots. Those of the diagnosed result are drawn here."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ppdet_eval.analysis.diagnosis import Diagnosis
from ppdet_eval.arrays import Floats
from ppdet_eval.metrics.scores import Curve, curves_of
from ppdet_eval.report.figures import as_png, new_figure, plot_style
from ppdet_eval.report.ranking_plots import ranking_plots
from ppdet_eval.report.style import CLASS_COLOURS, FAINT, INK, TIED
from ppdet_eval.report.text import percent, shortened
from ppdet_eval.results import Findings, Result

_MAX_POINTS = 400
_MAX_CONFUSED = 20


def draw_plots(findings: Findings) -> dict[str, bytes]:
    """Each plot as a PNG, by name."""
    evaluation, dataset = findings.evaluation, findings.dataset
    result, diagnosis = evaluation.candidate_result, evaluation.diagnosis
    assert diagnosis and findings.candidate
    overall, curves = curves_of(findings.candidate.matches)
    curves = [curve for curve, is_scored in zip(curves, dataset.scored, strict=True) if is_scored]
    with plot_style([*dataset.classes, *(each.name for each in evaluation.results)]):
        figures = {
            **ranking_plots(evaluation),
            "precision_recall": _curves(
                result, overall, curves, _precision_recall, "Recall (%)", "Precision (%)"
            ),
            "f1": _curves(result, overall, curves, _f1, "Score threshold", "F1 (%)"),
            "confusion": _confusion(result, diagnosis),
            "errors": _errors(diagnosis),
        }
        return {name: as_png(figure) for name, figure in figures.items()}


def _precision_recall(curve: Curve) -> Iterable[Floats]:
    return 100 * curve.recall, 100 * curve.precision


def _f1(curve: Curve) -> Iterable[Floats]:
    return curve.score[curve.cuts], 100 * curve.f1_at_cuts


def _thinned(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Points evenly spaced along the curve, however unevenly the detections are."""
    if len(x) <= _MAX_POINTS:
        return x, y
    steps = [
        np.abs(np.diff(values, prepend=values[0])) / (np.ptp(values) or 1) for values in (x, y)
    ]
    travelled = np.cumsum(steps[0] + steps[1])
    kept = np.searchsorted(travelled, np.linspace(0, travelled[-1], _MAX_POINTS))
    return x[kept], y[kept]


def _curves(
    result: Result,
    overall: Curve,
    curves: list[Curve],
    points: Callable[[Curve], Iterable[Floats]],
    xlabel: str,
    ylabel: str,
) -> Figure:
    figure = new_figure(5.4, 4.7, fits_its_text=False)
    axes, lines, labels = figure.add_subplot(), [], []

    def draw(curve: Curve, label: str | None, **style: Any) -> None:
        x, y = _thinned(*points(curve))
        (line,) = axes.plot(x, y, marker="." if len(x) == 1 else None, **style)
        if label:
            lines.append(line)
            labels.append(label)

    scored = [
        (c, curve) for c, curve in zip(result.classes, curves, strict=True) if c.ap is not None
    ]
    many = len(scored) > len(CLASS_COLOURS)
    if many:
        scored.sort(key=lambda pair: pair[0].ap or 0)
    for place, (scores, curve) in enumerate(scored):
        if many and place >= 6:
            draw(
                curve, "other classes" if place == 6 else None, color=FAINT, linewidth=0.6, zorder=1
            )
        else:
            label = f"{shortened(scores.name, 14)} ({percent(scores.ap)})"
            draw(curve, label, color=CLASS_COLOURS[place], linewidth=1.3)
    if overall.truth_count:
        draw(overall, "all together", color=INK, linewidth=2)
    axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, 102))
    if points is _precision_recall:
        axes.set_xlim(0, 102)
    axes.grid()
    title = "The weakest classes (AP)" if many else "Class (AP)"
    figure.legend(lines, labels, loc="lower center", ncols=3, title=title, columnspacing=1)
    legend_height = 0.06 + 0.038 * math.ceil(len(lines) / 3)
    figure.subplots_adjust(left=0.11, right=0.97, bottom=legend_height + 0.11, top=0.98)
    return figure


def _confusion(result: Result, diagnosis: Diagnosis) -> Figure:
    """With many classes, only those with the most mistakes are drawn, and the rest are pooled."""
    faults = dict.fromkeys((each.name for each in result.classes), 0)
    for labelled, detected, count in diagnosis.confusion:
        for name in (labelled, detected):
            if name is not None and labelled != detected:
                faults[name] += count
    worst = set(sorted(faults, key=lambda name: -faults[name])[:_MAX_CONFUSED])
    shown = [name for name in faults if name in worst]
    rest = len(faults) - len(shown)
    names = [
        *(shortened(name, 18) for name in shown),
        *[f"{rest} others"] * bool(rest),
        "background",
    ]
    place: dict[str | None, int] = {name: at for at, name in enumerate(shown)}
    place[None] = len(names) - 1
    table = np.zeros((len(names), len(names)), int)
    for labelled, detected, count in diagnosis.confusion:
        table[place.get(labelled, len(shown)), place.get(detected, len(shown))] += count

    side = min(3.4 + 0.28 * len(names), 9.5)
    figure = new_figure(side + 0.4, side)
    axes, shares = figure.add_subplot(), table / table.sum(axis=1, keepdims=True).clip(min=1)
    axes.pcolormesh(
        np.sqrt(shares), cmap="Blues", vmin=0, vmax=1.1, edgecolors="white", linewidth=0.5
    )
    for row, column in zip(*np.nonzero(table), strict=True):
        colour = "white" if shares[row, column] > 0.4 else INK
        size = 7 if len(names) > 12 else 9.5
        axes.text(
            column + 0.5, row + 0.5, str(table[row, column]),
            ha="center", va="center", color=colour, size=size, in_layout=False,
        )  # fmt: skip
    centres = np.arange(len(names)) + 0.5
    axes.set_xticks(centres, names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(centres, names)
    axes.set(xlabel="Detected as", ylabel="Labelled as", ylim=(len(names), 0))
    axes.tick_params(length=0)
    return figure


def _errors(diagnosis: Diagnosis) -> Figure:
    figure = new_figure(5.4, 2.9, fits_its_text=False)
    figure.subplots_adjust(left=0.18, right=0.98, bottom=0.17, top=0.98)
    axes, gains = figure.add_subplot(), [100 * (each.gain or 0) for each in diagnosis.errors]
    bars = axes.barh([each.name for each in diagnosis.errors], gains, 0.62, color=TIED)
    axes.bar_label(bars, fmt="%+.2f", padding=3)
    axes.invert_yaxis()
    axes.set(xlabel="Points of mAP regained", xlim=(0, max(*gains, 0.1) * 1.15))
    return figure
