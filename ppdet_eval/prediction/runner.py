"""The loop over a detector, and the tasks that it takes. It knows neither model nor metric."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from ppdet_eval.arrays import Pixels
from ppdet_eval.boxes import as_table
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.detectors.base import Detector, ImageDetections, ModelSource
from ppdet_eval.detectors.decoding import require_known_classes
from ppdet_eval.detectors.preprocessing import ResizedImage
from ppdet_eval.engines.runtime import Runtime
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import CheckpointError, fault_of
from ppdet_eval.workers import in_order

if TYPE_CHECKING:
    from ppdet_eval.prediction.readers import Readers

Batch = list[tuple[ImageInfo, ResizedImage]]


class TaskSettings(NamedTuple):
    """What all the tasks of one run have in common."""

    class_count: int
    reader_workers: int | str


class Task(NamedTuple):
    variants: list[ModelSource]  # they share a `network_key`, and so each forward pass
    images: list[ImageInfo]


class ImagePrediction(NamedTuple):
    """One model's answer for one image, with how it was made."""

    detections: ImageDetections
    seconds: float  # this image's share of the detector's time
    engine_name: str
    notes: tuple[str, ...]


class TaskUpdate(NamedTuple):
    """Some more of a task's predictions, or why there will be no more."""

    network_key: str
    by_variant: list[dict[str, ImagePrediction]]  # each by the image's key
    error: CheckpointError | None = None


class Runner(Protocol):
    """This process, or a cluster."""

    @property
    def runtime(self) -> Runtime: ...

    def run(self, settings: TaskSettings, tasks: Iterable[Task]) -> Iterator[TaskUpdate]: ...

    def close(self) -> None: ...


class LocalRunner:
    """Holds one model at a time, and keeps it between tasks. It starts nothing until there is work.

    `reuse_images` and `originals` are those of `Readers`.
    """

    def __init__(
        self,
        workspace: Workspace,
        reuse_images: bool = False,
        originals: dict[str, Pixels] | None = None,
    ) -> None:
        self.workspace = workspace
        self._reuse_images, self._originals = reuse_images, originals
        self._readers: Readers | None = None
        self._loaded: tuple[str, Detector] | None = None  # with its network key

    @property
    def runtime(self) -> Runtime:
        return self.workspace.runtime

    def run(self, settings: TaskSettings, tasks: Iterable[Task]) -> Iterator[TaskUpdate]:
        for task in tasks:
            network_key = task.variants[0].network_key
            try:
                for by_variant in self._predict(settings, task):
                    yield TaskUpdate(network_key, by_variant)
            except CheckpointError as error:
                self._unload()
                yield TaskUpdate(network_key, [], CheckpointError(str(error)))

    def close(self) -> None:
        self._unload()
        if self._readers:
            self._readers.close()

    def _predict(
        self, settings: TaskSettings, task: Task
    ) -> Iterator[list[dict[str, ImagePrediction]]]:
        source = task.variants[0]
        resized = self._start_readers(settings).read(task.images, source.preprocessing)
        detector = self._load(source)
        ready = zip(task.images, resized, strict=True)
        batches = iter(lambda: list(islice(ready, detector.batch_size)), [])
        detect = partial(_detect, detector, task.variants, settings.class_count)
        with (
            ThreadPoolExecutor(detector.calls_at_once) as threads,
            closing(in_order(threads, detect, batches, 2 * detector.calls_at_once)) as answers,
        ):
            yield from answers

    def _start_readers(self, settings: TaskSettings) -> "Readers":
        from ppdet_eval.prediction.readers import Readers

        self._readers = self._readers or Readers(
            settings.reader_workers, self.runtime.threads, self._reuse_images, self._originals
        )
        return self._readers

    def _load(self, source: ModelSource) -> Detector:
        if not self._loaded or self._loaded[0] != source.network_key:
            self._unload()  # first, so that two models never share the memory
            with fault_of(source.path):
                self._loaded = source.network_key, source.load(self.workspace)
        return self._loaded[1]

    def _unload(self) -> None:
        if self._loaded:
            self._loaded[1].close()
        self._loaded = None


def _detect(
    detector: Detector, variants: list[ModelSource], class_count: int, batch: Batch
) -> list[dict[str, ImagePrediction]]:
    with fault_of(variants[0].path):
        start = time.perf_counter()
        answers = detector.detect_variants([resized for _, resized in batch], variants)
        seconds = (time.perf_counter() - start) / len(batch) / detector.calls_at_once
        return [
            {
                image.key: ImagePrediction(
                    _checked(found, class_count), seconds, detector.engine_name, detector.notes
                )
                for (image, _), found in zip(batch, of_variant, strict=True)
            }
            for of_variant in answers
        ]


def _checked(found: ImageDetections, class_count: int) -> ImageDetections:
    rows = as_table(found.rows, 6, "its output").astype(np.float32)
    require_known_classes(rows, class_count)
    return found._replace(rows=rows)
