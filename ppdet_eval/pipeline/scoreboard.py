"""The scores of all contenders. Each set of predictions is scored once, and little is kept."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from ppdet_eval.analysis.uncertainty import Evidence, Uncertainty, copies_note
from ppdet_eval.arrays import Ints
from ppdet_eval.boxes import Detections
from ppdet_eval.config.schema import Config
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.data.saved import SavedPredictions
from ppdet_eval.data.thresholds import read_score_thresholds
from ppdet_eval.errors import count_of, some_of
from ppdet_eval.files import digest_of
from ppdet_eval.metrics.matching import Matches, match
from ppdet_eval.metrics.precision import class_aps, mean_of_defined
from ppdet_eval.metrics.protocols import PROTOCOLS, Protocol, protocol_named
from ppdet_eval.metrics.scores import Scores, scores_of
from ppdet_eval.progress import Progress

_RESAMPLES = 1000
_FEWEST_IMAGES = 10
_MOST_RESAMPLED_BOXES = 20_000  # times IoU thresholds; past it `score` would mostly resample


@dataclass(frozen=True, kw_only=True)
class PredictionSet:
    """The notes and timing of one contender's predictions, and a way to load their boxes."""

    load_detections: Callable[[], Detections]
    load_as_written: Callable[[], Detections] | None = None  # for saved predictions
    names_its_classes: bool = False
    notes: Sequence[str] = ()
    model_notes: Sequence[str] = ()  # on how the model ran, which matter whoever wins
    engine_names: Sequence[str] = ()
    route: str | None = None
    ms_per_image: float | None = None
    capped_images: Mapping[str, Ints] = field(default_factory=dict)


@dataclass(frozen=True)
class Scored:
    """All that the scoreboard keeps of one set of predictions."""

    predictions: PredictionSet
    scores: Scores
    protocols: dict[str, float | None] | None
    evidence: Evidence | None
    notes: list[str]


class Scoreboard:
    """The scores of one run.

    `image_groups` [images] numbers the images from 0, and gives copies the same number.
    """

    def __init__(self, config: Config, dataset: Dataset, image_groups: Ints, command: str) -> None:
        self.config, self.dataset, self.command = config, dataset, command
        self.image_groups = image_groups
        self.protocol = self._protocol(config.metric.protocol)
        self.score_threshold = read_score_thresholds(
            config.metric.score_threshold, dataset.classes, "metric.score_threshold"
        )
        self.resamples, self.notes = self._plan_resamples()
        self.uncertainty = None
        if self.resamples:
            self.uncertainty = Uncertainty(image_groups, self.resamples, config.metric.seed)
        self.scored: dict[str, Scored] = {}  # by the contender's key
        self._leader: tuple[str, float, Matches] | None = None  # only its matches are kept

    @cached_property
    def images_digest(self) -> str:
        """Changes with the images' names, their order and their pixels."""
        images = [(name, image.key) for name, image in self.dataset.images.items()]
        return digest_of(ascii(images).encode())

    def add(self, key: str, predictions: PredictionSet, detections: Detections) -> None:
        """`detections` are what `predictions` would load, which the caller already has."""
        matches, dataset = self.match(detections), self.dataset
        scores = scores_of(matches, dataset.classes, self.score_threshold, dataset.scored)
        protocols = None
        if self.config.metric.all_protocols:
            protocols = {name: self._map_under(name, detections) for name in PROTOCOLS}
        evidence = self.uncertainty.evidence(matches) if self.uncertainty else None
        notes = [
            *predictions.model_notes,
            *predictions.notes,
            *_notes_on_caps(predictions.capped_images, matches),
            *_notes_on_matches(scores, matches, detections, dataset),
        ]
        self.scored[key] = Scored(predictions, scores, protocols, evidence, notes)
        if not self._leader or (scores.mAP or 0) > self._leader[1]:
            self._leader = key, scores.mAP or 0, matches

    def matches_of(self, key: str) -> Matches:
        """All but the highest scorer's are loaded and matched again, so keep what this gives."""
        if self._leader and self._leader[0] == key:
            return self._leader[2]
        return self.match(self.scored[key].predictions.load_detections())

    def match(
        self, detections: Detections, images: Ints | None = None, protocol: Protocol | None = None
    ) -> Matches:
        """With the sorted `images`, on those alone; `detections.image` then indexes them."""
        dataset = self.dataset
        truth, sizes = dataset.truth, dataset.sizes
        if images is not None:
            truth, sizes = truth.on_images(images), sizes[images]
        if not dataset.scored.all():
            detections = detections[dataset.scored[detections.label]]
        return match(detections, truth, sizes, len(dataset.classes), protocol or self.protocol)

    def _map_under(self, protocol_name: str, detections: Detections) -> float | None:
        matches = self.match(detections, protocol=self._protocol(protocol_name))
        return mean_of_defined(class_aps(matches))

    def _protocol(self, name: str) -> Protocol:
        metric = self.config.metric
        return protocol_named(name, metric.iou_threshold, metric.inclusive, metric.enclosure_iou)

    def _plan_resamples(self) -> tuple[int, list[str]]:
        """How many there will be, and what to say about the intervals."""
        wanted = self.config.metric.resamples
        notes = [note] if (note := copies_note(self.image_groups)) else []
        if wanted and self.image_groups.max() + 1 < _FEWEST_IMAGES:
            return 0, [
                *notes,
                f"There are no intervals: they need at least {_FEWEST_IMAGES} images.",
            ]
        if wanted != "auto":
            return wanted, notes
        work = len(self.dataset.truth) * len(self.protocol.iou_thresholds)
        if self.command == "score" and work > _MOST_RESAMPLED_BOXES:
            return 0, [
                *notes,
                "Intervals were skipped to keep this large run quick. "
                f"Ask for them with -o metric.resamples={_RESAMPLES}.",
            ]
        return _RESAMPLES, notes


