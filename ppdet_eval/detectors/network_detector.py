"""The one detector for every kind of network: its engine, then decoding, NMS and the classes."""

import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict, cast

import msgspec
import numpy as np

from ppdet_eval.arrays import Array, Floats
from ppdet_eval.config.schema import NmsSettings
from ppdet_eval.detectors.base import (
    Alternative,
    Detector,
    ImageDetections,
    ModelSource,
    VariantDetector,
)
from ppdet_eval.detectors.decoding import (
    Decoding,
    ForwardPass,
    final_rows,
    require_finite,
    without_background,
    without_padding,
)
from ppdet_eval.detectors.network import Network, cannot_honour
from ppdet_eval.detectors.nms import multiclass_nms, suppress_rows
from ppdet_eval.detectors.preprocessing import ResizedImage
from ppdet_eval.detectors.yolo_heads import YoloHeads
from ppdet_eval.engines.base import Engine
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError, some_of
from ppdet_eval.graph.operators import Shape

_INPUTS = {"image": "image", "x": "image", "im_shape": "im_shape", "scale_factor": "scale_factor"}
_CONF_THRESHOLD = "conf_threshold"


class Identity(TypedDict):
    """The fields of a source that say which model it is, on whichever route."""

    path: Path
    digest: str
    class_indices: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class NetworkSource(ModelSource):
    """A model that is a network. Sources that differ only after it share a forward pass."""

    class_indices: tuple[int, ...]  # for each of the model's classes, the run's
    nms_keys: Mapping[str, Any]  # they replace the model's own, and have undotted names
    # These two are for a network that gives no final rows.
    decoding: Decoding = field(default_factory=Decoding)
    default_nms: NmsSettings = field(default_factory=NmsSettings)
    # False where the NMS is known to stay inside the network, as matrix NMS and R-CNN's do.
    shares_network: bool = True

    @abstractmethod
    def read_network(self, workspace: Workspace) -> Network:
        """Raises an `InputError` that names the file at fault."""

    def load(self, workspace: Workspace) -> Detector:
        return NetworkDetector(self, self.read_network(workspace), workspace)

    @property
    def network_key(self) -> str:
        if not self.shares_network:
            return self.fingerprint
        inside = {key: self.nms_keys[key] for key in self.nms_keys.keys() - self.later_nms_keys}
        return replace(self, nms_keys=inside, decoding=Decoding()).fingerprint

    @property
    def later_nms_keys(self) -> dict[str, Any]:
        """Those that act once the boxes are decoded, or in our own decoding."""
        keys = dict(self.nms_keys)
        if not self.decoding.takes_conf_threshold:
            keys.pop(_CONF_THRESHOLD, None)
        return keys

    def settings(self) -> dict[str, Any]:
        nms = {f"nms.{key}": value for key, value in self.nms_keys.items()}
        return self.decoding.settings() | self.preprocessing.settings() | nms

    def alternatives(self) -> Iterator[Alternative]:
        return self.decoding.alternatives(self.preprocessing)


