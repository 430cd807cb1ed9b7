"""A checkpoint whose network the user's own `ppdet` builds, as a model source."""

import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.config.schema import Config
from ppdet_eval.detectors.base import Alternative, ModelSource, Proof
from ppdet_eval.detectors.network import Network, ProgramNetwork, nms_changes
from ppdet_eval.detectors.network_detector import NetworkSource, Weights
from ppdet_eval.detectors.yolo_heads import HEAD_KEYS
from ppdet_eval.engines.base import Engine
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError, count_of, some_of
from ppdet_eval.files import digest_of
from ppdet_eval.graph.program import Program
from ppdet_eval.models.ppdet.installation import Installation
from ppdet_eval.models.ppdet.process import TrainerError, TrainerProcess
from ppdet_eval.models.ppdet.reader import TheirPreprocessing
from ppdet_eval.models.ppdet.training_config import TrainingConfig


class _Exported(NamedTuple):
    """The program that their `ppdet` has exported, once for all the checkpoints of a config."""

    program: Program
    weight_names: dict[str, str]  # the program's, by their keys in the state_dict


@dataclass(frozen=True, kw_only=True)
class PpdetSource(NetworkSource):
    their_reader: TheirPreprocessing
    network_yaml: str
    is_exported: bool = True  # and run on our engine; otherwise their process runs it as dygraph
    needs_export: bool  # the user has asked for an engine of ours
    head_keys: tuple[str, ...]  # those of ours that the user has set, and it cannot take
    config_file: str = field(repr=False)
    objection: str = field(default="", repr=False)  # to its export

    @property
    def installation(self) -> Installation:
        return self.their_reader.installation

    @property
    def built_by(self) -> str:
        return "your ppdet"

    def alternatives(self) -> Iterator[Alternative]:
        return iter(())  # the config says how it was trained

    def needed_proof(self) -> Proof | None:
        return self.proof_of(self._as_they_can_run_it(), "its export") if self.is_exported else None

    def proof_of(self, shortcut: ModelSource, kind: str) -> Proof:
        """Exporting keeps the branches on data, so one checkpoint speaks for all."""
        theirs = replace(self._as_they_can_run_it(), is_exported=False, needs_export=False)
        subject = repr((kind, self.their_reader, self.network_yaml))
        return Proof(shortcut, theirs, digest_of(subject.encode()), covers_all_weights=True)

    def without_shortcut(self, objection: str) -> ModelSource:
        note = f"PaddleDetection ran the network, more slowly, since its export {objection}."
        return replace(self, is_exported=False, objection=objection).with_route_note(note)

    def can_be_loaded(self, workspace: Workspace) -> bool:
        """Whether their code can be imported, builds the network, and takes this checkpoint."""
        key = "can be loaded", self.installation, self.network_yaml, self.digest
        if workspace.recall(*key) is None:
            try:
                self._loaded_in(TrainerProcess.of(self.installation, workspace))
                workspace.remember(*key, finding=b"yes")
            except InputError:
                workspace.remember(*key, finding=b"no")
        return workspace.recall(*key) == b"yes"

    def read_network(self, workspace: Workspace) -> Network:
        self._require_usable_keys()
        process = TrainerProcess.of(self.installation, workspace)
        their_network = self._loaded_in(process)
        key = self.their_reader, self.preprocessing, self.network_yaml
        if self.preprocessing != self.their_reader:
            workspace.shared(
                ("reader", *key),
                lambda: self.their_reader.require_like(self.preprocessing, workspace),
            )
        if not self.is_exported or process.device != "cpu":
            return their_network
        exported = workspace.shared(("export", *key), lambda: self._export(process, workspace))
        if isinstance(exported, str):
            raise InputError(exported)
        state = process.call("weights", {})[1]
        names = exported.weight_names
        weights = {names[key]: state[key] for key in names.keys() & state.keys()}
        return ProgramNetwork(exported.program.with_weights(weights))

    def _as_they_can_run_it(self) -> "PpdetSource":
        keys = {key: value for key, value in self.nms_keys.items() if key != "multi_label"}
        return replace(self, nms_keys=keys, head_keys=())

    def _require_usable_keys(self) -> None:
        if self.head_keys:
            raise InputError(
                f"{self.head_keys[0]} is set, but {self.config_file} gives this network's "
                "settings. Change its own key instead, as in -o YOLOv3Head.anchors=..."
            )
        if self.needs_export and not self.is_exported:
            raise InputError(
                f"engine=ncnn is set, but its export {self.objection}. Leave that key out."
            )

    def _loaded_in(self, process: TrainerProcess) -> "_TheirNetwork":
        process.build(self.network_yaml)
        reply = process.load(self.path, self.digest)
        if misfits := [
            f"{count_of(len(keys), 'tensor')} {kind} ({some_of(keys, 2)})"
            for kind, keys in reply["misfits"].items()
            if keys
        ]:
            raise InputError(
                f"it does not fit the network of {self.config_file}: {'; '.join(misfits)}. Give "
                "the config that it was trained with, or export a pruned or quantised model."
            )
        return _TheirNetwork(process, reply["post_processing"], {})

    def _export(self, process: TrainerProcess, workspace: Workspace) -> _Exported | str:
        """The program, or why there is none."""
        hw: Sequence[int | None] = (None, None)
        if self.preprocessing.has_one_size:
            blank = self.preprocessing.resize(np.zeros((1, 1, 3), np.uint8))
            hw = self.preprocessing.network_inputs([blank])["image"].shape[2:]
        shapes = {"image": [None, 3, *hw], "im_shape": [None, 2], "scale_factor": [None, 2]}
        with tempfile.TemporaryDirectory() as folder:
            prefix = Path(folder, "model")
            model = prefix.with_suffix(".json")
            try:
                names, _ = process.call("trace", {}, shapes=shapes, prefix=str(prefix))
                model = model if model.exists() else prefix.with_suffix(".pdmodel")
                program = Program.read(model, prefix.with_suffix(".pdiparams"), workspace.translate)
            except InputError as error:
                process.close()  # a failed trace leaves Paddle in any state
                cause = error.cause if isinstance(error, TrainerError) else str(error)
                return textwrap.shorten(cause.removeprefix(f"{model}: "), 120, placeholder="...")
        return _Exported(program.with_outputs(program.graph.outputs[:2]), names)


