"""`infer.json`: each image's name, and its rows of class, score and corners."""

import re
from collections import Counter
from typing import Any

import msgspec
import numpy as np
import simdjson

from ppdet_eval.arrays import Floats
from ppdet_eval.boxes import Detections
from ppdet_eval.data.json_files import list_chunks, parse_json
from ppdet_eval.data.predictions.records import (
    ParsedPredictions,
    all_usable,
    check_classes,
    checked_detections,
)
from ppdet_eval.errors import Problems

_EXPECTED = "[[image, [[class, score, xmin, ymin, xmax, ymax], ...]], ...]"
_BETWEEN_IMAGES = re.compile(rb'\]\s*(,)\s*\[\s*"')
_ALL_BUT_PUNCTUATION = bytes(set(range(256)) - set(b'[],"'))

_Rows = list[tuple[float, float, float, float, float, float]]


def read_infer_json(data: memoryview, file: str, class_count: int) -> ParsedPredictions:
    try:
        images, detections = _read_plain(data, class_count)
    except (ValueError, TypeError, AttributeError, RuntimeError):
        images, detections = _read_any(data, file, class_count)
    problems = Problems()
    for name, count in Counter(images).items():
        if count > 1:
            problems.add(f"{file}: the image {name!r} is listed twice. Keep one entry.")
    problems.raise_if_any()
    return ParsedPredictions("infer", images, detections)


def _read_plain(data: memoryview, class_count: int) -> tuple[list[str], Detections]:
    """The fast path, which makes no Python object of a detection and raises on anything odd."""
    parser, parts = simdjson.Parser(), []
    images: list[str] = []
    for chunk in list_chunks(data, _BETWEEN_IMAGES):
        names, counts, rows = _parse_chunk(parser, chunk)
        # The buffers are flat, so only the punctuation shows that each row has six numbers.
        whole_rows = chunk.translate(None, _ALL_BUT_PUNCTUATION).count(b"[,,,,,]")
        if not (sum(counts) == len(rows) == whole_rows and all_usable(rows)):
            raise ValueError
        check_classes(rows[:, 0], class_count, "")
        image = len(images) + np.arange(len(names)).repeat(counts)
        parts.append(Detections.from_rows(image, rows))
        images += names
    return images, Detections.join(parts)


def _parse_chunk(parser: simdjson.Parser, chunk: bytes) -> tuple[list[str], list[int], Floats]:
    """The parser can be used again only once its results are gone, as they are on return."""
    names, counts, buffers = [], [], []
    entries: Any = parser.parse(chunk)
    if not chunk.lstrip().startswith(b"["):
        raise TypeError
    for name, rows in entries:
        if not isinstance(name, str):
            raise TypeError
        names.append(name)
        counts.append(len(rows))
        buffers.append(rows.as_buffer(of_type="d"))
    return names, counts, np.frombuffer(b"".join(buffers)).reshape(-1, 6)


def _read_any(data: memoryview, file: str, class_count: int) -> tuple[list[str], Detections]:
    """The slow path, which also takes numbers in quotes, and says where a file is wrong."""
    entries = parse_json(data, list[tuple[str | int, msgspec.Raw]], file, _EXPECTED)
    problems, tables = Problems(), []
    for name, raw in entries:
        with problems.catching():
            rows = parse_json(raw, _Rows, f"{file}, image {name}", _EXPECTED)
            tables.append(np.array(rows, float).reshape(-1, 6))
    problems.raise_if_any()
    images = [str(name) for name, _ in entries]
    return images, checked_detections(images, tables, class_count, file)
