"""The sets of saved predictions that a setting points at, brought onto one data set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ppdet_eval.arrays import Bools, Ints
from ppdet_eval.boxes import Detections, box_area, has_swapped_corners
from ppdet_eval.config.schema import Config
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.data.image_index import ImageIndex, LeftOut
from ppdet_eval.data.image_paths import image_path, pair_paths, refuse_lookalikes
from ppdet_eval.data.predictions.formats import find_files, find_sets, read_predictions
from ppdet_eval.data.predictions.records import FormatName, ParsedPredictions
from ppdet_eval.errors import InputError, Problems, count_of, some_of
from ppdet_eval.progress import Progress

_MAX_KEPT_DETECTIONS = 5_000_000
HIGH_SCORE_THRESHOLD = 0.1  # a cut at this score or above costs recall


@dataclass(frozen=True)
class SavedSet:
    """What is known of one model's saved predictions, without their boxes."""

    path: Path  # a file, or a folder of text files
    digest: str
    format_name: FormatName
    names_its_classes: bool  # otherwise it numbers them, and the order of `classes` matters
    image_paths: list[str]  # of the images that it names, within the data set
    reading_notes: tuple[str, ...]


def require_predictions(places: list[str], key: str = "predictions") -> None:
    """Refuses a place that holds nothing, before the labels are known."""
    find_files(places, key)


class SavedPredictions:
    """Reads and checks every set. Those that do not fit in memory are read again when needed.

    An image that any set names and that has no labels is a background for all sets, so `dataset`
    may hold more images than the given one. With `grow=False`, such images are left out.
    """

    def __init__(
        self,
        places: list[str],
        dataset: Dataset,
        config: Config,
        progress: Progress,
        key: str = "predictions",
        grow: bool = True,
    ) -> None:
        self.sets: dict[str, SavedSet] = {}
        self.dataset = self._given = dataset
        self._text_format = config.prediction_format
        self._found = find_sets(places, key, dataset, self._text_format)
        self._kept: dict[str, ParsedPredictions] = {}
        self.files = [file for found in self._found.values() for file in found.files]
        problems = Problems()
        progress.begin("Reading predictions", len(self._found), "set")
        for name in self._found:
            with problems.catching():
                self._read(name)
            progress.advance()
        problems.raise_if_any()

        index = dataset.image_index
        named = {path for saved in self.sets.values() for path in saved.image_paths}
        if grow and (new := sorted(named - index.rows_by_path.keys() - index.left_out.keys())):
            self.dataset = dataset.with_index(index.with_unlabelled(new, config.dataset))
        for saved in self.sets.values():
            if saved.format_name == "yolo":
                self._require_sizes(saved)

    def load_detections(self, name: str, as_written: bool = False) -> Detections:
        """One set's detections in pixels, with `image` an index into `self.dataset.names`.

        Swapped corners are put in order, unless `as_written` is true.
        """
        saved = self.sets[name]
        if (predictions := self._kept.get(name)) is None:
            predictions, digest = read_predictions(
                self._found[name], self._given, self._text_format
            )
            if digest != saved.digest:
                raise InputError(f"{saved.path}: it changed during the run. Run again.")
        found, rows = predictions.detections, self._rows_of(saved)
        if (rows != np.arange(len(rows))).any():
            found = replace(found, image=rows[found.image])
            found = found[found.image >= 0]
        if saved.format_name == "yolo":
            box = found.box * np.tile(self.dataset.sizes[found.image], 2)
            found = replace(found, box=box, area=box_area(box))
        return found if as_written else found.with_ordered_corners()

    def notes(self, name: str) -> list[str]:
        """Notes for the user on what could skew this set's figures."""
        saved, dataset = self.sets[name], self.dataset
        found, rows = self.load_detections(name, as_written=True), self._rows_of(saved)
        is_named = np.zeros(len(dataset.names), bool)
        is_named[rows[rows >= 0]] = True
        reasons = [
            dataset.image_index.left_out.get(saved.image_paths[k]) for k in np.flatnonzero(rows < 0)
        ]
        # The data set's own notes give the other reasons.
        stated = {LeftOut.UNLISTED: LeftOut.UNLISTED.value, None: "as not in the data set"}
        return [
            *saved.reading_notes,
            *_notes_on_images(is_named, dataset, saved.format_name in ("infer", "batches")),
            *(
                f"Left out, {why}: {count_of(count, 'predicted image')}."
                for reason, why in stated.items()
                if (count := reasons.count(reason))
            ),
            *_notes_on_boxes(found, dataset),
            *_notes_on_cuts(found, dataset),
        ]

    def _read(self, name: str) -> None:
        found = self._found[name]
        predictions, digest = read_predictions(found, self._given, self._text_format)
        self.sets[name] = SavedSet(
            path=found.root,
            digest=digest,
            format_name=predictions.format_name,
            names_its_classes=predictions.names_its_classes,
            image_paths=_paths_of(predictions.images, self._given.image_index, str(found.root)),
            reading_notes=predictions.notes,
        )
        if sum(len(kept.detections) for kept in self._kept.values()) < _MAX_KEPT_DETECTIONS:
            self._kept[name] = predictions

    def _rows_of(self, saved: SavedSet) -> Ints:
        """For each image that a set names, its index in the data set; -1 if it is left out."""
        rows = self.dataset.image_index.rows_by_path
        return np.array([rows.get(path, -1) for path in saved.image_paths], int)

    def _require_sizes(self, saved: SavedSet) -> None:
        rows = self._rows_of(saved)
        rows = rows[rows >= 0]
        if unknown := [self.dataset.names[row] for row in rows[self.dataset.sizes[rows, 0] == 0]]:
            raise InputError(
                f"{saved.path}: its boxes are fractions, but the size of {some_of(unknown)} is "
                "unknown. Set dataset.images to the folder that holds them."
            )


