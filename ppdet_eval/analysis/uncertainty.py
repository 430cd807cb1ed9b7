"""Confidence intervals, and which contenders are behind the best by more than chance.

Every figure is computed again on many random halves of the images, and its interval is the middle
95% of those (Hartigan, 1969). For a difference this is a paired randomisation test turned into an
interval: it excludes 0 only if the sign would seldom survive swapping the two models' results on
half of the images. A bootstrap cannot do that for a class with a few boxes.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ppdet_eval.analysis.resampling import resample
from ppdet_eval.arrays import Bools, Floats, Ints, run_slices, stable_order
from ppdet_eval.boxes import Detections, GroundTruth
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.errors import count_of
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.precision import class_aps

Interval = tuple[float, float]

_CHANCE = 0.05
_ROUNDING = 1e-6  # float32's error in an AP; a smaller difference is none
# A class whose share of boxes in a half varies more than this rests on under 20 images or so.
_RARE_SPREAD = 20**-0.5


@dataclass(frozen=True)
class Evidence:
    """One contender's resampled APs. Row 0 is the whole data set, and the rest are halves."""

    maps: Floats  # [1 + resamples]; NaN where a half holds no box
    class_aps: Floats  # float32 [1 + resamples, classes]; NaN where it holds none of that class
    held: Floats  # [1 + resamples]: the mean weight of the classes, which is about 1
    one_more_box: tuple[float, float]  # the most that a miss could cost the mAP, and a hit gain


@dataclass(frozen=True)
class Difference:
    interval: Interval | None
    class_intervals: list[Interval | None]  # one for each class of the data set


class Uncertainty:
    """Random halves of the images. All contenders share them, which pairs their differences."""

    def __init__(self, groups: Ints, resamples: int, seed: int) -> None:
        """`groups` [images] numbers the images from 0. Copies share a number, and stay together."""
        self._groups = groups
        shape = int(groups.max()) + 1, 1 + resamples
        is_drawn = np.random.default_rng(seed).integers(2, size=shape, dtype=bool)
        is_drawn[:, 0] = True
        self._weights = is_drawn.astype(np.float32)

    def evidence(self, matches: Matches) -> Evidence:
        """`matches` are on all the images of `groups`."""
        halves = resample(matches, self._groups, self._weights)
        # A rare class weighs by how much of it a half holds, so that its few boxes come and go.
        share = 2 * halves.truths / np.maximum(halves.truths[0], 1)
        class_weights = np.where(share[1:].std(axis=0) > _RARE_SPREAD, share, 1)
        class_weights[0] = 1
        has_ap = matches.has_ap
        held = class_weights[:, has_ap].sum(axis=1) / max(has_ap.sum(), 1)
        return Evidence(halves.mean(class_weights), halves.aps, held, _one_more_box(matches))

    def interval(self, evidence: Evidence) -> Interval | None:
        """The 95% interval of the mAP; None without one."""
        if (interval := _intervals(evidence.maps[:, None], lowest=0)[0]) is None:
            return None
        # No half shows an outcome that the images happen to lack. So each end allows for one more
        # box, missed or found, in the class where it would weigh most (Fay and Feuer, 1997).
        missed, found = evidence.one_more_box
        return max(interval[0] - missed, 0.0), min(interval[1] + found, 1.0)

    def difference(self, first: Evidence, second: Evidence) -> Difference:
        """The 95% intervals of `first` minus `second`."""
        gaps = np.column_stack([first.maps - second.maps, first.class_aps - second.class_aps])
        overall, *by_class = _intervals(gaps, lowest=-1)
        return Difference(overall, by_class)

    def behind(self, ranked: list[Evidence]) -> list[bool]:
        """Which of `ranked`, whose first is the best, are worse than it by more than chance.

        None is behind whose paired interval reaches 0.
        """
        maps = np.column_stack([each.maps for each in ranked])
        intervals = _intervals(maps - maps[:, :1], lowest=-1)
        is_apart = np.array([interval is not None and interval[1] < 0 for interval in intervals])
        if len(ranked) > 2 and is_apart.any():
            is_apart = _behind_among_many(maps, ranked[0].held, is_apart)
        return is_apart.tolist()


def _one_more_box(matches: Matches) -> tuple[float, float]:
    """The most that one more box could cost the mAP if it were missed, and gain if found."""
    if not (has_ap := matches.has_ap).any():
        return 0, 0
    wanted = matches.truth[matches.wanted()]
    one_of_each = wanted[np.unique(wanted.label, return_index=True)[1]]
    with_misses = replace(matches, truth=GroundTruth.join([matches.truth, one_of_each]))
    aps, lower_aps = (class_aps(each)[has_ap].mean(axis=1) for each in (matches, with_misses))
    gains = (1 - aps) / (matches.truth_counts()[has_ap] + 1)
    return float((aps - lower_aps).max() / len(aps)), float(gains.max() / len(aps))


