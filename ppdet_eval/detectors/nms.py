"""Non-maximum suppression, as Paddle's `multiclass_nms` does it."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from ppdet_eval.arrays import Bools, Floats, Ints, place_in_run
from ppdet_eval.boxes import as_table, iou_table
from ppdet_eval.config.schema import NmsSettings
from ppdet_eval.detectors.base import ImageDetections
from ppdet_eval.errors import InputError

_BOXES_AT_ONCE = 128
_WIDENING = 4  # how many times more candidates each attempt to fill keep_top_k looks at


def nms(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: float = 0.45, pixel_offset: int = 0
) -> Ints:
    """The indices of the boxes [N, 4] to keep, in descending score; equal scores keep their order.

    A box is dropped when its IoU with a kept one is strictly above `iou_threshold`.
    """
    box, score = as_table(boxes, 4, "boxes"), as_table(scores, 1, "scores")[:, 0]
    if len(box) != len(score):
        raise InputError(f"There are {len(box)} boxes, but {len(score)} scores.")
    order = _highest(score, len(score))
    return order[_survives(box[order], np.zeros(len(box), int), iou_threshold, pixel_offset)]


def multiclass_nms(boxes: Floats, scores: Floats, settings: NmsSettings) -> ImageDetections:
    """Boxes [N, 4] and scores [classes, N] to rows (class, score, box), by class and then score.

    A cap is named only if it cut off a candidate whose score would have earned it a row.
    """
    passes = scores > np.float32(settings.score_threshold)
    if not settings.multi_label:
        passes &= np.arange(len(scores))[:, None] == scores.argmax(axis=0)
    candidates = np.flatnonzero(passes)
    candidate_scores = scores.ravel()[candidates]
    keep_top_k = settings.keep_top_k if settings.keep_top_k >= 0 else len(candidates)

    # No box suppresses a better one, so the best few candidates usually decide all rows.
    count = keep_top_k + 1
    while True:
        count *= _WIDENING
        ranking = _highest(candidate_scores, count)
        labels, box_indices = np.divmod(candidates[ranking], len(boxes))
        kept, turned_away = _suppress_by_class(boxes[box_indices], labels, settings)
        if len(kept) > keep_top_k or count >= len(candidates):
            break

    capped_by = []
    if len(kept) > keep_top_k:
        capped_by.append(f"nms.keep_top_k={keep_top_k}")
    kept = kept[:keep_top_k]
    last_place = kept.max(initial=-1) if len(kept) == keep_top_k else len(ranking)
    if (turned_away < last_place).any():
        capped_by.append(f"nms.nms_top_k={settings.nms_top_k}")
    kept = kept[np.argsort(labels[kept], kind="stable")]
    rows = np.column_stack(
        [labels[kept], candidate_scores[ranking[kept]], boxes[box_indices[kept]]]
    )
    return ImageDetections(rows.astype(np.float32), tuple(capped_by))


def suppress_rows(rows: Floats, keys: Mapping[str, Any]) -> ImageDetections:
    """A model's final rows [N, 6] under only these `nms` keys, by their undotted names."""
    keeps_all = NmsSettings(score_threshold=-np.inf, nms_threshold=1, nms_top_k=-1, keep_top_k=-1)
    classes, labels = np.unique(rows[:, 0], return_inverse=True)
    scores = np.full((max(len(classes), 1), len(rows)), -np.inf, np.float32)
    scores[labels, np.arange(len(rows))] = rows[:, 1]
    found = multiclass_nms(rows[:, 2:], scores, msgspec.structs.replace(keeps_all, **keys))
    found.rows[:, 0] = classes[found.rows[:, 0].astype(int)]
    return found


def _highest(scores: Floats, count: int) -> Ints:
    """The indices of the `count` highest scores, in stable descending order."""
    if count >= len(scores):
        return np.argsort(-scores, kind="stable")
    contenders = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:count]]


def _suppress_by_class(boxes: Floats, labels: Ints, settings: NmsSettings) -> tuple[Ints, Ints]:
    """Of boxes in descending score: the sorted indices of those kept, and those past nms_top_k."""
    order = np.argsort(labels, kind="stable")
    top_k = settings.nms_top_k if settings.nms_top_k >= 0 else len(order)
    is_admitted = place_in_run(labels[order]) < top_k
    admitted = order[is_admitted]
    pixel_offset = 0 if settings.normalized else 1
    is_kept = _survives(boxes[admitted], labels[admitted], settings.nms_threshold, pixel_offset)
    return np.sort(admitted[is_kept]), order[~is_admitted]


def _survives(boxes: Floats, labels: Ints, threshold: float, pixel_offset: int) -> Bools:
    """Greedy suppression of boxes sorted by class and then descending score, a block at a time."""
    is_kept = np.ones(len(boxes), bool)
    for start in range(0, len(boxes), _BOXES_AT_ONCE):
        block = np.arange(start, min(start + _BOXES_AT_ONCE, len(boxes)))
        # Only the block's first class can have begun in an earlier block.
        first = np.searchsorted(labels, labels[start])
        if first < start:
            continued = block[labels[block] == labels[start]]
            earlier = boxes[first:start][is_kept[first:start]]
            overlaps = iou_table(boxes[continued], earlier, pixel_offset)
            is_kept[continued] = (overlaps <= threshold).all(axis=1)
            block = block[is_kept[block]]
        suppresses = iou_table(boxes[block], boxes[block], pixel_offset) > threshold
        suppresses &= (labels[block, None] == labels[block]) & (block[:, None] < block)
        is_dropped = np.zeros(len(block), bool)
        for place in np.flatnonzero(suppresses.any(axis=1)).tolist():
            if not is_dropped[place]:
                is_dropped |= suppresses[place]
        is_kept[block[is_dropped]] = False
    return is_kept
