"""Every figure for one set of predictions: curves, counts, F1, ROC AUC and their summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from ppdet_eval.arrays import Bools, Floats, Ints, descending_order
from ppdet_eval.boxes import as_table
from ppdet_eval.errors import InputError
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.precision import class_aps, coco_summary, mean_of_defined
from ppdet_eval.metrics.protocols import SIZES


class Counts(msgspec.Struct, frozen=True):
    """The detections whose score is at least `threshold`.

    That is None for all detections, and for a sum over classes that have thresholds of their own.
    """

    threshold: float | None
    tp: int
    fp: int
    fn: int
    precision: float | None
    recall: float | None
    f1: float | None

    @classmethod
    def of(cls, threshold: float | None, hits: int, detections: int, truths: int) -> "Counts":
        return cls(
            threshold,
            tp=hits,
            fp=detections - hits,
            fn=truths - hits,
            precision=hits / detections if detections else None,
            recall=hits / truths if truths else None,
            f1=2 * hits / (detections + truths) if detections + truths else None,
        )


@dataclass(frozen=True)
class Curve:
    """The detections that count, in descending score. Every array has one value for each."""

    rows: Ints  # into `Matches.detections`
    score: Floats
    is_hit: Bools
    truth_count: int

    @cached_property
    def found(self) -> Ints:
        """The running count of hits."""
        return np.cumsum(self.is_hit)

    @cached_property
    def cuts(self) -> Ints:
        """The last row of each run of equal scores: a threshold cannot part those."""
        return np.flatnonzero(np.append(self.score[1:] != self.score[:-1], len(self.score) > 0))

    @property
    def precision(self) -> Floats:
        return self.found / np.arange(1, len(self.found) + 1)

    @property
    def recall(self) -> Floats:
        return self.found / (self.truth_count or np.nan)

    @property
    def f1_at_cuts(self) -> Floats:
        """One value for each of `cuts`."""
        return 2 * self.found[self.cuts] / (self.cuts + 1 + self.truth_count)

    def counts(self, threshold: float | None = None) -> Counts:
        """Of the detections from `threshold` up."""
        kept = len(self.score)
        if threshold is not None:
            kept = int(np.count_nonzero(self.score >= threshold))
        hits = int(np.count_nonzero(self.is_hit[:kept]))
        return Counts.of(threshold, hits, kept, self.truth_count)

    def best_f1(self) -> Counts | None:
        """At the highest threshold that gives the best F1; None without any hit."""
        if not len(self._hit_rows):
            return None
        # Only a hit raises F1, so only the hits' own scores can be the best threshold.
        kept = self._count_outscoring_hits(or_tied=True)
        f1 = 2 * np.searchsorted(self._hit_rows, kept) / (kept + self.truth_count)
        return self.counts(float(self.score[self._hit_rows[f1.argmax()]]))

    def roc_auc(self) -> float | None:
        """The chance that a hit outscores a false alarm, a tie counting half."""
        hits = len(self._hit_rows)
        if not (pairs := hits * (len(self.score) - hits)):
            return None
        twice_lost = 0
        for or_tied in (False, True):
            ahead = self._count_outscoring_hits(or_tied)
            twice_lost += int((ahead - np.searchsorted(self._hit_rows, ahead)).sum())
        return (2 * pairs - twice_lost) / (2 * pairs)

    @cached_property
    def _hit_rows(self) -> Ints:
        return np.flatnonzero(self.is_hit)

    def _count_outscoring_hits(self, or_tied: bool) -> Ints:
        """For each hit, how many detections have a higher score, or one as high."""
        ascending = -self.score
        return np.searchsorted(ascending, ascending[self._hit_rows], "right" if or_tied else "left")


def roc_auc(scores: ArrayLike, hits: ArrayLike) -> float | None:
    """The chance that a hit outscores a false alarm, a tie counting half. None without both."""
    score, is_hit = as_table(scores, 1, "scores")[:, 0], as_table(hits, 1, "hits")[:, 0] != 0
    if len(score) != len(is_hit):
        raise InputError(f"There are {len(score)} scores, but {len(is_hit)} hits.")
    order = descending_order(score)
    return Curve(order, score[order], is_hit[order], int(is_hit.sum())).roc_auc()


def curves_of(matches: Matches) -> tuple[Curve, list[Curve]]:
    """All classes together, and each by itself, at the protocol's first IoU threshold."""
    is_hit, counts = matches.outcomes()
    truth_counts = matches.truth_counts().tolist()
    all_count = counts.all()

    def curve(rows: Ints, truth_count: int) -> Curve:
        rows = rows if all_count else rows[counts[rows]]
        return Curve(rows, matches.detections.score[rows], is_hit[rows], truth_count)

    rankings = [matches.ranking[ranks] for ranks in matches.class_slices]
    return curve(matches.by_score, sum(truth_counts)), list(map(curve, rankings, truth_counts))


