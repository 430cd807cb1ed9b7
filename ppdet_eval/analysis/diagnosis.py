"""The errors of one result.

These are the six errors of TIDE (Bolya et al., 2020) with the mAP that each costs, and the hits,
misses and false alarms at the score threshold where it would be used.
"""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from ppdet_eval.arrays import Bools, Floats, Ints, run_slices, stable_order
from ppdet_eval.boxes import Detections, GroundTruth
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.pairs import overlapping_pairs
from ppdet_eval.metrics.precision import ap_of_ranking, mean_of_defined

NO_OVERLAP = 0.1
MEANINGS = {
    "wrong class": "on an object, under another name",
    "localisation": "the right class, but too little overlap",
    "both": "the wrong class and too little overlap",
    "duplicate": "on an object that was already found",
    "background": "where nothing is labelled",
    "missed": "an object with no detection near it",
}
WRONG_CLASS, LOCALISATION, BOTH, DUPLICATE, BACKGROUND, MISSED = range(len(MEANINGS))

_UNLABELLED_BELOW = 0.25  # IoU; above TIDE's 0.1, since objects in a crowd overlap their neighbours


class ErrorType(msgspec.Struct, frozen=True):
    name: str
    count: int
    gain: float | None  # in mAP at the first IoU threshold, were these alone mended


@dataclass(frozen=True)
class Mistakes:
    """Every detection that counts, best first, with what is wrong with it."""

    matches: Matches
    rows: Ints  # of `matches.detections`; the next three have an entry for each
    kind: Ints  # an index into MEANINGS, or -1 for a hit
    target: Ints  # the row of `matches.truth` that it hit or was meant for, or -1
    overlap: Floats  # its highest IoU with any label, for a false alarm
    is_found: Bools  # for each row of `matches.truth`

    @property
    def is_missed(self) -> Bools:
        """For each row of `matches.truth`, whether no mended detection would find it."""
        missed = self.matches.wanted() & ~self.is_found
        missed[self.target[self.target >= 0]] = False
        return missed

    def class_aps(self, mended: int | None = None) -> Floats:
        """[classes] at the first IoU threshold, with one kind of error mended; NaN without an AP.

        A mended detection becomes a hit if that finds an object, and is otherwise removed.
        """
        matches = self.matches
        label, is_hit = matches.detections.label[self.rows], self.kind < 0
        stays, truth_counts = self.kind != mended, matches.truth_counts()
        if mended in (WRONG_CLASS, LOCALISATION):
            # As in tidecv, an object goes to the best detection meant for it, of either kind.
            aimed = np.flatnonzero(~is_hit & (self.target >= 0))
            aimed = aimed[~self.is_found[self.target[aimed]]]
            best = aimed[np.unique(self.target[aimed], return_index=True)[1]]
            best = best[~stays[best]]
            stays[best] = is_hit[best] = True
            label[best] = matches.truth.label[self.target[best]]
        elif mended == MISSED:
            np.subtract.at(truth_counts, matches.truth.label[self.is_missed], 1)
        is_hit = is_hit[stays][stable_order(label[stays])]
        parts = run_slices(np.bincount(label[stays], minlength=matches.class_count))
        counts = np.where(matches.has_ap, truth_counts, 0).tolist()
        return np.array(
            [
                ap_of_ranking(is_hit[part], count, matches.protocol)
                for part, count in zip(parts, counts, strict=True)
            ]
        )

    def breakdown(self) -> list[ErrorType]:
        """One for each of MEANINGS, in its order."""
        counts = np.bincount(self.kind[self.kind >= 0], minlength=len(MEANINGS))
        counts[MISSED] = self.is_missed.sum()
        before, types = mean_of_defined(self.class_aps()), []
        for kind, name in enumerate(MEANINGS):
            after = mean_of_defined(self.class_aps(kind))
            gain = None if before is None or after is None else max(after - before, 0.0)
            types.append(ErrorType(name, int(counts[kind]), gain))
        return types


