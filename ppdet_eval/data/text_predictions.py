"""Six-column text predictions, one file per class: image, score, xmin, ymin, xmax, ymax."""

import csv
import re
from array import array
from collections.abc import Iterator

import numpy as np

from ppdet_eval import limits
from ppdet_eval.arrays import Bools
from ppdet_eval.boxes import Detections, is_usable
from ppdet_eval.data.names import TEXT_SUFFIXES, as_file_name, classes_named_by, stem_of
from ppdet_eval.errors import InputError, Problems, some_of
from ppdet_eval.files import digest_of, read_text

COLUMNS = ("image", "score", "xmin", "ymin", "xmax", "ymax")
_SPLIT_BY_MARKS = re.compile(r"[,;](\s|$|\S*[,;])|\s[,;]")  # unlike a decimal comma
# What the headings of the five numbers may say. Other headings, such as width, mean other columns.
_FOREIGN_HEADING = re.compile(r"^(w|h|cx|cy|xc|yc)$|width|height|cent[er]", re.IGNORECASE)
_HEADING_PLACES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in ("score|conf|prob", "xmin|x1", "ymin|y1", "xmax|x2", "ymax|y2")
]


def file_name_of(index: int, name: str) -> str:
    """With the index, since `Linnaeus.txt` and `linnaeus.txt` are one file on Windows and macOS."""
    return f"{index}_{as_file_name(name)}.txt"


def read_text_predictions(
    paths: list[str], classes: list[str], scored: Bools
) -> tuple[list[str], Detections, str]:
    problems = Problems()
    images: dict[str, int] = {}
    taken: dict[int, str] = {}
    parts, digests = [], []
    for path in paths:
        with problems.catching():
            only_class = int(scored.argmax()) if len(paths) == scored.sum() == 1 else None
            label = _class_of(path, classes, only_class)
            if taken.setdefault(label, path) != path:
                raise InputError(
                    f"{taken[label]} and {path} both hold {classes[label]!r}. Keep one."
                )
            text = read_text(path, limits.JSON_BYTES)
            digests.append(digest_of(f"{label}\n{text}".encode(errors="replace")).encode())
            parts.append(_parse(text, path, label, images))
    problems.raise_if_any()
    return list(images), Detections.join(parts), digest_of(*digests)


def _class_of(path: str, classes: list[str], only_class: int | None) -> int:
    stem = stem_of(path, TEXT_SUFFIXES)
    held = classes_named_by(path, classes)
    longest = max((len(classes[label]) for label in held), default=0)
    as_written = [label for label in held if file_name_of(label, classes[label]) == f"{stem}.txt"]
    labels = as_written or [label for label in held if len(classes[label]) == longest]
    if len(labels) == 1:
        return labels[0]
    if not labels and only_class is not None:
        return only_class
    named = (
        f"both {some_of(classes[label] for label in labels)}" if labels else "none of the classes"
    )
    raise InputError(
        f"{path}: its name holds {named}. Name each file for one class, "
        f"such as {file_name_of(0, classes[0])}."
    )


def _parse(text: str, path: str, label: int, images: dict[str, int]) -> Detections:
    image, numbers, may_be_header = array("q"), array("d"), True
    decimal_comma = "," in text and not re.search(r"\.[0-9]+[\s,;\"]*$", text, re.MULTILINE)
    for line_number, fields in _rows(text, path):
        try:
            name, *written = fields
            score, xmin, ymin, xmax, ymax = (
                float(cell.replace(",", ".") if decimal_comma else cell) for cell in written
            )
        except ValueError:
            if not (may_be_header and _is_header(fields, path)):
                raise InputError(
                    f"{path}, line {line_number}: {' '.join(fields)[:100]!r} should be the six "
                    f"columns {' '.join(COLUMNS)}, with plain numbers."
                ) from None
        else:
            image.append(images.setdefault(name.strip(), len(images)))
            numbers.extend((label, score, xmin, ymin, xmax, ymax))
        may_be_header = False
    rows = np.array(numbers).reshape(-1, 6)
    if not is_usable(rows).all() or "" in images:
        raise InputError(f"{path}: an image name is missing, or a number is not finite. Mend it.")
    return Detections.from_rows(np.array(image, int), rows)


def _rows(text: str, path: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each line that holds any, split by tabs, semicolons, commas or spaces."""
    lines = text.splitlines()
    for number, line in enumerate(lines, 1):
        cells = line.rsplit(None, 5)  # from the right, so that image names keep their spaces
        if len(cells) != 6 or '"' in line or _SPLIT_BY_MARKS.search(line):
            delimiter = next((mark for mark in "\t;," if line.count(mark) >= 5), " ")
            try:
                cells = next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True))
            except csv.Error as error:
                raise InputError(f"{path}, line {number}: {error}.") from None
            while cells and not cells[-1].strip():
                cells.pop()
        if cells:
            yield number, cells


def _is_header(fields: list[str], path: str) -> bool:
    headings = [field.strip() for field in fields[1:]]
    if len(headings) != 5 or not all(heading[:1].isalpha() for heading in headings):
        return False
    for place, heading in enumerate(headings):
        places = [at for at, pattern in enumerate(_HEADING_PLACES) if pattern.search(heading)]
        if _FOREIGN_HEADING.search(heading) or (places and place not in places):
            raise InputError(
                f"{path}: its header is {' '.join(fields)!r}, but the columns must be "
                f"{' '.join(COLUMNS)}."
            )
    return True
