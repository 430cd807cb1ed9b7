"""COCO JSON labels: one file that lists the images, the categories and the boxes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec
import numpy as np

from ppdet_eval.arrays import Floats
from ppdet_eval.boxes import GroundTruth, is_usable, xywh_to_corners
from ppdet_eval.data.image_paths import image_path
from ppdet_eval.data.json_files import parse_json, read_json_bytes
from ppdet_eval.data.labels.records import CocoIds, Labels
from ppdet_eval.errors import Problems, count_of
from ppdet_eval.files import digest_of

Xywh = tuple[float, float, float, float]
PARENT_MARK = " (parent)"


class CocoImage(msgspec.Struct, gc=False, omit_defaults=True):
    id: int | str
    file_name: str = ""
    width: float | None = None
    height: float | None = None


class CocoCategory(msgspec.Struct, omit_defaults=True):
    id: int
    name: str | int
    supercategory: object = None


class CocoAnnotation(msgspec.Struct, gc=False, kw_only=True):
    id: int | str | None = None
    image_id: int | str
    category_id: int
    bbox: Xywh
    area: float | None = None
    iscrowd: int | bool | None = 0


class CocoLabels(msgspec.Struct, kw_only=True):
    info: object = {}
    images: list[CocoImage]
    categories: list[CocoCategory]
    annotations: list[CocoAnnotation]


def category_names(categories: list[CocoCategory]) -> list[str]:
    """The names in the file's order, which PaddleDetection and PaddleX train in.

    Roboflow starts with an empty parent, which may have the name of a class. It keeps its slot.
    """
    names = [str(category.name).strip() for category in categories]
    for category, name in zip(categories[1:], names[1:], strict=True):
        is_its_child = category.supercategory == categories[0].name
        if name == names[0] and (is_its_child or categories[0].id == 0):
            names[0] += PARENT_MARK
    return names


def xywh_array(bboxes: Sequence[Xywh]) -> Floats:
    """[N, 4] of x, y, width and height."""
    return np.fromiter(chain.from_iterable(bboxes), float, 4 * len(bboxes)).reshape(-1, 4)


def read_coco(file: str, problems: Problems) -> Labels:
    data = read_json_bytes(file)
    content = parse_json(data, CocoLabels, file, "COCO labels, or else a folder of label files")
    # pycocotools breaks ties between equal scores by image id.
    images = sorted(content.images, key=lambda image: (isinstance(image.id, str), image.id))
    paths = [image_path(image.file_name) or str(image.id) for image in images]
    classes = category_names(content.categories)
    ids = CocoIds(
        image_ids=[image.id for image in images],
        file_names=[image.file_name for image in images],
        category_ids=[category.id for category in content.categories],
    )
    identities: dict[str, Sequence[object]] = {
        "image name": paths,
        "image id": list(map(str, ids.image_ids)),
        "category name": classes,
        "category id": ids.category_ids,
    }
    for kind, values in identities.items():
        for value, count in Counter(values).items():
            if count > 1:
                problems.add(f"{file}: the {kind} {value!r} occurs {count} times. Keep one.")

    truth = _truth_of(content.annotations, ids, file, problems)
    if classes and classes[0].endswith(PARENT_MARK) and (truth.label == 0).any():
        name = classes[0].removesuffix(PARENT_MARK)
        problems.add(f"{file}: two categories with boxes are named {name!r}. Keep one.")
    sizes_wh = np.array([(each.width or 0, each.height or 0) for each in images], float)
    sizes_wh = sizes_wh.reshape(-1, 2)
    is_known = ((sizes_wh > 0) & is_usable(sizes_wh)).all(axis=1, keepdims=True)
    return Labels(
        paths=paths,
        files=[file] * len(paths),
        sizes_wh=np.where(is_known, sizes_wh, 0),
        classes=classes,
        truth=truth,
        digest=digest_of(data),
        notes=tuple(_notes_on_ids(content.annotations, file)),
        class_file=file,
        coco_ids=ids,
    )


def _truth_of(
    annotations: list[CocoAnnotation], ids: CocoIds, file: str, problems: Problems
) -> GroundTruth:
    image_index = {image_id: index for index, image_id in enumerate(ids.image_ids)}
    class_index = {category_id: index for index, category_id in enumerate(ids.category_ids)}
    image = np.array([image_index.get(each.image_id, -1) for each in annotations], int)
    label = np.array([class_index.get(each.category_id, -1) for each in annotations], int)
    crowd = np.array([bool(each.iscrowd) for each in annotations], bool)
    stated_area = np.array([-1 if each.area is None else each.area for each in annotations], float)
    xywh = xywh_array([each.bbox for each in annotations])

    is_finite = is_usable(xywh).all(axis=1) & is_usable(stated_area)
    faults = {
        "an image_id that is not among the images": image < 0,
        "a category_id that is not among the categories": label < 0,
        "a number that is not finite": ~is_finite,
    }
    for fault, rows_at_fault in faults.items():
        for row in np.flatnonzero(rows_at_fault):
            problems.add(f"{file}: annotations[{row}] has {fault}. Mend it, or remove it.")
    xywh[~is_finite] = 0
    area = np.abs(xywh[:, 2] * xywh[:, 3])
    object_area = np.where(stated_area < 0, area, stated_area)
    truth = GroundTruth(image, label, xywh_to_corners(xywh), area, object_area, crowd, crowd)
    return truth[is_finite & (image >= 0) & (label >= 0)]


def _notes_on_ids(annotations: list[CocoAnnotation], file: str) -> Iterator[str]:
    ids = [each.id for each in annotations if each.id is not None]
    distinct = set(ids)
    if 0 in distinct:
        yield (
            f"{file} has an annotation with the id 0. It counts here, but pycocotools takes a hit "
            "on it for a false alarm, and so gives a lower figure."
        )
    if repeats := len(ids) - len(distinct):
        yield (
            f"{file} repeats the id of an earlier annotation {count_of(repeats, 'time')}. Every "
            "box counts here, but pycocotools keeps one box for each id, and gives another figure."
        )
