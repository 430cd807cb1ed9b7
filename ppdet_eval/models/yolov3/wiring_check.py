"""Lets a guessed wiring run only once the checkpoint's activations have been seen to fit it."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.detectors.network_detector import NetworkSource
from ppdet_eval.detectors.preprocessing import Preprocessing
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError
from ppdet_eval.files import natural_key
from ppdet_eval.models.checkpoint import read_checkpoint
from ppdet_eval.models.yolov3.activations import Misfit, misfit_of_statistics
from ppdet_eval.models.yolov3.network import DarknetNetwork
from ppdet_eval.models.yolov3.recognition import Darknet, recognise
from ppdet_eval.models.yolov3.wiring import IMAGE
from ppdet_eval.paths import place_of

_SIDE, _CROP_SIDE = 608, 320  # objects at their usual size, for a quarter of the work
_CROP_CORNERS = list(itertools.product((0, _SIDE - _CROP_SIDE), repeat=2))
# Uneven padding moves every object by almost a cell, and by as much again in a mirror.
_SHIFT_IN_A_MIRROR = 2
_TELLING_CORRELATION = 0.4  # trained checkpoints have 0.7 or more where the two maps line up


class WiringCheck(NamedTuple):
    """What the check needs from the rest of the run."""

    images: tuple[ImageInfo, ...] = ()
    sweep: tuple[NetworkSource, ...] = ()

    @classmethod
    def of(cls, images: Iterable[ImageInfo], sweep: Iterable[NetworkSource]) -> "WiringCheck":
        """The order of neither matters. The last epochs come first, since they fit best."""
        chosen = sorted(images, key=lambda image: image.key)[: len(_CROP_CORNERS)]
        latest_first = sorted(sweep, key=lambda each: natural_key(str(each.path)), reverse=True)
        return cls(tuple(chosen), tuple(latest_first))

    def misfit(
        self, source: NetworkSource, darknet: Darknet, workspace: Workspace
    ) -> Misfit | None:
        """A doubt about one checkpoint is lifted if another of its training run fits."""
        key = "wiring", source.digest
        if workspace.recall(*key) is not None:
            return None
        misfit = self._of_statistics(source, workspace, darknet)
        if misfit and (misfit.is_certain or not self._has_witness(source, darknet, workspace)):
            return misfit
        in_place, shifted = self._mirror_correlations(source, darknet, workspace)
        if shifted > max(in_place, _TELLING_CORRELATION):
            reason = 'it finds objects a cell away from where they are, as with padding="SAME"'
            return Misfit(reason, is_certain=True)
        if in_place > _TELLING_CORRELATION:  # other images or settings may show more
            workspace.remember(*key)
        return None

    def _of_statistics(
        self, source: NetworkSource, workspace: Workspace, darknet: Darknet
    ) -> Misfit | None:
        key = "wiring", source.digest, source.preprocessing, self.images
        crops = self._crops(source.preprocessing)
        return workspace.shared(key, lambda: misfit_of_statistics(darknet, crops))

    def _has_witness(self, doubted: NetworkSource, darknet: Darknet, workspace: Workspace) -> bool:
        failed: set[str] = workspace.shared(("wiring", doubted.preprocessing, self.images), set)
        failed.add(doubted.digest)
        for other in self.sweep:
            if (
                other.digest in failed
                or place_of(other.path).parent != place_of(doubted.path).parent
            ):
                continue
            with suppress(InputError):
                theirs = recognise(read_checkpoint(other.path, other.digest))
                if (theirs.naming, theirs.file_names) == (darknet.naming, darknet.file_names):
                    witness = replace(doubted, digest=other.digest)
                    if not self._of_statistics(witness, workspace, theirs):
                        return True
                    failed.add(other.digest)
        return False

    def _mirror_correlations(
        self, source: NetworkSource, darknet: Darknet, workspace: Workspace
    ) -> tuple[float, float]:
        """Of its objectness in the images with that in their mirrors: in place, and shifted.

        No statistic shows a shift, since a convolution treats every place alike.
        """
        per_anchor = 5 + len(source.class_indices)
        if any(darknet.kernel_shapes[conv.name][0] % per_anchor for conv in darknet.outputs):
            return 0, 0  # decoding will say what is wrong with the classes
        engine = DarknetNetwork(darknet).start(workspace)

        def objectness(planes: Array) -> Iterator[Array]:
            for head in engine({IMAGE: np.ascontiguousarray(planes[None])}):
                logits = head.reshape(-1, per_anchor, *head.shape[2:])[:, 4].max(axis=0)
                chances = np.exp(-np.logaddexp(0, -logits))
                yield chances - chances.mean()

        direct: list[Array] = []
        mirrored: list[Array] = []
        for planes in self._planes(source.preprocessing, is_augmented=False):
            direct += objectness(planes)
            mirrored += (grid[:, ::-1] for grid in objectness(planes[..., ::-1]))

        def correlation(shift: int) -> float:
            shifted = [np.roll(grid, shift, axis=1) for grid in mirrored]
            with np.errstate(all="ignore"):
                return np.corrcoef([np.concatenate(each, None) for each in (direct, shifted)])[0, 1]

        return correlation(0), max(map(correlation, (_SHIFT_IN_A_MIRROR, -_SHIFT_IN_A_MIRROR)))

    def _crops(self, preprocessing: Preprocessing) -> Iterator[Array]:
        """Of the images; then with every second image on black, as the course trains."""
        for is_augmented in (False, True):
            pairs = zip(self._planes(preprocessing, is_augmented), _CROP_CORNERS, strict=True)
            yield np.stack(
                [each[:, y : y + _CROP_SIDE, x : x + _CROP_SIDE] for each, (y, x) in pairs]
            )

    def _planes(self, preprocessing: Preprocessing, is_augmented: bool) -> Iterator[Array]:
        from ppdet_eval.data.pixels import load_pixels

        steps = preprocessing.with_settings({"size": (_SIDE, _SIDE)})
        for place in range(len(_CROP_CORNERS)):
            pixels = steps.resize(load_pixels(self.images[place % len(self.images)])).pixels
            if is_augmented and place % 2:
                pixels = np.pad(pixels, [(_SIDE // 2,) * 2] * 2 + [(0, 0)])
            yield steps.network_inputs([steps.resize(pixels)])["image"][0]