def score_saved(saved: SavedPredictions, board: Scoreboard, progress: Progress) -> None:
    progress.begin("Scoring", len(saved.sets), "set")
    for name, each in saved.sets.items():
        if each.digest not in board.scored:
            board.add(each.digest, prediction_set(saved, name), saved.load_detections(name))
        progress.advance()


def prediction_set(saved: SavedPredictions, name: str) -> PredictionSet:
    return PredictionSet(
        load_detections=partial(saved.load_detections, name),
        load_as_written=partial(saved.load_detections, name, as_written=True),
        names_its_classes=saved.sets[name].names_its_classes,
        notes=saved.notes(name),
    )


def _notes_on_caps(capped_images: Mapping[str, Ints], matches: Matches) -> Iterator[str]:
    """`capped_images` gives, for each limit on detections, the images in which it cut rows off."""
    truth = matches.truth
    is_missed = matches.wanted() & (truth.area > 0)
    is_missed[matches.partner[matches.partner >= 0]] = False
    for limit, images in capped_images.items():
        if missed := truth.image[is_missed & np.isin(truth.image, images)].tolist():
            yield (
                f"Recall may be capped by {limit}: it was reached in "
                f"{count_of(len(set(missed)), 'image')} with "
                f"{count_of(len(missed), 'missed object')}."
            )


def _notes_on_matches(
    scores: Scores, matches: Matches, detections: Detections, dataset: Dataset
) -> Iterator[str]:
    protocol = matches.protocol
    if silent := [
        c.name for c in scores.classes if c.truths and not c.all_detections.tp + c.all_detections.fp
    ]:
        effect = "left out of the mean" if protocol.skips_undetected else "AP 0"
        yield f"Never detected, so {effect}: {some_of(silent, 5)}."
    if absent := [c.name for c in scores.classes if c.all_detections.fp and not c.truths]:
        yield f"Detected but never labelled, so left out of the mean: {some_of(absent, 5)}."
    if lost := len(protocol.load(dataset.truth, dataset.sizes)) - len(matches.truth):
        yield f"Left out with their images, which have no detections: {count_of(lost, 'box')}."
    if cut := int(dataset.scored[detections.label].sum()) - len(matches.detections):
        yield (
            f"The {protocol.name} protocol takes {protocol.max_detections} detections of a class "
            f"in an image, which leaves out {cut:,} and can cap recall."
        )
    if backgrounds := scores.backgrounds:
        given = backgrounds.at_threshold
        yield (
            f"False alarms per background image: {backgrounds.false_alarms_per_image:.2f}"
            + ("" if given is None else f", or {given:.2f} from the score threshold up")
            + f" ({count_of(backgrounds.images, 'image')} without objects)."
        )
