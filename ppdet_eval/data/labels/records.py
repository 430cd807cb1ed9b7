"""Labels as their files give them, before they meet the class list and the images."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppdet_eval.arrays import Floats
from ppdet_eval.boxes import GroundTruth, box_area, is_usable
from ppdet_eval.errors import InputError, Problems, count_of, some_of
from ppdet_eval.files import digest_of, read_bytes
from ppdet_eval.limits import MEGABYTE

_READ_AHEAD_BYTES = 256 * MEGABYTE  # if every file were as large as it may be


class ImageLabels(NamedTuple):
    """The labels of one image, as its own file gives them."""

    size_wh: tuple[float, float] = (0, 0)  # of the image; 0 where the file does not say
    class_names: Sequence[str] = ()  # one for each box
    corners: Sequence[float] = ()  # xmin, ymin, xmax and ymax of each box in turn, as written
    difficult: Sequence[bool] = ()  # one for each box
    ignored_shapes: Sequence[str] = ()  # the kind of each shape that has no box, such as a point


@dataclass(frozen=True)
class CocoIds:
    """The ids and file names of a COCO file, in the order of `Labels.paths` and `.classes`."""

    image_ids: list[int | str]
    file_names: list[str]
    category_ids: list[int]


@dataclass(frozen=True)
class Labels:
    """The labels of a whole data set, in any format."""

    paths: list[str]  # of the images, within the data set
    files: list[str]  # the label file of each image
    sizes_wh: Floats  # [images, 2]; 0 where the file does not say
    classes: list[str]  # the names that `truth.label` points at
    truth: GroundTruth  # `image` points at `paths`; the corners are as written, even if swapped
    digest: str
    notes: tuple[str, ...] = ()
    class_file: str | None = None  # the file that gives `classes` their order, if any does
    numbers_its_classes: bool = False  # `classes` are indices, which still need their names
    in_fractions: bool = False  # the boxes are fractions of the image's size
    coco_ids: CocoIds | None = None

    @property
    def coco_file_names(self) -> dict[str, str]:
        """Each image's `file_name`, by its path. It is empty for the other formats."""
        names = self.coco_ids.file_names if self.coco_ids else []
        return dict(zip(self.paths, names, strict=False))

    def where_labelled(self, image: int) -> str:
        """Where one image's labels stand, for messages."""
        file = self.files[image]
        return f"{file} (image {self.paths[image]})" if self.coco_ids else file

    def with_class_names(self, names: list[str], where: str, problems: Problems) -> "Labels":
        """For labels that number their classes: index k becomes `names[k]`."""
        indices = np.array([int(number) for number in self.classes], int)[self.truth.label]
        is_known = indices < len(names)
        if not is_known.all():
            row = int(is_known.argmin())
            problems.add(
                f"{self.files[self.truth.image[row]]}: it has the class index {indices[row]}, but "
                f"{where} names {count_of(len(names), 'class')}, from 0 to {len(names) - 1}. "
                "Is a name missing there, or are the indices shifted by one?"
            )
        truth = replace(self.truth, label=indices)[is_known]
        return replace(self, classes=names, truth=truth, numbers_its_classes=False)


def read_label_files(
    files: dict[str, str],
    parse: Callable[[bytes, str], ImageLabels],
    max_bytes: int,
    problems: Problems,
) -> Labels:
    """Gathers one file for each image. `files` maps the images' paths to their label files.

    `parse` takes a file's bytes and its name. A file that it refuses goes to `problems`, and
    counts as empty.
    """
    label_files, digests, parsed = list(files.values()), [], []
    for file, data in zip(label_files, _contents(label_files, max_bytes), strict=True):
        try:
            if isinstance(data, InputError):
                raise data
            digests.append(hashlib.sha256(data).digest())
            parsed.append(parse(data, file))
        except InputError as error:
            problems.add(str(error))
            parsed.append(ImageLabels())

    names = [name for each in parsed for name in each.class_names]
    class_index = {name: index for index, name in enumerate(dict.fromkeys(names))}
    label = np.array([class_index[name] for name in names], int)
    image = np.repeat(np.arange(len(parsed)), [len(each.class_names) for each in parsed])
    box = np.array([number for each in parsed for number in each.corners], float).reshape(-1, 4)
    difficult = np.array([flag for each in parsed for flag in each.difficult], bool)

    usable = np.asarray(is_usable(box).all(axis=1))
    for index in sorted(set(image[~usable].tolist())):
        problems.add(
            f"{label_files[index]}: a box has a coordinate that is not finite. Mend the box."
        )
    box[~usable] = 0
    area = np.abs(box_area(box))
    truth = GroundTruth(image, label, box, area, area, difficult, crowd=np.zeros(len(box), bool))
    return Labels(
        paths=list(files),
        files=label_files,
        sizes_wh=np.array([each.size_wh for each in parsed], float).reshape(-1, 2),
        classes=list(class_index),
        truth=truth[usable],
        digest=digest_of(*digests),
        notes=_notes_on_shapes([kind for each in parsed for kind in each.ignored_shapes]),
    )


def _contents(files: list[str], max_bytes: int) -> Iterator[bytes | InputError]:
    """Each file's bytes. Parsing is faster when no system call comes between two files."""

    def read(file: str) -> bytes | InputError:
        try:
            return read_bytes(file, max_bytes)
        except InputError as error:
            return error

    count = max(_READ_AHEAD_BYTES // max_bytes, 1)
    for start in range(0, len(files), count):
        yield from [read(file) for file in files[start : start + count]]


def _notes_on_shapes(kinds: list[str]) -> tuple[str, ...]:
    counts = some_of(count_of(count, kind) for kind, count in Counter(kinds).items())
    return (f"Ignored, since such a shape has no box: {counts}.",) if kinds else ()
