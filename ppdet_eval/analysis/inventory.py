"""A data set's inventory, and the notes on its faulty boxes and small objects."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np

from ppdet_eval.arrays import Bools, Floats, Ints
from ppdet_eval.boxes import box_area, intersection_area, share_of
from ppdet_eval.data.dataset import Dataset, find_box_faults
from ppdet_eval.errors import count_of, some_of
from ppdet_eval.metrics.matching import is_of_size
from ppdet_eval.metrics.protocols import PROTOCOLS, SIZES, Protocol

_DUPLICATE_IOU = 0.9
_NEIGHBOURS = 12

# An object's side is the square root of its area. These are in the pixels of the model's input.
_TOO_SMALL_SIDE = 16
_COMFORTABLE_SIDE = 40
_SMALL_SHARE = 0.25  # of the mAP
_MIN_ENLARGEMENT = 1.5  # that is worth the passes of tiles
_TILE_STEP = 32  # pixels


class ClassInventory(msgspec.Struct, frozen=True):
    name: str
    images: int
    boxes: int
    difficult: int
    sizes: dict[str, int]
    median_box: tuple[float, float] | None  # width, height


class DuplicateBox(msgspec.Struct, frozen=True):
    image: str
    classes: tuple[str, str]
    box: list[float]


class MendedBox(msgspec.Struct, frozen=True):
    file: str
    image: str
    class_name: str
    box: list[float]  # the corners in pixels, as written
    fault: str


class Inventory(msgspec.Struct, frozen=True):
    images: int
    boxes: int
    most_boxes_in_an_image: int
    empty_boxes: int  # without width or height inside their image
    classes: list[ClassInventory]
    background_images: list[str]
    duplicate_boxes: list[DuplicateBox]
    duplicate_images: list[list[str]]  # groups with the same bytes
    mended_boxes: list[MendedBox]
    notes: list[str]
    problems: list[str]  # what would stop `test`


def take_inventory(dataset: Dataset, problems: list[str]) -> Inventory:
    """`problems` are those that `survey_dataset` found."""
    truth, protocol = dataset.truth, PROTOCOLS["integral"]
    is_empty = protocol.drops(truth, dataset.sizes)
    per_image = np.bincount(truth.image, minlength=len(dataset.names))
    by_digest = defaultdict(list)
    for name, image in dataset.images.items():
        by_digest[image.digest].append(name)
    return Inventory(
        images=len(dataset.names),
        boxes=len(truth),
        most_boxes_in_an_image=int(per_image.max(initial=0)),
        empty_boxes=int(is_empty.sum()),
        classes=[_of_class(dataset, label) for label in np.flatnonzero(dataset.scored).tolist()],
        background_images=[dataset.names[index] for index in np.flatnonzero(per_image == 0)],
        duplicate_boxes=_duplicate_boxes(dataset),
        duplicate_images=[names for names in by_digest.values() if len(names) > 1],
        mended_boxes=_mended_boxes(dataset, is_empty),
        notes=[*dataset.notes(), *_notes_on_faulty_boxes(dataset, protocol)],
        problems=problems,
    )


def _of_class(dataset: Dataset, label: int) -> ClassInventory:
    truth = dataset.truth[dataset.truth.label == label]
    sides: Floats = truth.box[:, 2:] - truth.box[:, :2]
    # The ranges share their edges. Here a box on an edge counts once, in the larger range.
    size = np.max([is_of_size(truth.object_area, k) * k for k in range(len(SIZES))], axis=0)
    return ClassInventory(
        dataset.classes[label],
        images=len(np.unique(truth.image)),
        boxes=len(truth),
        difficult=int(truth.difficult.sum()),
        sizes={name: int((size == k).sum()) for k, name in enumerate(SIZES) if k},
        median_box=tuple(np.median(sides, axis=0).tolist()) if len(truth) else None,
    )


def _mended_boxes(dataset: Dataset, is_empty: Bools) -> list[MendedBox]:
    truth, faults = dataset.truth, find_box_faults(dataset)
    kinds = {
        "swapped corners or a negative size": faults.swapped,
        "past the image's edge": faults.past_image,
        "no width or height inside the image": is_empty,
    }
    return [
        MendedBox(
            file=dataset.label_file_of(truth.image[row]),
            image=dataset.names[truth.image[row]],
            class_name=dataset.classes[truth.label[row]],
            box=dataset.written_boxes[row].tolist(),
            fault="; ".join(kind for kind, rows in kinds.items() if rows[row]),
        )
        for row in np.flatnonzero(faults.swapped | faults.past_image | is_empty).tolist()
    ]


def _duplicate_boxes(dataset: Dataset) -> list[DuplicateBox]:
    """Each box that nearly coincides with an earlier one, of any class."""
    truth = dataset.truth
    earlier = _earlier_duplicates(truth.image, truth.box)
    return [
        DuplicateBox(
            dataset.names[truth.image[row]],
            (dataset.classes[truth.label[earlier[row]]], dataset.classes[truth.label[row]]),
            truth.box[row].tolist(),
        )
        for row in np.flatnonzero(earlier >= 0)
    ]


def _earlier_duplicates(image: Ints, boxes: Floats) -> Ints:
    """For each box, the row of an earlier one in its image that it duplicates, or -1.

    Only the boxes with the nearest corners are compared, so a crowded image costs no more for each
    box than any other. In a heap of more copies than `_NEIGHBOURS`, a few may go unlisted.
    """
    if not len(boxes):
        return np.empty(0, int)
    from scipy.spatial import KDTree

    far_apart = 10 * (np.ptp(boxes) + 1)
    points, first, point_of = np.unique(
        np.column_stack([image * far_apart, boxes]), axis=0, return_index=True, return_inverse=True
    )
    _, nearest = KDTree(points).query(points, k=[*range(1, min(_NEIGHBOURS, len(points)) + 1)])
    rows, earlier, best_iou = np.arange(len(boxes)), np.full(len(boxes), -1), np.zeros(len(boxes))
    areas = box_area(boxes, pixel_offset=1)
    for other in first[nearest][point_of.ravel()].T:
        shared = intersection_area(boxes, boxes[other], pixel_offset=1)
        iou = share_of(shared, areas + areas[other] - shared)
        is_better = (other < rows) & (image[other] == image) & (iou > best_iou)
        earlier[is_better], best_iou[is_better] = other[is_better], iou[is_better]
    return np.where(best_iou >= _DUPLICATE_IOU, earlier, -1)


def label_notes(dataset: Dataset, protocol: Protocol) -> Iterator[str]:
    """Whole sentences: which images and boxes count, and which boxes were mended."""
    yield from dataset.notes()
    yield from _notes_on_faulty_boxes(dataset, protocol)
    if (difficult := int(dataset.truth.difficult.sum())) and protocol.honours_difficult:
        yield f"Marked difficult or crowd, so neither hit nor missed: {count_of(difficult, 'box')}."


def _notes_on_faulty_boxes(dataset: Dataset, protocol: Protocol) -> Iterator[str]:
    faults = find_box_faults(dataset)

    def boxes(rows: Bools) -> str:
        images = dict.fromkeys(dataset.truth.image[rows].tolist())
        return (
            f"{count_of(int(rows.sum()), 'box')} (in {some_of(dataset.names[k] for k in images)})"
        )

    if faults.swapped.any():
        treatment = "drops" if protocol.drops_empty_truth else "never matches"
        yield (
            f"Put in order, for swapped corners or a negative size: {boxes(faults.swapped)}. "
            f"{protocol.reference_tool} {treatment} such a box, so its figure can differ."
        )
    is_dropped = protocol.drops(dataset.truth, dataset.sizes)
    if (past_image := faults.past_image & ~is_dropped).any():
        treatment = "Clipped, for" if protocol.clips_truth else "Scored as written, despite"
        yield f"{treatment} reaching past the image's edge: {boxes(past_image)}."
    if is_dropped.any():
        yield f"Dropped for having no width or height inside the image: {boxes(is_dropped)}."
    elif faults.without_size.any():
        yield (
            "Counted, though a box without width or height is all but sure to be missed: "
            f"{boxes(faults.without_size)}."
        )


def small_objects_note(dataset: Dataset, input_hw: tuple[int, int]) -> str | None:
    """What to tell a user whose labels call for tiles. `input_hw` is the model's input size."""
    if (tile_hw := suggested_tile(dataset, input_hw)) is None:
        return None
    _, side = _small_sides(dataset, input_hw)
    return (
        f"The objects look too small for an input of {input_hw[0]}x{input_hw[1]}: a quarter of the "
        f"mAP rests on ones that shrink to {side:.0f} pixels across or less. Unless the model was "
        f"trained on such, try tiles: -o slice.size=[{tile_hw[0]},{tile_hw[1]}]"
    )