def _intervals(figures: Floats, lowest: float) -> list[Interval | None]:
    """For each column of `figures` [1 + resamples, N], whose values run from `lowest` to 1."""
    figures = np.where(np.abs(figures) < _ROUNDING, 0, figures)
    whole, halves = figures[0], figures[1:]
    # A half without boxes allows any value, so five images or fewer can never rule one out.
    low = np.quantile(np.nan_to_num(halves, nan=lowest), _CHANCE / 2, axis=0, method="lower")
    high = np.quantile(np.nan_to_num(halves, nan=1), 1 - _CHANCE / 2, axis=0, method="higher")
    ends = np.column_stack([np.minimum(low, whole), np.maximum(high, whole)]).tolist()
    return [None if np.isnan(low) else (low, high) for low, high in ends]


def _behind_among_many(maps: Floats, held: Floats, is_apart: Bools) -> Bools:
    """Those of `is_apart` that stay behind once the luck of the best of many is allowed for.

    A gap is held against the largest that chance opens between *any* two contenders, in standard
    errors. Those behind are set aside, and the rest are tested again. This is the model confidence
    set of Hansen, Lunde and Nason (2011).
    """
    # Weighed by what they hold, the halves' gaps vary as they would between equals.
    halves = (maps * held[:, None])[1:]
    halves = halves[~np.isnan(halves).any(axis=1)]
    if not len(halves):
        return np.zeros_like(is_apart)
    noise = (halves - halves.mean(axis=0)).T
    errors = np.array([(noise - row).std(axis=1) for row in noise]) + _ROUNDING
    gaps = (maps[0, 0] - maps[0]) / errors[0]
    caught_up = (halves > halves[:, :1] - _ROUNDING).mean(axis=0)
    behind = np.zeros(len(noise), bool)
    while len(left := np.flatnonzero(~behind)) > 2:
        chance = noise[left]
        widest = [((noise[k] - chance) / errors[k, left, None]).max(axis=0) for k in left]
        critical = np.quantile(np.max(widest, axis=0), 1 - _CHANCE)
        # A gap that rests on a few boxes is far from normal, so the halves must bear it out too.
        is_borne_out = caught_up <= math.erfc(critical / math.sqrt(2)) / 2  # a normal tail
        found = is_apart & ~behind & (gaps > critical) & is_borne_out
        if not found.any():
            return behind
        behind |= found
    return is_apart


def find_copies(dataset: Dataset, predictions: Iterable[Detections] = ()) -> Ints:
    """[images]: each image's group of copies, numbered from 0 in order of first appearance.

    Images that were hashed go by their bytes. Otherwise two images are copies if they have the same
    labels, which are not empty, and the same detections in every set of `predictions`. Those are
    read only if some labels repeat.
    """
    image_count = len(dataset.names)
    files = [dataset.images.get(name) for name in dataset.names]
    hashes = [file.key for file in files if file and file.digest]
    if len(hashes) == image_count:
        return _numbered(hashes)
    truth = dataset.truth
    labels = _bytes_of_images(truth.image, np.column_stack([truth.label, truth.box]), image_count)
    groups = _numbered(rows or image for image, rows in enumerate(labels))
    if not _has_copies(groups):
        return groups
    for detections in predictions:
        found = detections[np.bincount(groups)[groups][detections.image] > 1]
        table = np.column_stack([found.label, found.score, found.box])
        rows = _bytes_of_images(found.image, table, image_count)
        groups = _numbered(zip(groups.tolist(), rows, strict=True))
        if not _has_copies(groups):
            break
    return groups


def copies_note(groups: Ints) -> str | None:
    """`groups` is what `find_copies` returned."""
    if not _has_copies(groups):
        return None
    distinct = int(groups.max()) + 1
    return (
        f"Copies of another image: {count_of(len(groups) - distinct, 'image')}. They count in the "
        f"mAP, but the intervals rest on {count_of(distinct, 'distinct image')}."
    )


def _has_copies(groups: Ints) -> bool:
    return bool(groups.max(initial=-1) + 1 < len(groups))


def _numbered(keys: Iterable[object]) -> Ints:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def _bytes_of_images(image: Ints, table: Floats, image_count: int) -> list[bytes]:
    table = table[stable_order(image)]
    return [table[rows].tobytes() for rows in run_slices(np.bincount(image, minlength=image_count))]
