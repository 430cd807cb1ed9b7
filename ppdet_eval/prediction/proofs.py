"""Holds a shortcut's detections against those of the user's own code, on whole, real images."""

import os
from collections.abc import Callable, Sequence

import numpy as np

from ppdet_eval.agreement import rows_agree
from ppdet_eval.arrays import Floats
from ppdet_eval.boxes import Detections
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.detectors.base import ModelSource
from ppdet_eval.engines.runtime import Runtime
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import CheckpointError
from ppdet_eval.files import digest_of, readable


class Proofs:
    """`predict` gives a source's rows for each image, or raises `CheckpointError`."""

    def __init__(
        self,
        workspace: Workspace,
        runtime: Runtime,
        predict: Callable[[ModelSource, Sequence[ImageInfo]], list[Floats]],
    ) -> None:
        self._workspace, self._runtime_key, self._predict = workspace, runtime.key, predict
        self._objections: dict[str, str] = {}  # by subject

    def first_in_good_standing(self, source: ModelSource) -> ModelSource:
        """The source itself, or what takes its place if its shortcut is known to be wrong."""
        while (proof := source.needed_proof()) and (
            objection := self._objections.get(proof.subject)
        ):
            source = source.without_shortcut(objection)
        return source

    def objection_to(
        self, source: ModelSource, found: Detections | CheckpointError, images: Sequence[ImageInfo]
    ) -> str | None:
        """Why what `source` has `found` does not count, as the end of a sentence on its shortcut.

        If the user's own code fails, its `CheckpointError` is raised.
        """
        if not (proof := source.needed_proof()):
            return None
        if objection := self._objections.get(proof.subject):
            return objection
        if isinstance(found, CheckpointError):  # if the fault is the model's, it will come again
            return f"does not run ({str(found).removeprefix(f'{source.path}: ').rstrip('.')})"

        of_images = digest_of(*(image.key.encode() for image in images))
        passed = "proof", self._runtime_key, proof.subject, proof.scope, of_images
        if self._workspace.recall(*passed) is not None:
            return None
        chosen = _telling_images(found, images)
        ours, theirs = (self._predict(each, chosen) for each in (proof.shortcut, proof.their_code))
        for image, our_rows, their_rows in zip(chosen, ours, theirs, strict=True):
            if not rows_agree(our_rows, their_rows):
                name = readable(os.path.basename(image.path))
                return self._objections.setdefault(proof.subject, f"gives other boxes for {name}")
        if any(map(len, ours)):
            self._workspace.remember(*passed, is_lasting=source.may_be_stored)
        elif len(chosen) < len({image.key for image in images}):
            return "finds nothing, and so cannot be checked"
        return None


def _telling_images(found: Detections, images: Sequence[ImageInfo]) -> list[ImageInfo]:
    """The first, and those with the fewest and the most detections. Their scores decide a tie."""
    counts = np.bincount(found.image, minlength=len(images))
    order = np.lexsort((np.bincount(found.image, found.score, len(images)), counts))
    return list({images[index].key: images[index] for index in (0, order[0], order[-1])}.values())
