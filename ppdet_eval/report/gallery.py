"""The page's images with boxes over them: to explore, side by side, and close up.

The page never compares scores itself. It gets each box's *level*, the number of the slider's stops
that its score reaches, so that its counts at a stop are exactly those of `score` at that threshold.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppdet_eval.analysis.diagnosis import (
    MEANINGS,
    MISSED,
    Mistakes,
    Outcomes,
    ResultDetails,
    Suspect,
    more_errors,
)
from ppdet_eval.arrays import Bools, Floats, Ints
from ppdet_eval.boxes import Detections, GroundTruth, intersection_area, iou_table
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.errors import count_of
from ppdet_eval.report.photos import Photo, PhotoPlanner, Region
from ppdet_eval.report.text import printable, score_text
from ppdet_eval.results import Findings

# The kinds of false alarm come first, under the numbers that `diagnosis` gives them.
KINDS = [*list(MEANINGS)[:MISSED], "false alarm", "miss", "hit", "label"]
FALSE_ALARM, MISS, HIT, LABEL = range(MISSED, len(KINDS))
_SLIDER_STEPS = 100

_ALL_BOXES = 60_000  # that the explored images share; the rest are counted but not drawn
_BOXES_OF_A_FIXED_SCENE = 1500
_SAME_BOX_IOU = 0.5
_PAIRS, _SUSPECTS = 6, 15

_WORST, _FEWEST_IMAGES, _MAX_IMAGES = 12, 24, 36
_EXAMPLES = 3  # of each class and each kind of error, if there is room


@dataclass(frozen=True)
class Marks(Detections):
    """The boxes that the page draws and counts, each with its kind.

    A detection shows at thresholds up to its score. A miss shows above its score, which is that of
    the detection that finds its object.
    """

    kind: Ints  # index into KINDS

    @classmethod
    def of(
        cls, boxes: Detections | GroundTruth, kind: int | Ints, score: float | Floats = -np.inf
    ) -> "Marks":
        """`score` is for labelled boxes, which have none of their own."""
        scores = boxes.score if isinstance(boxes, Detections) else np.full(len(boxes), score)
        return cls(
            boxes.image, boxes.label, boxes.box, boxes.area, scores, np.full(len(boxes), kind)
        )

    @property
    def is_error(self) -> Bools:
        return self.kind <= MISS


def _marks_at_every_score(mistakes: Mistakes) -> Marks:
    """Each detection that counts, and each object that ought to be found."""
    matches = mistakes.matches
    found, is_hit = matches.detections[mistakes.rows], mistakes.kind < 0
    found_at = np.full(len(matches.truth), -np.inf)
    found_at[mistakes.target[is_hit]] = found.score[is_hit]
    wanted = matches.wanted()
    detections = Marks.of(found, np.where(is_hit, HIT, mistakes.kind))
    return Marks.join([detections, Marks.of(matches.truth[wanted], MISS, found_at[wanted])])


def _marks_at_one_score(outcomes: Outcomes) -> Marks:
    hits, misses = Marks.of(outcomes.hits, HIT), Marks.of(outcomes.misses, MISS)
    return Marks.join([hits, misses, Marks.of(outcomes.false_alarms, FALSE_ALARM)])


class Slider:
    """The page's score slider. It stops at 101 evenly spaced scores, and where it starts."""

    def __init__(self, details: ResultDetails) -> None:
        scores = details.matches.detections.score
        low, high = math.floor(scores.min(initial=0)), math.ceil(scores.max(initial=1))
        steps = np.arange(_SLIDER_STEPS + 1)
        positions = (low * _SLIDER_STEPS + steps * (high - low)) / _SLIDER_STEPS
        self.threshold = short_threshold(details)
        first = details.threshold if self.threshold is None else self.threshold
        start = np.full(details.matches.class_count, first)
        self.stops: Floats = np.union1d(positions, start)
        self.positions: Ints = np.searchsorted(self.stops, positions)  # the stop of each notch
        self.start: Ints = np.searchsorted(self.stops, start)  # the first stop of each class
        self.first_position = int(np.abs(positions - start.mean()).argmin())

    def levels(self, marks: Marks) -> Ints:
        return np.searchsorted(self.stops, marks.score, "right")

    def is_there_at_start(self, marks: Marks) -> Bools:
        passes = marks.score >= self.stops[self.start][marks.label]
        return np.where(marks.kind == MISS, ~passes, passes)

    def tally(self, marks: Marks) -> Ints:
        """[N, 4]: kind, class, level, and how many of `marks` have those three."""
        shape = len(KINDS), len(self.start), len(self.stops) + 1
        cells = np.ravel_multi_index((marks.kind, marks.label, self.levels(marks)), shape)
        cells, counts = np.unique(cells, return_counts=True)
        return np.column_stack([*np.unravel_index(cells, shape), counts])


