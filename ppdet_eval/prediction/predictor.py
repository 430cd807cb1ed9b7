"""Predictions of many models: from the store where it has them, and else from a runner.

Those of a shortcut are given only once it has been held against the user's own code.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ppdet_eval.arrays import Floats, Ints
from ppdet_eval.boxes import Detections
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.detectors.base import ModelSource
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import CheckpointError, EvalError
from ppdet_eval.prediction.proofs import Proofs
from ppdet_eval.prediction.runner import ImagePrediction, Runner, Task, TaskSettings, TaskUpdate
from ppdet_eval.prediction.store import Store
from ppdet_eval.progress import Progress

SAVE_EVERY_SECONDS = 2.0


@dataclass(frozen=True)
class Predictions:
    """One model's predictions for a list of images, which `detections.image` indexes."""

    detections: Detections
    ms_per_image: float
    capped_images: dict[str, Ints]  # by limit, such as "nms.keep_top_k=100": where it cut rows off
    engine_names: list[str]
    route: str  # what built the network, and what ran it
    notes: tuple[str, ...]

    @classmethod
    def joined(cls, source: ModelSource, parts: list[ImagePrediction]) -> "Predictions":
        capped = defaultdict(list)
        for index, part in enumerate(parts):
            for limit in part.detections.capped_by:
                capped[limit].append(index)
        engines = sorted({name for part in parts for name in part.engine_name.split(", ")})
        return cls(
            Detections.from_images([part.detections.rows for part in parts]),
            ms_per_image=1000 * statistics.median(part.seconds for part in parts),
            capped_images={limit: np.array(images) for limit, images in capped.items()},
            engine_names=engines,
            route=f"{source.built_by}, on {' and '.join(engines)}",
            notes=(*source.route_notes, *parts[0].notes),
        )


Answer = Predictions | CheckpointError


