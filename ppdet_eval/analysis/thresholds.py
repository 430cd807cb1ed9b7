"""The score threshold at which each class reaches a wanted recall or precision."""

import msgspec
import numpy as np

from ppdet_eval.analysis.uncertainty import Interval
from ppdet_eval.arrays import Ints
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.scores import Curve, curves_of


class ClassThreshold(msgspec.Struct, frozen=True):
    """A detection counts when its score is at least `threshold`."""

    name: str
    threshold: float | None  # None for a class without labels or without a hit
    reached: bool  # if not, `threshold` is the one that comes nearest
    recall: float | None
    precision: float | None
    recall_interval: Interval | None  # 95%, for new images of the same kind
    precision_interval: Interval | None


def find_thresholds(
    matches: Matches,
    dataset: Dataset,
    groups: Ints,
    min_recall: float | None,
    min_precision: float | None,
) -> list[ClassThreshold]:
    """One for each scored class, in the data set's order, at the protocol's first IoU threshold.

    It is the highest score that reaches `min_recall`, or else the one with the most recall that
    keeps `min_precision`. `groups` [images] is what `find_copies` returned.
    """
    truth, group_count = matches.truth[matches.wanted()], int(groups.max()) + 1

    def by_group(images: Ints) -> Ints:
        return np.bincount(groups[images], minlength=group_count)

    def for_class(label: int, curve: Curve) -> ClassThreshold:
        name = dataset.classes[label]
        if not curve.is_hit.any():
            recall = 0.0 if curve.truth_count else None
            return ClassThreshold(name, None, False, recall, None, None, None)
        threshold, reached = _choose(curve, min_recall, min_precision)
        counts, is_kept = curve.counts(threshold), curve.score >= threshold
        image = matches.detections.image[curve.rows]
        hits = by_group(image[is_kept & curve.is_hit])
        return ClassThreshold(
            name,
            threshold,
            reached,
            counts.recall,
            counts.precision,
            recall_interval=_rate_interval(hits, by_group(truth.image[truth.label == label])),
            precision_interval=_rate_interval(hits, by_group(image[is_kept])),
        )

    _, curves = curves_of(matches)
    return [for_class(label, curves[label]) for label in np.flatnonzero(dataset.scored).tolist()]


def _choose(
    curve: Curve, min_recall: float | None, min_precision: float | None
) -> tuple[float, bool]:
    """The score, and whether it meets the wish. If none does, the one that falls least short."""
    recall, precision = curve.recall[curve.cuts], curve.precision[curve.cuts]
    shortfall = np.maximum((min_recall or 0) - recall, 0)
    shortfall += np.maximum((min_precision or 0) - precision, 0)
    shortfall[recall == 0] = np.inf
    nearest = np.flatnonzero(shortfall == shortfall.min())
    cut = nearest[recall[nearest].argmax()] if min_recall is None else nearest[0]
    return float(curve.score[curve.cuts[cut]]), bool(shortfall[cut] == 0)


def _rate_interval(successes: Ints, trials: Ints) -> Interval:
    """The 95% interval of a rate, from its counts in each group of images.

    Boxes in one image tend to share their fate, so they count as fewer independent ones. This is
    the Clopper-Pearson interval at that effective number (Korn and Graubard, 1998).
    """
    from scipy.special import betaincinv, stdtrit  # slow to import

    total, rate = trials.sum(), successes.sum() / trials.sum()
    # If every image's boxes shared their fate wholly, they would count as this many.
    effective = fewest = total**2 / np.square(trials).sum()
    if fewest > 1 and 0 < rate < 1:
        # The jackknife's variance, widened for the few images that it may rest on.
        variance = np.square((successes - rate * trials) / (total - trials)).sum()
        variance *= (stdtrit(fewest - 1, 0.975) / 1.96) ** 2
        # They may also lack a crowded image that goes wrong, so allow for half of one.
        variance += (trials.max() / 2 / total) ** 2 * rate * (1 - rate)
        effective = np.clip(rate * (1 - rate) / variance, fewest, total)
    found, lost = rate * effective, (1 - rate) * effective
    low = betaincinv(found, lost + 1, 0.025)
    return float(low), float(betaincinv(found + 1, lost, 0.975)) if lost else 1.0
