"""Whether the intervals, the verdict and the race keep their word, where the truth is known.

python -m benchmarks.uncertainty [verdicts | races] [FIRST_SEED]
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

from ppdet_eval.analysis.resampling import resample
from ppdet_eval.analysis.uncertainty import Uncertainty
from tests.analysis.data_set_kinds import KINDS
from tests.analysis.trials import (
    DETECTORS,
    RESAMPLES,
    SKILL,
    TOLERANCE,
    Sweep,
    judge_equals,
    sweep_a_run,
    sweep_specialists,
)

TRIALS, SWEEPS = 1000, 200
FIRST_SEED = 100_000  # the method was tuned on lower ones
BETTER_SKILL = 1.3  # a gap from SKILL that about half of the trials find


def finds_a_true_gap(seed: int) -> tuple[bool, bool]:
    """Our verdict, and that of a paired bootstrap, with its gap held against 95% of the noise."""
    scenario = KINDS["balanced"](seed)
    groups, skills = scenario.groups, (BETTER_SKILL, SKILL)
    pair = [
        scenario.match(scenario.world.detect(skill, 100 * seed + k, per_image=10))
        for k, skill in enumerate(skills)
    ]
    uncertainty = Uncertainty(groups, RESAMPLES, seed)
    ours = uncertainty.behind([uncertainty.evidence(each) for each in pair])[1]

    odds = np.full(len(groups), 1 / len(groups))
    drawn = np.random.default_rng(seed).multinomial(len(groups), odds, RESAMPLES)
    weights = np.column_stack([np.ones(len(groups)), drawn.T]).astype(np.float32, order="C")
    better, worse = (resample(each, groups, weights).mean(np.ones(1)) for each in pair)
    gap, resampled = (better - worse)[0], (better - worse)[1:]
    return ours, bool(gap > np.quantile(np.abs(resampled - gap), 0.95))


def print_verdicts(pool: ProcessPoolExecutor, seeds: range) -> None:
    print(f"Equal detectors, in {len(seeds):,} trials each")
    cases = [(kind, detector, 2) for kind in KINDS for detector in DETECTORS]
    for kind, detector, count in [*cases, ("rare classes", "independent", 10)]:
        verdicts = pool.map(partial(judge_equals, kind, detector, count), seeds, chunksize=20)
        is_apart, misses, intervals, maps, low, high = np.transpose(list(verdicts))
        print(
            f"  {kind}, {count} {detector}: called apart {is_apart.mean():.1%}; "
            f"class intervals miss {misses.sum() / intervals.sum():.1%}; "
            f"the mAP's interval holds {((low <= maps.mean()) & (maps.mean() <= high)).mean():.1%}"
        )
    ours, theirs = np.mean(list(pool.map(finds_a_true_gap, seeds, chunksize=20)), axis=0)
    print(f"A true gap on the balanced kind is found in {ours:.1%}; by a bootstrap, {theirs:.1%}")


def print_races(pool: ProcessPoolExecutor, seeds: range) -> None:
    print(f"The race, in {len(seeds):,} sweeps each")
    sizes = dict.fromkeys(KINDS, (10, 400)) | {"balanced": (30, 1000)}
    cases: dict[str, Callable[[int], list[Sweep]]] = {
        f"{kind}, {checkpoints} checkpoints on {images:,} images": partial(
            sweep_a_run, kind, checkpoints, images
        )
        for kind, (checkpoints, images) in sizes.items()
    }
    cases["crowded against sparse, 2 models on 400 images"] = sweep_specialists
    for name, case in cases.items():
        (passes, lost), (fewer, lost_more) = np.array([*pool.map(case, seeds)]).transpose(1, 2, 0)
        print(
            f"  {name}: keeps the winner in {(lost == 0).mean():.1%}, with {passes.mean():.1%} of "
            f"the passes. With a tolerance of {TOLERANCE}: within it in "
            f"{(lost_more <= TOLERANCE).mean():.1%}, with {fewer.mean():.1%}"
        )


def main(arguments: list[str]) -> None:
    first = next((int(each) for each in arguments if each.isdigit()), FIRST_SEED)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        if "races" not in arguments:
            print_verdicts(pool, range(first, first + TRIALS))
        if "verdicts" not in arguments:
            print_races(pool, range(first, first + SWEEPS))


if __name__ == "__main__":
    main(sys.argv[1:])
