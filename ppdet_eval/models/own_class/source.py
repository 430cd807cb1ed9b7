"""A user's model as a model source: its trace, its `forward` over traced sublayers, or dygraph."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import msgspec

from ppdet_eval.arrays import Array
from ppdet_eval.config.schema import Config
from ppdet_eval.config.values import Settings, with_defaults
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.detectors.base import Alternative, ModelSource, Proof
from ppdet_eval.detectors.decoding import Decoding
from ppdet_eval.detectors.network import Network
from ppdet_eval.detectors.network_detector import Identity, NetworkSource
from ppdet_eval.detectors.preprocessing import Preprocessing
from ppdet_eval.detectors.yolo_heads import HEAD_KEYS, YoloHeads, other_sizes
from ppdet_eval.engines.base import Engine
from ppdet_eval.engines.runtime import Runtime
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError, count_of, fault_of
from ppdet_eval.models.own_class.origins import Factory, Origin
from ppdet_eval.models.own_class.study import OwnProcess, Study, crash_of, study
from ppdet_eval.models.own_class.traits import Interface
from ppdet_eval.models.own_class.users_code import users_files_digest
from ppdet_eval.workers import WorkerDied

_NOT_STORED = "which is slower, and its predictions are not stored"


@dataclass(frozen=True, kw_only=True)
class OwnSource(NetworkSource):
    traced: Literal["whole", "sublayers", "nothing"]
    code_key: str  # the digest of the whole trace, or else a token that lasts for this run
    interface: Interface
    origin: Origin = field(repr=False)
    study: Study = field(repr=False)

    @property
    def built_by(self) -> str:
        label = self.origin.label
        ways = {"whole": f"a trace of {label}", "sublayers": f"{label} over traced sublayers"}
        return ways.get(self.traced, label)

    @property
    def may_be_stored(self) -> bool:
        return self.traced == "whole"

    def needed_proof(self) -> Proof | None:
        if self.traced == "nothing":
            return None
        # A proof outlasts the run only if the files show all the code that it was made with.
        origin = self.origin
        code = origin.token if origin.is_in_this_process else self.study.outline.files_digest
        subject = f"{code} {origin.settings()!a}"
        # Under a key of its own it is loaded apart, so these calls leave no state in a later test.
        their_code = replace(self._in_dygraph(), code_key=f"{self.code_key} for a proof")
        return Proof(self, their_code, subject, scope=self.network_key)

    def without_shortcut(self, objection: str) -> ModelSource:
        note = _note_on_route(self.origin.label, "nothing", f"its trace {objection}")
        others = (each for each in self.route_notes if _NOT_STORED not in each)
        return replace(self._in_dygraph(), route_notes=(*others, note))

    def settings(self) -> dict[str, Any]:
        return self.origin.settings() | super().settings()

    def alternatives(self) -> Iterator[Alternative]:
        yield from super().alternatives()
        if not isinstance(self.decoding, YoloHeads):  # which have tried them
            yield from other_sizes(self.preprocessing)

    def read_network(self, workspace: Workspace) -> Network:
        return _OwnNetwork(self)

    def read_weights(self) -> dict[str, Array]:
        return self.origin.read_weights(self.path, self.digest, self.study.outline)

    def _in_dygraph(self) -> "OwnSource":
        """Which inputs the trace reads is in doubt with the rest, so dygraph finds that anew."""
        interface = self.interface
        if self.traced == "whole":
            interface = interface._replace(inputs_used=None)
        return replace(self, traced="nothing", interface=interface)


def own_source(
    identity: Identity,
    origin: Origin,
    config: Config,
    preprocessing: Preprocessing,
    head_defaults: Settings,
    sample: ImageInfo,
    workspace: Workspace,
) -> OwnSource:
    """`head_defaults` are the config's keys for raw heads, in case the model returns those."""
    from ppdet_eval.data.pixels import load_pixels

    path, digest = identity["path"], origin.digest(identity["digest"])

    def studied() -> Study:
        inputs = preprocessing.input_maker(workspace)([preprocessing.resize(load_pixels(sample))])
        read_weights = partial(origin.read_weights, path, digest)
        return study(origin, read_weights, inputs, preprocessing.has_one_size, workspace)

    with fault_of(path):
        found = workspace.shared((origin, preprocessing.input_hw), studied)
    traced: Any = "whole" if found.whole else "sublayers" if found.sublayers else "nothing"
    decoding, nms_keys = Decoding(), config.set_in("nms")
    if found.interface.output_kind == "heads":
        if not preprocessing.has_one_size:
            raise InputError(
                f"{origin.label} returns raw heads, which are decoded only after a plain Resize. "
                "Pass a method that returns boxes."
            )
        config = with_defaults(config, head_defaults, config.model.config or "")
        decoding, nms_keys = YoloHeads.of(config.model), msgspec.structs.asdict(config.nms)
    elif idle := [key for key in HEAD_KEYS if key in config.set_in("model")]:
        raise InputError(
            f"model.{idle[0]} is set, but {origin.label} returns no raw heads to decode with it. "
            "Leave that key out, and any config that sets it."
        )
    return OwnSource(
        path=path,
        digest=digest,
        class_indices=identity["class_indices"],
        preprocessing=preprocessing,
        route_notes=() if found.whole else (_note_on_route(origin.label, traced, found.obstacle),),
        nms_keys=nms_keys,
        decoding=decoding,
        traced=traced,
        code_key=found.whole.digest if found.whole else origin.token,
        interface=found.interface,
        origin=origin,
        study=found,
    )


