"""Advice: try other settings, another reading or class order, and speak if the mAP rises."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import islice

import msgspec
import numpy as np

from ppdet_eval.analysis.readings import Reading, other_readings
from ppdet_eval.arrays import Bools, Floats, Ints
from ppdet_eval.boxes import Detections, box_area
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.errors import count_of
from ppdet_eval.metrics.matching import Matches, match
from ppdet_eval.metrics.pairs import overlapping_pairs
from ppdet_eval.metrics.precision import class_aps, mean_of_defined
from ppdet_eval.metrics.protocols import Protocol

_POOR_MAP = 0.6
_MIN_RISE = 0.1  # beyond what luck could give
_READING_DETECTIONS = 5000  # about how many each reading is first tried on
# Each alternative gets every third of 12 images, and the best get the rest: 19 x 4 + 3 x 8 passes.
_MAX_ALTERNATIVES, _FINALISTS = 19, 3
_FINAL_IMAGES, _SCREENING_STRIDE = 12, 3

_MIN_VOTES = 5
_MAX_VOTERS = 200  # for each class
_OTHER_SIZE = 1.5  # times the area


class Advice(msgspec.Struct, frozen=True):
    cause: str
    mAP: float  # with the advice taken
    mAP_before: float
    images: int  # that both figures are measured on
    settings: dict[str, object]  # by dotted key; empty for a reading of saved predictions


class ClassOrder(msgspec.Struct, frozen=True):
    classes: list[str]
    mAP: float
    renames: dict[str, str] | None  # for predictions that name their classes, which no order mends


def advice_text(advice: Advice) -> str:
    """Two sentences for the user: the likely cause, and what mending it gives."""
    options = " ".join(f"{key}={_as_option(value)}" for key, value in advice.settings.items())
    return (
        f"{advice.cause} On {count_of(advice.images, 'image')}, the mAP rises from "
        f"{100 * advice.mAP_before:.2f}% to {100 * advice.mAP:.2f}% "
        + (f"with -o {options}" if options else "when they are read in that way.")
    )


def _as_option(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def advise_on_predictions(
    matches: Matches,
    detections_as_written: Detections,
    dataset: Dataset,
    names_its_classes: bool,
    is_saved: bool,
) -> tuple[list[Advice], ClassOrder | None]:
    """The reading of saved predictions that fits, or else the class order that does.

    `detections_as_written` are the ones behind `matches`, before any corners were put in order.
    """
    as_run = _Attempt.of(matches)
    if is_saved and as_run.is_poor and len(detections_as_written):
        advice = _advise_on_readings(as_run, detections_as_written, dataset)
        if advice:
            return advice, None
    return [], _better_class_order(as_run, dataset, names_its_classes)


def advise_on_settings(
    matches: Matches,
    dataset: Dataset,
    alternatives: Iterable[tuple[str, dict[str, object]]],
    predict: Callable[[dict[str, object], Ints], Detections | None],
) -> list[Advice]:
    """The best of `alternatives`, which are causes with their settings, if it measurably helps.

    `predict(settings, images)` takes sorted indices of images, and returns detections whose `image`
    indexes those, or None if the model cannot take the settings. It is called only when the mAP is
    poor, and for at most 100 images in all.
    """
    as_run = _Attempt.of(matches)
    if not as_run.is_poor or not matches.wanted().any():
        return []
    images = _labelled_images(matches, _FINAL_IMAGES)
    is_first = np.arange(len(images)) % _SCREENING_STRIDE == 0
    first, rest = images[is_first], images[~is_first]

    screened, to_beat = [], as_run.on(first, dataset).lenient_map
    for cause, settings in islice(alternatives, _MAX_ALTERNATIVES):
        if (found := predict(settings, first)) is not None:
            found = replace(found, image=first[found.image])
            score = _attempt(found, first, dataset, matches.protocol).lenient_map
            if score > to_beat + _MIN_RISE / 2:
                screened.append((score, cause, settings, found))
    screened.sort(key=lambda each: -each[0])

    advice, before = [], as_run.on(images, dataset)
    for _, cause, settings, found in screened[:_FINALISTS]:
        if len(rest) and (more := predict(settings, rest)) is not None:
            found = Detections.join([found, replace(more, image=rest[more.image])])
        after = _attempt(found, images, dataset, matches.protocol)
        if after.rises_from(before):
            advice.append(Advice(cause, after.mAP, before.mAP, len(images), settings))
    return sorted(advice, key=lambda each: -each.mAP)[:1]


@dataclass(frozen=True)
class _Attempt:
    """One way to read or to make the predictions, scored."""

    matches: Matches
    aps: Floats  # [classes, IoU thresholds]; NaN where there is no AP

    @classmethod
    def of(cls, matches: Matches) -> "_Attempt":
        return cls(matches, class_aps(matches))

    def on(self, images: Ints, dataset: Dataset) -> "_Attempt":
        return _attempt(self.matches.detections, images, dataset, self.matches.protocol)

    @property
    def mAP(self) -> float:
        return mean_of_defined(self.aps) or 0

    @property
    def lenient_map(self) -> float:
        """At the first IoU threshold, which means the same under every protocol."""
        return mean_of_defined(self.aps[:, 0]) or 0

    @property
    def is_poor(self) -> bool:
        return self.lenient_map < _POOR_MAP

    def rises_from(self, before: "_Attempt", classes: Bools | bool = True) -> bool:
        """Whether `classes` score measurably higher than `before`, by more than luck would give."""
        chosen = classes & self.matches.has_ap
        if not chosen.any():
            return False
        old, new = np.nan_to_num(before.aps[chosen, 0]).mean(), self.aps[chosen, 0].mean()
        # Twice the standard error of a mean recall, at its largest.
        luck = np.sqrt((1 / self.matches.truth_counts()[chosen]).sum()) / chosen.sum()
        return bool(new >= old + _MIN_RISE + luck)


def _attempt(found: Detections, images: Ints, dataset: Dataset, protocol: Protocol) -> _Attempt:
    """`found` are indexed into the whole data set, and are scored on the sorted `images`."""
    found, truth = found[dataset.scored[found.label]], dataset.truth.on_images(images)
    class_count, sizes = len(dataset.classes), dataset.sizes[images]
    return _Attempt.of(match(found.on_images(images), truth, sizes, class_count, protocol))


def _labelled_images(matches: Matches, count: int) -> Ints:
    """Up to `count` sorted indices, spread evenly over the images that hold something to find."""
    images = np.flatnonzero(np.bincount(matches.truth.image[matches.wanted()]))
    return images[np.linspace(0, len(images) - 1, min(count, len(images))).astype(int)]


def _advise_on_readings(as_run: _Attempt, written: Detections, dataset: Dataset) -> list[Advice]:
    count = max(_READING_DETECTIONS * len(dataset.names) // len(written), _FINAL_IMAGES)
    images, protocol = _labelled_images(as_run.matches, count), as_run.matches.protocol
    sample = written[np.isin(written.image, images)]
    if not len(sample):
        return []

    def on_sample(reading: Reading) -> float:
        return _attempt(reading.of(sample, dataset.sizes), images, dataset, protocol).mAP

    best = max(other_readings(sample), key=on_sample)
    if on_sample(best) <= as_run.on(images, dataset).mAP:
        return []
    everything = np.arange(len(dataset.names))
    after = _attempt(best.of(written, dataset.sizes), everything, dataset, protocol)
    if not after.rises_from(as_run):
        return []
    return [Advice(best.cause, after.mAP, as_run.mAP, len(everything), settings={})]


def _better_class_order(as_run: _Attempt, dataset: Dataset, is_named: bool) -> ClassOrder | None:
    matches = as_run.matches
    if (moves_to := _likely_class_order(matches)) is None:
        return None
    relabelled = replace(matches.detections, label=moves_to[matches.detections.label])
    after = _attempt(relabelled, np.arange(len(dataset.names)), dataset, matches.protocol)
    is_moved = moves_to != np.arange(len(moves_to))
    gains = after.aps[:, 0] - np.nan_to_num(as_run.aps[:, 0])
    helpful = np.flatnonzero(is_moved & (gains[moves_to] >= _MIN_RISE))
    if not after.rises_from(as_run, is_moved):
        return None
    if _is_a_change_of_scale(matches, helpful, moves_to[helpful]):
        return None
    classes = [dataset.classes[label] for label in moves_to]
    renames = {old: new for old, new in zip(dataset.classes, classes, strict=True) if old != new}
    return ClassOrder(classes, after.mAP, renames if is_named else None)


def _likely_class_order(matches: Matches) -> Ints | None:
    """[classes]: the class that each one's detections seem to mean. None if all seem right.

    Each class's best detections vote for the class of the object that they lie on.
    """
    quotas = matches.truth_counts().clip(_MIN_VOTES, _MAX_VOTERS)
    best = [
        matches.ranking[ranks][:n] for ranks, n in zip(matches.class_slices, quotas, strict=True)
    ]
    voters = matches.detections[np.concatenate(best)]
    pairs = overlapping_pairs(voters, matches.truth, 0.5, matches.protocol.pixel_offset)
    _, nearest = pairs.best(len(voters))
    predicted, labelled = voters.label[nearest >= 0], matches.truth.label[nearest[nearest >= 0]]
    count = matches.class_count
    against = np.bincount(predicted, np.where(predicted == labelled, -1, 1), count)
    if against.clip(min=0).sum() < _MIN_VOTES:
        return None
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    votes = np.eye(count, dtype=np.float32) / 2  # a class stays put unless a vote moves it
    np.add.at(votes, (predicted, labelled), 1)
    return np.asarray(linear_sum_assignment(votes, maximize=True)[1])


def _is_a_change_of_scale(matches: Matches, old: Ints, new: Ints) -> bool:
    """Whether the classes `new` all hold larger objects than the classes `old`, or all smaller.

    A model that sees its objects shrunk takes each for a smaller kind. A list that is out of order
    has a move down in size for each move up.
    """
    truth, count = matches.truth, matches.class_count
    log_areas = np.bincount(truth.label, np.log1p(box_area(truth.box).clip(min=0)), count)
    with np.errstate(invalid="ignore"):  # a class without labels has no size, and so fails below
        typical = log_areas / np.bincount(truth.label, minlength=count)
    growth = (typical[new] - typical[old]) / np.log(_OTHER_SIZE)
    return bool((growth > 1).all() or (growth < -1).all())
