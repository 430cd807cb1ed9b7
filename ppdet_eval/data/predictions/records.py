"""Predictions as their files give them, before they meet the data set's images."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ppdet_eval.arrays import Floats
from ppdet_eval.boxes import Detections, is_usable
from ppdet_eval.errors import InputError, count_of, some_of

FormatName = Literal["infer", "coco", "batches", "per_class", "per_image", "yolo"]


@dataclass(frozen=True)
class ParsedPredictions:
    format_name: FormatName
    images: list[str]  # as the files write them; `detections.image` points at these
    detections: Detections  # corners as written; fractions of the image under `yolo`
    names_its_classes: bool = False  # otherwise it numbers them, and their order matters
    notes: tuple[str, ...] = ()


def check_classes(labels: Floats, class_count: int, where: str) -> None:
    """Refuses `labels` [N] unless all are class indices."""
    if not len(labels):
        return
    lowest, highest = labels.min(), labels.max()
    if (labels != np.floor(labels)).any():
        raise InputError(f"{where}: a class is not a whole number. Rows are class, score, box.")
    if lowest < 0 or highest >= class_count:
        mend = "Is a name missing from classes, or are they shifted by one?"
        if lowest >= 1 and highest == class_count:
            mend = "They look shifted by one: subtract 1."
        raise InputError(
            f"{where}: class indices run from {lowest:g} to {highest:g}, but with "
            f"{count_of(class_count, 'class')} they run from 0 to {class_count - 1}. {mend}"
        )


def all_usable(numbers: Floats) -> bool:
    """Whether all are finite, and within the limit."""
    return not numbers.size or bool(is_usable(np.array([numbers.min(), numbers.max()])).all())


def not_finite(where: str, images: list[str]) -> InputError:
    return InputError(
        f"{where}: a score or a coordinate is not finite, or is absurdly large, for "
        f"{some_of(dict.fromkeys(images))}. Did training diverge?"
    )


def checked_detections(
    images: list[str], rows_of_images: list[Floats], class_count: int, where: str
) -> Detections:
    """Each of `images` has [N, 6] rows: class, score, xmin, ymin, xmax, ymax."""
    rows = np.concatenate([np.empty((0, 6)), *rows_of_images])
    if not all_usable(rows):
        pairs = zip(images, rows_of_images, strict=True)
        raise not_finite(where, [name for name, its_rows in pairs if not all_usable(its_rows)])
    check_classes(rows[:, 0], class_count, where)
    return Detections.from_images(rows_of_images)