def _note_on_route(label: str, traced: str, reason: str) -> str:
    way = "its own forward over traced sublayers" if traced == "sublayers" else "as it is"
    return f"{label} runs {way}, {_NOT_STORED}: {reason}."


class _OwnNetwork(Network):
    """An NMS inside it is the user's own, so the `nms` keys only act on its final rows."""

    def __init__(self, source: OwnSource) -> None:
        self._source, self.gives_rows = source, source.interface.output_kind == "rows"
        if isinstance(source.origin, Factory) and (
            count := source.study.outline.unsaved_parameters
        ):
            self.notes = (
                f"{source.origin.label} has {count_of(count, 'parameter')} outside its state_dict, "
                "which no checkpoint holds. Keep layers in an nn.LayerList, not in a plain list.",
            )

    def start(self, workspace: Workspace) -> Engine:
        source = self._source
        if source.traced == "whole" and source.study.whole:
            from ppdet_eval.engines.program_engine import ProgramEngine

            program = source.study.whole.program(source.read_weights())
            return ProgramEngine(program, workspace, is_proved=True)
        if source.origin.is_in_this_process:
            return _dygraph_engine(source, workspace)
        return _HostedEngine(source, workspace)


class _HostedEngine(Engine):
    """A `DygraphEngine` in the process in which users' models are built."""

    def __init__(self, source: OwnSource, workspace: Workspace) -> None:
        self._process, self._label = OwnProcess.of(workspace), source.origin.label
        self._guest = partial(_hosted_engine, source, workspace.runtime)
        self.name = "dygraph"

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        try:
            outputs, self.name, self.inputs_used = self._process.ask(self._guest, "report", inputs)
        except WorkerDied:
            raise crash_of(self._label) from None
        return outputs

    def close(self) -> None:
        self._process.dismiss(self._guest)


def _hosted_engine(source: OwnSource, runtime: Runtime) -> Engine:
    from ppdet_eval.graph.framework import paddle

    paddle.set_device(runtime.device)
    return _dygraph_engine(source, Workspace(None, runtime.engine, runtime.threads))


def _dygraph_engine(source: OwnSource, workspace: Workspace) -> Engine:
    from ppdet_eval.models.own_class.dygraph import DygraphEngine

    sublayers = source.study.sublayers if source.traced == "sublayers" else {}
    weights, model = source.read_weights(), source.origin.build()
    if (
        not source.origin.is_in_this_process
        and users_files_digest() != source.study.outline.files_digest
    ):
        raise InputError(f"the files of {source.origin.label} changed during the run. Run again.")
    engine = DygraphEngine(model, weights, source.interface, workspace, sublayers)
    if not source.origin.is_in_this_process:
        engine.take_over()
    return engine
