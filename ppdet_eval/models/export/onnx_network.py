"""An ONNX file, on ONNX Runtime."""

import copy
import math
import runpy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime
from google.protobuf.message import DecodeError, Message

from ppdet_eval.arrays import Array
from ppdet_eval.config.schema import NmsSettings
from ppdet_eval.detectors.network import BeforeNms, Network
from ppdet_eval.engines.base import Engine
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError, some_of
from ppdet_eval.graph.operators import Shape

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as schema
else:  # importing the whole package takes longer than a first image does, for the sake of ml_dtypes
    _SCHEMA_FILE = Path(find_spec("onnx").origin).with_name("onnx_ml_pb2.py")
    schema = SimpleNamespace(**runpy.run_path(str(_SCHEMA_FILE)))

_NUMBER_TYPES = {
    schema.TensorProto.FLOAT: "<f4",
    schema.TensorProto.INT32: "<i4",
    schema.TensorProto.INT64: "<i8",
}
_NMS = "NonMaxSuppression"
# paddle2onnx follows that operator with a filter for the background class, sums of indices, a
# TopK, and the assembling of rows.
_ARITHMETIC = {"Sub", "NonZero", "Mul", "Add"}
_ASSEMBLING = {
    *("Cast", "Concat", "Flatten", "Gather", "Identity", "ReduceMin"),
    *("Reshape", "Shape", "Slice", "Squeeze", "TopK", "Unsqueeze"),
}


def parse_model(data: bytes) -> schema.ModelProto:
    """Refuses a model that would read other files, or run other than the standard operators."""
    model = schema.ModelProto()
    with suppress(DecodeError):
        model = schema.ModelProto.FromString(data)
    if not model.graph.node:
        raise InputError("this is not an ONNX model, or it is cut short. Convert it again.")
    custom = {"a function of its own"} if model.functions else set()
    for part in _parts(model.graph):
        if isinstance(part, schema.TensorProto) and (part.data_location or part.external_data):
            raise InputError(
                "it keeps weights in other files, and a model may not read files. Save it as one."
            )
        if isinstance(part, schema.NodeProto) and part.domain not in ("", "ai.onnx"):
            custom.add(ascii(f"{part.domain}.{part.op_type}"[:60]))
    if custom:
        raise InputError(
            f"it holds operators outside the ONNX standard ({some_of(sorted(custom))}). Convert it "
            "without custom operators."
        )
    return model


class OnnxNetwork(Network):
    def __init__(self, model: schema.ModelProto) -> None:
        self._model, graph = model, model.graph
        weights = {tensor.name for tensor in graph.initializer}
        nodes = [part for part in _parts(graph) if isinstance(part, schema.NodeProto)]
        self.inputs = {str(v.name): _shape_of(v) for v in graph.input if v.name not in weights}
        self.has_nms = _NMS in _kinds(nodes)
        self.gives_rows = any(len(_shape_of(output)) == 2 for output in graph.output)
        self._inputs_used = self.inputs.keys() & {name for node in nodes for name in node.input}

    def before_nms(self) -> BeforeNms | None:
        graph = self._model.graph
        if not (nms := _only(_NMS, graph.node)) or len(nms.input) != 5:
            return None
        if any(each.name == "center_point_box" and each.i for each in nms.attribute):
            return None
        tail = _downstream(nms, graph.node)
        if not (top_k := _only("TopK", tail)):
            return None
        after_top_k = _downstream(top_k, tail)
        if _kinds(tail) - _ASSEMBLING - _ARITHMETIC or _kinds(after_top_k) - _ASSEMBLING:
            return None

        numbers = _single_numbers(graph)
        made = {name for node in [nms, *tail] for name in node.output}
        gathered = {name for node in after_top_k for name in node.input[:1]} - made
        joined = [name for node in tail if node.op_type == "Concat" for name in node.input]
        caps = [numbers[name] for name in joined if name in numbers]
        if len(gathered) != 1 or len(caps) != 1 or not all(n in numbers for n in nms.input[2:]):
            return None
        per_class, nms_threshold, score_threshold = (numbers[name] for name in nms.input[2:])
        if not 0 < caps[0] <= per_class:  # it counts what leaves NMS, unlike nms_top_k
            return None
        (boxes,) = gathered
        settings = NmsSettings(
            score_threshold=score_threshold,
            nms_threshold=nms_threshold,
            nms_top_k=-1,
            keep_top_k=int(caps[0]),
            normalized=boxes == nms.input[0],  # otherwise it is given boxes that are 1 larger
        )
        subtracted = [name for node in tail if node.op_type == "Sub" for name in node.input[1:]]
        background = int(numbers.get(subtracted[0], -1)) if subtracted else -1
        return BeforeNms(self._giving([boxes, nms.input[1]], without=made), settings, background)

    def start(self, workspace: Workspace) -> Engine:
        threads = workspace.runtime.threads
        return OnnxEngine(self._model.SerializeToString(), self._inputs_used, threads)

    def _giving(self, outputs: list[str], without: set[str]) -> "OnnxNetwork":
        model = copy.deepcopy(self._model)
        nodes = model.graph.node
        for place in reversed(range(len(nodes))):
            if without.intersection(nodes[place].output):
                del nodes[place]
        del model.graph.output[:]
        for name in outputs:
            model.graph.output.add(name=name)
        return OnnxNetwork(model)


