"""Whether two runs of one model agree, apart from rounding: one check for tensors, one for rows."""

import numpy as np

from ppdet_eval.arrays import Array, Bools, Floats

HUGE = 1e19  # a mask may hold infinities, which say nothing of a tensor's scale
_TINY = 1e-4
_SCORE_GAP, _GAP_BY_SCORE = 1e-4, 1e-3
_PIXEL_GAP, _GAP_BY_SIDE = 0.25, 1e-3
_STRAY_SHARE = 0.02  # the last digit can decide a near tie in NMS


def tensors_agree(ours: Array, theirs: Array, share: float = 1e-3) -> bool:
    """Whether no gap is above this share of the number itself plus that of the largest one."""
    sizes = np.abs(theirs)
    tolerance = share * sizes[sizes < HUGE].max(initial=_TINY)
    with np.errstate(all="ignore"):
        return ours.shape == theirs.shape and np.allclose(ours, theirs, share, tolerance)


def rows_agree(ours: Floats, theirs: Floats) -> bool:
    """Whether two sets of rows [N, 6] of class, score and box pair off, in any order.

    Of each set, 2% may be left over, by count and by score, so below 50 rows none may. Where a cap
    has picked among ties by chance, the rows at the lowest score are excused, if they are few.
    """
    for rows, is_left_over in zip((ours, theirs), _left_over(ours, theirs), strict=True):
        scores = np.abs(rows[:, 1])
        if len(ours) == len(theirs) and len(rows) * _STRAY_SHARE >= 1:
            lowest = min(ours[:, 1].min(), theirs[:, 1].min())
            is_last = rows[:, 1] <= lowest + abs(lowest) * _GAP_BY_SCORE
            if is_last.mean() < 0.5:
                is_left_over &= ~is_last
        is_few = is_left_over.sum() <= _STRAY_SHARE * len(rows)
        if not is_few or scores[is_left_over].sum() > _STRAY_SHARE * scores.sum():
            return False
    return True


def _left_over(ours: Floats, theirs: Floats) -> tuple[Bools, Bools]:
    """For each set, the rows that find no partner in the other."""
    ours_left, theirs_left = np.ones(len(ours), bool), np.ones(len(theirs), bool)
    by_score = np.argsort(theirs[:, 1])
    score_gaps = _SCORE_GAP + _GAP_BY_SCORE * np.abs(ours[:, 1:2])
    windows = np.searchsorted(theirs[by_score, 1], ours[:, 1:2] + score_gaps * [-1, 1])
    for index, (row, (start, end)) in enumerate(zip(ours, windows, strict=True)):
        near = by_score[start:end]
        near = near[theirs_left[near] & (theirs[near, 0] == row[0])]
        gaps = np.abs(theirs[near, 2:] - row[2:]).max(axis=1)
        tolerance = _PIXEL_GAP + _GAP_BY_SIDE * np.abs(row[4:] - row[2:4]).max()
        if gaps.min(initial=np.inf) <= tolerance:
            ours_left[index] = theirs_left[near[gaps.argmin()]] = False
    return ours_left, theirs_left
