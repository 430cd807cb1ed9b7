"""Ranking the contenders, and the sentences of the verdict and the gate."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from ppdet_eval.analysis.uncertainty import Difference, Interval
from ppdet_eval.config.schema import GateSettings
from ppdet_eval.errors import count_of, some_of
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.scores import Scores
from ppdet_eval.pipeline.contenders import Contender, rivals_of
from ppdet_eval.pipeline.scoreboard import Scoreboard
from ppdet_eval.report.text import percent, span
from ppdet_eval.results import (
    ClassChange,
    Comparison,
    Gate,
    Result,
    Standing,
    baseline_of,
    competing,
)


@dataclass(frozen=True)
class Ranking:
    """The results of all contenders, and those that are looked at in detail."""

    results: list[Result]  # in the contenders' order
    best: Contender
    best_matches: Matches
    candidate: Contender  # the one that is diagnosed
    reference: Contender | None  # what the user asked to hold the candidate against
    comparison: Comparison | None


def rank(contenders: list[Contender], board: Scoreboard) -> Ranking:
    """Each of `contenders` was either scored or dropped, and one that is no baseline was scored."""
    originals = _originals(rivals_of(contenders))
    finishers = [each for each in originals.values() if each.dropped_after is None]
    ranked = sorted(finishers, key=lambda each: -_map_of(each, board))
    best, standings = ranked[0], _standings(ranked, board)
    baseline = next((each for each in contenders if each.is_baseline), None)
    if baseline:
        originals.setdefault(baseline.key, baseline)
    results = [
        _result(each, each if each.is_baseline else originals[each.key], best, standings, board)
        for each in contenders
    ]

    candidate, reference, other = best, baseline, baseline or next(iter(ranked[1:]), None)
    if compare := board.config.compare:
        first, second = (_compared(name, contenders, ranked, board) for name in compare)
        candidate, reference = (first, second) if first and second else (best, None)
        other = reference
    comparison = _comparison(candidate, other, board) if other else None
    return Ranking(results, best, board.matches_of(best.key), candidate, reference, comparison)


def _originals(contenders: list[Contender]) -> dict[str, Contender]:
    """For each key, the one that its copies defer to: an epoch rather than `best_model`."""
    originals: dict[str, Contender] = {}
    for each in contenders:
        first = originals.get(each.key)
        if first is None or (first.epoch is None and each.epoch is not None):
            originals[each.key] = each
    return originals


def _map_of(contender: Contender, board: Scoreboard) -> float:
    mAP = board.scored[contender.key].scores.mAP
    return -1 if mAP is None else mAP


def _standings(ranked: list[Contender], board: Scoreboard) -> dict[str, Standing]:
    """By key. Without intervals, only the best has one."""
    standings: dict[str, Standing] = {}
    evidence = {
        each.key: found
        for each in ranked
        if (found := board.scored[each.key].evidence) and _map_of(each, board) >= 0
    }
    if board.uncertainty and len(evidence) > 1:
        behind = board.uncertainty.behind(list(evidence.values()))
        for key, is_behind in zip(evidence, behind, strict=True):
            standings[key] = "behind" if is_behind else "tied"
    return standings | {ranked[0].key: "best"}


def _result(
    contender: Contender,
    original: Contender,
    best: Contender,
    standings: dict[str, Standing],
    board: Scoreboard,
) -> Result:
    is_copy = original is not contender
    identity: dict[str, Any] = {
        "name": contender.name,
        "source": str(contender.path),
        "sha256": contender.sha256,
        "run": contender.run,
        "epoch": original.epoch if is_copy and contender.epoch is None else contender.epoch,
        "varied": msgspec.to_builtins(contender.varied),
        "same_as": original.name if is_copy else None,
    }
    if contender.dropped_after is not None:
        return Result(**identity, standing="dropped", dropped_after=contender.dropped_after)

    scored, best_map = board.scored[contender.key], board.scored[best.key].scores.mAP
    interval = difference = difference_interval = None
    if scored.scores.mAP is not None and best_map is not None:
        if board.uncertainty and scored.evidence:
            interval = board.uncertainty.interval(scored.evidence)
        if contender.key != best.key or contender.is_baseline:
            difference = scored.scores.mAP - best_map
            paired = _difference(contender, best, board)
            difference_interval = paired.interval if paired else None
    return Result(
        **identity,
        **msgspec.structs.asdict(scored.scores),
        route=scored.predictions.route,
        ms_per_image=scored.predictions.ms_per_image,
        standing="baseline" if original.is_baseline else standings.get(contender.key),
        interval=interval,
        difference=difference,
        difference_interval=difference_interval,
        protocols=scored.protocols,
        notes=list(scored.notes),
    )


def _difference(first: Contender, second: Contender, board: Scoreboard) -> Difference | None:
    ours, theirs = (board.scored[each.key].evidence for each in (first, second))
    return (
        board.uncertainty.difference(ours, theirs)
        if board.uncertainty and ours and theirs
        else None
    )


def _compared(
    name: str, contenders: list[Contender], ranked: list[Contender], board: Scoreboard
) -> Contender | None:
    """The contender of this name, or else the best of the training run of this name."""
    scored = [each for each in contenders if each.key in board.scored]
    chosen = [each for each in scored if each.name == name]
    chosen = chosen or [each for each in [*ranked, *scored] if each.run == name]
    return max(chosen, key=lambda each: _map_of(each, board), default=None)


def _comparison(first: Contender, second: Contender, board: Scoreboard) -> Comparison:
    intervals: list[Interval | None] | None = None
    if paired := _difference(first, second, board):
        by_class = zip(paired.class_intervals, board.dataset.scored, strict=True)
        intervals = [interval for interval, is_scored in by_class if is_scored]
    scores = (board.scored[each.key].scores for each in (first, second))
    return Comparison(
        first.name, second.name, _class_changes(next(scores), next(scores), intervals)
    )


def _class_changes(
    first: Scores, second: Scores, intervals: list[Interval | None] | None
) -> list[ClassChange]:
    """`intervals` are those of first minus second, for the scored classes in their order."""
    changes = [
        ClassChange(
            ours.name,
            None if ours.ap is None or theirs.ap is None else ours.ap - theirs.ap,
            None if intervals is None else intervals[index],
        )
        for index, (ours, theirs) in enumerate(zip(first.classes, second.classes, strict=True))
    ]
    return sorted(changes, key=lambda each: np.inf if each.change is None else -each.change)


def verdict(results: list[Result], best: Result, image_count: int) -> str:
    if best.mAP is None:
        return "No class has an AP under this protocol, so there is no mAP."
    sentences = _among_contenders(competing(results), best, count_of(image_count, "image"))
    if baseline := baseline_of(results):
        sentences.append(f"It is {_against(baseline)}.")
    return " ".join(sentences)


def judge_gate(settings: GateSettings, results: list[Result], best: Result) -> Gate | None:
    """None if no gate is set. The reason names each rule that failed, or else all the rules."""
    rules: list[tuple[bool, str]] = []
    if settings.max_drop is not None and (baseline := baseline_of(results)):
        passed = baseline.difference is not None and baseline.difference <= settings.max_drop
        allowed = f"gate.max_drop allows a drop of {percent(settings.max_drop)}"
        rules.append((passed, f"{best.name} is {_against(baseline)}, and {allowed}"))
    if settings.min_map is not None:
        passed = best.mAP is not None and best.mAP >= settings.min_map
        within = f" (95% interval {span(best.interval)})" if best.interval else ""
        needed = f"gate.min_map asks for {percent(settings.min_map)}%"
        rules.append((passed, f"{best.name} scores {percent(best.mAP)}%{within}, and {needed}"))
    if not rules:
        return None
    all_passed = all(passed for passed, _ in rules)
    reasons = "; ".join(reason for passed, reason in rules if passed == all_passed)
    return Gate(all_passed, f"The gate {'passed' if all_passed else 'failed'}: {reasons}.")


def _among_contenders(contenders: list[Result], best: Result, images: str) -> list[str]:
    others = [each for each in contenders if each is not best]
    if not others:
        within = f" (95% interval {span(best.interval)})" if best.interval else ""
        return [f"{best.name} scores {percent(best.mAP)}% on {images}{within}."]
    tied, behind, dropped = (
        [each for each in others if each.standing == standing]
        for standing in ("tied", "behind", "dropped")
    )
    if len(behind) == len(others):
        return [f"{best.name} is best, ahead of every other by more than chance on {images}."]

    sentences = [f"{best.name} scores highest."]
    if tied:
        nearest_first = sorted(tied, key=lambda each: -(each.mAP or 0))
        names = some_of((each.name for each in nearest_first), 4)
        sentences = [f"{best.name} scores highest, but {images} cannot tell it from {names}."]
    elif len(behind) + len(dropped) < len(others):
        sentences.append("Without intervals, its lead may be chance.")
    if any(each.difference_interval and each.difference_interval[1] < 0 for each in tied):
        sentences.append(f"That allows for the luck of picking one out of {len(contenders)}.")
    if behind:
        sentences.append(f"It is ahead of {count_of(len(behind), 'other')} by more than chance.")
    if dropped:
        sentences.append(f"The race dropped {count_of(len(dropped), 'other')} early.")
    return sentences


def _against(baseline: Result) -> str:
    """Where the best stands, such as '1.20 points below the baseline v1 (paired interval ...)'."""
    if baseline.difference is None:
        return f"not comparable with the baseline {baseline.name}, for want of an mAP"
    side = "below" if baseline.difference > 0 else "above"
    text = f"{percent(abs(baseline.difference))} points {side} the baseline {baseline.name}"
    if not baseline.difference_interval:
        return text
    low, high = baseline.difference_interval
    return f"{text} (paired interval {span((0 - high, 0 - low), signed=True)})"
