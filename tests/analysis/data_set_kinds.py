"""Five kinds of generated data set, and two kinds of detector, for testing the statistics."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ppdet_eval.arrays import Floats, Ints
from ppdet_eval.boxes import Detections, GroundTruth
from ppdet_eval.metrics.matching import Matches, match
from ppdet_eval.metrics.protocols import PROTOCOLS
from tests.simulation import World

Boxes = TypeVar("Boxes", Detections, GroundTruth)
CROWD = 90  # objects in a crowded image


@dataclass(frozen=True)
class Scenario:
    """A world whose every image is there `copies` times."""

    world: World
    copies: int = 1

    @property
    def groups(self) -> Ints:
        return np.tile(np.arange(len(self.world.sizes)), self.copies)

    @property
    def truth(self) -> GroundTruth:
        return self._copied(self.world.truth)

    def match(
        self, found: Detections, images: Ints | None = None, protocol: str = "integral"
    ) -> Matches:
        """`found` is on the world's images, and `images` count their copies too."""
        truth, found, sizes = self.truth, self._copied(found), self.world.sizes[self.groups]
        if images is not None:
            truth, found, sizes = truth.on_images(images), found.on_images(images), sizes[images]
        return match(found, truth, sizes, self.world.class_count, PROTOCOLS[protocol])

    def _copied(self, boxes: Boxes) -> Boxes:
        shifts = range(0, len(self.groups), len(self.world.sizes))
        return boxes.join([replace(boxes, image=boxes.image + shift) for shift in shifts])


def balanced(seed: int, images: int = 245) -> Scenario:
    return Scenario(World.draw(images, seed=seed))


def rare_classes(seed: int, images: int = 200) -> Scenario:
    """Two common classes, and six with about three boxes in 200 images."""
    counts = np.random.default_rng([2, seed]).poisson(3, images)
    return Scenario(World.with_counts(counts, np.array([100.0] * 2 + [1] * 6), seed))


def long_tailed(seed: int, images: int = 100) -> Scenario:
    """Twenty classes, from about 140 boxes in 100 images down to one or two."""
    counts = np.random.default_rng([2, seed]).poisson(3, images)
    return Scenario(World.with_counts(counts, np.arange(1, 21) ** -1.5, seed))


def crowded(seed: int, images: int = 400) -> Scenario:
    """3% of the images hold 90 objects, and the rest 1 to 3."""
    random = np.random.default_rng([2, seed])
    counts = random.integers(1, 4, images)
    counts[random.choice(images, round(0.03 * images), replace=False)] = CROWD
    return Scenario(World.with_counts(counts, np.ones(3), seed))


def with_copies(seed: int, images: int = 240) -> Scenario:
    return Scenario(World.draw(images // 3, seed=seed), copies=3)


KINDS: dict[str, Callable[..., Scenario]] = {
    "balanced": balanced,
    "rare classes": rare_classes,
    "long-tailed": long_tailed,
    "crowded": crowded,
    "with copies": with_copies,
}


def find_by_chance(world: World, chance: Floats | float, seed: int) -> Detections:
    """A detector that finds each object with its `chance`, and has a false alarm for every five."""
    random, truth = np.random.default_rng([3, seed]), world.truth
    rows = np.flatnonzero(random.random(len(truth)) < chance)
    alarms = random.integers(len(truth), size=len(truth) // 5)
    score = np.append(random.uniform(0.3, 1, len(rows)), random.uniform(0, 0.7, len(alarms)))
    box = np.vstack([truth.box[rows], truth.box[random.permutation(alarms)] + 7])
    rows = np.append(rows, alarms)
    table = np.column_stack([truth.label[rows], score, box])
    return Detections.from_rows(truth.image[rows], table)
