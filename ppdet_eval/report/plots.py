"""The plots, as PNG."""

import io
import re
import warnings
from collections.abc import Callable, Iterable
from os.path import commonprefix
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppdet_eval.analysis.diagnosis import Diagnosis
from ppdet_eval.analysis.results import Evaluation, Result
from ppdet_eval.arrays import Floats
from ppdet_eval.metrics.curves import Curve
from ppdet_eval.report.style import BEST, CLASS_COLOURS, FAINT, INK, MUTED, TIED
from ppdet_eval.report.text import percent, shortened

_MOST_POINTS = 400
_MOST_CONFUSED = 20
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # $x$ is a name
    "text.usetex": False,
    "font.size": 9.5,
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.axisbelow": True,
    "grid.color": "#eceff3",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    **dict.fromkeys(("text.color", "axes.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), MUTED),
}


def draw_plots(
    evaluation: Evaluation, overall: Curve, curves: list[Curve], fonts: list[str]
) -> dict[str, bytes]:
    """`curves` are those of the best result's classes, in their order."""
    best, diagnosis = evaluation.best_result, evaluation.diagnosis
    assert diagnosis
    for path in fonts[1:]:
        font_manager.fontManager.addfont(path)
    families = [font_manager.get_font(path).family_name for path in fonts]
    with (
        mpl.rc_context(_STYLE | {"font.family": families}),
        warnings.catch_warnings(action="ignore"),
    ):
        plots = {
            "precision_recall": _curves(
                best, overall, curves, _precision_recall, "Recall (%)", "Precision (%)"
            ),
            "f1": _curves(best, overall, curves, _f1, "Score threshold", "F1 (%)"),
            "confusion": _confusion(best, diagnosis),
            "errors": _errors(diagnosis),
        }
        if len(evaluation.results) > 1:
            plots["checkpoints"] = _checkpoints(evaluation)
        return {name: _png(axes) for name, axes in plots.items()}


def _axes(width: float, height: float) -> Axes:
    return Figure((width, height), dpi=150).add_subplot()


def _png(axes: Axes) -> bytes:
    data, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure
    figure.savefig(data, format="png", metadata={"Software": None})
    return data.getvalue()


def _checkpoints(evaluation: Evaluation) -> Axes:
    results, axes = evaluation.results, _axes(10, 3.5)
    maps = 100 * np.array([result.mAP for result in results], float)
    axes.plot(maps, color=FAINT, linewidth=1, zorder=1)
    many = len(results) > 40
    for standing, colour, label in [
        ("behind", MUTED, "behind"),
        (None, MUTED, "others"),
        ("tied", TIED, "tied with best"),
        ("best", BEST, f"best: {shortened(evaluation.best)}"),
    ]:
        if places := [at for at, result in enumerate(results) if result.standing == standing]:
            ends = 100 * np.array([results[at].interval or (np.nan, np.nan) for at in places])
            axes.vlines(places, *ends.T, color=colour, alpha=0.55, linewidth=1 if many else 2)
            size = 60 if standing == "best" else 10 if many else 28
            axes.scatter(places, maps[places], size, colour, label=label, zorder=3)
    if dropped := [at for at, result in enumerate(results) if result.standing == "dropped"]:
        along_bottom = axes.get_xaxis_transform()
        axes.plot(
            dropped,
            [0.03] * len(dropped),
            "x",
            color=MUTED,
            transform=along_bottom,
            label="dropped early",
        )
    ticks = np.arange(0, len(results), -(-len(results) // 20))
    start = commonprefix([result.name for result in results])  # noqa: RUF071 (they are not paths)
    shared = re.sub(r"[^\W_]*$", "", start)  # up to the last whole word
    names = [shortened(results[tick].name.removeprefix(shared), 22) for tick in ticks]
    crowded = len(names) * max(map(len, names)) > 110
    axes.set_xticks(ticks, names, rotation=35 * crowded, ha="right" if crowded else "center")
    axes.set(ylabel=f"mAP({evaluation.iou}) (%)", xlim=(-0.7, len(results) - 0.3))
    axes.set_xlabel(shared and f"{shortened(shared, 60)}…")
    axes.grid(axis="y")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0)
    return axes


def _precision_recall(curve: Curve) -> Iterable[Floats]:
    return 100 * curve.recall, 100 * curve.precision


def _f1(curve: Curve) -> Iterable[Floats]:
    return curve.score[curve.cuts], 100 * curve.f1_at_cuts


def _thinned(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Points evenly spaced along the curve, however unevenly the detections are."""
    if len(x) <= _MOST_POINTS:
        return x, y
    steps = [
        np.abs(np.diff(values, prepend=values[0])) / (np.ptp(values) or 1) for values in (x, y)
    ]
    travelled = np.cumsum(steps[0] + steps[1])
    kept = np.searchsorted(travelled, np.linspace(0, travelled[-1], _MOST_POINTS))
    return x[kept], y[kept]


def _curves(
    best: Result,
    overall: Curve,
    curves: list[Curve],
    points: Callable[[Curve], Iterable[Floats]],
    xlabel: str,
    ylabel: str,
) -> Axes:
    axes, lines, labels = _axes(5.4, 4.7), [], []

    def draw(curve: Curve, label: str | None, **style: Any) -> None:
        x, y = _thinned(*points(curve))
        (line,) = axes.plot(x, y, marker="." if len(x) == 1 else None, **style)
        if label:
            lines.append(line)
            labels.append(label)

    scored = [(c, curve) for c, curve in zip(best.classes, curves, strict=True) if c.ap is not None]
    many = len(scored) > len(CLASS_COLOURS)
    if many:
        scored.sort(key=lambda pair: pair[0].ap or 0)
    for place, (scores, curve) in enumerate(scored):
        if many and place >= 6:
            draw(
                curve, "other classes" if place == 6 else None, color=FAINT, linewidth=0.6, zorder=1
            )
        else:
            label = f"{shortened(scores.name, 16)} ({percent(scores.ap)})"
            draw(curve, label, color=CLASS_COLOURS[place], linewidth=1.3)
    if overall.truth_count:
        draw(overall, "all together", color=INK, linewidth=2)
    axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, 102))
    if points is _precision_recall:
        axes.set_xlim(0, 102)
    axes.grid()
    title = "The weakest classes (AP)" if many else "Class (AP)"
    axes.figure.legend(
        lines, labels, loc="outside lower center", ncols=3, title=title, columnspacing=1
    )
    return axes


def _confusion(best: Result, diagnosis: Diagnosis) -> Axes:
    """With many classes, only those with the most mistakes are drawn, and the rest are pooled."""
    faults = dict.fromkeys((each.name for each in best.classes), 0)
    for labelled, detected, count in diagnosis.confusion:
        for name in (labelled, detected):
            if name is not None and labelled != detected:
                faults[name] += count
    worst = set(sorted(faults, key=lambda name: -faults[name])[:_MOST_CONFUSED])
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
    axes, shares = _axes(side + 0.4, side), table / table.sum(axis=1, keepdims=True).clip(min=1)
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
    return axes


def _errors(diagnosis: Diagnosis) -> Axes:
    axes, gains = _axes(5.4, 2.9), [100 * (each.gain or 0) for each in diagnosis.errors]
    bars = axes.barh([each.name for each in diagnosis.errors], gains, 0.62, color=TIED)
    axes.bar_label(bars, fmt="%+.2f", padding=3)
    axes.invert_yaxis()
    axes.set(xlabel="Points of mAP regained", xlim=(0, max(*gains, 0.1) * 1.15))
    return axes
