"""Predictions as text, with one file for each class or one for each image.

| Format      | A file is for | Its columns                      |
|-------------|---------------|----------------------------------|
| `per_class` | a class       | image score xmin ymin xmax ymax  |
| `per_image` | an image      | class score xmin ymin xmax ymax  |
| `yolo`      | an image      | class cx cy w h score (fractions) |
"""

import csv
import os
import re
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppdet_eval import limits
from ppdet_eval.arrays import Floats
from ppdet_eval.boxes import Detections, box_area
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.data.image_paths import image_path, stem_of
from ppdet_eval.data.labels.yolo import MAX_FRACTION
from ppdet_eval.data.predictions.records import ParsedPredictions, all_usable, check_classes
from ppdet_eval.errors import InputError, Problems, did_you_mean, some_of
from ppdet_eval.files import digest_of, read_text
from ppdet_eval.paths import TEXT_SUFFIXES

_UNSAFE_IN_FILE_NAMES = re.compile(r'[\x00-\x1f<>:"/\\|?*]')
_COLUMNS = {
    "per_class": "image score xmin ymin xmax ymax",
    "per_image": "class score xmin ymin xmax ymax",
    "yolo": "class cx cy w h score",
}
_OVERHANG = 0.05  # of the image's size; a box that reaches further out is unusual
_SPLIT_BY_MARKS = re.compile(r"[,;](\s|$|\S*[,;])|\s[,;]")  # unlike a decimal comma
# What the headings of the five numbers may say. Other headings, such as width, mean other columns.
_FOREIGN_HEADING = re.compile(r"^(w|h|cx|cy|xc|yc)$|width|height|cent[er]", re.IGNORECASE)
_HEADING_PLACES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in ("score|conf|prob", "xmin|x1", "ymin|y1", "xmax|x2", "ymax|y2")
]


class _TextRows(NamedTuple):
    keys: list[str]  # the first column, which is an image or a class
    numbers: Floats  # [rows, 5]


def class_file_name(label: int, name: str) -> str:
    """A class's file. It has the index, as `Cat.txt` and `cat.txt` are one file on Windows."""
    return f"{label}_{_as_file_name(name)}.txt"


def classes_named_by(file: str, classes: list[str]) -> list[int]:
    """The classes whose names stand in a text file's stem, between underscores or its ends."""
    stem = f"_{_file_stem(file)}_"
    return [label for label, name in enumerate(classes) if f"_{_as_file_name(name)}_" in stem]


def is_named_for_an_image(file: str, dataset: Dataset) -> bool:
    return image_path(_file_stem(file)) in dataset.image_index.stems


def read_text_predictions(
    files: list[str], root: str, dataset: Dataset, format_name: str
) -> tuple[ParsedPredictions, str]:
    """The predictions, and a digest of the files' names and contents. The format may be `auto`."""
    named_for_images = any(is_named_for_an_image(file, dataset) for file in files)
    if format_name == "auto":
        columns = _COLUMNS["per_image" if named_for_images else "per_class"]
    else:
        columns = _COLUMNS[format_name]
    problems, tables, digests = Problems(), {}, []
    for file in files:
        with problems.catching():
            text = read_text(file, limits.JSON_BYTES)
            tables[file] = _parse_rows(text, file, columns)
            content = f"{os.path.relpath(file, root)}\n{text}"
            digests.append(digest_of(content.encode(errors="replace")).encode())
    problems.raise_if_any()
    if format_name == "auto" and not (named_for_images and _is_for_images(tables, root, dataset)):
        format_name = "per_class"
    if format_name == "per_class":
        return _per_class(tables, dataset), digest_of(*digests)
    return _per_image(tables, root, dataset, format_name), digest_of(*digests)


