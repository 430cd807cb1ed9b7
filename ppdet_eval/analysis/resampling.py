"""The AP under many weightings of the images at once. Nothing is matched again."""

import math
from typing import NamedTuple

import numpy as np

from ppdet_eval.arrays import Bools, Floats, Ints, stable_order
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.protocols import Protocol

_MIN_STEPS = 64  # at which a long ranking's precision is read


class Resampled(NamedTuple):
    """Both are float32 [weightings, classes]."""

    aps: Floats  # averaged over the IoU thresholds; NaN where there is no AP
    truths: Floats  # the weight of the labelled boxes; 0 where there is no AP

    def mean(self, class_weights: Floats) -> Floats:
        """[weightings]: the weighted mean of the APs that exist; NaN where none does."""
        class_weights = np.where(self.truths > 0, class_weights, 0)
        total = (np.nan_to_num(self.aps) * class_weights).sum(axis=1, dtype=float)
        with np.errstate(invalid="ignore"):
            return total / class_weights.sum(axis=1, dtype=float)


def resample(matches: Matches, groups: Ints, weights: Floats) -> Resampled:
    """The APs if every box and detection of image i counted `weights[groups[i], k]` times.

    `weights` is float32 [groups, weightings]. The first weighting is exact. The others give how far
    a class's AP moves from there, which for many hits is read off a coarser curve.
    """
    protocol, truth = matches.protocol, matches.truth
    boxes = np.flatnonzero(matches.wanted() & matches.has_ap[truth.label])
    boxes = boxes[stable_order(truth.label[boxes])]
    box_counts = np.bincount(truth.label[boxes], minlength=matches.class_count)
    truths = _run_sums(groups[truth.image[boxes]], np.cumsum(box_counts), weights)

    outcomes = [matches.outcomes(lane) for lane in range(len(protocol.iou_thresholds))]
    is_hit, counts = np.array(outcomes).swapaxes(0, 1)
    aps = np.zeros(truths.shape, np.float32)
    for label in np.flatnonzero(matches.has_ap).tolist():
        rows = matches.ranking[matches.class_slices[label]]
        ranked = _RankedClass(
            groups[matches.detections.image[rows]], is_hit[:, rows], counts[:, rows]
        )
        if not len(hit_ends := np.flatnonzero(ranked.is_hit.any(axis=0)) + 1):
            continue
        steps = _thinned(hit_ends)
        aps[label] = ranked.aps(steps, weights, truths[label], protocol)
        if len(steps) < len(hit_ends):
            exact = ranked.aps(hit_ends, weights[:, :1], truths[label, :1], protocol)
            aps[label] += exact - aps[label, 0]
    return Resampled(np.where(truths > 0, aps.clip(0, 1), np.nan).T, truths.T)


class _RankedClass(NamedTuple):
    """One class's detections, best first."""

    group: Ints  # [detections]
    is_hit: Bools  # [IoU thresholds, detections]
    counts: Bools  # the same; false for one that is ignored

    def aps(self, ends: Ints, weights: Floats, truths: Floats, protocol: Protocol) -> Floats:
        """[weightings], with the precision read after `ends[k]` detections, for each k."""

        def running_weight(chosen: Bools) -> Floats:
            rows = np.flatnonzero(chosen[: ends[-1]])
            if weights.shape[1] == 1:
                running = np.append(0, np.cumsum(weights[self.group[rows], 0], dtype=float))
                return running[np.searchsorted(rows, ends), None]
            sums = _run_sums(self.group[rows], np.searchsorted(rows, ends), weights)
            return np.cumsum(sums, axis=0, out=sums)

        always_counts = np.logical_and.reduce(self.counts)
        always_seen, total = running_weight(always_counts), np.zeros(len(truths))
        for is_hit, also_counts in zip(self.is_hit, self.counts & ~always_counts, strict=True):
            seen = always_seen + running_weight(also_counts) if also_counts.any() else always_seen
            total += _weighted_area(running_weight(is_hit), seen, truths, protocol)
        return total / len(self.is_hit)


def _thinned(hit_ends: Ints) -> Ints:
    """Enough of the ranks of the hits to draw the curve, which is most of them where it bends."""
    step_count = max(_MIN_STEPS, 4 * math.isqrt(len(hit_ends)))
    if len(hit_ends) <= step_count:
        return hit_ends
    # A step's error is its rise in recall times its fall in precision. That falls at each false
    # alarm, and at stricter IoU thresholds it moves most among the first ranks.
    fall = np.cumsum(np.sqrt((np.diff(hit_ends, prepend=0) - 1) / hit_ends))
    rise, depth = np.linspace(0, 1, len(hit_ends)), np.log(hit_ends) / np.log(hit_ends[-1])
    progress = rise + 2 * fall / (fall[-1] or 1) + depth / 2
    marks = np.linspace(progress[0], progress[-1], step_count)
    return hit_ends[np.unique(np.searchsorted(progress, marks))]


def _run_sums(group: Ints, ends: Ints, weights: Floats) -> Floats:
    """[runs, weightings]: the total weight of each run of `group`. Run k stops before `ends[k]`."""
    from scipy.sparse import csr_array  # slow to import, and a large `score` run goes without

    runs = np.ones(len(group), np.float32), group, np.append(0, ends)
    return np.asarray(csr_array(runs, shape=(len(ends), len(weights))) @ weights)


def _weighted_area(found: Floats, seen: Floats, truths: Floats, protocol: Protocol) -> Floats:
    """`area_under` for fractional counts. `found` and `seen` are [steps, weightings]."""
    tiny = np.float32(1e-9)
    precision = found / np.maximum(seen, tiny)
    if protocol.envelope:
        np.maximum.accumulate(precision[::-1], axis=0, out=precision[::-1])
    reached, whole = found, np.maximum(truths, tiny)
    if protocol.recall_grid:
        grid, recall = np.array(protocol.recall_grid), found / whole.astype(float)
        nearest = (recall * (len(grid) - 1) + 0.5).astype(np.intp)  # the grid is evenly spaced
        reached = (nearest + (recall >= grid.take(nearest))).astype(np.float32)
        whole = np.full_like(whole, len(grid))
    later_steps = np.einsum("kw,kw->w", precision[1:], reached[1:] - reached[:-1])
    return (precision[0] * reached[0] + later_steps) / whole
