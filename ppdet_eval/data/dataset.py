"""A data set, read and checked: its images, its classes and the truth about them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ppdet_eval.arrays import Bools, Floats, Ints
from ppdet_eval.boxes import GroundTruth
from ppdet_eval.config.schema import Config, as_list
from ppdet_eval.data.class_names import read_classes
from ppdet_eval.data.image_index import ImageIndex, index_images
from ppdet_eval.data.labels.coco import PARENT_MARK
from ppdet_eval.data.labels.records import Labels
from ppdet_eval.errors import InputError, Problems, count_of, did_you_mean, some_of

if TYPE_CHECKING:
    from ppdet_eval.data.images import ImageInfo


from ppdet_eval.boxes import has_swapped_corners

_HINTED_CLASSES = 20  # the search for a near name is slow, and only so many problems are shown
_ROUNDING = 0.05  # pixels; fractions with few digits put an edge a hair outside the image


@dataclass(frozen=True)
class Dataset:
    image_index: ImageIndex
    classes: list[str]
    scored: Bools  # [classes]; false for those outside metric.only_classes
    truth: GroundTruth  # in the images' own pixels, with corners in order, and not yet clipped
    written_boxes: Floats  # [boxes, 4]; `truth.box` before swapped corners were put in order
    sizes: Floats  # [images, 2] width and height; 0 where unknown
    images: "dict[str, ImageInfo]"  # by name; empty without dataset.images
    input_files: list[str]  # the paths that a run must never overwrite
    reading_notes: list[str]

    @property
    def names(self) -> list[str]:
        """The images' names. `truth.image` and the rows of `sizes` follow this order."""
        return self.image_index.names

    @cached_property
    def index_of(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @property
    def labels_digest(self) -> str:
        """A SHA-256 that changes with any byte of the label files."""
        return self.image_index.labels.digest

    def label_file_of(self, image: int) -> str:
        """The file that holds the labels of a labelled image, given by its index."""
        return self.image_index.labels.files[self.image_index.label_rows[image]]

    def with_index(self, image_index: ImageIndex) -> "Dataset":
        """The same labels, among more images that have none."""
        grown = replace(self, image_index=image_index, sizes=np.zeros((len(image_index.names), 2)))
        moved = np.array([grown.index_of[name] for name in self.names], int)
        grown.sizes[moved] = self.sizes
        return replace(grown, truth=replace(self.truth, image=moved[self.truth.image]))

    def notes(self) -> Iterator[str]:
        """Which images and labels count. `label_notes` adds what depends on the protocol."""
        yield from self.image_index.notes()
        yield from self.reading_notes


@dataclass(frozen=True)
class _Frames:
    """How the labels lie on the images: turned by EXIF or not, and at which scale."""

    images: "dict[str, ImageInfo]"  # by name, each turned as its labeller saw it
    sizes_wh: Floats  # [images, 2]; the image's own where it was read, else the labels', else 0
    scales_xy: Floats  # [images, 2]; from the labels' pixels to the image's
    note: str | None


def load_dataset(config: Config, needs_images: bool = False) -> Dataset:
    """The data set, or an error with every problem. `needs_images` reads and hashes each image."""
    problems = Problems()
    dataset = survey_dataset(config, problems, needs_images, whole_images=needs_images)
    problems.raise_if_any()
    assert dataset
    return dataset


def require_truth(dataset: Dataset) -> None:
    if not len(dataset.truth):
        raise InputError(
            "The labels hold no box of the scored classes, so there is no mAP to give."
        )


def survey_dataset(
    config: Config,
    problems: Problems,
    needs_images: bool = False,
    whole_images: bool = False,
    guess_classes: bool = False,
) -> Dataset | None:
    """As much of the data set as can be read, with what is wrong added to `problems`."""
    index = None
    with problems.catching():
        index = index_images(config.dataset, needs_images, problems)
    given_classes = _given_classes(config, index.labels if index else None, problems)
    if index is None:
        return None
    labels = index.labels
    if labels.numbers_its_classes and given_classes:
        labels = labels.with_class_names(given_classes, "classes", problems)
    classes = given_classes or (labels.classes if labels.class_file else sorted(labels.classes))
    if not (config.classes or labels.class_file or guess_classes):
        problems.add(
            "classes is not set. List the names in the order of training, or give a "
            f"label_list.txt. The labels hold: {some_of(classes, 20)}."
        )

    rows = np.array(index.label_rows, int)
    image_of_row = np.full(len(labels.paths), -1)
    image_of_row[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    truth = labels.truth[image_of_row[labels.truth.image] >= 0]
    only_classes = as_list(config.metric.only_classes)
    class_of_label, scored = _match_classes(truth, labels, classes, only_classes, problems)
    is_scored = class_of_label[truth.label] >= 0
    ignored = truth.label[~is_scored] if only_classes else np.empty(0, int)
    truth = replace(truth, image=image_of_row[truth.image], label=class_of_label[truth.label])

    images = _inspect(index, whole_images, problems)
    frames = _fit_frames(index, images, config.dataset.size_mismatch, problems)
    if labels.in_fractions and not any(record.file for record in index.records):
        problems.add(
            "YOLO labels are fractions of each image's size, so they need the images. "
            "Add -o dataset.images=FOLDER."
        )
    truth = _scaled(truth[is_scored], frames.sizes_wh if labels.in_fractions else frames.scales_xy)
    return Dataset(
        image_index=index,
        classes=classes,
        scored=scored,
        truth=truth.with_ordered_corners(),
        written_boxes=truth.box,
        sizes=frames.sizes_wh,
        images=frames.images,
        input_files=_input_files(config, index),
        reading_notes=[
            *_notes_on_classes(labels, classes, ignored),
            *labels.notes,
            *as_list(frames.note),
        ],
    )


def _given_classes(config: Config, labels: Labels | None, problems: Problems) -> list[str] | None:
    # A model that was trained on a Roboflow file may list its parent category's name twice.
    if labels and config.classes == [name.removesuffix(PARENT_MARK) for name in labels.classes]:
        return labels.classes
    with problems.catching():
        return read_classes(config.classes) if config.classes else None
    return None


def _match_classes(
    truth: GroundTruth, labels: Labels, classes: list[str], only: list[str], problems: Problems
) -> tuple[Ints, Bools]:
    """The index in `classes` of each of the labels' names, or -1; and which classes are scored."""
    for name in only:
        if name not in classes:
            problems.add(
                f"metric.only_classes: {name!r} is not in classes.{did_you_mean(name, classes)}"
            )
    wanted = {name: index for index, name in enumerate(classes) if not only or name in only}
    class_of_label = np.array([wanted.get(name, -1) for name in labels.classes], int)
    if not only:
        _report_unknown_classes(truth[class_of_label[truth.label] < 0], labels, classes, problems)
    return class_of_label, np.array([name in wanted for name in classes], bool)


def _report_unknown_classes(
    unknown: GroundTruth, labels: Labels, classes: list[str], problems: Problems
) -> None:
    found = np.unique(unknown.label, return_index=True, return_counts=True)
    for number, (label, first, count) in enumerate(zip(*found, strict=True)):
        name = labels.classes[label]
        hint = did_you_mean(name, classes) if number < _HINTED_CLASSES else ""
        garbled = "" if name.isascii() else " If it looks garbled, the file's encoding is why."
        problems.add(
            f"The class {name!r} is not in classes, but labels {count_of(count, 'box')}, "
            f"first in {labels.where_labelled(unknown.image[first])}.{hint}"
            f"{garbled} Mend the name, or set metric.only_classes to ignore other objects."
        )


def _notes_on_classes(labels: Labels, classes: list[str], ignored: Ints) -> Iterator[str]:
    if len(ignored):
        counts = Counter(labels.classes[label] for label in ignored.tolist()).most_common()
        listed = some_of((f"{name} ({count_of(count, 'box')})" for name, count in counts), 5)
        yield f"Ignored, as not in metric.only_classes: {listed}."
    if labels.in_fractions and labels.class_file and labels.classes != classes:
        yield f"The labels' class indices follow {labels.class_file}, which differs from classes."


def _inspect(index: ImageIndex, whole: bool, problems: Problems) -> "dict[str, ImageInfo]":
    if not (files := {record.name: record.file for record in index.records if record.file}):
        return {}
    from ppdet_eval.data.images import inspect_images  # scoring from labels alone needs no Pillow

    return inspect_images(files, problems, whole)


def _scaled(truth: GroundTruth, scales_xy: Floats) -> GroundTruth:
    if (scales_xy == 1).all():
        return truth
    scale = scales_xy[truth.image]
    growth = scale.prod(axis=1)
    return replace(
        truth,
        box=truth.box * np.tile(scale, 2),
        area=truth.area * growth,
        object_area=truth.object_area * growth,
    )


def _input_files(config: Config, index: ImageIndex) -> list[str]:
    settings = [config.classes, config.dataset.list, config.dataset.annotations]
    # A run writes JSON and text files, but no XML.
    label_files = [file for file in dict.fromkeys(index.labels.files) if not file.endswith(".xml")]
    files = [*(record.file for record in index.records), *label_files, index.labels.class_file]
    return [file for file in [*files, *settings] if isinstance(file, str)]


def _fit_frames(
    index: ImageIndex, images: "dict[str, ImageInfo]", on_mismatch: str, problems: Problems
) -> _Frames:
    """Holds the size that the labels state for each image against the image's own."""
    names, rows = index.names, index.label_rows
    stated_sizes_wh = np.vstack([index.labels.sizes_wh, [0, 0]])[rows]  # row -1 has no labels
    sizes_wh, scales_xy = stated_sizes_wh.copy(), np.ones_like(stated_sizes_wh)
    if not images:
        return _Frames({}, sizes_wh, scales_xy, None)
    stated = dict(zip(names, map(tuple, stated_sizes_wh.tolist()), strict=True))
    images, note = _turn_as_labelled(images, stated)
    for at, name in enumerate(names):
        if (image := images.get(name)) is None:
            continue
        sizes_wh[at] = image.size_wh
        if stated[name] in ((0, 0), image.size_wh):
            continue
        if on_mismatch == "rescale":
            scales_xy[at] = np.divide(image.size_wh, stated[name])
        elif on_mismatch == "refuse":
            width, height = stated[name]
            problems.add(
                f"{index.labels.where_labelled(rows[at])}: it gives the size "
                f"{width:g}x{height:g}, but {image.path} is {image.width}x{image.height}. Set "
                "dataset.size_mismatch=rescale if the image was resized after labelling, or "
                "dataset.size_mismatch=keep if only the stated size is wrong."
            )
    return _Frames(images, sizes_wh, scales_xy, note)


def _turn_as_labelled(
    images: "dict[str, ImageInfo]", stated: dict[str, tuple[float, ...]]
) -> "tuple[dict[str, ImageInfo], str | None]":
    """Some labelling tools apply an EXIF orientation and some, such as early labelImg, ignore it.

    A stated size shows which, for a quarter turn. Those images decide for the ones where both
    frames fit, such as an image that is upside down.
    """
    as_stored = {
        name: each.as_stored() for name, each in images.items() if each.as_stored() != each
    }
    if not as_stored:
        return images, None
    telling = [name for name, stored in as_stored.items() if stored.size_wh != images[name].size_wh]
    ignoring = {name for name in telling if stated[name] == as_stored[name].size_wh}
    applying = {name for name in telling if stated[name] == images[name].size_wh}
    undecided = [name for name in as_stored if name not in ignoring and name not in applying]
    labeller_ignored_it = len(ignoring) > len(applying)
    unturned = ignoring.union(undecided if labeller_ignored_it else ())

    uses = {"applied to": len(as_stored) - len(unturned), "ignored for": len(unturned)}
    used = " and ".join(f"{use} {count_of(count, 'image')}" for use, count in uses.items() if count)
    if not undecided:
        reason = ", as the sizes in the labels show"
    elif ignoring or applying:
        reason = (
            f". Both frames fit {some_of(undecided)}, so the other images decided: their labels "
            f"ignore it in {len(ignoring):,} and apply it in {len(applying):,}"
        )
    else:
        reason = f" ({some_of(undecided)}), as OpenCV does. The labels do not show otherwise"
    turned = images | {name: as_stored[name] for name in unturned}
    return turned, f"EXIF rotation was {used}{reason}."


@dataclass(frozen=True)
class BoxFaults:
    """Each is [boxes], in the order of `dataset.truth`."""

    swapped: Bools  # its corners were put in order; under COCO, its width or height was negative
    past_image: Bools
    without_size: Bools  # it has no width or no height


def find_box_faults(dataset: Dataset) -> BoxFaults:
    box = dataset.truth.box
    size_wh = dataset.sizes[dataset.truth.image]
    is_past = (box[:, :2] < -_ROUNDING) | (box[:, 2:] > size_wh + _ROUNDING)
    return BoxFaults(
        swapped=has_swapped_corners(dataset.written_boxes),
        past_image=_along_either_axis(is_past & (size_wh > 0)),
        without_size=_along_either_axis(box[:, 2:] == box[:, :2]),
    )


def _along_either_axis(xy: Bools) -> Bools:
    return np.logical_or(xy[:, 0], xy[:, 1])