def short_threshold(details: ResultDetails) -> float | None:
    """Its threshold, in the fewest decimals that keep the same detections. None if by class."""
    if np.ndim(details.threshold):
        return None
    exact, scores = float(details.threshold), details.matches.detections.score
    if exact == round(exact, 6):  # as the user typed it
        return exact
    next_lower = scores[scores < exact].max(initial=-np.inf)
    rounded_down = (float(score_text(exact, decimals)) for decimals in range(3, 17))
    return next((each for each in rounded_down if each > next_lower), exact)


@dataclass(frozen=True)
class Scene:
    title: str
    caption: str
    view: Region
    photos: list[Photo]  # none without dataset.images
    outlines: dict[str, str]  # an SVG path for each CSS class: what shows without the script
    script_data: dict[str, Any]


class Gallery:
    """All the scenes of one page."""

    def __init__(self, findings: Findings) -> None:
        candidate, reference, dataset = findings.candidate, findings.reference, findings.dataset
        assert candidate and findings.evaluation.diagnosis
        self._dataset = dataset
        self.slider = Slider(candidate)
        self._marks = marks = _marks_at_every_score(candidate.mistakes)
        at_start = marks[self.slider.is_there_at_start(marks)]
        explored = _images_to_explore(at_start[at_start.is_error], len(dataset.names))

        changes = more_errors(candidate, reference or candidate, len(dataset.names))
        self.worse_count, self.better_count = int((changes > 0).sum()), int((changes < 0).sum())
        worse = np.argsort(-changes, kind="stable")[: min(_PAIRS, self.worse_count)].tolist()

        self._planner = PhotoPlanner(dataset, len({*explored, *worse}))
        self.explored = [self._explored(image, _ALL_BOXES // len(explored)) for image in explored]
        self.pairs = self._pairs(worse, reference, candidate) if reference else []
        suspects = findings.evaluation.diagnosis.label_errors[:_SUSPECTS]
        self.suspects = list(map(self._suspect, suspects))
        self.scenes = [*(s for pair in self.pairs for s in pair), *self.explored, *self.suspects]

    def script_data(self) -> dict[str, Any]:
        """What `report.js` reads. Its scenes are in the page's order."""
        alarms_as_one = replace(self._marks, kind=self._marks.kind.clip(min=FALSE_ALARM))
        return {
            "classes": list(map(printable, self._dataset.classes)),
            "kinds": KINDS,
            "stops": self.slider.stops.tolist(),
            "positions": self.slider.positions.tolist(),
            "start": self.slider.start.tolist(),
            "totals": self.slider.tally(alarms_as_one).tolist(),
            "scenes": [scene.script_data for scene in self.scenes],
        }

    def _explored(self, image: int, max_boxes: int) -> Scene:
        """If there are too many boxes, those that the slider would reach last are left out."""
        marks, slider = self._marks[self._marks.image == image], self.slider
        is_there, levels = slider.is_there_at_start(marks), slider.levels(marks)
        distance = np.abs(levels - slider.start[marks.label])
        order = np.argsort(np.where(is_there, -1 - marks.is_error, distance), kind="stable")
        drawn, undrawn = order[:max_boxes], order[max_boxes:]
        caption = _counts(marks[is_there], drawn=int(is_there[drawn].sum()))
        scene = self._whole(image, caption, marks[drawn], marks[drawn[is_there[drawn]]])
        scene.script_data["undrawn"] = slider.tally(marks[undrawn]).tolist()
        return scene

    def _pairs(
        self, images: list[int], reference: ResultDetails, candidate: ResultDetails
    ) -> list[list[Scene]]:
        before, after = (_marks_at_one_score(each.outcomes) for each in (reference, candidate))

        def scene(image: int, name: str, ours: Marks, theirs: Marks) -> Scene:
            ours = ours[ours.image == image]
            drawn = _new_errors_first(ours, theirs[theirs.image == image])
            return self._whole(image, f"{name}: {_counts(ours, len(drawn))}", drawn, drawn)

        return [
            [
                scene(image, reference.name, before, after),
                scene(image, candidate.name, after, before),
            ]
            for image in images
        ]

    def _suspect(self, suspect: Suspect) -> Scene:
        dataset = self._dataset
        image, truth = dataset.index_of[suspect.image], dataset.truth
        view = self._planner.around(image, np.array(suspect.box))
        truth = truth[truth.image == image]
        labels = truth[intersection_area(truth.box, np.array(view)) > 0][:_BOXES_OF_A_FIXED_SCENE]
        row = [dataset.classes.index(suspect.predicted), suspect.score, *suspect.box]
        found = Detections.from_rows(np.array([image]), np.array([row]))
        marks = Marks.join([Marks.of(found, FALSE_ALARM), Marks.of(labels, LABEL)])
        label = f"labelled {suspect.labelled}" if suspect.labelled else "no label"
        caption = f"{suspect.predicted} {score_text(suspect.score, 2)}, {label}"
        photos = self._planner.close_up(image, view)
        return self._scene(image, caption, view, photos, marks, marks)

    def _whole(self, image: int, caption: str, marks: Marks, at_start: Marks) -> Scene:
        photos = self._planner.whole(image, at_start.box[at_start.is_error])
        view = _frame(self._dataset, image, self._marks)
        return self._scene(image, caption, view, photos, marks, at_start)

    def _scene(
        self,
        image: int,
        caption: str,
        view: Region,
        photos: list[Photo],
        marks: Marks,
        at_start: Marks,
    ) -> Scene:
        decimals = max(0, math.ceil(math.log10(200 / max(view[2] - view[0], view[3] - view[1]))))
        styles = {
            "hit": at_start.kind == HIT,
            "miss": np.isin(at_start.kind, (MISS, LABEL)),
            "alarm": at_start.kind <= FALSE_ALARM,
        }
        outlines = {
            style: "".join(
                f"M{x} {y}h{width}v{height}h{-width}z"
                for x, y, width, height in _rounded_xywh(at_start.box[rows], decimals)
            )
            for style, rows in styles.items()
        }
        hundredths = np.floor(np.nan_to_num(marks.score, neginf=0) * 100).astype(int)
        facts = np.column_stack([marks.kind, marks.label, self.slider.levels(marks), hundredths])
        rows = zip(facts.tolist(), _rounded_xywh(marks.box, decimals), strict=True)
        script_data = {"boxes": [[*fact, *box] for fact, box in rows]}
        return Scene(self._dataset.names[image], caption, view, photos, outlines, script_data)


def _frame(dataset: Dataset, image: int, marks: Marks) -> Region:
    """The whole image. If nothing gives its size, as much as holds its boxes."""
    size_wh = dataset.sizes[image]
    if not size_wh.all():
        size_wh = 1.05 * marks.box[marks.image == image, 2:].max(axis=0, initial=1)
    return 0, 0, math.ceil(size_wh[0]), math.ceil(size_wh[1])


def _new_errors_first(ours: Marks, theirs: Marks) -> Marks:
    """As many of `ours` as are drawn: errors that are not among `theirs`, other errors, hits."""
    ours, theirs = (
        each[np.argsort(~each.is_error, kind="stable")[:_BOXES_OF_A_FIXED_SCENE]]
        for each in (ours, theirs)
    )
    errors, others = ours[ours.is_error], theirs[theirs.is_error]
    is_same = iou_table(errors.box, others.box, 0) > _SAME_BOX_IOU
    is_same &= (errors.kind[:, None] == others.kind) & (errors.label[:, None] == others.label)
    return Marks.join(
        [errors[np.argsort(is_same.any(axis=1), kind="stable")], ours[~ours.is_error]]
    )


def _rounded_xywh(boxes: Floats, decimals: int) -> list[list[float]]:
    corners = boxes.round(decimals)
    xywh = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(decimals)
    return (xywh if decimals else xywh.astype(int)).tolist()


def _counts(marks: Marks, drawn: int) -> str:
    hits, misses = (int((marks.kind == kind).sum()) for kind in (HIT, MISS))
    counts = {"hit": hits, "false alarm": len(marks) - hits - misses, "miss": misses}
    text = ", ".join(count_of(count, noun) for noun, count in counts.items())
    return text if drawn == len(marks) else f"{text} ({drawn:,} drawn)"


def _images_to_explore(errors: Marks, image_count: int) -> list[int]:
    """The worst images, and others that give every filter something to show. Worst first."""
    totals = np.bincount(errors.image, minlength=image_count)
    worst_first = np.argsort(-totals, kind="stable").tolist()
    chosen = set(worst_first[:_WORST])
    groups = [
        _most_often_first(errors.image[column == value])
        for column in (errors.kind, errors.label)
        for value in _most_often_first(column)
    ]
    for wanted in range(1, _EXAMPLES + 1):
        room = _MAX_IMAGES if wanted == 1 else _FEWEST_IMAGES
        for images in groups:
            if len(chosen) < room and len(chosen.intersection(images)) < wanted:
                chosen.update([image for image in images[:wanted] if image not in chosen][:1])
    others = [image for image in worst_first if image not in chosen]
    chosen.update(others[: max(_FEWEST_IMAGES - len(chosen), 0)])
    return [image for image in worst_first if image in chosen]


def _most_often_first(values: Ints) -> list[int]:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")].tolist()
