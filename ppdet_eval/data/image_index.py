"""Which images count, and the one place where labels of any format are joined to them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property

import msgspec
import numpy as np

from ppdet_eval.config.schema import DatasetSettings
from ppdet_eval.data.dataset_files import DatasetFiles, find_dataset_files
from ppdet_eval.data.image_paths import (
    image_names,
    only_file,
    pair_paths,
    refuse_lookalikes,
    stem_of,
)
from ppdet_eval.data.labels.records import Labels
from ppdet_eval.errors import InputError, Problems, count_of, some_of
from ppdet_eval.files import natural_key


class LeftOut(Enum):
    """Why an image does not count. Each value completes "Left out, ..."."""

    UNLISTED = "as not in dataset.list"
    NOT_IN_COCO = "as the COCO file does not list them (dataset.unlabelled=count adds them)"
    UNLABELLED = "for want of a label file (dataset.unlabelled=skip)"
    EMPTY = "for holding no objects (dataset.skip_empty)"
    PAST_FIRST = "as past dataset.first"


class ImageRecord(msgspec.Struct, gc=False):
    """One image that counts, and where its pixels and its labels are."""

    path: str  # within the data set, which is its identity
    name: str = ""
    file: str | None = None  # of its pixels
    label_path: str | None = None  # what the labels call it; None if they do not have it
    list_line: int | None = None  # its place in dataset.list, from 0
    is_given_background: bool = False  # it is in dataset.backgrounds


@dataclass(frozen=True)
class ImageIndex:
    """The images that count, joined to their labels, and those that were left out."""

    records: list[ImageRecord]  # in the order that breaks ties between equal scores
    labels: Labels
    left_out: dict[str, LeftOut] = field(default_factory=dict)  # by path

    @cached_property
    def names(self) -> list[str]:
        return [record.name for record in self.records]

    @cached_property
    def rows_by_path(self) -> dict[str, int]:
        return {record.path: row for row, record in enumerate(self.records)}

    @cached_property
    def stems(self) -> set[str]:
        """The stem of every image that is known, whether it counts or not."""
        return set(map(stem_of, [*self.rows_by_path, *self.left_out]))

    @cached_property
    def label_rows(self) -> list[int]:
        """For each image, its index in `labels`, or -1."""
        row_of: dict[str | None, int] = {path: row for row, path in enumerate(self.labels.paths)}
        return [row_of.get(record.label_path, -1) for record in self.records]

    @property
    def unlabelled(self) -> list[str]:
        """The names of the images that count as backgrounds for want of labels."""
        return [each.name for each in self.records if _is_unlabelled(each)]

    def with_unlabelled(self, paths: list[str], settings: DatasetSettings) -> "ImageIndex":
        """With further images that have no labels: counted, left out or refused."""
        if reason := _reason_to_leave_out(settings, is_coco=bool(self.labels.coco_ids)):
            return replace(self, left_out=self.left_out | dict.fromkeys(paths, reason))
        names = image_names([*paths, *(record.path for record in self.records)])
        records = [*self.records, *map(ImageRecord, paths, names)]
        _refuse_mostly_unlabelled(records, settings)
        return replace(
            self, records=_in_order(records, self.labels if self.labels.coco_ids else None)
        )

    def notes(self) -> Iterator[str]:
        if unlabelled := self.unlabelled:
            yield (
                "Counted as background, for want of a label file: "
                f"{count_of(len(unlabelled), 'image')} ({some_of(unlabelled)})."
            )
        for reason in LeftOut:
            paths = [path for path, its_reason in self.left_out.items() if its_reason is reason]
            if paths and reason is not LeftOut.UNLISTED:
                images = count_of(len(paths), "image")
                yield f"Left out, {reason.value}: {images} ({some_of(paths)})."


def index_images(settings: DatasetSettings, needs_images: bool, problems: Problems) -> ImageIndex:
    found = find_dataset_files(settings, needs_images, problems)
    records, left_out = _join(found, settings, problems)
    if settings.unlabelled == "skip":
        left_out |= {each.path: LeftOut.UNLABELLED for each in records if _is_unlabelled(each)}
        records = [each for each in records if not _is_unlabelled(each)]
    for record, name in zip(records, image_names([r.path for r in records]), strict=True):
        record.name = name
    records = _in_order(records, found.coco)
    with problems.catching():
        _refuse_mostly_unlabelled(records, settings)

    if isinstance(found.labels, Labels):
        labels = found.labels
    else:
        label_files = found.labels.files
        paths = [each.label_path for each in records if each.label_path is not None]
        files = {path: only_file(label_files[path], problems) for path in paths}
        labels = found.labels.format.read(files, problems)
        labels = replace(labels, notes=found.labels.notes + labels.notes)
    index = _narrowed(ImageIndex(records, labels, left_out), settings)
    if found.images:
        _report_missing_images(index, settings, problems)
    if found.backgrounds:
        _report_backgrounds_with_objects(index, problems)
    return index


def _join(
    found: DatasetFiles, settings: DatasetSettings, problems: Problems
) -> tuple[list[ImageRecord], dict[str, LeftOut]]:
    """The list says which images count; without one, the labels and the image folder do."""
    label_paths, coco = found.label_paths, found.coco
    where = str(settings.list or settings.annotations)
    paths = found.listed or list(dict.fromkeys(label_paths))
    image_of = pair_paths(paths, found.images, where)
    label_of = pair_paths(paths, label_paths, where)
    if (found.listed and not label_of) or (found.images and not found.listed and not image_of):
        raise InputError(
            f"The labels ({some_of(sorted(label_paths))}) match none of the images in "
            f"{settings.list or settings.images} "
            f"({some_of(sorted(found.listed or found.images))}). They pair by name."
        )
    unknown = [path for path in paths if path not in label_of and path not in image_of]
    refuse_lookalikes(unknown, label_paths, where)

    file_names = coco.coco_file_names if coco else {}
    records = []
    for line, written in enumerate(paths):
        label_path, image = label_of.get(written), image_of.get(written)
        # A COCO file states the path. Otherwise the image's own place is the surest.
        path = (label_path if coco else None) or image or label_path or written
        record = ImageRecord(path, label_path=label_path, list_line=line if found.listed else None)
        if image is not None:
            record.file = _image_file(found.images[image], file_names.get(path, ""), problems)
        records.append(record)

    left_out = dict.fromkeys({*label_paths} - {*label_of.values()}, LeftOut.UNLISTED)
    paired = set(image_of.values())
    spare = [] if found.listed else [path for path in found.images if path not in paired]
    if coco and settings.unlabelled != "count":
        left_out |= dict.fromkeys(spare, LeftOut.NOT_IN_COCO)
    else:
        records += [ImageRecord(p, file=only_file(found.images[p], problems)) for p in spare]
    records += _join_backgrounds(records, found, left_out, problems)
    counted = {record.path for record in records}
    return records, {path: reason for path, reason in left_out.items() if path not in counted}


def _image_file(files: list[str], coco_file_name: str, problems: Problems) -> str:
    """Between `a.jpg` and `a.png`, only a COCO file can choose."""
    if len(files) > 1 and (suffix := os.path.splitext(coco_file_name)[1]):
        files = [file for file in files if file.endswith(suffix)] or files
    return only_file(files, problems)


def _join_backgrounds(
    records: list[ImageRecord],
    found: DatasetFiles,
    left_out: dict[str, LeftOut],
    problems: Problems,
) -> list[ImageRecord]:
    """Marks the `records` that are in dataset.backgrounds, and returns records for the rest."""
    if not found.backgrounds:
        return []
    known = {record.path: record for record in records}
    partner = pair_paths(found.backgrounds, [*known, *left_out], "dataset.backgrounds")
    added = []
    for path, files in found.backgrounds.items():
        file, same = only_file(files, problems), partner.get(path, path)
        if same not in known:
            is_labelled = left_out.get(same) is LeftOut.UNLISTED
            added.append(ImageRecord(same, label_path=same if is_labelled else None))
        record = known.get(same) or added[-1]
        if record.file and os.path.realpath(record.file) != os.path.realpath(file):
            only_file([record.file, file], problems)
        record.file, record.is_given_background = file, True
    return added


def _is_unlabelled(record: ImageRecord) -> bool:
    return record.label_path is None and not record.is_given_background


def _reason_to_leave_out(settings: DatasetSettings, is_coco: bool) -> LeftOut | None:
    """Why an image that only predictions name does not count, or None if it does."""
    if is_coco and settings.unlabelled != "count":
        return LeftOut.NOT_IN_COCO
    return LeftOut.UNLABELLED if settings.unlabelled == "skip" else None


def _refuse_mostly_unlabelled(records: list[ImageRecord], settings: DatasetSettings) -> None:
    unlabelled = sorted((each.name for each in records if _is_unlabelled(each)), key=natural_key)
    total = sum(not each.is_given_background for each in records)
    if settings.unlabelled == "auto" and 2 * len(unlabelled) > total:
        raise InputError(
            f"{len(unlabelled):,} of {count_of(total, 'image')} have no label file "
            f"({some_of(unlabelled)}). Check that the names match. Then set "
            "dataset.unlabelled=skip to leave them out, or dataset.unlabelled=count if they "
            "hold no objects."
        )


def _in_order(records: list[ImageRecord], coco: Labels | None) -> list[ImageRecord]:
    """In natural order of names, but a COCO file's images come first and in its order of ids."""
    row_of: dict[str | None, int] = {
        path: row for row, path in enumerate(coco.paths if coco else [])
    }
    in_coco = [each for each in records if each.label_path in row_of]
    others = [each for each in records if each.label_path not in row_of]
    in_coco.sort(key=lambda each: row_of[each.label_path])
    return in_coco + sorted(others, key=lambda each: natural_key(each.name))


