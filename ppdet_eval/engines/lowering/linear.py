"""Convolutions and matrix products, with the batch norm and the bias after them folded in."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.engines.lowering.rule import Chain, Context, Layer, Sizes, Unsupported, require
from ppdet_eval.engines.lowering.spatial import Window
from ppdet_eval.graph.operators import Operator

_FLOAT32_TAG = np.zeros(1, np.float32)  # before a kernel, four zero bytes say that it is float32
_WINOGRAD_INPUTS = 8  # with fewer input channels, its transforms cost more than they save
_WITHOUT_WINOGRAD = 1 << 6  # in a layer's mask of features to switch off


class _Affine:
    """`gain * x + bias` for each channel, in float64, and the operators that amount to it."""

    def __init__(self, channels: int, context: Context) -> None:
        self.operators: list[Operator] = []
        self.gain, self.bias = np.ones(channels), np.zeros(channels)
        self._context = context

    def absorb_after(self, operator: Operator, bias_shape: Sizes) -> None:
        with suppress(Unsupported, LookupError):
            while reader := self._context.only_reader(operator):
                if reader.kind == "add":
                    self._absorb_bias(reader, bias_shape)
                else:
                    require(len(bias_shape) == 3 and reader.inputs[0] == operator.outputs[0])
                    self.absorb_batch_norm(reader)
                operator = reader

    def absorb_batch_norm(self, operator: Operator) -> None:
        require(operator.kind in ("batch_norm", "batch_norm_"))
        settings = operator.attributes
        is_frozen = settings["is_test"] and not settings["trainable_statistics"]
        require(settings["data_format"] == "NCHW" and (is_frozen or settings["use_global_stats"]))
        vectors = [self._context.weight(value).astype(np.float64) for value in operator.inputs[1:]]
        require([vector.shape for vector in vectors] == [self.gain.shape] * 4)
        mean, variance, scale, offset = vectors
        with np.errstate(all="ignore"):  # a negative variance gives NaN, as it does on Paddle
            gain = scale / np.sqrt(variance + settings["epsilon"])
            self.gain, self.bias = self.gain * gain, offset + (self.bias - mean) * gain
        self.operators.append(operator)

    def _absorb_bias(self, operator: Operator, shape: Sizes) -> None:
        bias = self._context.weight(operator.inputs[1])
        require(bias.shape in (shape, (1, *shape)))
        self.bias = self.bias + bias.ravel()
        self.operators.append(operator)


def _convolution(operator: Operator, context: Context) -> Chain:
    source, kernel = operator.inputs[0], context.weight(operator.inputs[1])
    channels, group_inputs, *kernel_hw = kernel.shape
    groups = operator.attributes["groups"]
    require(isinstance(groups, int) and groups > 0 and channels % groups == 0)
    require(context.rank(source) == 4)
    window = Window.of(operator, kernel_hw)
    affine = _Affine(channels, context)
    affine.absorb_after(operator, (channels, 1, 1))

    def weights() -> Iterator[Array]:
        yield _FLOAT32_TAG
        yield kernel * affine.gain.astype(np.float32)[:, None, None, None]
        yield affine.bias

    def output_sizes(sizes: Sizes) -> Sizes:
        require(sizes[0] == groups * group_inputs)
        return channels, *window.output_hw(sizes[1:])

    top, bottom, left, right = window.padding
    parameters = {
        0: channels,
        5: 1,
        6: kernel.size,
        11: window.kernel_hw[0],
        1: window.kernel_hw[1],
        12: window.dilation_hw[0],
        2: window.dilation_hw[1],
        13: window.stride_hw[0],
        3: window.stride_hw[1],
        14: top,
        16: bottom,
        4: left,
        15: right,
    }
    if group_inputs < _WINOGRAD_INPUTS:
        parameters[31] = _WITHOUT_WINOGRAD
    if groups == 1:
        layer = Layer("Convolution", parameters, weights)
    else:
        layer = Layer("ConvolutionDepthWise", {**parameters, 7: groups}, weights)
    operators = [operator, *affine.operators]
    return Chain(
        operators,
        [source],
        [layer],
        output_sizes,
        is_heavy=True,
        reach=window.reach,
        weight_count=kernel.size,
    )


def _batch_norm(operator: Operator, context: Context) -> Chain:
    channels = context.weight(operator.inputs[1]).size
    require(context.rank(operator.inputs[0]) == 4)
    affine = _Affine(channels, context)
    affine.absorb_batch_norm(operator)

    def output_sizes(sizes: Sizes) -> Sizes:
        require(sizes[0] == channels)
        return sizes

    layer = Layer("Scale", {0: channels, 1: 1}, lambda: (affine.gain, affine.bias))
    return Chain([operator], operator.inputs[:1], [layer], output_sizes)


def _matmul(operator: Operator, context: Context) -> Chain:
    require(not operator.attributes["transpose_x"])
    if operator.inputs[1] in context.constants:
        return _linear(operator, context)
    left, right = operator.inputs
    is_transposed = bool(operator.attributes["transpose_y"])
    require(context.rank(left) == context.rank(right))

    def output_sizes(left: Sizes, right: Sizes) -> Sizes:
        depth, columns = right[-2:][:: -1 if is_transposed else 1]
        require(left[:-2] == right[:-2] and left[-1] == depth)
        return *left[:-1], columns

    layer = Layer("MatMul", {0: int(is_transposed)})
    return Chain([operator], [left, right], [layer], output_sizes, is_heavy=True)


def _linear(operator: Operator, context: Context) -> Chain:
    source, matrix = operator.inputs[0], context.weight(operator.inputs[1])
    matrix = matrix.T if operator.attributes["transpose_y"] else matrix
    depth, columns = matrix.shape
    require(context.rank(source) <= 3)
    affine = _Affine(columns, context)
    affine.absorb_after(operator, (columns,))

    def output_sizes(sizes: Sizes) -> Sizes:
        require(sizes[1] == depth)
        return sizes[0], columns

    parameters = {5: 1, 6: 1, 8: columns, 9: depth, 10: 4}  # constant B and C; C is one row
    layer = Layer("Gemm", parameters, lambda: (_FLOAT32_TAG, matrix, _FLOAT32_TAG, affine.bias))
    return Chain([operator, *affine.operators], [source], [layer], output_sizes, is_heavy=True)


def _layer_norm(operator: Operator, context: Context) -> Chain:
    source, (scale, offset) = operator.inputs[0], map(context.weight, operator.inputs[1:])
    require(operator.attributes["begin_norm_axis"] == context.rank(source) - 1)
    require(scale.size == offset.size)

    def output_sizes(sizes: Sizes) -> Sizes:
        require(sizes[-1] == scale.size)
        return sizes

    parameters = {0: scale.size, 1: float(operator.attributes["epsilon"]), 2: 1}
    layer = Layer("LayerNorm", parameters, lambda: (scale, offset))
    return Chain([operator], [source], [layer], output_sizes)


RULES = {
    "conv2d": _convolution,
    "depthwise_conv2d": _convolution,
    "batch_norm": _batch_norm,
    "batch_norm_": _batch_norm,
    "matmul": _matmul,
    "layer_norm": _layer_norm,
}
