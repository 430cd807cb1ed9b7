"""PaddleDetection's `bbox.json` on VOC data, which names no image: the list's order does."""

import msgspec
import numpy as np

from ppdet_eval.arrays import Floats
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.data.json_files import parse_json
from ppdet_eval.data.predictions.records import ParsedPredictions, checked_detections
from ppdet_eval.errors import InputError, count_of

BY_LIST_NOTE = (
    "This file names no image, so they were taken in the order of dataset.list. That holds only if "
    "PaddleDetection's tools/eval.py wrote it from the same list."
)
_EXPECTED = "PaddleDetection's bbox.json, with a list of bbox, score and label for each batch"


class _Batches(msgspec.Struct):
    bbox: list[list[tuple[float, float, float, float]]]
    score: list[list[float]]
    label: list[list[float]]


def names_by_list_line(dataset: Dataset) -> dict[int, str]:
    """Each image's name, by its place in dataset.list. It is empty without a list."""
    records = dataset.image_index.records
    return {each.list_line: each.name for each in records if each.list_line is not None}


def read_batches(data: memoryview, file: str, dataset: Dataset) -> ParsedPredictions:
    """The file that PaddleDetection's VOC metric writes. Each batch must be one image."""
    batches = parse_json(data, _Batches, file, _EXPECTED)
    lengths = [list(map(len, column)) for column in (batches.label, batches.score, batches.bbox)]
    if any(each != lengths[0] for each in lengths):
        raise InputError(f"{file}: its bbox, score and label differ in length. Write it again.")
    images = _images_in_order(dataset, len(batches.bbox), file)
    tables: list[Floats] = []
    for labels, scores, boxes in zip(batches.label, batches.score, batches.bbox, strict=True):
        rows = np.column_stack([labels, scores, np.reshape(boxes, (-1, 4))])
        tables.append(rows[rows[:, 0] != -1])  # that class is padding
    detections = checked_detections(images, tables, len(dataset.classes), file)
    return ParsedPredictions("batches", images, detections, notes=(BY_LIST_NOTE,))


def _images_in_order(dataset: Dataset, batch_count: int, file: str) -> list[str]:
    """PaddleDetection leaves out the images without objects, or with allow_empty puts them last."""
    index = dataset.image_index
    labelled = set(index.labels.truth.image.tolist())
    rows = dict(zip(index.names, index.label_rows, strict=True))
    listed = [name for _, name in sorted(names_by_list_line(dataset).items())]
    with_objects = [name for name in listed if rows[name] in labelled]
    in_order = with_objects + [name for name in listed if rows[name] not in labelled]
    if not listed:
        raise InputError(
            f"{file}: it names no image. Set dataset.list to the list that it was made from."
        )
    if batch_count not in (len(with_objects), len(in_order)):
        raise InputError(
            f"{file}: it has {batch_count:,} batches for {count_of(len(listed), 'image')}, and "
            "does not say which rows belong to which image. Run PaddleDetection's tools/eval.py "
            "again with -o EvalReader.batch_size=1."
        )
    return in_order[:batch_count]
