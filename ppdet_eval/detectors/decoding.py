"""From a network's outputs to final rows, or to boxes with scores that still need NMS."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ppdet_eval.arrays import Array, Floats
from ppdet_eval.boxes import is_usable
from ppdet_eval.config.schema import NmsSettings
from ppdet_eval.detectors.base import Alternative
from ppdet_eval.detectors.preprocessing import Preprocessing, ResizedImage
from ppdet_eval.errors import InputError, count_of

_STAND_IN_ROW = (0, 0, 0, 0, 1, 1)  # R-CNN's answer for an image without detections

Candidates = tuple[Floats, Floats]  # one image's boxes [N, 4] and scores [classes, N]


class ForwardPass(NamedTuple):
    """A batch of images, and what a network made of it."""

    images: Sequence[ResizedImage]
    preprocessing: Preprocessing
    inputs: Mapping[str, Array]
    inputs_used: Collection[str]
    outputs: list[Array]
    has_ppdet_names: bool = False  # whether PaddleDetection 2.x wrote the checkpoint

    def in_image_pixels(self, boxes: Floats, slot: int) -> Floats:
        """The network's boxes [N, 4] for one image, in that image's own pixels.

        Without `scale_factor` it gives its input's pixels. With `im_shape` too it knows all.
        """
        reads_scale = "scale_factor" in self.inputs_used
        if reads_scale and "im_shape" in self.inputs_used:
            return boxes
        scale = np.tile(self.inputs["scale_factor"][slot, ::-1], 2)
        offset_yx = self.preprocessing.offset_yx(self.images[slot])
        offset = np.tile(np.array(offset_yx[::-1], np.float32), 2)
        return boxes - offset / scale if reads_scale else (boxes - offset) / scale


@dataclass(frozen=True)
class Decoding:
    """For a network that gives boxes and scores. Subclasses begin at an earlier layer."""

    takes_conf_threshold: ClassVar[bool] = False

    def candidates(
        self, forward: ForwardPass, class_count: int, nms: NmsSettings
    ) -> Iterator[Candidates]:
        """For each image, in its own pixels."""
        outputs = self._boxes_and_scores(forward, class_count) or forward.outputs
        outputs = outputs or [np.empty((1, 0, 4)), np.empty((1, class_count, 0))]  # it gave None
        decoded = _arranged(outputs, class_count)
        if decoded is None or len(decoded[0]) != len(forward.images):
            raise _unknown_outputs(outputs)
        for slot, (boxes, scores) in enumerate(zip(*decoded, strict=True)):
            yield forward.in_image_pixels(boxes, slot), scores

    def settings(self) -> dict[str, Any]:
        return {}

    def alternatives(self, preprocessing: Preprocessing) -> Iterator[Alternative]:
        return starmap(Alternative, preprocessing.other_settings())

    def _boxes_and_scores(self, forward: ForwardPass, class_count: int) -> list[Array] | None:
        return None


@dataclass(frozen=True)
class PicoDetLevels(Decoding):
    """For a PicoDet that was exported without its post-processing."""

    strides: tuple[int, ...]

    def _boxes_and_scores(self, forward: ForwardPass, class_count: int) -> list[Array] | None:
        return decode_picodet(forward.outputs, self.strides, forward.inputs["image"].shape[2:])


@dataclass(frozen=True)
class DetrQueries(Decoding):
    """For a DETR that was exported without its post-processing."""

    def _boxes_and_scores(self, forward: ForwardPass, class_count: int) -> list[Array] | None:
        return decode_detr(forward.outputs, class_count, forward.inputs["im_shape"])


def final_rows(outputs: Sequence[Array], image_count: int) -> list[Floats] | None:
    """Each image's rows [M, 6] of class, score and box, padding included; None if there are none.

    They are the first output of [rows, 6], which the first integers of [images] divide up, or a
    lone output of [images, rows, 6] whose first column holds whole numbers.
    """
    if len(outputs) == 1 and outputs[0].ndim == 3 and outputs[0].shape[::2] == (image_count, 6):
        labels = outputs[0][..., 0]
        return list(outputs[0]) if (labels == np.round(labels)).all() else None
    tables = (each for each in outputs if each.dtype.kind == "f" and each.shape[1:] == (6,))
    integers = (each for each in outputs if each.dtype.kind == "i" and each.size == image_count)
    rows, counts = next(tables, None), next(integers, None)
    if rows is None:
        # Paddle 2's NMS gives a single -1 in place of an empty table.
        is_empty = counts is not None and not counts.any() and outputs[0].size <= 1
        return [np.empty((0, 6), np.float32)] * image_count if is_empty else None
    if counts is None:
        return [rows] if image_count == 1 else None
    ends = np.cumsum(counts)
    if counts.min() < 0 or ends[-1] > len(rows):
        raise InputError(f"it gives {len(rows)} rows, but counts {counts.ravel().tolist()}.")
    return np.split(rows, ends)[:-1]


def without_padding(rows: Floats, class_count: int) -> Floats:
    """One image's rows [M, 6] as new float32 ones, checked, and without those of class -1."""
    rows = rows[(rows[:, 0] != -1) & (rows != _STAND_IN_ROW).any(axis=1)].astype(np.float32)
    require_finite(rows)
    require_known_classes(rows, class_count)
    return rows


