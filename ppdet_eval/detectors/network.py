"""A network with its weights, as far as the detector needs to know it."""

from abc import ABC, abstractmethod
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from ppdet_eval.config.schema import NmsSettings
from ppdet_eval.engines.base import Engine
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError
from ppdet_eval.graph.operators import Shape
from ppdet_eval.graph.program import Program

_PADDLE_NMS_KEYS = ("score_threshold", "nms_threshold", "nms_top_k", "keep_top_k", "normalized")


class BeforeNms(NamedTuple):
    network: "Network"  # gives boxes [images, boxes, 4] and scores [images, classes, boxes]
    nms: NmsSettings  # makes our NMS equal the one that was cut off
    background: int  # the class that this NMS passes over, or -1


class Network(ABC):
    inputs: Mapping[str, Shape] | None = None  # None takes whatever preprocessing gives
    gives_rows = False  # whether one of its outputs is a table, as final rows are
    has_nms = False  # of its own, which would have to take the user's `nms` keys
    keep_top_k: int | None = None  # of that NMS, if it is known
    has_ppdet_names = False  # whether PaddleDetection 2.x wrote its checkpoint
    notes: tuple[str, ...] = ()

    @abstractmethod
    def start(self, workspace: Workspace) -> Engine: ...

    def before_nms(self) -> BeforeNms | None:
        """None unless it ends in an NMS that ours can stand for."""
        return None

    def with_nms(self, keys: Mapping[str, Any]) -> "Network":
        """With these `nms` keys, by their undotted names, in its own NMS."""
        for key in keys:
            raise cannot_honour(key, "this model's own NMS cannot be changed")
        return self

    def with_conf_threshold(self, threshold: float) -> "Network":
        raise cannot_honour("conf_threshold", "this model has no such threshold to change")


class ProgramNetwork(Network):
    """One that Paddle has exported."""

    def __init__(self, program: Program) -> None:
        graph = program.graph
        self._program, self.inputs = program, program.inputs
        self.gives_rows = any(len(graph.types[value].shape) == 2 for value in graph.outputs)
        self.has_nms = any("nms" in inner.kind for each in graph.operators for inner in each.walk())
        self.keep_top_k = program.nms.attributes.get("keep_top_k") if program.nms else None

    def start(self, workspace: Workspace) -> Engine:
        from ppdet_eval.engines.program_engine import ProgramEngine

        return ProgramEngine(self._program, workspace)

    def before_nms(self) -> BeforeNms | None:
        if not (cut := self._program.before_nms()):
            return None
        program, attributes = cut
        if attributes.get("nms_eta", 1) < 1:  # its threshold shrinks with each kept box
            return None
        nms = NmsSettings(**{key: attributes[key] for key in _PADDLE_NMS_KEYS})
        return BeforeNms(ProgramNetwork(program), nms, attributes.get("background_label", -1))

    def with_nms(self, keys: Mapping[str, Any]) -> Network:
        if not keys or not (nms := self._program.nms):
            return super().with_nms(keys)
        changes = nms_changes(keys, nms.attributes)
        return ProgramNetwork(self._program.with_attributes(nms.kind, changes))

    def with_conf_threshold(self, threshold: float) -> Network:
        if not any(operator.kind == "yolo_box" for operator in self._program.graph.operators):
            return super().with_conf_threshold(threshold)
        return ProgramNetwork(self._program.with_attributes("yolo_box", {"conf_thresh": threshold}))

    def without_masks(self) -> "ProgramNetwork":
        """Masks take longer to paste into a large image than the boxes take to find."""
        graph = self._program.graph
        outputs = [value for value in graph.outputs if len(graph.types[value].shape) <= 2]
        return ProgramNetwork(self._program.with_outputs(outputs)) if self.gives_rows else self


def nms_changes(keys: Mapping[str, Any], attributes: Container[str]) -> dict[str, Any]:
    """The user's `nms` keys as new values for the `attributes` of one of Paddle's NMS operators."""
    changes = dict(keys)
    if changes.get("multi_label"):  # as Paddle's operators always are
        del changes["multi_label"]
    is_matrix_nms = "post_threshold" in attributes
    for key in changes:
        if key not in attributes:
            kind = "matrix NMS" if is_matrix_nms else "own NMS"
            raise cannot_honour(key, f"this model's {kind} has no such setting")
    if is_matrix_nms and "score_threshold" in changes:
        changes["post_threshold"] = changes["score_threshold"]  # for scores after their decay
    return changes


def cannot_honour(key: str, reason: str) -> InputError:
    return InputError(f"nms.{key} is set, but {reason}. Leave that key out.")
