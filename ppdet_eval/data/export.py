"""Predictions and labels as files. Every number reads back exactly."""

import csv
import io
from collections.abc import Mapping

import msgspec
import numpy as np

from ppdet_eval.arrays import Floats, run_slices, stable_order
from ppdet_eval.boxes import Detections
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.data.image_index import ImageRecord
from ppdet_eval.data.labels.coco import CocoAnnotation, CocoCategory, CocoImage, CocoLabels
from ppdet_eval.data.labels.records import CocoIds
from ppdet_eval.data.predictions.coco import CocoResult
from ppdet_eval.data.predictions.text import class_file_name


def infer_json(names: list[str], detections: Detections) -> bytes:
    """One line for each of `names`, which `detections.image` indexes. Rows keep their order."""
    found = detections[stable_order(detections.image)]
    lines = []
    for name, rows in zip(
        names, run_slices(np.bincount(found.image, minlength=len(names))), strict=True
    ):
        columns = (
            found.label[rows].tolist(),
            found.score[rows].tolist(),
            *found.box[rows].T.tolist(),
        )
        lines.append(msgspec.json.encode([name, list(zip(*columns, strict=True))]))
    return b"[\n%b\n]\n" % b",\n".join(lines)


def text_files(dataset: Dataset, detections: Detections) -> dict[str, bytes]:
    """The bytes of one file for each class, by file name."""
    files = {}
    for label, name in enumerate(dataset.classes):
        found, text = detections[detections.label == label], io.StringIO()
        images = [dataset.names[image] for image in found.image.tolist()]
        rows = zip(images, found.score.tolist(), *found.box.T.tolist(), strict=True)
        csv.writer(text, delimiter=" ", lineterminator="\n").writerows(rows)
        files[class_file_name(label, name)] = text.getvalue().encode()
    return files


def coco_files(dataset: Dataset, detections: Detections) -> dict[str, bytes]:
    """Results, and the labels whose ids they share, by file name."""
    given, records = dataset.image_index.labels, dataset.image_index.records
    ids = given.coco_ids or CocoIds([], [], [])
    image_ids = _ids(
        [each.path for each in records], dict(zip(given.paths, ids.image_ids, strict=False))
    )
    class_ids = list(
        map(int, _ids(dataset.classes, dict(zip(given.classes, ids.category_ids, strict=False))))
    )
    file_names = given.coco_file_names
    truth = dataset.truth
    labels = CocoLabels(
        images=[
            CocoImage(
                image_id,
                file_names.get(record.path) or _file_name(record),
                round(width),
                round(height),
            )
            for image_id, record, (width, height) in zip(
                image_ids, records, dataset.sizes.tolist(), strict=True
            )
        ],
        categories=[CocoCategory(*pair) for pair in zip(class_ids, dataset.classes, strict=True)],
        annotations=[
            CocoAnnotation(
                id=row + 1,
                image_id=image_ids[truth.image[row]],
                category_id=class_ids[truth.label[row]],
                bbox=box,
                area=float(truth.object_area[row]),
                iscrowd=int(truth.difficult[row]),
            )
            for row, box in enumerate(_xywh(truth.box))
        ],
    )
    columns = detections.image.tolist(), detections.label.tolist(), detections.score.tolist()
    results = [
        CocoResult(image_ids[image], class_ids[label], box, score)
        for image, label, score, box in zip(*columns, _xywh(detections.box), strict=True)
    ]
    return {
        "labels.json": msgspec.json.encode(labels),
        "results.json": msgspec.json.encode(results),
    }


def _ids(names: list[str], given: Mapping[str, int | str]) -> list[int | str]:
    """The ids that the labels gave, and the next free numbers for the other names."""
    id_of = dict(given)
    new = (name for name in names if name not in id_of)
    first_free = max((each for each in given.values() if isinstance(each, int)), default=0) + 1
    id_of |= {name: each for each, name in enumerate(new, first_free)}
    return [id_of[name] for name in names]


def _file_name(record: ImageRecord) -> str:
    """The image's file, relative to dataset.images."""
    return f"{record.path}.{record.file.rpartition('.')[2] if record.file else 'jpg'}"


def _xywh(boxes: Floats) -> list[tuple[float, float, float, float]]:
    return list(map(tuple, np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()))