def suggested_tile(dataset: Dataset, input_hw: tuple[int, int]) -> tuple[int, int] | None:
    """A `slice.size`, as (height, width) in the images' own pixels; None if none would help."""
    own_side, input_side = _small_sides(dataset, input_hw)
    if not 0 < input_side < _TOO_SMALL_SIDE:
        return None
    # A tile is never smaller than the input, since enlarging it would add no detail.
    shrink = max(own_side / _COMFORTABLE_SIDE, 1)
    if own_side / shrink < _MIN_ENLARGEMENT * input_side:
        return None
    height, width = (max(round(side * shrink / _TILE_STEP), 1) * _TILE_STEP for side in input_hw)
    return height, width


def _small_sides(dataset: Dataset, input_hw: tuple[int, int]) -> tuple[float, float]:
    """The side of a small object in its image, and in the input; 0 if no image's size is known."""
    truth = dataset.truth
    image_area, area = dataset.sizes.prod(axis=1)[truth.image], box_area(truth.box)
    known = (image_area > 0) & (area > 0) & ~truth.difficult
    if not known.any():
        return 0, 0
    label = truth.label[known]
    weights = 1 / np.bincount(label)[label]  # every class counts the same, as in the mAP

    def small_side(areas: Floats) -> float:
        order = np.argsort(areas)
        place = np.searchsorted(np.cumsum(weights[order]), _SMALL_SHARE * weights.sum())
        return float(np.sqrt(areas[order[place]]))

    area_in_input = area[known] / image_area[known] * input_hw[0] * input_hw[1]
    return small_side(area[known]), small_side(area_in_input)
