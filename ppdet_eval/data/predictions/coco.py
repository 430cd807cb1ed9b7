"""COCO results: a list of scored boxes, alone or as the annotations of a whole COCO object."""

import os
import re
import string
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import simdjson

from ppdet_eval.arrays import Floats, Ints, distinct_values
from ppdet_eval.boxes import Detections, is_usable, xywh_to_corners
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.data.json_files import list_chunks, parse_json
from ppdet_eval.data.labels.coco import (
    PARENT_MARK,
    CocoCategory,
    CocoImage,
    Xywh,
    category_names,
    xywh_array,
)
from ppdet_eval.data.predictions.paddledetection import BY_LIST_NOTE, names_by_list_line
from ppdet_eval.data.predictions.records import ParsedPredictions, all_usable, not_finite
from ppdet_eval.errors import InputError, some_of

_EXPECTED = "COCO results, each with image_id, category_id, bbox and score"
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


class _FileName(NamedTuple):
    """An image that a result names by its file, which is surer than its id."""

    text: str


_ImageKey = int | str | _FileName


class _ResultTable(NamedTuple):
    """Results as columns, before their ids are looked up."""

    images: list[_ImageKey]  # what `detections.image` points at
    detections: Detections  # `label` is still a category id


class _CocoObject(msgspec.Struct):
    annotations: list[CocoResult]
    images: list[CocoImage] = []
    categories: list[CocoCategory] = []


def read_coco_results(data: memoryview, file: str, dataset: Dataset) -> ParsedPredictions:
    """A JSON list of results, whose ids are those of the labels."""
    return _look_up(_read_result_list(data, file), {}, {}, file, dataset)


def read_coco_object(data: memoryview, file: str, dataset: Dataset) -> ParsedPredictions:
    """A COCO object, whose ids are those of its own images and categories where it has them."""
    content = parse_json(data, _CocoObject, file, "predictions, with a score in each annotation")
    table = _table_of_results(content.annotations, file)
    image_names = {str(each.id): each.file_name for each in content.images if each.file_name}
    category_ids = [category.id for category in content.categories]
    class_names = dict(zip(category_ids, category_names(content.categories), strict=True))
    return _look_up(table, image_names, class_names, file, dataset)


def _look_up(
    table: _ResultTable,
    image_names: dict[str, str],
    class_names: dict[int, str],
    file: str,
    dataset: Dataset,
) -> ParsedPredictions:
    labels, keys, detections = dataset.image_index.labels, table.images, table.detections
    category_ids, category = distinct_values(detections.label)
    notes: tuple[str, ...] = ()
    is_paddledetections = os.path.basename(file) == "bbox.json"
    if ids := labels.coco_ids:
        image_names = image_names or dict(zip(map(str, ids.image_ids), labels.paths, strict=True))
        class_names = class_names or dict(zip(ids.category_ids, labels.classes, strict=True))
    elif is_paddledetections and not image_names and any(isinstance(key, int) for key in keys):
        image_names = {str(line): name for line, name in names_by_list_line(dataset).items()}
        notes = (BY_LIST_NOTE,)
    names_its_classes = bool(class_names)
    if not class_names:  # PaddleDetection numbers the classes of VOC data from 0
        from_zero = is_paddledetections and (bool(notes) or 0 in category_ids)
        class_names = dict(enumerate(dataset.classes, 0 if from_zero else 1))

    label = np.array(_labels_of(category_ids, class_names, file, dataset), int)[category]
    detections = replace(detections, label=label)[label >= 0]
    images, detections = _merging_equal(_names_of(keys, image_names, file), detections)
    return ParsedPredictions("coco", images, detections, names_its_classes, notes)


