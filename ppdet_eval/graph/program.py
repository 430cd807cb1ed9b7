"""A graph with its weights, as read from the two files of an export, and its final NMS."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.errors import InputError, naming
from ppdet_eval.files import read_bytes
from ppdet_eval.graph.model_json import parse_graph, with_attributes
from ppdet_eval.graph.operators import ABSENT, Graph, Operator, Shape, TensorType, Value
from ppdet_eval.graph.vetting import vet
from ppdet_eval.limits import CHECKPOINT_BYTES, MEGABYTE

_MODEL_BYTES = 256 * MEGABYTE
_MULTICLASS_NMS = "multiclass_nms3"
_NMS_KINDS = (_MULTICLASS_NMS, "matrix_nms")
_HEADER = struct.Struct("<IQIi")  # version, levels of detail, version, the description's length
_DTYPE_CODES = {
    "bool": 0,
    "int16": 1,
    "int32": 2,
    "int64": 3,
    "float16": 4,
    "float32": 5,
    "float64": 6,
    "uint8": 20,
}


@dataclass(frozen=True, eq=False)
class Program:
    graph: Graph = field(repr=False)
    weights: dict[str, Array] = field(repr=False)

    @classmethod
    def read(
        cls, model_file: Path, params_file: Path, translate: Callable[[bytes], bytes]
    ) -> "Program":
        """From a model.json, or from a .pdmodel that `translate` turns into one.

        Raises an `InputError` that names the file at fault.
        """
        text = read_bytes(model_file, _MODEL_BYTES)
        data = read_bytes(params_file, CHECKPOINT_BYTES)
        with naming(model_file):
            graph = parse_graph(text if model_file.suffix.lower() == ".json" else translate(text))
            vet(graph)
        with naming(params_file):
            types = {name: graph.types[value] for name, value in graph.weights.items()}
            weights = _parse_params(data, types)
        return cls(graph.with_outputs(graph.outputs), weights)

    @property
    def inputs(self) -> dict[str, Shape]:
        return {name: self.graph.types[value].shape for name, value in self.graph.inputs.items()}

    @property
    def nms(self) -> Operator | None:
        """Its one multiclass or matrix NMS, or None if it has not just one."""
        found = [operator for operator in self.graph.operators if operator.kind in _NMS_KINDS]
        return found[0] if len(found) == 1 else None

    def with_outputs(self, outputs: Sequence[Value]) -> "Program":
        return replace(self, graph=self.graph.with_outputs(outputs))

    def with_attributes(self, kind: str, changes: Mapping[str, object]) -> "Program":
        """With `changes` made to each operator of this kind."""
        operators = tuple(
            with_attributes(operator, changes) if operator.kind == kind else operator
            for operator in self.graph.operators
        )
        return replace(self, graph=replace(self.graph, operators=operators))

    def with_weights(self, weights: Mapping[str, Array]) -> "Program":
        """Weights that are not given stay as they are, and names that it lacks are passed over."""
        changed = dict(self.weights)
        for name in self.weights.keys() & weights.keys():
            old, new = self.weights[name], weights[name]
            if new.shape != old.shape:
                raise InputError(
                    f"its tensor {name} is {list(new.shape)}, and the model needs "
                    f"{list(old.shape)}. Was it saved from another model?"
                )
            changed[name] = np.asarray(new, old.dtype)
        return replace(self, weights=changed)

    def before_nms(self) -> tuple["Program", dict[str, Any]] | None:
        """The program without its final multiclass NMS, and that operator's attributes.

        Its outputs are boxes [N, boxes, 4] and scores [N, classes, boxes]. This is None unless
        every output of the whole program comes straight from that NMS.
        """
        nms = self.nms
        if not nms or nms.kind != _MULTICLASS_NMS or set(nms.inputs[2:]) - {ABSENT}:
            return None
        if not {self._original(value) for value in self.graph.outputs} <= set(nms.outputs):
            return None
        operands = [self.graph.types.get(value) for value in nms.inputs[:2]]
        if [tensor and len(tensor.shape) for tensor in operands] != [3, 3]:
            return None
        return self.with_outputs(nms.inputs[:2]), dict(nms.attributes)

    def _original(self, value: Value) -> Value:
        """Looks through the copies that exporting puts before each output."""
        while (operator := self.graph.producers.get(value)) and self._is_copy(operator):
            value = operator.inputs[0]
        return value

    def _is_copy(self, operator: Operator) -> bool:
        if operator.kind == "scale" and len(operator.inputs) == 2:
            factor = self.graph.producers.get(operator.inputs[1])
            is_one = factor and factor.kind == "full" and factor.attributes.get("value") == 1
            return bool(is_one) and operator.attributes.get("bias") == 0
        return operator.kind == "assign" and len(operator.inputs) == 1


def _parse_params(data: bytes, types: Mapping[str, TensorType]) -> dict[str, Array]:
    """Read-only views of a .pdiparams file, whose tensors have no names but lie in their order."""
    weights, offset = {}, 0
    for name in sorted(types):
        dtype, shape = types[name].dtype, tuple(size or 0 for size in types[name].shape)
        if dtype not in _DTYPE_CODES:
            raise InputError(f"its tensor {name} is {dtype}. Export the model in float32.")
        description = _description(dtype, shape)
        header = _HEADER.pack(0, 0, 0, len(description)) + description
        start = offset + len(header)
        end = start + math.prod(shape) * np.dtype(dtype).itemsize
        if end > len(data):
            raise InputError("it is cut short, or belongs to another model. Copy it again.")
        if data[offset:start] != header:
            raise InputError(
                f"its tensor {name} is not the {dtype} {list(shape)} that the model needs. "
                "It is damaged, or belongs to another model."
            )
        weights[name] = np.frombuffer(memoryview(data)[start:end], dtype).reshape(shape)
        if np.isnan(weights[name]).any():
            raise InputError(f"its tensor {name} holds NaN: it is damaged, or training diverged.")
        offset = end
    if offset != len(data):
        raise InputError("it holds more tensors than the model has. Is it another model's?")
    return weights


def _description(dtype: str, shape: tuple[int, ...]) -> bytes:
    """The protobuf message that Paddle writes before a tensor: field 1 is its type, 2 a size."""
    message = bytearray([0x08, _DTYPE_CODES[dtype]])
    for size in shape:
        message.append(0x10)
        while size >= 0x80:
            size, low_bits = divmod(size, 0x80)
            message.append(0x80 | low_bits)
        message.append(size)
    return bytes(message)