def _narrowed(index: ImageIndex, settings: DatasetSettings) -> ImageIndex:
    """Without the images that dataset.skip_empty and dataset.first leave out."""
    left_out: dict[str, LeftOut] = {}
    if settings.skip_empty:
        truth = index.labels.truth
        with_objects = set(truth.image[~truth.crowd].tolist())
        for record, row in zip(index.records, index.label_rows, strict=True):
            if row not in with_objects and not record.is_given_background:
                left_out[record.path] = LeftOut.EMPTY
    if settings.first and not settings.list:  # a list was cut as it was read
        rest = [r.path for r in index.records if not (r.path in left_out or r.is_given_background)]
        left_out |= dict.fromkeys(rest[settings.first :], LeftOut.PAST_FIRST)
    if not left_out:
        return index
    records = [record for record in index.records if record.path not in left_out]
    return ImageIndex(records, index.labels, index.left_out | left_out)


def _report_missing_images(
    index: ImageIndex, settings: DatasetSettings, problems: Problems
) -> None:
    for record, row in zip(index.records, index.label_rows, strict=True):
        if record.file is None:
            problems.add(
                f"{settings.list or index.labels.files[row]}: the image {record.path!r} is not in "
                f"{settings.images or 'any pair'}. Add it, or name the images to use in a "
                "dataset.list."
            )


def _report_backgrounds_with_objects(index: ImageIndex, problems: Problems) -> None:
    box_counts = np.bincount(index.labels.truth.image, minlength=len(index.labels.paths))
    for record, row in zip(index.records, index.label_rows, strict=True):
        if record.is_given_background and row >= 0 and box_counts[row]:
            problems.add(
                f"{index.labels.where_labelled(row)} has objects, but its image is in "
                "dataset.backgrounds. Move the image, or rename it."
            )