def require_known_classes(rows: Floats, class_count: int) -> None:
    labels = rows[:, 0]
    if (strays := labels[(labels < 0) | (labels >= class_count) | (labels % 1 != 0)]).size:
        raise InputError(
            f"it predicts class {strays[0]:g}, but {count_of(class_count, 'class')} are named, "
            "counted from 0. List the classes that it was trained with."
        )


def without_background(scores: Floats, background: int, class_count: int) -> Floats:
    """Scores [images, classes, boxes] in which class `background` can pass no threshold."""
    if background == class_count:  # it has no name, and often no scores either
        return scores[:, :-1] if scores.shape[1] == class_count + 1 else scores
    return np.where(np.arange(scores.shape[1])[:, None] == background, 0, scores)


def require_finite(values: Floats) -> None:
    if values.size and not is_usable(np.array([values.min(), values.max()])).all():
        raise InputError("it gives numbers that are not finite. Did its training diverge?")


def _unknown_outputs(outputs: Sequence[Array]) -> InputError:
    shapes = ", ".join(str(list(each.shape)) for each in outputs[:8])
    return InputError(
        f"its outputs ({shapes}) are neither rows of class, score and an upright box, "
        "nor boxes with scores. Export a detector with its post-processing."
    )


def decode_picodet(
    outputs: Sequence[Array], strides: Sequence[int], input_hw: Sequence[int]
) -> list[Array] | None:
    """Boxes [images, cells, 4] in the input's pixels and scores [images, classes, cells].

    `outputs` are each level's scores [images, cells, classes], and then each level's logits
    [images, cells, 4 * bins] for the distances from a cell's centre to the sides, in strides.
    """
    if not strides or len(outputs) != 2 * len(strides):
        return None
    scores, boxes = outputs[: len(strides)], []
    for stride, score, logits in zip(strides, scores, outputs[len(strides) :], strict=True):
        ys, xs = np.meshgrid(*(np.arange(0, side, stride) for side in input_hw), indexing="ij")
        if logits.ndim != 3 or logits.shape[1] != xs.size or logits.shape[2] % 4:
            return None
        if score.shape != (*logits.shape[:2], scores[0].shape[-1]):
            return None
        chances = _softmax(logits.reshape(*logits.shape[:2], 4, -1))
        distances = chances @ np.arange(chances.shape[-1]) * stride
        centres = np.column_stack([xs.ravel(), ys.ravel()] * 2) + stride / 2
        boxes.append(centres + distances * [-1, -1, 1, 1])
    joined = np.concatenate(boxes, axis=1, dtype=np.float32)
    return [joined, np.concatenate(scores, axis=1).transpose(0, 2, 1)]


def decode_detr(outputs: Sequence[Array], class_count: int, im_shape: Floats) -> list[Array] | None:
    """Boxes [images, queries, 4] in the input's pixels and scores [images, classes, queries].

    `outputs` are centres and sizes as shares of the image, and logits [images, queries, classes].
    """
    if [each.ndim for each in outputs[:2]] != [3, 3] or outputs[0].shape[2] != 4:
        return None
    (centres, sizes), logits = np.split(outputs[0], 2, axis=2), outputs[1]
    corners = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=2)
    if logits.shape[2] == class_count + 1:  # the last is "no object", and a query has one class
        scores = _softmax(logits)[..., :-1]
        scores = np.where(scores == scores.max(axis=2, keepdims=True), scores, 0)
    else:
        scores = np.exp(-np.logaddexp(0, -logits))  # a sigmoid that cannot overflow
    return [corners * np.tile(im_shape[:, None, ::-1], 2), scores.transpose(0, 2, 1)]


def _arranged(outputs: Sequence[Array], class_count: int) -> tuple[Floats, Floats] | None:
    """Boxes [images, boxes, 4] and scores [images, classes, boxes], or None for other outputs.

    The scores may come before the boxes, with classes last, or joined to them as further columns.
    """
    if any(each.ndim != 3 for each in outputs):
        return None
    if len(outputs) == 1 and outputs[0].shape[2] > 4:
        outputs = [outputs[0][..., :4], outputs[0][..., 4:]]
    if len(outputs) != 2:
        return None
    boxes, scores = outputs if outputs[0].shape[2] == 4 else outputs[::-1]
    if scores.shape[2] != boxes.shape[1]:
        scores = scores.transpose(0, 2, 1)
    if boxes.shape[2] != 4 or scores.shape[::2] != boxes.shape[:2]:
        return None
    if scores.shape[1] != class_count:
        raise InputError(
            f"it scores {count_of(scores.shape[1], 'class')}, but {class_count:,} are named. "
            "List the classes that it was trained with."
        )
    require_finite(scores)
    if scores.size and not -1e-3 <= scores.min() <= scores.max() <= 1 + 1e-3:
        raise InputError("its scores lie outside 0 to 1. Export it with its post-processing.")
    return boxes, scores


def _softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)
