"""Every figure for one set of predictions, as it stands in `metrics.json`."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from ppdet_eval.arrays import Bools
from ppdet_eval.metrics.curves import Counts, Curve, curves_of
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.precision import class_aps, coco_summary, mean_of_defined
from ppdet_eval.metrics.protocols import SIZES


class Tally(msgspec.Struct, frozen=True, kw_only=True):
    """At the protocol's first IoU threshold."""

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
    threshold: float | None = None,
    scored: Bools | None = None,
) -> Scores:
    aps = [class_aps(matches, size) for size in range(len(SIZES))]
    overall, curves = curves_of(matches)
    return Scores(
        mAP=mean_of_defined(aps[0]),
        classes=[
            ClassScores(name, mean_of_defined(aps[0][label]), **_tally(curves[label], threshold))
            for label, name in enumerate(class_names)
            if scored is None or scored[label]
        ],
        overall=Tally(**_tally(overall, threshold)),
        ap_by_size=dict(list(zip(SIZES, map(mean_of_defined, aps), strict=True))[1:]),
        coco=coco_summary(matches, aps) if matches.protocol.name == "coco" else None,
        backgrounds=_backgrounds(matches, threshold),
    )


def _tally(curve: Curve, threshold: float | None) -> dict[str, Any]:
    return {
        "truths": curve.truth_count,
        "all_detections": curve.counts(),
        "at_threshold": None if threshold is None else curve.counts(threshold),
        "best_f1": curve.best_f1(),
        "roc_auc": curve.roc_auc(),
    }


def _backgrounds(matches: Matches, threshold: float | None) -> Backgrounds | None:
    is_empty = matches.is_background
    if not (images := int(is_empty.sum())):
        return None
    scores = matches.detections.score[is_empty[matches.detections.image]]
    confident = None if threshold is None else int(np.count_nonzero(scores >= threshold)) / images
    return Backgrounds(images, len(scores) / images, confident)
