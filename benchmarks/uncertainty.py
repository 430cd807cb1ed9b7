"""Whether the intervals, the verdict and the race keep their word, where the truth is known.

python -m benchmarks.uncertainty
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.simulation import World
from benchmarks.timing import side_by_side
from ppdet_eval.analysis.bootstrap import Bootstrap, interval_of, mean_over_classes
from ppdet_eval.analysis.comparison import clearly_behind
from ppdet_eval.analysis.race import race
from ppdet_eval.arrays import Floats, Ints
from ppdet_eval.boxes import Detections
from ppdet_eval.metrics.matching import Matches

IMAGES, DATA_SETS, RACES = 245, 1000, 200
SKILLS = [1.0, 1.3]
# The mAP by epoch of a real training run, on the BCCD blood cells.
EPOCHS = [3, 6, 10, 15, 25, 40, 60, 80, 90, 100]
LEARNING_CURVE = [0.361, 0.464, 0.764, 0.781, 0.847, 0.827, 0.866, 0.887, 0.884, 0.882]


class Trial(NamedTuple):
    share_of_passes: float
    points_lost: float  # against the winner of the full sweep


def map_of(world: World, found: Detections) -> float:
    return world.measure(found).get_mAP() or 0


def resampled(seed: int, skills: list[float], resamples: int) -> tuple[Floats, Floats]:
    """The mAPs [N] on a new data set, and their resamples [B, N]."""
    world, bootstrap = World.draw(IMAGES, seed=seed), Bootstrap.over(IMAGES, resamples, seed=0)
    metrics = [world.measure(world.detect(s, 100 * seed + k)) for k, s in enumerate(skills)]
    samples = [mean_over_classes(bootstrap.class_aps(each.get_matches())) for each in metrics]
    return np.array([each.get_mAP() for each in metrics]), np.column_stack(samples)


def coverage() -> Floats:
    """How often the intervals of two mAPs, and of their difference, hold the true value."""
    population = World.draw(300_000, seed=DATA_SETS)
    first, second = (map_of(population, population.detect(s, k)) for k, s in enumerate(SKILLS))
    truth, ends = np.array([first, second, second - first]), []
    for seed in range(DATA_SETS):
        _, samples = resampled(seed, SKILLS, 1000)
        ends.append([interval_of(each) for each in (*samples.T, samples[:, 1] - samples[:, 0])])
    low, high = np.moveaxis(np.array(ends), -1, 0)
    return ((low <= truth) & (truth <= high)).mean(axis=0)


def claims_a_winner(seed: int, resamples: int = 1000) -> bool:
    return bool(clearly_behind(*resampled(seed, [SKILLS[1]] * 10, resamples)).any())


def raced(seed: int, checkpoints: int = 30, images: int = 1000) -> Trial:
    world, skills = World.draw(images, seed=seed), np.linspace(-1.5, 3, 10)
    reached = [map_of(world, world.detect(skill, seed)) for skill in skills]
    wanted = np.interp(np.linspace(0, 100, checkpoints + 1)[1:], EPOCHS, LEARNING_CURVE)
    found = {
        str(k): world.detect(skill, 100 * seed + k)
        for k, skill in enumerate(np.interp(wanted, reached, skills))
    }

    def heat(names: list[str], chosen: Ints) -> Iterator[tuple[str, Matches]]:
        part = world.on_images(chosen)
        return ((name, part.measure(found[name].on_images(chosen)).get_matches()) for name in names)

    dropped = race(list(found), world.truth, images, heat, seed)
    maps = {name: map_of(world, each) for name, each in found.items()}
    picked = max(each for name, each in maps.items() if name not in dropped)
    passes = sum(dropped.get(name, images) for name in found)
    return Trial(passes / (checkpoints * images), 100 * (max(maps.values()) - picked))


def resampling_seconds() -> float:
    world = World.draw(IMAGES)
    matches = [world.measure(world.detect(k / 15, k, 100)).get_matches() for k in range(30)]

    def resample() -> None:
        bootstrap = Bootstrap.over(IMAGES, 1000, seed=0)
        samples = np.column_stack([mean_over_classes(bootstrap.class_aps(m)) for m in matches])
        clearly_behind(samples.mean(axis=0), samples)

    return side_by_side({"resample": resample}, 5)["resample"]


if __name__ == "__main__":
    print(f"1,000 resamples of 30 checkpoints: {resampling_seconds():.2f} s")
    print("Coverage: {:.1%} and {:.1%} alone, {:.1%} for the difference".format(*coverage()))
    print(f"A winner among equals: {np.mean([claims_a_winner(s) for s in range(DATA_SETS)]):.1%}")
    shares, losses = np.transpose([raced(seed) for seed in range(RACES)])
    print(
        f"Race: {shares.mean():.1%} of the passes (at most {shares.max():.1%}); the same winner in "
        f"{(losses == 0).mean():.1%}, within 0.1 point in {(losses <= 0.1).mean():.1%}"
    )
