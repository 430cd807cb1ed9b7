"""The built-in network on an engine: as a graph for ncnn, or as its dygraph layer for Paddle."""

import itertools
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.detectors.network import Network
from ppdet_eval.engines.base import Engine
from ppdet_eval.engines.runtime import Runtime
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.graph.operators import ABSENT, Graph, Operator, TensorType, Value
from ppdet_eval.graph.program import Program
from ppdet_eval.models.yolov3.recognition import Darknet
from ppdet_eval.models.yolov3.wiring import (
    BATCH_NORM_EPSILON,
    IMAGE,
    LEAKY_SLOPE,
    Add,
    Conv,
    UpsampleConcat,
)

_FEATURE_MAP = TensorType("float32", (None,) * 4)
_LAYOUT = {"data_format": "NCHW"}


class DarknetNetwork(Network):
    """From `image` [N, 3, H, W] to heads [N, anchors * (5 + classes), H / stride, W / stride]."""

    def __init__(self, darknet: Darknet) -> None:
        self._darknet, self.has_ppdet_names = darknet, darknet.naming == "paddledetection_2"

    def start(self, workspace: Workspace) -> Engine:
        if workspace.runtime.engine == "paddle":
            return _LayerEngine(self._darknet, workspace.runtime)
        from ppdet_eval.engines.program_engine import ProgramEngine

        program = Program(graph_of(self._darknet), self._darknet.tensors)
        reference = partial(_from_the_layer, self._darknet, program.graph, workspace)
        return ProgramEngine(program, workspace, reference)


class _LayerEngine(Engine):
    def __init__(self, darknet: Darknet, runtime: Runtime) -> None:
        from ppdet_eval.models.yolov3.layer import loaded_layer

        self.name, self._threads = f"paddle ({runtime.device})", runtime.threads
        self.batch_size = 1 if runtime.device == "cpu" else runtime.batch_size
        self._layer = loaded_layer(darknet)

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        return self._layer.heads_of(inputs[IMAGE], self._threads)


def _from_the_layer(
    darknet: Darknet, graph: Graph, workspace: Workspace, _: object
) -> dict[Value, Array]:
    """The parity check's reference. This network takes any size, so a tiny image will do."""
    image = np.random.default_rng(0).standard_normal((1, 3, 32, 64), np.float32)
    heads = workspace.call_isolated(_heads_on_the_cpu, darknet, image)
    return {graph.inputs[IMAGE]: image, **dict(zip(graph.outputs, heads, strict=True))}


def _heads_on_the_cpu(darknet: Darknet, image: Array) -> list[Array]:
    from ppdet_eval.graph.framework import paddle
    from ppdet_eval.models.yolov3.layer import loaded_layer

    paddle.set_device("cpu")
    return loaded_layer(darknet).heads_of(image, threads=1)


def graph_of(darknet: Darknet) -> Graph:
    """Like a trace of the layer. Its weights are named as in `darknet.tensors`."""
    builder = _Builder(darknet)
    values = {IMAGE: builder.new_value(_FEATURE_MAP)}
    for node in darknet.nodes:
        sources = [values[name] for name in node.sources]
        match node:
            case Conv():
                values[node.name] = builder.convolution(node, *sources)
            case Add():
                values[node.name] = builder.apply("add", *sources)
            case UpsampleConcat():
                values[node.name] = builder.upsample_concat(*sources)
    heads = tuple(values[conv.name] for conv in darknet.outputs)
    inputs = {IMAGE: values[IMAGE]}
    return Graph(tuple(builder.operators), inputs, builder.weights, heads, builder.types)


class _Builder:
    def __init__(self, darknet: Darknet) -> None:
        self._numbers = itertools.count(ABSENT + 1)
        self.operators: list[Operator] = []
        self.types: dict[Value, TensorType] = {}
        self.weights = {
            key: self.new_value(TensorType("float32", tensor.shape))
            for key, tensor in darknet.tensors.items()
        }

    def new_value(self, tensor: TensorType) -> Value:
        self.types[value := next(self._numbers)] = tensor
        return value

    def apply(self, kind: str, *inputs: Value, **attributes: Any) -> Value:
        """Only the types of feature maps are ever asked for, so every result is given that one."""
        output = self.new_value(_FEATURE_MAP)
        self.operators.append(Operator(kind, inputs, (output,), attributes))
        return output

    def convolution(self, conv: Conv, source: Value) -> Value:
        kernel, *vectors = (self.weights[key] for key in conv.tensor_keys())
        features = self.apply(
            "conv2d",
            source,
            kernel,
            strides=[conv.stride] * 2,
            paddings=[conv.kernel // 2] * 2,
            padding_algorithm="EXPLICIT",
            groups=1,
            **_LAYOUT,
        )
        if conv.is_output:
            shape = self.apply("full_int_array", value=[1, -1, 1, 1])
            return self.apply("add", features, self.apply("reshape", *vectors, shape))
        scale, offset, mean, variance = vectors
        normalised = self.apply(
            "batch_norm",
            *(features, mean, variance, scale, offset),
            epsilon=BATCH_NORM_EPSILON,
            is_test=True,
            trainable_statistics=False,
            **_LAYOUT,
        )
        return self.apply("leaky_relu", normalised, negative_slope=LEAKY_SLOPE)

    def upsample_concat(self, coarse: Value, fine: Value) -> Value:
        doubled = self.apply(
            "nearest_interp", coarse, ABSENT, scale=[2, 2], align_corners=False, **_LAYOUT
        )
        axis = self.apply("full_int_array", value=[1])
        return self.apply("concat", self.apply("combine", doubled, fine), axis)
