"""Where the `dataset` settings point: the list of images, the label files and the image files."""

import os
import re
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import NamedTuple

from ppdet_eval.config.schema import Config, DatasetSettings
from ppdet_eval.data.image_paths import (
    IMAGE_SUFFIXES,
    FilesByPath,
    by_path,
    common_folder,
    find_images,
    image_names,
    image_path,
    only_file,
    stem_of,
)
from ppdet_eval.data.images import ImageInfo, inspect_images
from ppdet_eval.data.labels.formats import LabelFiles, find_labels
from ppdet_eval.data.labels.records import Labels
from ppdet_eval.errors import InputError, Problems
from ppdet_eval.files import list_folder, natural_key, read_lines

_ANY_IMAGE_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_PAIR = re.compile(rf"""(.+?(?:{_ANY_IMAGE_SUFFIX}))"?[\s,;]+"?(.+\.xml)""", re.IGNORECASE)
_FLAGS = ("-1", "0", "1")
_SEPARATORS = ' \t,;"\xa0\u3000'


@dataclass(frozen=True)
class DatasetFiles:
    """A data set's files, not yet paired: each field has its own paths for the images."""

    listed: list[str]  # the paths in dataset.list, in its order; empty without one
    labels: LabelFiles | Labels  # a COCO file is read at once, since it lists the images
    images: FilesByPath
    backgrounds: FilesByPath

    @property
    def coco(self) -> Labels | None:
        return self.labels if isinstance(self.labels, Labels) else None

    @property
    def label_paths(self) -> list[str]:
        return self.labels.paths if isinstance(self.labels, Labels) else list(self.labels.files)


class _ListEntry(NamedTuple):
    path: str  # the image's, as the list writes it
    path_with_flag: str | None = None  # what it is if the line's last number is part of the name
    image_file: str | None = None  # these two only in a list of pairs
    xml_file: str | None = None

    def path_among(self, stems: Container[str]) -> str:
        """The known `stems` tell a name that ends in ' 1' from a name with a VOC flag after it."""
        whole = self.path_with_flag
        return whole if whole and whole.rpartition("/")[2] in stems else self.path


def find_dataset_files(
    settings: DatasetSettings, needs_images: bool, problems: Problems
) -> DatasetFiles:
    """Raises if a setting points at nothing. Faults within a COCO file go to `problems`."""
    absent = Problems()
    entries: list[_ListEntry] = []
    labels: LabelFiles | Labels = LabelFiles()
    images: FilesByPath = {}
    backgrounds: FilesByPath = {}
    with absent.catching():
        if settings.list:
            entries = _read_image_list(settings.list, settings.root)[: settings.first]
    named = [entry.path for entry in entries]
    with absent.catching():
        if settings.annotations:
            labels = find_labels(settings.annotations, settings.format, named, problems)
    with absent.catching():
        if settings.images:
            named += labels.paths if isinstance(labels, Labels) else []
            images = find_images(settings.images, "dataset.images", named)
    with absent.catching():
        if settings.backgrounds:
            backgrounds = find_images(settings.backgrounds, "dataset.backgrounds")
    absent.raise_if_any()

    found = DatasetFiles([], labels, images, backgrounds)
    if entries:
        found = _with_list(found, entries, settings, needs_images)
    if not found.label_paths and not settings.annotations:
        raise InputError(
            "dataset.annotations is not set. Give a folder of VOC, YOLO or labelme files, or a "
            "COCO JSON file."
        )
    if needs_images and not found.images:
        raise InputError("dataset.images is not set. Add -o dataset.images=FOLDER.")
    return found


