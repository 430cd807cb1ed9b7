"""Decoding YOLOv3's raw heads, and the usual other ways to have trained them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ppdet_eval.arrays import Array, Floats
from ppdet_eval.config.schema import STANDARD_ANCHORS, ModelSettings, NmsSettings
from ppdet_eval.detectors.base import Alternative
from ppdet_eval.detectors.decoding import Candidates, Decoding, ForwardPass
from ppdet_eval.detectors.preprocessing import Preprocessing
from ppdet_eval.errors import InputError, count_of

HEAD_KEYS = ("anchors", "anchor_masks", "downsample_ratio")  # of the `model` section
_USUAL_SIDES = (608, 416, 320, 512, 640)
# Anchors are in input pixels, so some trainers scale them with the input.
_ANCHOR_SCALES = ((608, 416), (416, 608), (608, 320), (320, 608), (608, 512), (512, 608))


@dataclass(frozen=True)
class YoloHeads(Decoding):
    """A head is [images, anchors * (5 + classes), height / stride, width / stride]."""

    takes_conf_threshold: ClassVar[bool] = True

    model: ModelSettings
    # PaddleDetection 2.x finds an image's size as `im_shape / scale_factor` in float32 and
    # truncates that, so a side of 720 at an input of 416 becomes 719. Its key names, with its kind
    # of NMS, have the same effect.
    truncates_size: bool = False

    @classmethod
    def of(cls, model: ModelSettings, truncates_size: bool = False) -> "YoloHeads":
        """Without the keys that have no part in decoding."""
        return cls(ModelSettings(**{key: getattr(model, key) for key in HEAD_KEYS}), truncates_size)

    def candidates(
        self, forward: ForwardPass, class_count: int, nms: NmsSettings
    ) -> Iterator[Candidates]:
        heads = sorted(forward.outputs, key=lambda head: head.shape[2:])  # the coarsest first
        self._check_grids(heads, forward.inputs["image"].shape[2:])
        self._check_widths([head.shape[1] for head in heads], class_count)
        if not all(np.isfinite(head).all() for head in heads):
            raise InputError("its outputs are not finite: training diverged.")
        truncates = self.truncates_size or (forward.has_ppdet_names and nms.normalized)
        truncated = (forward.inputs["im_shape"] / forward.inputs["scale_factor"]).astype(int)
        for slot, image in enumerate(forward.images):
            height, width = truncated[slot] if truncates else image.original_hw
            of_image = [head[slot] for head in heads]
            yield decode_heads(of_image, self.model, (width, height), nms.conf_threshold)

    def settings(self) -> dict[str, Any]:
        return {f"model.{key}": getattr(self.model, key) for key in HEAD_KEYS}

    def alternatives(self, preprocessing: Preprocessing) -> Iterator[Alternative]:
        anchors = list(_other_anchors(self.model))
        yield from anchors[:3]
        if len(self.model.anchor_masks) > 1:
            yield Alternative(
                "The heads seem to take their anchors in the opposite order.",
                {"model.anchor_masks": self.model.anchor_masks[::-1]},
            )
        yield from super().alternatives(preprocessing)
        yield from list(other_sizes(preprocessing))[:4]
        yield from anchors[3:]

    def _check_widths(self, widths: Sequence[int], class_count: int) -> None:
        for width, mask in zip(widths, self.model.anchor_masks, strict=True):
            per_anchor, left_over = divmod(width, len(mask))
            if left_over or per_anchor <= 5:
                raise InputError(
                    f"a head has {width} channels, which {len(mask)} anchors cannot share. "
                    "Check model.anchor_masks."
                )
            if per_anchor - 5 != class_count:
                raise InputError(
                    f"it was trained for {count_of(per_anchor - 5, 'class')}, but classes names "
                    f"{class_count}. List the classes of its training, in their order."
                )

    def _check_grids(self, heads: Sequence[Array], input_hw: Sequence[int]) -> None:
        model = self.model
        strides = [model.downsample_ratio >> level for level in range(len(model.anchor_masks))]
        grids = [tuple(side / stride for side in input_hw) for stride in strides]
        if [head.shape[2:] for head in heads] != grids:
            wanted = ", ".join(f"{rows:g}x{columns:g}" for rows, columns in grids)
            raise InputError(
                f"the model's heads are {[list(head.shape) for head in heads]}, but reader.size, "
                f"model.anchor_masks and model.downsample_ratio call for grids of {wanted}."
            )


def decode_heads(
    heads: Sequence[Floats], model: ModelSettings, image_wh: tuple[int, int], conf_threshold: float
) -> tuple[Floats, Floats]:
    """Boxes [N, 4] in the pixels of an image of `image_wh`, and scores [classes, N].

    Each head is [anchors * (5 + classes), H, W]. Boxes whose objectness is below `conf_threshold`
    are dropped. The rest are in order of head, anchor, row and column, as from `yolo_box`.
    """
    size_wh = np.array(image_wh, np.float32)[:, None]
    boxes, scores = [], []
    for level, (head, mask) in enumerate(zip(heads, model.anchor_masks, strict=True)):
        grid_wh = np.array(head.shape[:0:-1], np.float32)[:, None]
        input_wh = grid_wh * (model.downsample_ratio >> level)
        cells = head.reshape(len(mask), -1, *head.shape[1:])
        objectness = _sigmoid(cells[:, 4])
        anchor, row, column = np.nonzero(objectness >= np.float32(conf_threshold))
        logits = cells.swapaxes(0, 1)[:, anchor, row, column]

        centre = (np.array([column, row], np.float32) + _sigmoid(logits[:2])) * size_wh / grid_wh
        anchor_wh = np.array(model.anchors, np.float32)[mask].T[:, anchor]
        with np.errstate(over="ignore"):
            half_wh = np.exp(logits[2:4]) * anchor_wh * size_wh / input_wh / 2
        corners = np.maximum(centre - half_wh, 0), np.minimum(centre + half_wh, size_wh - 1)
        boxes.append(np.vstack(corners).T)
        scores.append(objectness[anchor, row, column] * _sigmoid(logits[5:]))
    return np.concatenate(boxes), np.concatenate(scores, axis=1)


def other_sizes(preprocessing: Preprocessing) -> Iterator[Alternative]:
    for side in _USUAL_SIDES:
        if (side, side) != preprocessing.input_hw:
            cause = f"The model seems to be made for an input of {side} pixels."
            yield Alternative(cause, {"reader.size": (side, side)})


def _other_anchors(model: ModelSettings) -> Iterator[Alternative]:
    if len(model.anchors) == len(STANDARD_ANCHORS) and model.anchors != STANDARD_ANCHORS:
        cause = "The model seems to have been trained with the standard anchors."
        yield Alternative(cause, {"model.anchors": STANDARD_ANCHORS})
    for side, other_side in _ANCHOR_SCALES:
        factor = other_side / side
        scaled = [
            (float(f"{width * factor:.3g}"), float(f"{height * factor:.3g}"))
            for width, height in model.anchors
        ]
        yield Alternative(
            f"The model seems to have been trained with anchors {factor:.2f} times this size, as "
            f"when those for an input of {side} are scaled to {other_side}.",
            {"model.anchors": scaled},
        )


def _sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))
