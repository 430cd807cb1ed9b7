"""Generated labels, and detectors of any skill that run on them."""

from dataclasses import dataclass

import numpy as np

from ppdet_eval import DetectionMAP
from ppdet_eval.arrays import Floats, Ints, stable_order
from ppdet_eval.boxes import Detections, GroundTruth

SIDE = 1200


@dataclass(frozen=True)
class World:
    truth: GroundTruth
    sizes: Floats
    class_count: int
    difficulty: Floats  # of each object; all detectors share it, as real checkpoints do

    @classmethod
    def draw(cls, images: int, classes: int = 7, objects: float = 7, seed: int = 0) -> "World":
        random = np.random.default_rng(seed)
        shares = 1 / np.arange(2, classes + 2)  # some classes are rarer
        return cls.with_counts(random.poisson(objects, images), shares, random)

    @classmethod
    def with_counts(cls, counts: Ints, shares: Floats, seed: int | np.random.Generator) -> "World":
        """`counts` [images] are the objects in each, and `shares` [classes] their relative odds."""
        random, images, classes = np.random.default_rng(seed), len(counts), len(shares)
        image = np.repeat(np.arange(images), counts)
        label = random.choice(classes, len(image), p=shares / shares.sum())
        box = _random_boxes(len(image), random).round()
        truth = GroundTruth.from_boxes(image, label, box, np.zeros(len(image), bool))
        difficulty = 0.8 * random.normal(size=len(image)) + 0.6 * random.normal(size=images)[image]
        return cls(truth, np.full((images, 2), float(SIDE)), classes, difficulty)

    def detect(self, skill: float, seed: int, per_image: int = 20) -> Detections:
        """A skill of 0 gives about 50% mAP, and 1.5 about 90%.

        Each object draws a detection, and a second, worse one. Further ones, up to `per_image`,
        lie on objects under any name, or anywhere.
        """
        random, truth = np.random.default_rng([1, seed]), self.truth
        strength = skill - self.difficulty + 0.4 * random.normal(size=len(truth))
        spare = max(per_image * len(self.sizes) - 2 * len(truth), 0)
        near = random.integers(len(truth), size=spare // 2)
        shown = np.concatenate([np.arange(len(truth)), np.arange(len(truth)), near])
        logit = np.concatenate([strength, strength - 4, random.normal(-3, 1, len(near))])
        spread = 0.11 * np.exp(-0.45 * logit.clip(min=-1.5))
        sides = np.tile(truth.box[shown, 2:] - truth.box[shown, :2], 2)
        box = truth.box[shown] + sides * spread[:, None] * random.normal(size=(len(shown), 4))
        label = truth.label[shown]
        label[2 * len(truth) :] = random.integers(self.class_count, size=len(near))

        stray = spare - len(near)
        image = np.append(truth.image[shown], random.integers(len(self.sizes), size=stray))
        label = np.append(label, random.integers(self.class_count, size=stray))
        logit = np.append(logit, random.normal(-3, 1, stray)) + random.normal(0, 0.5, len(image))
        box = np.vstack([box, _random_boxes(stray, random)])
        box = np.hstack([box[:, :2], np.maximum(box[:, 2:], box[:, :2] + 1)])
        rows = np.column_stack([label, 1 / (1 + np.exp(-logit)), box]).astype(np.float32)
        return Detections.from_rows(image, rows)[stable_order(image)]

    def on_images(self, images: Ints) -> "World":
        difficulty = self.difficulty[np.isin(self.truth.image, images)]
        return World(self.truth.on_images(images), self.sizes[images], self.class_count, difficulty)

    def measure(self, detections: Detections, protocol: str = "integral") -> DetectionMAP:
        metric = DetectionMAP(self.class_count, protocol=protocol)
        metric.update_from_columns(detections, self.truth, self.sizes)
        return metric


def _random_boxes(count: int, random: np.random.Generator) -> Floats:
    sides = np.exp(random.uniform(np.log(20), np.log(220), (count, 1)))
    sides = sides * random.uniform(0.7, 1.3, (count, 2))
    corner = random.random((count, 2)) * (SIDE - 1 - sides)
    return np.hstack([corner, corner + sides])