class Tally(msgspec.Struct, frozen=True, kw_only=True):
    """The counts of one class or of all, at the protocol's first IoU threshold."""

    truths: int
    all_detections: Counts
    at_threshold: Counts | None  # the threshold that the user gave
    best_f1: Counts | None
    roc_auc: float | None


class ClassScores(Tally, frozen=True):
    name: str
    ap: float | None


class Backgrounds(msgspec.Struct, frozen=True):
    """Images without objects, where every detection is a false alarm."""

    images: int
    false_alarms_per_image: float
    at_threshold: float | None  # the same, from the user's threshold up


class Scores(msgspec.Struct, kw_only=True):
    mAP: float | None = None
    classes: list[ClassScores] = []
    overall: Tally | None = None
    ap_by_size: dict[str, float | None] = {}
    coco: dict[str, float | None] | None = None
    backgrounds: Backgrounds | None = None


def scores_of(
    matches: Matches,
    class_names: Sequence[str],
    score_threshold: float | Floats | None = None,
    scored: Bools | None = None,
) -> Scores:
    """`score_threshold` is one score, or [classes]. `scored` [classes] picks those to list."""
    aps = [class_aps(matches, size) for size in range(len(SIZES))]
    overall, curves = curves_of(matches)
    at_threshold: Sequence[Counts | None] = [None] * len(curves)
    thresholds = total = None
    if score_threshold is not None:
        thresholds = np.broadcast_to(score_threshold, len(curves))
        at_threshold = counts = list(map(Curve.counts, curves, thresholds.tolist()))
        total = Counts.of(
            None if np.ndim(score_threshold) else float(score_threshold),
            hits=sum(each.tp for each in counts),
            detections=sum(each.tp + each.fp for each in counts),
            truths=overall.truth_count,
        )
    return Scores(
        mAP=mean_of_defined(aps[0]),
        classes=[
            ClassScores(
                name, mean_of_defined(aps[0][label]), **_tally(curves[label], at_threshold[label])
            )
            for label, name in enumerate(class_names)
            if scored is None or scored[label]
        ],
        overall=Tally(**_tally(overall, total)),
        ap_by_size=dict(list(zip(SIZES, map(mean_of_defined, aps), strict=True))[1:]),
        coco=coco_summary(matches, aps) if matches.protocol.name == "coco" else None,
        backgrounds=_backgrounds(matches, thresholds),
    )


def _tally(curve: Curve, at_threshold: Counts | None) -> dict[str, Any]:
    return {
        "truths": curve.truth_count,
        "all_detections": curve.counts(),
        "at_threshold": at_threshold,
        "best_f1": curve.best_f1(),
        "roc_auc": curve.roc_auc(),
    }


def _backgrounds(matches: Matches, thresholds: Floats | None) -> Backgrounds | None:
    is_empty = matches.is_background
    if not (images := int(is_empty.sum())):
        return None
    alarms = matches.detections[is_empty[matches.detections.image]]
    if thresholds is None:
        return Backgrounds(images, len(alarms) / images, None)
    confident = int(np.count_nonzero(alarms.score >= thresholds[alarms.label]))
    return Backgrounds(images, len(alarms) / images, confident / images)
