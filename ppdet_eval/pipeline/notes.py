"""What a reader must know to take a figure rightly."""

from collections.abc import Iterator

import numpy as np

from ppdet_eval.boxes import Detections
from ppdet_eval.config.schema import Config, as_list
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.errors import count_of, some_of
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.protocols import Protocol
from ppdet_eval.metrics.scores import Scores

_HIGH_CUT = 0.1  # a score threshold that costs recall


def notes_on_run(
    config: Config, dataset: Dataset, protocol: Protocol, command: str
) -> Iterator[str]:
    truth = dataset.truth
    if config.note:
        yield config.note
    yield from dataset.notes()
    if dropped := len(truth) - len(protocol.load(truth, dataset.sizes)):
        yield f"Dropped for having no width or height inside the image: {count_of(dropped, 'box')}."
    if (difficult := int(truth.difficult.sum())) and protocol.honours_difficult:
        yield f"Marked difficult or crowd, so neither hit nor missed: {count_of(difficult, 'box')}."
    if difficult and "coco" in as_list(config.export) and not truth.crowd.any():
        yield "The COCO export marks difficult boxes as iscrowd, whose overlap rule differs."
    per_image = np.bincount(truth.image)
    if command == "test" and 0 < config.nms.keep_top_k < per_image.max():
        yield (
            f"Recall is capped by nms.keep_top_k={config.nms.keep_top_k}, since an image holds up "
            f"to {per_image.max():,} objects."
        )
    for key in ("conf_threshold", "score_threshold") if command == "test" else ():
        if (cut := getattr(config.nms, key)) >= _HIGH_CUT:
            yield f"Recall is capped by nms.{key}={cut:g}. An mAP is usually taken at 0.01."


def notes_on_cuts(detections: Detections, dataset: Dataset) -> Iterator[str]:
    """What saved predictions show of the limits that they were made with."""
    if not len(detections):
        return
    if (lowest := detections.score.min()) >= _HIGH_CUT:
        yield (
            f"No saved score is below {lowest:.3g}. If the predictions were cut there, recall is "
            "capped by that cut; an mAP is usually taken at 0.01."
        )
    found, wanted = (
        np.bincount(boxes.image, minlength=len(dataset.names))
        for boxes in (detections, dataset.truth)
    )
    if (most := found.max()) < wanted[found == most].max():
        yield (
            f"No image has more than {count_of(most, 'detection')}, though some hold more objects. "
            "Recall may be capped by the keep_top_k that they were made with."
        )


def notes_on_matches(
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
            f"The {protocol.name} protocol takes {protocol.most_per_class} detections of a class "
            f"in an image, which leaves out {cut:,} and can cap recall."
        )
    if backgrounds := scores.backgrounds:
        given = backgrounds.at_threshold
        yield (
            f"False alarms per background image: {backgrounds.false_alarms_per_image:.2f}"
            + ("" if given is None else f", or {given:.2f} from the score threshold up")
            + f" ({count_of(backgrounds.images, 'image')} without objects)."
        )
