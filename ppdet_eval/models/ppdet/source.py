"""A checkpoint whose network the user's own `ppdet` builds, as a model source."""

import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.config.schema import Config
from ppdet_eval.detectors.base import Alternative, ModelSource, Proof
from ppdet_eval.detectors.network import Network, ProgramNetwork, nms_changes
from ppdet_eval.detectors.network_detector import Identity, NetworkSource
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


class _StaticProgram(NamedTuple):
    """What their `ppdet` has made of the network, once for all the checkpoints of a config."""

    program: Program
    weight_names: dict[str, str]  # the program's, by their keys in the state_dict


@dataclass(frozen=True, kw_only=True)
class PpdetSource(NetworkSource):
    their_reader: TheirPreprocessing
    network_yaml: str
    is_static: bool = True  # for our engine; otherwise their process runs it as dygraph
    needs_static: bool  # the user has asked for an engine of ours
    head_keys: tuple[str, ...]  # those of ours that the user has set, and it cannot take
    config_file: str = field(repr=False)
    objection: str = field(default="", repr=False)  # to its static program

    @property
    def installation(self) -> Installation:
        return self.their_reader.installation

    @property
    def built_by(self) -> str:
        return "your ppdet"

    def alternatives(self) -> Iterator[Alternative]:
        return iter(())  # the config says how it was trained

    def needed_proof(self) -> Proof | None:
        if not self.is_static:
            return None
        # Their conversion keeps the branches on data, so one checkpoint speaks for all.
        shortcut = self._as_they_can_run_it()
        return self.proof_of(shortcut, "static program", replace(shortcut, digest="").fingerprint)

    def proof_of(self, shortcut: ModelSource, kind: str, scope: str) -> Proof:
        theirs = replace(self._as_they_can_run_it(), is_static=False, needs_static=False)
        subject = digest_of(repr((kind, self.their_reader, self.network_yaml)).encode())
        return Proof(shortcut, theirs, subject, scope)

    def without_shortcut(self, objection: str) -> ModelSource:
        note = (
            f"PaddleDetection ran the network, more slowly, since its static program {objection}."
        )
        return replace(self, is_static=False, objection=objection).with_route_note(note)

    def refuse_head_keys(self) -> None:
        if self.head_keys:
            raise InputError(
                f"{self.head_keys[0]} is set, but {self.config_file} gives this network's "
                "settings. Change its own key instead, as in -o YOLOv3Head.anchors=..."
            )

    def obstacle_to_loading(self, workspace: Workspace) -> str | None:
        """Why their code cannot be imported, cannot build it, or does not take this checkpoint."""
        key = "it loads", self.installation, self.network_yaml, self.digest
        if workspace.recall(*key) is None:
            try:
                self.loaded(workspace)
            except InputError as error:  # that may be mended by the next run
                return _cause_of(error)
            workspace.remember(*key)
        return None

    def loaded(self, workspace: Workspace) -> tuple[TrainerProcess, dict[str, Any]]:
        """Their process with this checkpoint in it, and the settings of its NMS and its decoder."""
        process = TrainerProcess.of(self.installation, workspace)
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
        return process, reply["post_processing"]

    def read_network(self, workspace: Workspace) -> Network:
        self.refuse_head_keys()
        key = self.their_reader, self.preprocessing, self.network_yaml
        if self.is_static and (obstacle := workspace.recall("not static", *key)):
            raise InputError(obstacle.decode())
        process, post_processing = self.loaded(workspace)
        if self.preprocessing != self.their_reader:
            check = partial(self.their_reader.require_like, self.preprocessing, workspace)
            workspace.shared(("reader", *key), check)
        if self.needs_static and not self.is_static:
            raise InputError(
                f"engine=ncnn is set, but its static program {self.objection}. Leave that key out."
            )
        if not self.is_static or process.device != "cpu":
            return _TheirNetwork(self, post_processing, {})
        try:
            static = workspace.shared(
                ("static", *key), lambda: self._made_static(process, workspace)
            )
        except InputError as error:
            # A process that has died may only have been killed.
            finding, is_lasting = _cause_of(error).encode(errors="replace"), process.is_running
            workspace.remember("not static", *key, finding=finding, is_lasting=is_lasting)
            process.close()  # a failed trace leaves Paddle in any state
            raise InputError(finding.decode()) from None
        state, names = process.call("weights", {})[1], static.weight_names
        weights = {names[key]: state[key] for key in names.keys() & state.keys()}
        return ProgramNetwork(static.program.with_weights(weights))

    def _as_they_can_run_it(self) -> "PpdetSource":
        keys = {key: value for key, value in self.nms_keys.items() if key != "multi_label"}
        return replace(self, nms_keys=keys, head_keys=())

    def _made_static(self, process: TrainerProcess, workspace: Workspace) -> _StaticProgram:
        hw: Sequence[int | None] = (None, None)
        if self.preprocessing.has_one_size:
            blank = self.preprocessing.resize(np.zeros((1, 1, 3), np.uint8))
            hw = self.preprocessing.network_inputs([blank])["image"].shape[2:]
        shapes = {"image": [None, 3, *hw], "im_shape": [None, 2], "scale_factor": [None, 2]}
        with tempfile.TemporaryDirectory() as folder:
            prefix = Path(folder, "model")
            names, _ = process.call("trace", {}, shapes=shapes, prefix=str(prefix))
            model = prefix.with_suffix(".json")
            model = model if model.exists() else prefix.with_suffix(".pdmodel")
            try:
                program = Program.read(model, prefix.with_suffix(".pdiparams"), workspace.translate)
            except InputError as error:  # its file is about to go
                raise InputError(str(error).removeprefix(f"{model}: ")) from None
        return _StaticProgram(program.with_outputs(program.graph.outputs[:2]), names)