def _is_for_images(tables: dict[str, _TextRows], root: str, dataset: Dataset) -> bool:
    """Whether files with an image's name are for images. They may have a class's name as well."""
    if len(tables) > len(dataset.classes):
        return True
    keys = {key for table in tables.values() for key in table.keys}
    names_images = any(stem_of(image_path(key)) in dataset.image_index.stems for key in keys)
    if not (names_images and all(classes_named_by(file, dataset.classes) for file in tables)):
        return True
    if all(key in dataset.classes or key.isdecimal() for key in keys):
        raise InputError(
            f"{root}: its files could each be for a class ({_COLUMNS['per_class']}) or for an "
            f"image ({_COLUMNS['per_image']}). Set prediction_format to per_class, per_image or "
            "yolo."
        )
    return False


def _per_class(tables: dict[str, _TextRows], dataset: Dataset) -> ParsedPredictions:
    problems, parts = Problems(), []
    images: dict[str, int] = {}
    taken: dict[int, str] = {}
    is_lone = len(tables) == 1 and dataset.scored.sum() == 1
    for file, (keys, numbers) in tables.items():
        with problems.catching():
            label = _class_of(
                file, dataset.classes, int(dataset.scored.argmax()) if is_lone else None
            )
            if taken.setdefault(label, file) != file:
                name = dataset.classes[label]
                raise InputError(f"{taken[label]} and {file} both hold {name!r}. Keep one.")
            image = np.array([images.setdefault(key, len(images)) for key in keys], int)
            parts.append(Detections.from_rows(image, np.insert(numbers, 0, label, axis=1)))
    problems.raise_if_any()
    return ParsedPredictions(
        "per_class", list(images), Detections.join(parts), names_its_classes=True
    )


def _class_of(file: str, classes: list[str], only_class: int | None) -> int:
    held, own_name = classes_named_by(file, classes), f"{_file_stem(file)}.txt"
    longest = max((len(classes[label]) for label in held), default=0)
    exported = [label for label in held if class_file_name(label, classes[label]) == own_name]
    labels = exported or [label for label in held if len(classes[label]) == longest]
    if len(labels) == 1:
        return labels[0]
    if not labels and only_class is not None:
        return only_class
    named = f"both {some_of(classes[k] for k in labels)}" if labels else "none of the classes"
    raise InputError(
        f"{file}: its name holds {named}, and is not an image's. Name each file for one class, "
        f"such as {class_file_name(0, classes[0])}, or for one image."
    )


def _per_image(
    tables: dict[str, _TextRows], root: str, dataset: Dataset, format_name: str
) -> ParsedPredictions:
    images = [image_path(os.path.relpath(file, root), TEXT_SUFFIXES) for file in tables]
    image = np.repeat(np.arange(len(tables)), [len(table.keys) for table in tables.values()])
    numbers = np.concatenate([table.numbers for table in tables.values()])
    in_fractions = bool(numbers.size) and np.abs(numbers).max() <= MAX_FRACTION
    if (
        format_name == "auto"
        and in_fractions
        and _overhanging(numbers[:, :4]) > _overhanging(numbers[:, 1:])
    ):
        raise InputError(
            f"{root}: its numbers are fractions, but they fit 'class score cx cy w h' better than "
            f"YOLO's '{_COLUMNS['yolo']}'. Move the score to the end, or set "
            "prediction_format=yolo if it is there already."
        )
    is_yolo = format_name == "yolo" or (format_name == "auto" and in_fractions)
    if is_yolo and numbers.size and np.abs(numbers[:, :2]).max() > MAX_FRACTION:
        raise InputError(
            f"{root}: YOLO's columns are {_COLUMNS['yolo']}, as fractions from 0 to 1."
        )
    label, by_name = _labels_of(tables, dataset, prefers_indices=is_yolo)
    score, box = (
        (numbers[:, 4], _centred(numbers[:, :4])) if is_yolo else (numbers[:, 0], numbers[:, 1:])
    )
    detections = Detections(image, label.astype(int), box.copy(), box_area(box), score.copy())
    return ParsedPredictions(
        "yolo" if is_yolo else "per_image", images, detections[label >= 0], by_name
    )