class NetworkDetector(VariantDetector):
    """Where our NMS can stand for the network's, it does, so that variants share a forward pass."""

    _source: NetworkSource

    def __init__(self, source: NetworkSource, network: Network, workspace: Workspace) -> None:
        self._source, self._workspace = source, workspace
        self._make_inputs = source.preprocessing.input_maker(workspace)
        self._input_shapes, self._has_ppdet_names = network.inputs, network.has_ppdet_names
        self.notes = network.notes
        _check_input_names(network)
        if _CONF_THRESHOLD in source.nms_keys.keys() - source.later_nms_keys:
            network = network.with_conf_threshold(source.nms_keys[_CONF_THRESHOLD])
        self._nms: NmsSettings | None = None  # None if the network gives final rows
        self._background = -1
        cut = network.before_nms()
        self._is_cut = cut is not None  # then it has decoded its boxes already
        if cut:
            network, self._nms, self._background = cut
        elif not network.gives_rows:
            self._nms = source.default_nms
            if not isinstance(source.decoding, YoloHeads):  # those always take ours
                self.notes += (_note_on_missing_nms(self._nms),)
        self._has_own_nms = self._nms is None and network.has_nms
        self._engines: dict[str, tuple[Engine, int | None]] = {}
        self._starting = threading.Lock()
        self._network: Network | None = network
        engine, _ = self._engine_for(source)
        if not self._has_own_nms:  # no other engine will be started, so its weights can go
            self._network = None
        self.engine_name, self.calls_at_once = engine.name, engine.calls_at_once
        self.batch_size = engine.batch_size if source.preprocessing.has_one_size else 1

    def detect_variants(
        self, images: Sequence[ResizedImage], variants: Sequence[ModelSource]
    ) -> list[list[ImageDetections]]:
        # cuDNN chooses its algorithms by the size of the batch, so a short one repeats an image.
        batch = [*images, *[images[0]] * (self.batch_size - len(images))]
        inputs = self._make_inputs(batch)
        passes: dict[Engine, ForwardPass] = {}
        answers = []
        for variant in cast(Sequence[NetworkSource], variants):
            engine, keep_top_k = self._engine_for(variant)
            if engine not in passes:
                passes[engine] = self._forward(engine, batch, inputs)
            tables = None if self._nms else final_rows(passes[engine].outputs, len(batch))
            if tables is not None:
                found = self._from_rows(tables, passes[engine], variant, keep_top_k)
            else:
                found = self._from_candidates(passes[engine], variant)
            answers.append(list(map(self._in_the_runs_classes, found))[: len(images)])
        return answers

    def close(self) -> None:
        for engine, _ in self._engines.values():
            engine.close()

    def _engine_for(self, variant: NetworkSource) -> tuple[Engine, int | None]:
        """Its engine, and the keep_top_k inside that. Only an NMS inside makes variants differ."""
        keys = variant.later_nms_keys if self._has_own_nms else {}
        with self._starting:
            if repr(keys) not in self._engines:
                assert self._network
                network = self._network.with_nms(keys)
                self._engines[repr(keys)] = network.start(self._workspace), network.keep_top_k
            return self._engines[repr(keys)]

    def _forward(
        self, engine: Engine, images: Sequence[ResizedImage], inputs: Mapping[str, Array]
    ) -> ForwardPass:
        shapes, source = self._input_shapes, self._source
        outputs = engine(inputs if shapes is None else _fitted(inputs, shapes))
        self.engine_name = engine.name
        if self._background >= 0:
            scores = without_background(outputs[1], self._background, len(source.class_indices))
            outputs = [outputs[0], scores]
        return ForwardPass(
            images, source.preprocessing, inputs, engine.inputs_used, outputs, self._has_ppdet_names
        )

    def _from_candidates(
        self, forward: ForwardPass, variant: NetworkSource
    ) -> Iterator[ImageDetections]:
        nms = self._nms_of(variant)
        decoding = Decoding() if self._is_cut else variant.decoding
        for boxes, scores in decoding.candidates(forward, len(variant.class_indices), nms):
            found = multiclass_nms(boxes, scores, nms)
            require_finite(found.rows)
            yield found

    def _from_rows(
        self,
        tables: list[Floats],
        forward: ForwardPass,
        variant: NetworkSource,
        keep_top_k: int | None,
    ) -> Iterator[ImageDetections]:
        keys = {} if self._has_own_nms else variant.later_nms_keys
        if not keys.get("multi_label", True):
            raise cannot_honour("multi_label", "this model has chosen its rows' classes itself")
        for slot, table in enumerate(tables):
            rows = without_padding(table, len(variant.class_indices))
            rows[:, 2:] = forward.in_image_pixels(rows[:, 2:], slot)
            if keys:
                yield suppress_rows(rows, keys)
            else:
                is_full = len(table) == keep_top_k
                yield ImageDetections(rows, (f"nms.keep_top_k={keep_top_k}",) if is_full else ())

    def _nms_of(self, variant: NetworkSource) -> NmsSettings:
        return msgspec.structs.replace(self._nms or NmsSettings(), **variant.nms_keys)

    def _in_the_runs_classes(self, found: ImageDetections) -> ImageDetections:
        found.rows[:, 0] = np.take(self._source.class_indices, found.rows[:, 0].astype(int))
        return found


def _check_input_names(network: Network) -> None:
    if (names := network.inputs) is None:
        return
    if names.keys() - _INPUTS.keys() or "image" not in map(_INPUTS.get, names):
        raise InputError(
            f"its inputs are {some_of(ascii(name[:60]) for name in names) or 'none'}. A detector "
            "takes image, and perhaps im_shape and scale_factor."
        )


def _fitted(inputs: Mapping[str, Array], shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """The inputs that a network takes, under its names for them. An ONNX file may give no shape."""
    fitted = {name: inputs[_INPUTS[name]] for name in shapes}
    for name, shape in shapes.items():
        given = fitted[name].shape
        pairs = zip(given, shape, strict=False)
        is_fit = len(given) == len(shape) and all(needed in (None, size) for size, needed in pairs)
        if shape and not is_fit:
            raise InputError(
                f"it was exported for an {_INPUTS[name]} of {[size or -1 for size in shape]}, "
                f"and cannot take {list(given)}. Leave reader.size out, or export it for that size."
            )
    return fitted


def _note_on_missing_nms(nms: NmsSettings) -> str:
    keys = ("score_threshold", "nms_threshold", "keep_top_k")
    values = ", ".join(f"nms.{key}={getattr(nms, key):g}" for key in keys)
    return f"A model without post-processing got ours. Unless you set them, it has {values}."