def find_mistakes(matches: Matches) -> Mistakes:
    """Sorts the false alarms at the protocol's first IoU threshold, whatever their score."""
    protocol, truth, detections = matches.protocol, matches.truth, matches.detections
    threshold = protocol.iou_thresholds[0]
    is_hit, counts = matches.outcomes()
    wanted, alarms = np.flatnonzero(matches.wanted()), np.flatnonzero(counts & ~is_hit)

    min_iou = min(NO_OVERLAP, threshold)
    pairs = overlapping_pairs(detections[alarms], truth[wanted], min_iou, protocol.pixel_offset)
    agree = detections.label[alarms[pairs.detection]] == truth.label[wanted[pairs.truth]]
    same_iou, same = pairs[agree].best(len(alarms))
    other_iou, other = pairs[~agree].best(len(alarms))
    any_iou = np.maximum(same_iou, other_iou)
    rules = {  # the first that holds decides
        LOCALISATION: (same_iou >= NO_OVERLAP) & (same_iou <= threshold),
        WRONG_CLASS: (other >= 0) & (other_iou >= threshold),
        DUPLICATE: same_iou > threshold,
        BACKGROUND: any_iou <= NO_OVERLAP,
    }
    kind, target = np.full((2, len(detections)), -1)
    overlap = np.zeros(len(detections))
    kind[alarms], overlap[alarms] = np.select([*rules.values()], [*rules], BOTH), any_iou
    target[matches.ranking[matches.rank]] = matches.partner
    is_found = np.zeros(len(truth), bool)
    is_found[matches.partner[matches.partner >= 0]] = True
    for error, nearest in ((LOCALISATION, same), (WRONG_CLASS, other)):
        chosen = kind[alarms] == error
        target[alarms[chosen]] = wanted[nearest[chosen]]
    rows = matches.by_score[counts[matches.by_score]]
    return Mistakes(matches, rows, kind[rows], target[rows], overlap[rows], is_found)


class Suspect(msgspec.Struct, frozen=True):
    """A confident detection that the labels disagree with."""

    image: str
    predicted: str
    score: float
    box: list[float]  # xmin, ymin, xmax, ymax, in the image's pixels
    labelled: str | None  # None where there is no label


class Diagnosis(msgspec.Struct, frozen=True):
    threshold: float | None  # None where each class has its own
    errors: list[ErrorType]  # over all detections, whatever their score
    confusion: list[tuple[str | None, str | None, int]]  # label, detection, count; None: background
    label_errors: list[Suspect]  # in descending score


@dataclass(frozen=True)
class Outcomes:
    """The hits, false alarms and misses from a threshold up. Detections go in descending score."""

    hits: Detections
    false_alarms: Detections
    misses: GroundTruth


@dataclass(frozen=True)
class ResultDetails:
    """The boxes behind one result."""

    name: str
    matches: Matches
    threshold: float | Floats  # the user's, perhaps one for each class, or else that of the best F1

    @cached_property
    def outcomes(self) -> Outcomes:
        """From `threshold` up."""
        return outcomes_at(self.matches, self.threshold)

    @cached_property
    def mistakes(self) -> Mistakes:
        return find_mistakes(self.matches)


def outcomes_at(matches: Matches, threshold: float | Floats) -> Outcomes:
    """`threshold` is one score, or [classes]. A detection counts if its score is at least that."""
    is_hit, counts = matches.outcomes()
    counts &= _is_confident(matches, threshold)
    rows = matches.by_score[counts[matches.by_score]]
    found = matches.partner[counts[matches.ranking[matches.rank]]]
    is_missed = matches.wanted()
    is_missed[found[found >= 0]] = False
    return Outcomes(
        hits=matches.detections[rows[is_hit[rows]]],
        false_alarms=matches.detections[rows[~is_hit[rows]]],
        misses=matches.truth[is_missed],
    )


