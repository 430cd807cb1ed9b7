"""COCO results as columns, before their ids are looked up."""

import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import simdjson

from ppdet_eval.arrays import Floats, Ints, distinct_values
from ppdet_eval.boxes import Detections, is_usable, xywh_to_corners
from ppdet_eval.data.json_files import list_chunks, parse_json
from ppdet_eval.data.labels.coco import Xywh, boxes_of
from ppdet_eval.data.predictions.records import all_usable, not_finite

LAYOUT = "COCO results, each with image_id, category_id, bbox and score"
_BETWEEN_RESULTS = re.compile(rb"\}\s*(,)\s*\{")
_NUMBERS_AND_SPACE = b"0123456789.- \t\r\n"
_KEY_CHARACTERS = f'{string.ascii_letters}_":'.encode()
_OBJECTS_TO_LISTS = bytes.maketrans(b"{}" + _KEY_CHARACTERS, b"[]".ljust(2 + len(_KEY_CHARACTERS)))


class CocoResult(msgspec.Struct, gc=False, omit_defaults=True):
    image_id: int | str
    category_id: Annotated[int, msgspec.Meta(gt=-(2**63), lt=2**63 - 1)]
    bbox: Xywh
    score: float
    file_name: str | None = None  # from Ultralytics
    im_file: str | None = None  # from PaddleDetection


class FileName(NamedTuple):
    """An image that a result names by its file, which is surer than its id."""

    text: str


ImageKey = int | str | FileName


class ResultTable(NamedTuple):
    images: list[ImageKey]  # what `detections.image` points at
    detections: Detections  # `label` is still a category id


def read_result_list(data: memoryview, file: str) -> ResultTable:
    try:
        tables = _read_chunks(list_chunks(data, _BETWEEN_RESULTS), file)
    except ValueError:  # read as a whole, either the file is fine or the error has the right place
        return table_of_results(parse_json(data, list[CocoResult], file, LAYOUT), file)
    index_of: dict[ImageKey, int] = {}
    parts = []
    for keys, found in tables:
        image = np.array([index_of.setdefault(key, len(index_of)) for key in keys], int)
        parts.append(replace(found, image=image[found.image]))
    return ResultTable(list(index_of), Detections.join(parts))


def table_of_results(results: Sequence[CocoResult], file: str) -> ResultTable:
    index_of: dict[ImageKey, int] = {}
    keys = (
        FileName(name) if (name := each.file_name or each.im_file) else each.image_id
        for each in results
    )
    image = np.array([index_of.setdefault(key, len(index_of)) for key in keys], int)
    category = np.array([each.category_id for each in results], int)
    score = np.array([each.score for each in results], float)
    xywh = boxes_of([each.bbox for each in results])
    return _checked_table(list(index_of), image, category, xywh, score, file)


def _read_chunks(chunks: Iterator[bytes], file: str) -> list[ResultTable]:
    parser, tables = simdjson.Parser(), []
    for chunk in chunks:
        if columns := _plain_columns(parser, chunk):
            image_ids, image = distinct_values(columns["image_id"][:, 0].astype(int))
            category = columns["category_id"][:, 0].astype(int)
            xywh, score = columns["bbox"].copy(), columns["score"][:, 0].copy()
            tables.append(_checked_table([*image_ids], image, category, xywh, score, file))
        else:
            results = parse_json(chunk, list[CocoResult], file, LAYOUT)
            tables.append(table_of_results(results, file))
    return tables


def _checked_table(
    images: list[ImageKey], image: Ints, category: Ints, xywh: Floats, score: Floats, file: str
) -> ResultTable:
    if not (all_usable(xywh) and all_usable(score)):
        keys = [images[index] for index in image[~(is_usable(xywh).all(axis=1) & is_usable(score))]]
        raise not_finite(file, [k.text if isinstance(k, FileName) else f"image {k}" for k in keys])
    area = xywh[:, 2] * xywh[:, 3]
    return ResultTable(images, Detections(image, category, xywh_to_corners(xywh), area, score))


def _plain_columns(parser: simdjson.Parser, chunk: bytes) -> dict[str, Floats] | None:
    """Each key's numbers [results, width], if all results have the same keys and only numbers.

    Such a list is a table of numbers once its keys are blanked out, so no Python object is made of
    a result. The results are alike if taking the numbers out leaves one pattern, repeated.
    """
    first = chunk[chunk.find(b"{") : chunk.find(b"}") + 1]
    try:
        msgspec.json.decode(first, type=CocoResult)
        record = msgspec.json.decode(first, type=dict[str, float | list[float]])
    except ValueError:
        return None
    pattern = first.translate(None, _NUMBERS_AND_SPACE)
    patterns = chunk.translate(None, _NUMBERS_AND_SPACE)
    result_count = len(patterns) // (len(pattern) + 1)
    if patterns != b"[%b%b]" % (pattern, (b"," + pattern) * (result_count - 1)):
        return None
    try:
        rows: Any = parser.parse(chunk.translate(_OBJECTS_TO_LISTS))
        flat = rows.as_buffer(of_type="d")
    except (ValueError, TypeError, RuntimeError):
        return None
    widths = [len(value) if isinstance(value, list) else 1 for value in record.values()]
    numbers = np.frombuffer(flat)
    if len(numbers) != result_count * sum(widths):
        return None
    table, start = numbers.reshape(result_count, -1), 0
    columns: dict[str, Floats] = {}
    for key, width in zip(record, widths, strict=True):
        columns[key], start = table[:, start : start + width], start + width
    ids = np.concatenate([columns["image_id"], columns["category_id"]])
    return columns if all_usable(ids) and (ids == np.floor(ids)).all() else None
