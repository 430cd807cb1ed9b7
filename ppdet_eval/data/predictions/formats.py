"""Which files make up each set of predictions, and which format they have.

To add a format, write a function that returns `ParsedPredictions`, and choose it in
`read_predictions`. `saved.py` then brings its images onto the data set's, as for every format.
"""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from ppdet_eval.data.dataset import Dataset
from ppdet_eval.data.image_paths import folders_in
from ppdet_eval.data.json_files import parse_json, read_large_json
from ppdet_eval.data.predictions.coco import read_coco_object, read_coco_results
from ppdet_eval.data.predictions.infer_json import read_infer_json
from ppdet_eval.data.predictions.paddledetection import read_batches
from ppdet_eval.data.predictions.records import ParsedPredictions
from ppdet_eval.data.predictions.text import (
    classes_named_by,
    is_named_for_an_image,
    read_text_predictions,
)
from ppdet_eval.files import digest_of, expand
from ppdet_eval.paths import TEXT_SUFFIXES, files_under, gather, name_uniquely

_NOT_PREDICTIONS = ("metrics.json", "labels.json", "thresholds.json", "classes.txt")
_OPENING = re.compile(rb"\s*(\[?)\s*\{")


class SetFiles(NamedTuple):
    """One model's predictions: a JSON file, or the text files of one folder."""

    root: Path  # that file or folder
    files: list[Path]


def find_files(places: list[str], key: str, dataset: Dataset | None = None) -> list[Path]:
    """Each of `places` is a file, a folder or a glob. `key` names the setting in errors."""

    def is_named_as_predictions(file: Path) -> bool:
        return dataset is not None and (
            is_named_for_an_image(file.name, dataset)
            or bool(classes_named_by(file.name, dataset.classes))
        )

    def files_at(place: str) -> list[Path]:
        files = [file for file in files_under(expand(place)) if file.name not in _NOT_PREDICTIONS]
        jsons = [file for file in files if file.suffix.lower() == ".json"]
        texts = list(filter(_is_text_file, files))
        # Beside JSON files, a folder of text is logs or tables, unless named for a class or image.
        folders = {file.parent for file in texts if not jsons or is_named_as_predictions(file)}
        folders -= {file.parent for file in jsons}
        return jsons + [file for file in texts if file.parent in folders]

    return gather(places, (".json",), files_at, key, must_exist=True)


def find_sets(
    places: list[str], key: str, dataset: Dataset, text_format: str
) -> dict[str, SetFiles]:
    """The files of each set at `places`, by the set's name, in natural order."""
    files = find_files(places, key, dataset)
    for_images = {
        file.parent
        for file in filter(_is_text_file, files)
        if text_format != "per_class" and is_named_for_an_image(file.name, dataset)
    }
    image_folders = folders_in(dataset.image_index.rows_by_path)
    sets = defaultdict(list)
    for file in files:
        root = file
        if _is_text_file(file) and (file.parent in for_images or len(dataset.classes) > 1):
            root = file.parent
        # Below the place that was named, one set may repeat the data set's own folders.
        while (
            file.parent in for_images
            and root.name in image_folders
            and root not in map(Path, places)
        ):
            root = root.parent
        sets[root].append(file)
    return {
        name: SetFiles(root, sorted(sets[root])) for name, root in name_uniquely([*sets]).items()
    }


def read_predictions(
    found: SetFiles, dataset: Dataset, text_format: str
) -> tuple[ParsedPredictions, str]:
    """One set's predictions, and the SHA-256 of its files."""
    first = found.files[0]
    if _is_text_file(first):
        folder = first.parent if found.root == first else found.root
        return read_text_predictions(list(map(str, found.files)), str(folder), dataset, text_format)
    data = read_large_json(str(first))
    with ThreadPoolExecutor(1) as pool:  # hashing needs no interpreter lock
        digest = pool.submit(digest_of, data)
        return _read_json(data, str(first), dataset), digest.result()


def _read_json(data: memoryview, file: str, dataset: Dataset) -> ParsedPredictions:
    if not (opening := _OPENING.match(data)):
        return read_infer_json(data, file, len(dataset.classes))
    if opening[1]:
        return read_coco_results(data, file, dataset)
    keys = parse_json(data, dict[str, msgspec.Raw], file, "saved predictions")
    return (read_batches if "bbox" in keys else read_coco_object)(data, file, dataset)


def _is_text_file(file: Path) -> bool:
    return file.name.lower().endswith(TEXT_SUFFIXES)