def _names_of(keys: list[_ImageKey], image_names: dict[str, str], file: str) -> list[str]:
    names = [
        key.text if isinstance(key, _FileName) else image_names.get(str(key), key) for key in keys
    ]
    if numbers := [str(name) for name in names if isinstance(name, int)]:
        raise InputError(
            f"{file}: its image ids ({some_of(numbers)}) "
            + ("are not among the images. " if image_names else "mean nothing to these labels. ")
            + "Set dataset.annotations to the COCO file that these results were made for, or for "
            "PaddleDetection's bbox.json on VOC data, set dataset.list to its list."
        )
    return list(map(str, names))


def _merging_equal(names: list[str], detections: Detections) -> tuple[list[str], Detections]:
    """The ids `1` and `"1"` are one image."""
    index_of = {name: index for index, name in enumerate(dict.fromkeys(names))}
    if len(index_of) == len(names):
        return names, detections
    image = np.array([index_of[name] for name in names])[detections.image]
    return list(index_of), replace(detections, image=image)


def _labels_of(
    category_ids: list[int], class_names: dict[int, str], file: str, dataset: Dataset
) -> list[int]:
    """The class of each category; -1 for an empty parent, or one that only_classes leaves out."""
    index = {name: label for label, name in enumerate(dataset.classes)}
    ignores_others = not dataset.scored.all()
    known = {
        each
        for each, name in class_names.items()
        if name in index or ignores_others or name.endswith(PARENT_MARK)
    }
    if unknown := sorted(set(category_ids) - known):
        named = [
            f"{each} ({class_names[each]})" if each in class_names else str(each)
            for each in unknown
        ]
        raise InputError(
            f"{file}: category_id {some_of(named)} is not among the classes, whose "
            f"ids are {some_of(map(str, sorted(known)), 5)}. Are they shifted by one?"
        )
    return [index.get(class_names[each], -1) for each in category_ids]


def _read_result_list(data: memoryview, file: str) -> _ResultTable:
    parser = simdjson.Parser()
    try:
        tables = [_read_chunk(parser, each, file) for each in list_chunks(data, _BETWEEN_RESULTS)]
    except ValueError:  # read as a whole, either the file is fine or the error has the right place
        return _table_of_results(parse_json(data, list[CocoResult], file, _EXPECTED), file)
    index_of: dict[_ImageKey, int] = {}
    parts = []
    for keys, found in tables:
        image = np.array([index_of.setdefault(key, len(index_of)) for key in keys], int)
        parts.append(replace(found, image=image[found.image]))
    return _ResultTable(list(index_of), Detections.join(parts))


def _table_of_results(results: Sequence[CocoResult], file: str) -> _ResultTable:
    index_of: dict[_ImageKey, int] = {}
    keys = (
        _FileName(name) if (name := each.file_name or each.im_file) else each.image_id
        for each in results
    )
    image = np.array([index_of.setdefault(key, len(index_of)) for key in keys], int)
    category = np.array([each.category_id for each in results], int)
    score = np.array([each.score for each in results], float)
    xywh = xywh_array([each.bbox for each in results])
    return _checked_table(list(index_of), image, category, xywh, score, file)


def _read_chunk(parser: simdjson.Parser, chunk: bytes, file: str) -> _ResultTable:
    if not (columns := _plain_columns(parser, chunk)):
        return _table_of_results(parse_json(chunk, list[CocoResult], file, _EXPECTED), file)
    image_ids, image = distinct_values(columns["image_id"][:, 0].astype(int))
    category = columns["category_id"][:, 0].astype(int)
    xywh, score = columns["bbox"].copy(), columns["score"][:, 0].copy()
    return _checked_table([*image_ids], image, category, xywh, score, file)


def _checked_table(
    images: list[_ImageKey], image: Ints, category: Ints, xywh: Floats, score: Floats, file: str
) -> _ResultTable:
    if not (all_usable(xywh) and all_usable(score)):
        keys = [images[index] for index in image[~(is_usable(xywh).all(axis=1) & is_usable(score))]]
        raise not_finite(file, [k.text if isinstance(k, _FileName) else f"image {k}" for k in keys])
    area = xywh[:, 2] * xywh[:, 3]
    return _ResultTable(images, Detections(image, category, xywh_to_corners(xywh), area, score))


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
