"""YOLO labels: one text file for each image, of `class cx cy w h` as fractions of the image."""

import os
import re
from dataclasses import replace
from functools import partial

from ppdet_eval import limits
from ppdet_eval.config.yaml_files import read_yaml
from ppdet_eval.data.class_names import read_class_file
from ppdet_eval.data.image_paths import common_folder
from ppdet_eval.data.labels.records import ImageLabels, Labels, read_label_files
from ppdet_eval.errors import InputError, Problems
from ppdet_eval.files import decode, list_folder, read_text

_CLASS_FILES = ("classes.txt", "data.yaml", "data.yml", "dataset.yaml")
_OTHER_FILES = re.compile(r"classes|labelmap|label_list|train|val|valid|test|readme(\..*)?", re.I)
_ROW = re.compile(r"^\W*\d+(\.0*)?([ \t,;]+[-+.\de]+){4,}", re.MULTILINE)
_FOLDERS_SEARCHED = 3  # from labels/val up to the data set's own
MAX_FRACTION = 1.5  # a box may reach a little past its image


def is_yolo_file(file: str) -> bool:
    """False for the lists and notes that lie among the labels. An image may be test.jpg too."""
    if not _OTHER_FILES.fullmatch(os.path.basename(file).rpartition(".")[0]):
        return True
    return looks_like_yolo(read_text(file, limits.LIST_BYTES))


def looks_like_yolo(text: str) -> bool:
    return bool(_ROW.search(text[:2000]))


def read_yolo(files: dict[str, str], problems: Problems) -> Labels:
    class_file = _find_class_file(common_folder(files.values()))
    is_yaml = class_file is not None and class_file.lower().endswith((".yaml", ".yml"))
    has_keypoints = is_yaml and "kpt_shape" in read_yaml(str(class_file))
    parse = partial(_parse, has_keypoints=has_keypoints)
    labels = read_label_files(files, parse, limits.YOLO_BYTES, problems)
    labels = replace(labels, numbers_its_classes=True, in_fractions=True, class_file=class_file)
    if class_file is None:
        return labels
    return labels.with_class_names(read_class_file(class_file), class_file, problems)


def _find_class_file(folder: str) -> str | None:
    """The nearest file of class names, beside the labels or above them."""
    for _ in range(_FOLDERS_SEARCHED):
        named = [os.path.normpath(os.path.join(folder, name)) for name in _CLASS_FILES]
        if found := [*filter(os.path.isfile, named)] or list_folder(folder or ".", (".names",)):
            return found[0]
        folder = os.path.normpath(os.path.join(folder, os.pardir))
    return None


def _parse(data: bytes, file: str, has_keypoints: bool) -> ImageLabels:
    classes: list[str] = []
    corners: list[float] = []
    text = decode(data)
    # A comma is a decimal mark in a file without points, unless it is all that parts the columns.
    if "." not in text and re.search(r"\d[ \t;]+-?\d", text):
        text = text.replace(",", ".")
    for number, line in enumerate(re.sub('[,;"\ufeff\x1a]', " ", text).splitlines(), 1):
        if cells := line.split():
            try:
                index, *numbers = map(float, cells[:5] if has_keypoints else cells)
                corners += _corners_of(numbers)
                if not (index.is_integer() and 0 <= index < limits.CLASSES):
                    raise InputError("should start with a class index, from 0 up")
            except ValueError as error:
                fault = error if isinstance(error, InputError) else "should hold plain numbers"
                raise InputError(
                    f"{file}, line {number}: {line.strip()[:100]!r} {fault}. A YOLO label is "
                    "'class cx cy w h', or a class and the points of a polygon."
                ) from None
            classes.append(str(int(index)))
    return ImageLabels(class_names=classes, corners=corners, difficult=[False] * len(classes))


def _corners_of(numbers: list[float]) -> tuple[float, float, float, float]:
    if len(numbers) == 5:
        raise InputError("has six columns, as predictions with a score do")
    if len(numbers) < 4 or len(numbers) % 2:
        raise InputError(f"has {len(numbers) + 1} columns")
    if not all(abs(number) <= MAX_FRACTION for number in numbers):
        raise InputError("should hold fractions of the image's size, from 0 to 1")
    if len(numbers) > 4:
        xs, ys = numbers[::2], numbers[1::2]
        return min(xs), min(ys), max(xs), max(ys)
    x, y, width, height = numbers
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