def _paths_of(written: list[str], index: ImageIndex, where: str) -> list[str]:
    """The path within the data set of each image, as predictions write it."""
    by_name = {record.name: record.path for record in index.records}
    paths = [by_name.get(each) or image_path(each.strip()) for each in written]
    spellings: dict[str, str] = {}
    for path, spelling in zip(paths, written, strict=True):
        if (first := spellings.setdefault(path, spelling)) != spelling:
            raise InputError(f"{where}: {first!r} and {spelling!r} name one image. Keep one.")
    known = [*index.rows_by_path, *index.left_out]
    partner = pair_paths(paths, known, where)
    refuse_lookalikes([path for path in paths if path not in partner], known, where)
    if paths and not any(path in index.rows_by_path for path in partner.values()):
        raise InputError(
            f"{where}: its images ({some_of(paths)}) match none of the data set's "
            f"({some_of(index.names)}). Are these the right labels?"
        )
    return [partner.get(path, path) for path in paths]


def _notes_on_images(is_named: Bools, dataset: Dataset, lists_empty_images: bool) -> Iterator[str]:
    """`is_named` [images] says which of the data set's images the predictions mention."""
    has_objects = np.bincount(dataset.truth.image, minlength=len(is_named)) > 0
    if silent := [dataset.names[index] for index in np.flatnonzero(~is_named & has_objects)]:
        yield (
            f"The predictions do not mention {count_of(len(silent), 'labelled image')} "
            f"({some_of(silent)}). Every box there is a miss."
        )
    empty = [dataset.names[index] for index in np.flatnonzero(~is_named & ~has_objects)]
    if empty and lists_empty_images:
        yield (
            f"The predictions do not mention {count_of(len(empty), 'background image')} "
            f"({some_of(empty)}). If the model never saw them, false alarms are undercounted."
        )


def _notes_on_boxes(as_written: Detections, dataset: Dataset) -> Iterator[str]:
    boxes = as_written.box
    if len(boxes) and boxes.max() <= 1.5 < dataset.truth.box.max(initial=0):
        yield "Every box lies within about one pixel. Are they fractions of the image?"
    if len(swapped := np.flatnonzero(has_swapped_corners(boxes))):
        images = some_of(
            dataset.names[k] for k in dict.fromkeys(as_written.image[swapped].tolist())
        )
        doubt = " Are their columns x, y, width, height?" if len(swapped) > len(boxes) / 10 else ""
        yield (
            f"Put in order, for swapped corners or a negative size: "
            f"{count_of(len(swapped), 'detection')} ({images}). The reference tools never match "
            f"such a box, so their figure can be lower.{doubt}"
        )


def _notes_on_cuts(detections: Detections, dataset: Dataset) -> Iterator[str]:
    if not len(detections):
        return
    if (lowest := detections.score.min()) >= HIGH_SCORE_THRESHOLD:
        yield (
            f"No saved score is below {lowest:.3g}. If the predictions were cut there, recall is "
            "capped by that cut; an mAP is usually taken at 0.01."
        )
    truth = dataset.truth
    can_be_found = (truth.area > 0) & ~truth.difficult
    found = np.bincount(detections.image, minlength=len(dataset.names))
    wanted = np.bincount(truth.image[can_be_found], minlength=len(dataset.names))
    if (highest := found.max()) < wanted[found == highest].max():
        yield (
            f"No image has more than {count_of(highest, 'detection')}, though some hold more "
            "objects. Recall may be capped by the keep_top_k that they were made with."
        )
