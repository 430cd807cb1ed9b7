"""Whether the model numbers its classes otherwise than the class list does."""

from dataclasses import replace

import msgspec
import numpy as np

from ppdet_eval.arrays import Ints
from ppdet_eval.boxes import Detections
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.metrics.matching import Matches, match
from ppdet_eval.metrics.pairs import overlapping_pairs
from ppdet_eval.metrics.precision import class_aps, mean_of_defined

_VOTERS_PER_CLASS = 200
_FEWEST_VOTES = 5


class ClassOrder(msgspec.Struct, frozen=True):
    classes: list[str]
    mAP: float
    renames: dict[str, str] | None  # for predictions that name their classes, which no order mends


def better_class_order(matches: Matches, dataset: Dataset, is_named: bool) -> ClassOrder | None:
    """A reordered class list, if the classes that it moves would score far better for it.

    Far better is twice their AP and 10 points more.
    """
    if (moves_to := _vote(matches)) is None:
        return None
    relabelled: Detections = replace(matches.detections, label=moves_to[matches.detections.label])
    moved = moves_to != np.arange(len(moves_to))
    before = class_aps(matches)
    after = class_aps(match(relabelled, dataset.truth, dataset.sizes, len(moved), matches.protocol))
    old, new = (mean_of_defined(aps[moved]) or 0 for aps in (before, after))
    if new < 2 * old + 0.1:
        return None
    classes = [dataset.classes[label] for label in moves_to]
    renames = {a: b for a, b in zip(dataset.classes, classes, strict=True) if a != b}
    return ClassOrder(classes, mean_of_defined(after) or 0, renames if is_named else None)


def _vote(matches: Matches) -> Ints | None:
    """Each class's best detections vote for the class of the object that they lie on."""
    quotas = matches.truth_counts().clip(_FEWEST_VOTES, _VOTERS_PER_CLASS)
    best = [
        matches.ranking[ranks][:n] for ranks, n in zip(matches.class_slices, quotas, strict=True)
    ]
    voters = matches.detections[np.concatenate(best)]
    pairs = overlapping_pairs(voters, matches.truth, 0.5, matches.protocol.pixel_offset)
    _, nearest = pairs.best(len(voters))
    predicted, labelled = voters.label[nearest >= 0], matches.truth.label[nearest[nearest >= 0]]
    count = matches.class_count
    against = np.bincount(predicted, np.where(predicted == labelled, -1, 1), count)
    if against.clip(min=0).sum() < _FEWEST_VOTES:
        return None
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    votes = np.eye(count, dtype=np.float32) / 2  # a class stays put unless a vote moves it
    np.add.at(votes, (predicted, labelled), 1)
    return np.asarray(linear_sum_assignment(votes, maximize=True)[1])