def ppdet_source(
    weights: Weights, theirs: TrainingConfig, config: Config, workspace: Workspace
) -> PpdetSource:
    network_yaml = theirs.network_yaml(config.set_in("reader").get("size"))
    their_reader = theirs.their_preprocessing(config, workspace)
    is_rcnn = "RCNN" in theirs.document["architecture"]
    return PpdetSource(
        **weights,
        preprocessing=theirs.our_preprocessing(config) or their_reader,
        nms_keys=config.set_in("nms"),
        shares_network=not is_rcnn and "MatrixNMS" not in network_yaml,
        their_reader=their_reader,
        network_yaml=network_yaml,
        needs_export=config.engine == "ncnn",
        head_keys=tuple(f"model.{key}" for key in HEAD_KEYS if key in config.set_in("model")),
        config_file=theirs.file,
    )


class _TheirNetwork(Network):
    """The model that their process has loaded, with `changes` to its NMS and its decoder."""

    gives_rows = True

    def __init__(
        self, process: TrainerProcess, post_processing: dict[str, Any], changes: dict[str, Any]
    ) -> None:
        self._process, self._post_processing, self._changes = process, post_processing, changes
        self.keep_top_k = (post_processing | changes).get("keep_top_k")
        self.has_nms = self.keep_top_k is not None

    def with_nms(self, keys: Mapping[str, Any]) -> Network:
        changes = self._changes | nms_changes(keys, self._post_processing)
        return _TheirNetwork(self._process, self._post_processing, changes)

    def with_conf_threshold(self, threshold: float) -> Network:
        if "conf_thresh" not in self._post_processing:
            return super().with_conf_threshold(threshold)
        changes = self._changes | {"conf_thresh": threshold}
        return _TheirNetwork(self._process, self._post_processing, changes)

    def start(self, workspace: Workspace) -> Engine:
        return _TheirEngine(self._process, self._changes, workspace.runtime.batch_size)


class _TheirEngine(Engine):
    inputs_used = frozenset({"image", "im_shape", "scale_factor"})

    def __init__(self, process: TrainerProcess, changes: dict[str, Any], batch_size: int) -> None:
        self._process, self._changes = process, changes
        self.name = f"ppdet ({process.device})"
        self.batch_size = 1 if process.device == "cpu" else batch_size

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        _, outputs = self._process.call("detect", dict(inputs), changes=self._changes)
        return [outputs["rows"], outputs["counts"]]
