"""Trials of the verdict and of the race, on detectors whose true mAP is known."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ppdet_eval.analysis.race import race
from ppdet_eval.analysis.uncertainty import Uncertainty
from ppdet_eval.arrays import Floats, Ints
from ppdet_eval.boxes import Detections
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.precision import class_aps, mean_of_defined
from tests.analysis.data_set_kinds import CROWD, KINDS, Scenario, find_by_chance
from tests.simulation import World

RESAMPLES = 1000
SKILL = 1.0
TOLERANCE = 0.005
# The mAP by epoch of a real training run, on the BCCD blood cells.
EPOCHS = [3, 6, 10, 15, 25, 40, 60, 80, 90, 100]
LEARNING_CURVE = [0.361, 0.464, 0.764, 0.781, 0.847, 0.827, 0.866, 0.887, 0.884, 0.882]

DETECTORS: dict[str, Callable[[World, int], Detections]] = {
    "alike": lambda world, seed: world.detect(SKILL, seed, per_image=10),  # as two epochs are
    "independent": lambda world, seed: find_by_chance(world, 0.7, seed),
}


class Verdict(NamedTuple):
    """One trial of equal detectors."""

    is_apart: bool
    class_misses: int
    class_intervals: int  # that rule anything out
    mAP: float
    low: float
    high: float


class Sweep(NamedTuple):
    share_of_passes: float
    mAP_lost: float  # against the winner of the full sweep


def map_of(matches: Matches) -> float:
    return mean_of_defined(class_aps(matches)) or 0


def judge_equals(kind: str, detector: str, count: int, seed: int) -> Verdict:
    scenario = KINDS[kind](seed)
    uncertainty = Uncertainty(scenario.groups, RESAMPLES, seed)
    found = [DETECTORS[detector](scenario.world, 100 * seed + k) for k in range(count)]
    evidence = [uncertainty.evidence(scenario.match(each)) for each in found]
    behind = uncertainty.behind(sorted(evidence, key=lambda each: -each.maps[0]))
    by_class = uncertainty.difference(*evidence[:2]).class_intervals
    telling = [each for each in by_class if each and each != (-1, 1)]
    misses = sum(not low <= 0 <= high for low, high in telling)
    low, high = uncertainty.interval(evidence[0]) or (0, 1)
    return Verdict(any(behind), misses, len(telling), evidence[0].maps[0], low, high)


@cache
def skills_of_a_run(checkpoints: int) -> Floats:
    """The skills at which detectors follow the learning curve."""
    scenario, skills = KINDS["balanced"](0, 2000), np.linspace(-1.5, 3, 10)
    reached = [map_of(scenario.match(scenario.world.detect(skill, 0))) for skill in skills]
    wanted = np.interp(np.linspace(0, 100, checkpoints + 1)[1:], EPOCHS, LEARNING_CURVE)
    return np.interp(wanted, reached, skills)


def sweep_a_run(kind: str, checkpoints: int, images: int, seed: int) -> list[Sweep]:
    """A training run, raced without a tolerance and with one."""
    scenario = KINDS[kind](seed, images)
    per_image = 20 if kind == "balanced" else 10
    found = [
        scenario.world.detect(skill, 100 * seed + k, per_image)
        for k, skill in enumerate(skills_of_a_run(checkpoints))
    ]
    return sweep(scenario, found, seed, [0, TOLERANCE])


def sweep_specialists(seed: int) -> list[Sweep]:
    """One detector is better on sparse images, and the other on crowded ones."""
    scenario = KINDS["crowded"](seed)
    world = scenario.world
    is_crowded = np.bincount(world.truth.image)[world.truth.image] == CROWD
    found = [
        find_by_chance(world, np.where(is_crowded, in_crowds, elsewhere), 100 * seed + k)
        for k, (elsewhere, in_crowds) in enumerate([(0.95, 0.55), (0.7, 0.85)])
    ]
    return sweep(scenario, found, seed, [0, TOLERANCE])


def sweep(
    scenario: Scenario, found: list[Detections], seed: int, tolerances: list[float]
) -> list[Sweep]:
    by_name, image_count = {str(k): each for k, each in enumerate(found)}, len(scenario.groups)
    maps = {name: map_of(scenario.match(each)) for name, each in by_name.items()}
    matched: dict[tuple[str, int], Matches] = {}  # one seed draws the same rounds

    def match_on(names: list[str], images: Ints) -> Iterator[tuple[str, Matches]]:
        for name in names:
            if (name, len(images)) not in matched:
                matched[name, len(images)] = scenario.match(by_name[name], images)
            yield name, matched[name, len(images)]

    sweeps = []
    for tolerance in tolerances:
        dropped = race([*by_name], scenario.truth, scenario.groups, match_on, seed, tolerance)
        picked = max(each for name, each in maps.items() if name not in dropped)
        passes = sum(dropped.get(name, image_count) for name in by_name)
        sweeps.append(Sweep(passes / len(found) / image_count, max(maps.values()) - picked))
    return sweeps
