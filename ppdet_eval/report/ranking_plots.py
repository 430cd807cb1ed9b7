"""The plots that compare results: mAP against the epoch, and against the time for an image."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ppdet_eval.arrays import Floats
from ppdet_eval.config.usage import label_of
from ppdet_eval.report.figures import new_figure
from ppdet_eval.report.style import CLASS_COLOURS, FAINT, INK_ON_ANY_THEME, TIED
from ppdet_eval.report.text import percent, shortened
from ppdet_eval.results import Evaluation, Result, competing

_MAX_ROWS, _MAX_BESIDE = 30, 6  # results that are shown by name
_CLEARLY_SLOWER = 2  # times; the checkpoints of one network differ by less
_NARROWEST_SPAN = 5  # points of mAP, so that a hair's difference does not fill the plot
_GREY = INK_ON_ANY_THEME
_MARKERS: dict[str | None, dict[str, Any]] = {
    "behind": {"marker": "o", "markersize": 5, "fillstyle": "none", "label": "behind"},
    None: {"marker": "o", "markersize": 3.5},
    "tied": {"marker": "o", "markersize": 6, "label": "tied with best"},
    "best": {"marker": "*", "markersize": 16, "markeredgecolor": "white", "zorder": 4},
}


def ranking_plots(evaluation: Evaluation) -> dict[str, Figure]:
    """A copy is shown only through its original, and the baseline is a line across the plot."""
    if len(evaluation.results) < 2:
        return {}
    results = competing(evaluation.results)
    curves = _curves(results)
    has_epoch_axis = any(len(curve) > 1 for curve in curves.values())
    figure = _by_epoch(evaluation, curves) if has_epoch_axis else _by_name(evaluation)
    plots = {"checkpoints": figure}
    timed = [
        r for r in evaluation.results if r.ms_per_image and r.mAP is not None and not r.same_as
    ]
    times = [each.ms_per_image or 0 for each in timed]
    if len(timed) > 1 and (
        any(r.varied for r in timed) or max(times) > _CLEARLY_SLOWER * min(times)
    ):
        plots["speed"] = _by_speed(evaluation, timed)
    return plots


def _curves(results: list[Result]) -> dict[str, list[Result]]:
    """The results that have an epoch, in its order, under the name of their run and variant.

    Saved predictions of several runs share a folder, and only their names tell the runs apart.
    """
    by_run: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in sorted((r for r in results if r.epoch is not None), key=lambda r: r.epoch or 0):
        by_run[result.run or "", label_of(result.varied)].append(result)
    has_several_runs = len({run for run, _ in by_run}) > 1
    curves: dict[str, list[Result]] = {}
    for (run, variant), members in by_run.items():
        by_pattern = defaultdict(list)
        for result in members:
            by_pattern[re.sub(rf"0*{result.epoch}(?!\d)", "*", result.name, count=1)].append(result)
        repeats_an_epoch = len({result.epoch for result in members}) < len(members)
        if repeats_an_epoch or 1 < len(by_pattern) <= len(members) / 2:
            curves |= {
                f"{run} {name}" if has_several_runs else name: c for name, c in by_pattern.items()
            }
        else:
            curves[f"{run} {variant}".strip() if has_several_runs else variant] = members
    return dict(sorted(curves.items()))


def _by_epoch(evaluation: Evaluation, curves: dict[str, list[Result]]) -> Figure:
    """Results without an epoch, such as `model_final`, stand in a panel beside the curves."""
    beside = _highest([r for r in competing(evaluation.results) if r.epoch is None], _MAX_BESIDE)
    figure, widths = new_figure(10, 3.7), [9, len(beside)] if beside else [1]
    panels = figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)[0]
    axes, handles, colour_of_run = panels[0], [], {}
    leaders = _highest([_highest(curve, 1)[0] for curve in curves.values()], len(CLASS_COLOURS))
    colours = iter(CLASS_COLOURS)
    for name, curve in curves.items():
        is_named = any(each is leader for each in curve for leader in leaders)
        colour = next(colours) if is_named else FAINT
        colour_of_run[curve[0].run, label_of(curve[0].varied)] = colour
        scored = [each for each in curve if each.mAP is not None]
        epochs = [each.epoch or 0 for each in scored]
        axes.plot(epochs, _maps(scored), color=colour, linewidth=1.3, alpha=0.8)
        if len(curves) <= 3:
            axes.fill_between(epochs, *_ends(scored), color=colour, alpha=0.13, linewidth=0)
        _points(axes, epochs, scored, colour, scale=0.6 if len(curve) > 40 else 1)
        if dropped := [each.epoch for each in curve if each.standing == "dropped"]:
            along_bottom = axes.get_xaxis_transform()
            axes.plot(dropped, [0.03] * len(dropped), "x", color=colour, transform=along_bottom)
        if name and is_named:
            handles.append(Line2D([], [], color=colour, label=shortened(name, 40)))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlabel="Epoch", ylabel=_map_label(evaluation))

    if beside:
        for place, result in enumerate(beside):
            colour = colour_of_run.get((result.run, label_of(result.varied)), _GREY)
            panels[1].vlines(place, *_ends([result]), color=colour, alpha=0.3, linewidth=3)
            _points(panels[1], [place], [result], colour)
        names = [shortened(each.name, 20) for each in beside]
        slant = {"rotation": 30, "ha": "right"} if len(beside) > 1 else {}
        panels[1].set_xticks(range(len(beside)), names, **slant)
        panels[1].set_xlim(-0.6, len(beside) - 0.4)
        panels[1].tick_params(left=False)
    for panel in panels:
        panel.grid(axis="y")
        if (baseline := _baseline(evaluation)) and baseline.mAP is not None:
            panel.axhline(100 * baseline.mAP, color=_GREY, linestyle="--", linewidth=1.2)
    _legend(figure, evaluation, handles, shows_dropped=True)
    return figure


def _by_name(evaluation: Evaluation) -> Figure:
    """One row for each result, highest first."""
    scored = [each for each in competing(evaluation.results) if each.mAP is not None]
    results = _highest(scored, _MAX_ROWS)
    figure = new_figure(10, 1.2 + 0.24 * len(results))
    axes, rows = figure.add_subplot(), range(len(results))
    axes.hlines(rows, *_ends(results), color=TIED, alpha=0.3, linewidth=3)
    _points(axes, rows, results, TIED, is_sideways=True)
    if (baseline := _baseline(evaluation)) and baseline.mAP is not None:
        axes.axvline(100 * baseline.mAP, color=_GREY, linestyle="--", linewidth=1.2)
    axes.set_yticks(rows, [shortened(each.name, 56) for each in results])
    cut = f", the {len(results)} highest of {len(scored):,}" if len(results) < len(scored) else ""
    axes.set(xlabel=_map_label(evaluation) + cut, ylim=(len(results) - 0.4, -0.6))
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, high - _NARROWEST_SPAN), high)
    axes.grid(axis="x")
    _legend(figure, evaluation, [])
    return figure


def _by_speed(evaluation: Evaluation, timed: list[Result]) -> Figure:
    """A line joins the results that nothing beats in both speed and mAP, and those are named."""
    figure = new_figure(10, 3.7)
    axes = figure.add_subplot()
    timed = sorted(timed, key=lambda each: (each.ms_per_image, -(each.mAP or 0)))
    times, maps = np.array([each.ms_per_image for each in timed]), _maps(timed)
    front = np.flatnonzero(np.diff(np.maximum.accumulate(maps), prepend=-1) > 0)
    axes.step(times[front], maps[front], where="post", color=_GREY, alpha=0.5, linewidth=1)
    _points(axes, times.tolist(), timed, TIED)
    axes.margins(y=0.12)
    axes.set(xlabel="Milliseconds for an image", ylabel=_map_label(evaluation))
    axes.set_xlim(0, 1.1 * times.max())
    axes.grid()
    last_height = np.inf
    for place in front[::-1]:  # from the top down, leaving out names that would collide
        if last_height - maps[place] > 0.07 * np.ptp(axes.get_ylim()):
            last_height, is_left = maps[place], times[place] > 0.35 * times.max()
            axes.annotate(
                shortened(timed[place].name, 56),
                (times[place], maps[place]),
                xytext=(-9 if is_left else 9, 3),
                textcoords="offset points",
                ha="right" if is_left else "left",
                size=8.5,
                in_layout=False,
            )
    for result in timed:
        if result.standing == "baseline":
            axes.axhline(_maps([result])[0], color=_GREY, linestyle="--", linewidth=1.2)
            axes.plot(result.ms_per_image or 0, _maps([result]), "D", color=_GREY)
    _legend(figure, evaluation, [])
    return figure


def _points(
    axes: Axes,
    places: Sequence[float],
    results: list[Result],
    colour: str,
    scale: float = 1,
    is_sideways: bool = False,
) -> None:
    for standing, marker in _MARKERS.items():
        if rows := [row for row, each in enumerate(results) if each.standing == standing]:
            xy = np.array(places)[rows], _maps(results)[rows]
            size = marker["markersize"] * (1 if standing == "best" else scale)
            style: dict[str, Any] = marker | {"markersize": size}
            axes.plot(*(xy[::-1] if is_sideways else xy), color=colour, linestyle="", **style)


def _legend(
    figure: Figure, evaluation: Evaluation, curves: list[Line2D], shows_dropped: bool = False
) -> None:
    best = f"best: {shortened(evaluation.best, 48)} ({percent(evaluation.mAP)})"
    keys: dict[str, dict[str, Any]] = {"best": _MARKERS["best"] | {"label": best, "markersize": 13}}
    keys |= {standing: _MARKERS[standing] for standing in ("tied", "behind")}
    if shows_dropped:
        keys["dropped"] = {"marker": "x", "label": "dropped early"}
    keys = {standing: key | {"linestyle": ""} for standing, key in keys.items()}
    if baseline := _baseline(evaluation):
        label = f"baseline: {shortened(baseline.name)} ({percent(baseline.mAP)})"
        keys["baseline"] = {"linestyle": "--", "linewidth": 1.2, "label": label}
    standings = {each.standing for each in evaluation.results}
    handles = [
        Line2D([], [], color=_GREY, **key)
        for standing, key in keys.items()
        if standing in standings
    ]
    figure.legend(handles=handles, loc="outside upper right", ncols=5, columnspacing=1.2)
    if curves:
        labels = [str(each.get_label()) for each in curves]
        columns = max(1, 125 // (8 + max(map(len, labels))))
        figure.legend(curves, labels, loc="outside lower center", ncols=columns)


def _highest(results: list[Result], count: int) -> list[Result]:
    return sorted(results, key=lambda each: 1 if each.mAP is None else -each.mAP)[:count]


def _baseline(evaluation: Evaluation) -> Result | None:
    return next((each for each in evaluation.results if each.standing == "baseline"), None)


def _maps(results: list[Result]) -> Floats:
    return 100 * np.array([each.mAP for each in results], float)


def _ends(results: list[Result]) -> Floats:
    """[2, N]: the low and the high end of each interval, in percent."""
    intervals = [each.interval or (np.nan, np.nan) for each in results]
    return 100 * np.array(intervals, float).reshape(-1, 2).T


def _map_label(evaluation: Evaluation) -> str:
    return f"mAP({evaluation.iou}) (%)"