def image_counts(outcomes: Outcomes, image_count: int) -> Ints:
    """[images, 3]: the hits, misses and false alarms of each image, in the data set's order."""
    images = outcomes.hits.image, outcomes.misses.image, outcomes.false_alarms.image
    return np.column_stack([np.bincount(image, minlength=image_count) for image in images])


def more_errors(candidate: ResultDetails, reference: ResultDetails, image_count: int) -> Ints:
    """[images]: the misses and false alarms of `candidate`, less those of `reference`."""
    ours, theirs = (image_counts(each.outcomes, image_count) for each in (candidate, reference))
    return (ours - theirs)[:, 1:].sum(axis=1)


def diagnose(details: ResultDetails, dataset: Dataset) -> Diagnosis:
    """At the protocol's first IoU threshold."""
    matches, mistakes, threshold = details.matches, details.mistakes, details.threshold
    confusion = _confusion(details.outcomes, matches)
    is_alarm = _is_confident(matches, threshold)[mistakes.rows] & (mistakes.kind >= 0)
    names = [*dataset.classes, None]
    return Diagnosis(
        threshold=None if np.ndim(threshold) else float(threshold),
        errors=mistakes.breakdown(),
        confusion=[(names[a], names[b], count) for a, b, count in confusion],
        label_errors=_suspects(mistakes, is_alarm, dataset),
    )


def _is_confident(matches: Matches, threshold: float | Floats) -> Bools:
    of_class = np.broadcast_to(threshold, matches.class_count)
    return np.asarray(matches.detections.score >= of_class[matches.detections.label])


def _confusion(outcomes: Outcomes, matches: Matches) -> list[list[int]]:
    """Rows of labelled class, detected class and count, where `class_count` is the background.

    Hits are the diagonal. A false alarm on a miss of another class confuses the two.
    """
    alarms, misses, protocol = outcomes.false_alarms, outcomes.misses, matches.protocol
    pairs = overlapping_pairs(alarms, misses, protocol.iou_thresholds[0], protocol.pixel_offset)
    pairs = pairs[alarms.label[pairs.detection] != misses.label[pairs.truth]]
    _, nearest = pairs.best(len(alarms))
    confused, by = np.unique(nearest, return_index=True)  # the best-scoring alarm takes the box
    confused, by = confused[confused >= 0], by[confused >= 0]
    background = matches.class_count
    truly = np.full(len(alarms), background)
    truly[by] = misses.label[confused]
    unseen = np.delete(misses.label, confused)
    labelled = np.concatenate([outcomes.hits.label, truly, unseen])
    detected = np.concatenate([outcomes.hits.label, alarms.label, np.full(len(unseen), background)])
    cells, counts = np.unique(labelled * (background + 1) + detected, return_counts=True)
    return np.column_stack([*np.divmod(cells, background + 1), counts]).tolist()


def _suspects(mistakes: Mistakes, is_alarm: Bools, dataset: Dataset) -> list[Suspect]:
    truth, is_hit = mistakes.matches.truth, mistakes.kind < 0
    # A second guess at an object that the model first named rightly says nothing against its label.
    found_at = np.full(len(truth) + 1, len(is_hit))
    found_at[mistakes.target[is_hit]] = np.flatnonzero(is_hit)
    renames = (mistakes.kind == WRONG_CLASS) & (np.arange(len(is_hit)) < found_at[mistakes.target])
    places = np.flatnonzero(is_alarm & (renames | (mistakes.overlap < _UNLABELLED_BELOW)))
    found = mistakes.matches.detections[mistakes.rows[places]]
    return [
        Suspect(
            dataset.names[found.image[row]],
            dataset.classes[found.label[row]],
            float(found.score[row]),
            found.box[row].tolist(),
            dataset.classes[truth.label[mistakes.target[place]]] if renames[place] else None,
        )
        for row, place in enumerate(places)
    ]