class Predictor:
    """What may not be stored goes to `scratch_store`, which lasts for this run."""

    def __init__(
        self,
        settings: TaskSettings,
        runner: Runner,
        store: Store,
        scratch_store: Store,
        workspace: Workspace,
        progress: Progress,
    ) -> None:
        self.runtime, self.forward_passes, self.trial_passes = runner.runtime, 0, 0
        self._settings, self._runner, self._progress = settings, runner, progress
        self._store, self._scratch_store, self.workspace = store, scratch_store, workspace
        self._proofs = Proofs(workspace, self.runtime, self._rows_for_a_proof)
        self._taken: dict[str, ModelSource] = {}  # what ran in the end, by the asker's fingerprint
        self._unsaved: dict[tuple[Store, str], dict[str, ImagePrediction]] = defaultdict(dict)
        self._saved_at = time.monotonic()

    def predict(
        self,
        sources: Iterable[ModelSource],
        images: Sequence[ImageInfo],
        on_update: Callable[[TaskUpdate], None] = lambda _: None,
    ) -> Iterator[tuple[ModelSource, Answer]]:
        """One answer for each source, as it becomes complete. Copies are computed once.

        `on_update` hears of each batch that is computed, and not of those from the store.
        """
        waiting = [(source, self._proofs.first_in_good_standing(source)) for source in sources]
        while waiting:
            copies: dict[str, list[tuple[ModelSource, ModelSource]]] = defaultdict(list)
            for asked, taken in waiting:
                copies[taken.fingerprint].append((asked, taken))
            waiting = []
            firsts = [same[0][1] for same in copies.values()]
            for first, answer in self._answers(firsts, images, on_update):
                same = copies[first.fingerprint]
                try:
                    found = answer.detections if isinstance(answer, Predictions) else answer
                    objection = self._proofs.objection_to(first, found, images)
                except CheckpointError as error:
                    objection, answer = None, error
                if objection:
                    waiting += [(asked, taken.without_shortcut(objection)) for asked, taken in same]
                elif isinstance(answer, CheckpointError):
                    yield same[0][0], answer
                    waiting += same[1:]  # the file may only have been rewritten, as best_model is
                else:
                    self._taken |= {asked.fingerprint: first for asked, _ in same}
                    yield from ((asked, answer) for asked, _ in same)

    def try_out(self, source: ModelSource, images: Sequence[ImageInfo]) -> Detections | None:
        """For advice, so unproved: None if the model fails. Its passes count as `trial_passes`."""
        passes, taken = self.forward_passes, self._proofs.first_in_good_standing(source)
        ((_, answer),) = self._answers([taken], images, lambda _: None)
        self.trial_passes += self.forward_passes - passes
        self.forward_passes = passes
        return answer.detections if isinstance(answer, Predictions) else None

    def load(self, source: ModelSource, images: Sequence[ImageInfo]) -> Predictions:
        """Predictions that `predict` has given before."""
        return self._stored(self._taken[source.fingerprint], images)

    def save(self) -> None:
        while self._unsaved:
            (store, key), predictions = self._unsaved.popitem()
            store.save(key, predictions)
        self._saved_at = time.monotonic()

    def _answers(
        self,
        sources: list[ModelSource],
        images: Sequence[ImageInfo],
        on_update: Callable[[TaskUpdate], None],
    ) -> Iterator[tuple[ModelSource, Answer]]:
        variants: dict[str, list[ModelSource]] = defaultdict(list)  # these two by network key
        missing: dict[str, dict[str, ImageInfo]] = defaultdict(dict)
        for source in sources:
            stored = self._load(source)
            if new := {image.key: image for image in images if image.key not in stored}:
                variants[source.network_key].append(source)
                missing[source.network_key] |= new
            else:
                yield source, Predictions.joined(source, [stored[each.key] for each in images])
        if not variants:
            return

        tasks = (
            Task([each.among(sources, images) for each in variants[key]], [*missing[key].values()])
            for key in variants
        )
        left = {key: len(missing[key]) for key in variants}
        self._progress.begin("Predicting", sum(left.values()))
        for update in self._runner.run(self._settings, tasks):
            key = update.network_key
            if not left[key]:
                continue  # another part of a model that has failed
            done = left[key] if update.error else len(update.by_variant[0])
            left[key] -= done
            self._keep(update, variants[key], must_save=not left[key])
            self._progress.advance(done)
            on_update(update)
            if not left[key]:
                yield from (
                    (each, update.error or self._stored(each, images)) for each in variants[key]
                )

    def _rows_for_a_proof(self, source: ModelSource, images: Sequence[ImageInfo]) -> list[Floats]:
        """These passes are neither counted nor shown as progress."""
        known = self._load(source)
        if missing := [image for image in images if image.key not in known]:
            task = Task([source.among([source], images)], missing)
            for update in self._runner.run(self._settings, [task]):
                if update.error:
                    raise update.error
                known |= update.by_variant[0]
                self._unsaved[self._place_of(source)] |= update.by_variant[0]
            self.save()
        return [known[image.key].detections.rows for image in images]

    def _keep(self, update: TaskUpdate, variants: list[ModelSource], must_save: bool) -> None:
        if not update.error:
            self.forward_passes += len(update.by_variant[0])
            for source, predictions in zip(variants, update.by_variant, strict=True):
                self._unsaved[self._place_of(source)] |= predictions
        if must_save or time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
            self.save()

    def _stored(self, source: ModelSource, images: Sequence[ImageInfo]) -> Predictions:
        stored = self._load(source)
        if any(image.key not in stored for image in images):
            raise EvalError(
                "The prediction store was deleted or damaged during the run. Run again."
            )
        return Predictions.joined(source, [stored[image.key] for image in images])

    def _load(self, source: ModelSource) -> dict[str, ImagePrediction]:
        store, key = self._place_of(source)
        return store.load(key)

    def _place_of(self, source: ModelSource) -> tuple[Store, str]:
        store = self._store if source.may_be_stored else self._scratch_store
        return store, f"{self.runtime.key}/{self._settings.class_count}/{source.fingerprint}"
