"""The label formats, and which of them `dataset.annotations` holds.

To add a format with one file for each image:

1. Write a function from a file's bytes to `ImageLabels`, and hand it to `read_label_files`.
   `labelme.py` is a short example.
2. Add it to `FORMATS` below, and its name to `dataset.format` in `config/schema.py`.

`image_index.py` then joins its files to the images, as it does for every format.
"""

import glob
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ppdet_eval import limits
from ppdet_eval.data.image_paths import FilesByPath, by_path, files_below, files_named_below
from ppdet_eval.data.labels.coco import read_coco
from ppdet_eval.data.labels.labelme import looks_like_labelme, read_labelme
from ppdet_eval.data.labels.records import Labels
from ppdet_eval.data.labels.voc import read_voc
from ppdet_eval.data.labels.yolo import is_yolo_file, looks_like_yolo, read_yolo
from ppdet_eval.errors import InputError, Problems, some_of
from ppdet_eval.files import list_folder, read_text

_FILES_SAMPLED = 20


@dataclass(frozen=True)
class LabelFormat:
    suffix: str
    read: Callable[[dict[str, str], Problems], Labels]  # takes {image's path: label file}
    looks_right: Callable[[str], bool] | None = None  # given a file's text; None trusts the suffix
    is_label_file: Callable[[str], bool] = lambda file: True


FORMATS = {
    "voc": LabelFormat(".xml", read_voc),
    "yolo": LabelFormat(".txt", read_yolo, looks_like_yolo, is_yolo_file),
    "labelme": LabelFormat(".json", read_labelme, looks_like_labelme),
}
_SUFFIXES = tuple(each.suffix for each in FORMATS.values())


@dataclass(frozen=True)
class LabelFiles:
    """One file for each image. Only those of the images that count are ever read."""

    format: LabelFormat = FORMATS["voc"]
    files: FilesByPath = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def find_labels(
    place: str, format_name: str, named: Collection[str], problems: Problems
) -> LabelFiles | Labels:
    """The label files at `place`, or the labels themselves if it is a COCO file.

    A folder gives its own files and those below it that are `named`. If it has none of its own,
    it gives all that are below it.
    """
    if not os.path.exists(place):
        raise InputError(
            f"dataset.annotations: {place} does not exist. Paths start from {os.getcwd()}."
        )
    if not os.path.isdir(place):
        return _at_a_file(place, format_name, problems)
    for search in (list_folder, files_below):
        if found := _choose_format(search(place, _SUFFIXES), format_name, place):
            label_format, files = found
            suffixes = (label_format.suffix,)
            if search is files_below:
                return LabelFiles(label_format, by_path(files, place, suffixes))
            files += files_named_below(place, suffixes, named)
            notes = () if named else _notes_on_folders(place, suffixes)
            return LabelFiles(label_format, by_path(files, place, suffixes), notes)
    kinds = "VOC .xml, YOLO .txt or labelme .json" if format_name == "auto" else format_name
    raise InputError(
        f"dataset.annotations: {place} holds no {kinds} files. For COCO labels, name the JSON "
        "file itself."
    )


def _notes_on_folders(place: str, suffixes: tuple[str, ...]) -> tuple[str, ...]:
    inner = glob.glob(os.path.join(glob.escape(place), "*", ""))
    readable = (folder for folder in inner if os.access(folder, os.R_OK))
    if names := sorted(Path(folder).name for folder in readable if list_folder(folder, suffixes)):
        return (f"Not searched, since {place} has label files of its own: {some_of(names)}.",)
    return ()


def _at_a_file(file: str, format_name: str, problems: Problems) -> LabelFiles | Labels:
    if file.lower().endswith((".yaml", ".yml")):
        raise InputError(
            f"dataset.annotations: {file} holds no labels. For YOLO labels, name their folder, "
            "such as labels/val. A data.yaml above it is found."
        )
    is_coco = format_name == "auto" and file.lower().endswith(".json")
    if is_coco or not (found := _choose_format([file], format_name, file)):
        return read_coco(file, problems)
    label_format, files = found
    return LabelFiles(label_format, by_path(files, os.path.dirname(file), (label_format.suffix,)))


def _choose_format(
    files: list[str], format_name: str, place: str
) -> tuple[LabelFormat, list[str]] | None:
    fitting = {}
    for name, each in FORMATS.items():
        own = [f for f in files if f.lower().endswith(each.suffix) and each.is_label_file(f)]
        if own and (format_name == name or (format_name == "auto" and _fits(each, own))):
            fitting[name] = each, own
    if len(fitting) > 1:
        examples = " and ".join(f"{name} ({own[0]})" for name, (_, own) in fitting.items())
        choices = " or ".join(f"dataset.format={name}" for name in fitting)
        raise InputError(f"{place} holds labels of several formats: {examples}. Set {choices}.")
    return next(iter(fitting.values()), None)


def _fits(label_format: LabelFormat, files: list[str]) -> bool:
    """Whether any of the first files that hold something is of this format."""
    if label_format.looks_right is None:
        return True
    sampled = 0
    for file in files:
        with suppress(InputError):
            text = read_text(file, limits.LABELME_BYTES)
            if label_format.looks_right(text):
                return True
            sampled += bool(text.strip())
        if sampled == _FILES_SAMPLED:
            break
    return False