def _labels_of(
    tables: dict[str, _TextRows], dataset: Dataset, prefers_indices: bool
) -> tuple[Floats, bool]:
    """Each row's class, or -1 outside metric.only_classes; and whether the rows name them."""
    first_file = {key: file for file, table in reversed(tables.items()) for key in table.keys}
    label_of = {name: float(label) for label, name in enumerate(dataset.classes)}
    are_numbers = all(re.fullmatch(r"-?[0-9]{1,9}([.,]0*)?", key) for key in first_file)
    by_name = not are_numbers or (first_file.keys() <= label_of.keys() and not prefers_indices)
    problems = Problems()
    for key, file in first_file.items():
        if not by_name:
            label_of[key] = float(key.replace(",", "."))
            with problems.catching():
                check_classes(np.array([label_of[key]]), len(dataset.classes), file)
        elif key not in label_of and dataset.scored.all():
            hint = "" if problems.messages else did_you_mean(key, dataset.classes)
            problems.add(f"{file}: the class {key!r} is not in classes.{hint}")
    problems.raise_if_any()
    labels = [label_of.get(key, -1) for table in tables.values() for key in table.keys]
    return np.array(labels, float), by_name


def _centred(cxcywh: Floats) -> Floats:
    """The corners [N, 4] of boxes that are given by their centres and sizes."""
    centre, half = cxcywh[:, :2], cxcywh[:, 2:] / 2
    return np.hstack([centre - half, centre + half])


def _overhanging(cxcywh: Floats) -> int:
    """How many boxes would reach well past their image, if these were their fractions."""
    corners = _centred(cxcywh)
    return int(((corners < -_OVERHANG) | (corners > 1 + _OVERHANG)).any(axis=1).sum())


def _file_stem(file: str) -> str:
    return stem_of(image_path(file, TEXT_SUFFIXES))


def _as_file_name(name: str) -> str:
    return _UNSAFE_IN_FILE_NAMES.sub("-", name)[:60]


def _parse_rows(text: str, file: str, columns: str) -> _TextRows:
    """Rows of a word and five numbers, under an optional header. `columns` names them in errors."""
    keys, numbers, may_be_header = [], array("d"), True
    decimal_comma = "," in text and not re.search(r"\.[0-9]+[\s,;\"]*$", text, re.MULTILINE)
    for line_number, cells in _cells_of_lines(text, file):
        try:
            key, *written = cells
            row = [float(cell.replace(",", ".") if decimal_comma else cell) for cell in written]
        except ValueError:
            row = []
        if len(row) == 5:
            keys.append(key.strip())
            numbers.extend(row)
        elif not (may_be_header and _is_header(cells, file, columns)):
            raise InputError(
                f"{file}, line {line_number}: {' '.join(cells)[:100]!r} should be the six "
                f"columns {columns}, with plain numbers."
            )
        may_be_header = False
    table = np.array(numbers).reshape(-1, 5)
    if not (all_usable(table) and all(keys)):
        raise InputError(f"{file}: a name is missing, or a number is not finite. Mend it.")
    return _TextRows(keys, table)


def _cells_of_lines(text: str, file: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each line that holds any, split by tabs, semicolons, commas or spaces."""
    for number, line in enumerate(text.rstrip("\x1a").splitlines(), 1):
        cells = line.rsplit(None, 5)  # from the right, so that names keep their spaces
        if len(cells) != 6 or '"' in line or _SPLIT_BY_MARKS.search(line):
            delimiter = next((mark for mark in "\t;," if line.count(mark) >= 5), " ")
            try:
                cells = next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True))
            except csv.Error as error:
                raise InputError(f"{file}, line {number}: {error}.") from None
            while cells and not cells[-1].strip():
                cells.pop()
        if cells:
            yield number, cells


def _is_header(cells: list[str], file: str, columns: str) -> bool:
    headings = [cell.strip() for cell in cells[1:]]
    if len(headings) != 5 or not all(heading[:1].isalpha() for heading in headings):
        return False
    for place, heading in enumerate(headings):
        places = [at for at, pattern in enumerate(_HEADING_PLACES) if pattern.search(heading)]
        if _FOREIGN_HEADING.search(heading) or (places and place not in places):
            raise InputError(
                f"{file}: its header is {' '.join(cells)!r}, but the columns must be {columns}."
            )
    return True