def _with_list(
    found: DatasetFiles, entries: list[_ListEntry], settings: DatasetSettings, needs_images: bool
) -> DatasetFiles:
    """Pairs also say where the files are, unless dataset.images or dataset.annotations does."""
    stems = set(map(stem_of, [*found.label_paths, *found.images]))
    listed = [entry.path_among(stems) for entry in entries]
    pairs = [
        (each.image_file, each.xml_file) for each in entries if each.image_file and each.xml_file
    ]
    if not pairs:
        return replace(found, listed=list(dict.fromkeys(listed)))

    image_files, xml_files = map(list, zip(*pairs, strict=True))
    images_exist = any(map(os.path.exists, image_files))
    lacks_images = needs_images and not settings.images and not images_exist
    if lacks_images or not (settings.annotations or any(map(os.path.exists, xml_files))):
        raise InputError(
            f"{settings.list}: its paths, such as {(image_files if lacks_images else xml_files)[0]}"
            ", lead to no file. They start from the list's own folder. Set dataset.images and "
            "dataset.annotations to the two folders, or dataset.root to where the paths start."
        )
    root = common_folder(image_files)
    if not settings.images and images_exist:
        found = replace(found, images=by_path(dict.fromkeys(image_files), root, IMAGE_SUFFIXES))
    if not settings.annotations:
        start = len(os.path.join(root, ""))
        own_paths = {file: image_path(file[start:]) for file in image_files}
        listed = [
            own_paths.get(e.image_file or "", path) for e, path in zip(entries, listed, strict=True)
        ]
        files = _unlisted_xml(xml_files) | {own_paths[image]: [xml] for image, xml in pairs}
        found = replace(found, labels=LabelFiles(files=files))
    return replace(found, listed=list(dict.fromkeys(listed)))


def _unlisted_xml(listed_files: list[str]) -> FilesByPath:
    """The XML files beside the listed ones. Predictions for their images are no false alarms."""
    folders = {os.path.dirname(file) for file in listed_files}
    beside = {
        os.path.normpath(file)
        for folder in folders
        if os.path.isdir(folder or ".")
        for file in list_folder(folder or ".", (".xml",))
    }
    return by_path(sorted(beside - {*listed_files}), common_folder(listed_files), (".xml",))


def _read_image_list(file: str, root: str | None) -> list[_ListEntry]:
    """The entries of `dataset.list`, in order: names, or PaddleDetection's `image xml` pairs.

    The files of a pair start from `root`, or else the list's folder.
    """
    if not os.path.exists(file):
        raise InputError(
            f"dataset.list: {file} does not exist. Paths start from {os.getcwd()}. "
            "To use every image, set dataset.list=null."
        )
    folder = root or os.path.dirname(file)
    return [_entry_of(line, folder) for line in dict.fromkeys(read_lines(file))]


def _entry_of(line: str, folder: str) -> _ListEntry:
    if line[-4:].lower() == ".xml" and (pair := _PAIR.fullmatch(line)):
        image_file, xml_file = (
            os.path.normpath(os.path.join(folder, written.replace("\\", "/")))
            for written in pair.groups()
        )
        return _ListEntry(image_path(pair[1]), image_file=image_file, xml_file=xml_file)
    flag = next((flag for flag in _FLAGS if line.endswith(flag)), "")
    before_flag = line.removesuffix(flag)
    name = before_flag.rstrip(_SEPARATORS)
    if flag and name and name != before_flag:
        return _ListEntry(image_path(name), path_with_flag=image_path(line))
    return _ListEntry(image_path(line))


def images_to_infer(config: Config, problems: Problems) -> dict[str, ImageInfo]:
    """The images of `dataset.images` by name, in natural order, each checked to its last byte.

    A name holds folders, as in `cam1/0001`, only where stems collide. Faults go to `problems`.
    """
    with problems.catching():
        if not config.dataset.images:
            raise InputError("dataset.images is not set. Give an image, a folder or a glob.")
        found = find_images(config.dataset.images, "dataset.images")
        files = dict(zip(image_names([*found]), found.values(), strict=True))
        in_order = sorted(files, key=natural_key)
        chosen = {name: only_file(files[name], problems) for name in in_order}
        return inspect_images(chosen, problems, whole=True)
    return {}