def ppdet_source(
    identity: Identity, theirs: TrainingConfig, config: Config, workspace: Workspace
) -> PpdetSource:
    network_yaml = theirs.network_yaml(config.set_in("reader").get("size"))
    their_reader = theirs.their_preprocessing(config, workspace)
    is_rcnn = "RCNN" in theirs.document["architecture"]
    return PpdetSource(
        **identity,
        preprocessing=theirs.our_preprocessing(config) or their_reader,
        nms_keys=config.set_in("nms"),
        shares_network=not is_rcnn and "MatrixNMS" not in network_yaml,
        their_reader=their_reader,
        network_yaml=network_yaml,
        needs_static=config.engine == "ncnn",
        head_keys=tuple(f"model.{key}" for key in HEAD_KEYS if key in config.set_in("model")),
        config_file=theirs.file,
    )


def _cause_of(error: InputError) -> str:
    cause = error.cause if isinstance(error, TrainerError) else str(error)
    return textwrap.shorten(cause.rstrip("."), 120, placeholder="...")


class _TheirNetwork(Network):
    """The model as their process runs it, with `changes` to its NMS and its decoder."""

    gives_rows = True

    def __init__(
        self, source: PpdetSource, post_processing: dict[str, Any], changes: dict[str, Any]
    ) -> None:
        self._source, self._post_processing, self._changes = source, post_processing, changes
        self.keep_top_k = (post_processing | changes).get("keep_top_k")
        self.has_nms = self.keep_top_k is not None

    def with_nms(self, keys: Mapping[str, Any]) -> Network:
        changes = self._changes | nms_changes(keys, self._post_processing)
        return _TheirNetwork(self._source, self._post_processing, changes)

    def with_conf_threshold(self, threshold: float) -> Network:
        if "conf_thresh" not in self._post_processing:
            return super().with_conf_threshold(threshold)
        changes = self._changes | {"conf_thresh": threshold}
        return _TheirNetwork(self._source, self._post_processing, changes)

    def start(self, workspace: Workspace) -> Engine:
        return _TheirEngine(self._source, self._changes, workspace)


class _TheirEngine(Engine):
    inputs_used = frozenset({"image", "im_shape", "scale_factor"})

    def __init__(self, source: PpdetSource, changes: dict[str, Any], workspace: Workspace) -> None:
        self._source, self._changes, self._workspace = source, changes, workspace
        device = source.loaded(workspace)[0].device
        self.name = f"ppdet ({device})"
        self.batch_size = 1 if device == "cpu" else workspace.runtime.batch_size

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        process, _ = self._source.loaded(self._workspace)  # another may have been loaded since
        _, outputs = process.call("detect", dict(inputs), changes=self._changes)
        return [outputs["rows"], outputs["counts"]]
