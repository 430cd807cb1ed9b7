"""A bootstrap over images. Nothing is matched again: an image drawn twice weighs double."""

from dataclasses import dataclass

import numpy as np

from ppdet_eval.arrays import Bools, Floats, Ints
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.precision import area_under
from ppdet_eval.metrics.protocols import Protocol

Interval = tuple[float, float]
_CELLS_AT_ONCE = 1 << 19  # hits times resamples; keeps the work in the processor's cache


@dataclass(frozen=True)
class Bootstrap:
    """The same resamples serve every checkpoint, which is what pairs their differences."""

    weights: Floats  # [images, resamples]: how often each image is drawn

    @classmethod
    def over(cls, image_count: int, resamples: int, seed: int) -> "Bootstrap":
        random = np.random.default_rng(seed)
        weights = np.empty((resamples, image_count), np.uint8)
        for row in weights:
            row[:] = np.bincount(
                random.integers(image_count, size=image_count), minlength=image_count
            )
        return cls(weights.T.astype(np.float32, order="C"))

    def class_aps(self, matches: Matches) -> Floats:
        """[resamples, classes], averaged over IoU thresholds; NaN where a class has no AP."""
        truth = matches.truth[matches.wanted()]
        truth = truth[np.argsort(truth.label, kind="stable")]
        truths = _sums(truth.image, np.cumsum(matches.truth_counts()), self.weights).astype(int)
        aps = np.where(matches.has_ap[:, None], np.zeros(truths.shape), np.nan)
        threshold_count = len(matches.protocol.iou_thresholds)
        for lane in range(threshold_count):
            is_hit, counts = matches.outcomes(lane)
            for label in np.flatnonzero(matches.has_ap).tolist():
                rows = matches.ranking[matches.class_slices[label]]
                rows = rows[counts[rows]]
                image = matches.detections.image[rows]
                aps[label] += self._aps(image, is_hit[rows], truths[label], matches.protocol)
        return aps.T / threshold_count

    def _aps(self, image: Ints, is_hit: Bools, truths: Ints, protocol: Protocol) -> Floats:
        hits = np.flatnonzero(is_hit)
        aps, step = np.empty(len(truths)), max(_CELLS_AT_ONCE // (len(hits) + 1), 16)
        for start in range(0, len(truths), step):
            block = slice(start, start + step)
            weights = self.weights[:, block]
            found, seen = (
                np.cumsum(steps.T.astype(np.int32, order="C"), axis=1, dtype=np.int32)
                for steps in (weights[image[hits]], _sums(image, hits + 1, weights))
            )
            aps[block] = area_under(found, seen, truths[block], protocol)
        return aps


def _sums(image: Ints, ends: Ints, weights: Floats) -> Floats:
    """The total weight of each run of `image`, where run k stops before `ends[k]`."""
    from scipy.sparse import csr_array  # slow to import, and a large `score` run goes without

    edges = np.append(0, ends)
    runs = np.ones(edges[-1], np.float32), image[: edges[-1]], edges
    return np.asarray(csr_array(runs, shape=(len(ends), len(weights))) @ weights)


def mean_over_classes(aps: Floats) -> Floats:
    """[..., classes] -> [...], over those that have an AP; NaN where none has."""
    defined = ~np.isnan(aps)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(defined, aps, 0).sum(axis=-1) / defined.sum(axis=-1))


def interval_of(samples: Floats) -> Interval | None:
    """The middle 95%."""
    defined = samples[~np.isnan(samples)]
    if not len(defined):
        return None
    low, high = np.percentile(defined, [2.5, 97.5]).tolist()
    return low, high