class OnnxEngine(Engine):
    """Each image has one thread, which is faster than sharing them and always sums alike."""

    name = "onnxruntime (cpu)"

    def __init__(self, model: bytes, inputs_used: set[str], threads: int) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # errors are raised, and need not be printed too
        options.add_session_config_entry("session.load_model_format", "ONNX")
        self.inputs_used, self.calls_at_once = inputs_used, threads
        with _explaining():
            self._session = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=False
            )
            self._names = [value.name for value in self._session.get_inputs()]

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        with _explaining():
            return self._session.run(None, {name: inputs[name] for name in self._names})


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no common class
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"ONNX Runtime cannot run it ({reason}).") from None


def _parts(message: Message) -> Iterator[Message]:
    """It, and every message inside it, in loops and branches too."""
    yield message
    if not isinstance(
        message, schema.TensorProto | schema.ValueInfoProto
    ):  # listing would copy the weights
        for described, value in message.ListFields():
            if described.message_type:
                for item in [value] if isinstance(value, Message) else value:
                    yield from _parts(item)


def _shape_of(value: schema.ValueInfoProto) -> Shape:
    dimensions = value.type.tensor_type.shape.dim
    return tuple(each.dim_value if each.dim_value > 0 else None for each in dimensions)


def _single_numbers(graph: schema.GraphProto) -> dict[str, float]:
    """The constants that hold one number, by name."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.output and node.attribute:
            tensors[node.output[0]] = node.attribute[0].t
    numbers = {}
    for name, tensor in tensors.items():
        if math.prod(tensor.dims) == 1 and (dtype := _NUMBER_TYPES.get(tensor.data_type)):
            with suppress(ValueError):  # ONNX Runtime will name the damage
                listed = tensor.float_data or tensor.int32_data or tensor.int64_data
                (number,) = listed or np.frombuffer(tensor.raw_data, dtype)
                numbers[name] = float(number)
    return numbers


def _only(kind: str, nodes: Iterable[schema.NodeProto]) -> schema.NodeProto | None:
    found = [node for node in nodes if node.op_type == kind]
    return found[0] if len(found) == 1 else None


def _kinds(nodes: Iterable[schema.NodeProto]) -> set[str]:
    return {node.op_type for node in nodes}


def _downstream(
    first: schema.NodeProto, nodes: Iterable[schema.NodeProto]
) -> list[schema.NodeProto]:
    """The nodes that depend on `first`. ONNX lists them in an order in which they can run."""
    reached, found = set(first.output), []
    for node in nodes:
        if reached.intersection(node.input):
            reached.update(node.output)
            found.append(node)
    return found
