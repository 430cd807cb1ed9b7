"""Operators that pool, resize, join or rearrange a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ppdet_eval.engines.lowering.rule import (
    Chain,
    Context,
    Layer,
    Reach,
    Sizes,
    Unsupported,
    require,
)
from ppdet_eval.graph.operators import ABSENT, Operator
from ppdet_eval.limits import INPUT_SIDE

_POOLING_TYPES = {"max": 0, "avg": 1}
_PERMUTE_ORDERS = {(1, 0): 1, (0, 2, 1): 1, (1, 0, 2): 2, (1, 2, 0): 3, (2, 0, 1): 4, (2, 1, 0): 5}


@dataclass(frozen=True)
class Window:
    """How a convolution or a pooling slides over an image."""

    kernel_hw: Sequence[int]
    stride_hw: Sequence[int]
    dilation_hw: Sequence[int]
    padding: Sequence[int]  # top, bottom, left, right

    @classmethod
    def of(cls, operator: Operator, kernel_hw: Sequence[int]) -> "Window":
        settings = operator.attributes
        require(settings["data_format"] == "NCHW")
        padding = {"EXPLICIT": settings["paddings"], "VALID": [0, 0]}[settings["padding_algorithm"]]
        if len(padding) == 2:
            padding = [padding[0], padding[0], padding[1], padding[1]]
        pairs = kernel_hw, settings["strides"], settings.get("dilations", [1, 1])
        require(all(len(pair) == 2 and _are_sizes(pair, smallest=1) for pair in pairs))
        require(len(padding) == 4 and _are_sizes(padding, smallest=0))
        return cls(*pairs, padding=padding)

    @property
    def reach(self) -> Reach | None:
        top, bottom = self.padding[:2]
        is_centred = top == bottom and top + bottom + 1 == self._extent(0)
        return Reach(top, self.stride_hw[0]) if is_centred else None

    def _extent(self, axis: int) -> int:
        return self.dilation_hw[axis] * (self.kernel_hw[axis] - 1) + 1

    def output_hw(self, input_hw: Sizes, rounds_up: bool = False) -> Sizes:
        top, bottom, left, right = self.padding
        padded_hw = input_hw[0] + top + bottom, input_hw[1] + left + right
        spare_hw = [size - self._extent(axis) for axis, size in enumerate(padded_hw)]
        require(min(spare_hw) >= 0)
        rounded = math.ceil if rounds_up else math.floor
        pairs = zip(spare_hw, self.stride_hw, strict=True)
        return tuple(rounded(spare / stride) + 1 for spare, stride in pairs)


def _are_sizes(numbers: Sequence[int], smallest: int) -> bool:
    return all(type(number) is int and smallest <= number <= INPUT_SIDE for number in numbers)


def _pool(operator: Operator, context: Context) -> Chain:
    source, settings = operator.inputs[0], operator.attributes
    kernel_hw = context.constants.integers(operator.inputs[1])
    pooling_type = _POOLING_TYPES[settings["pooling_type"]]
    require(settings["data_format"] == "NCHW" and context.rank(source) == 4)
    if settings["global_pooling"] or (settings["adaptive"] and kernel_hw == [1, 1]):
        return _global_pool(operator, pooling_type)
    require(not settings["adaptive"])
    window, rounds_up = Window.of(operator, kernel_hw), bool(settings["ceil_mode"])
    top, bottom, left, right = window.padding
    # Every window must hold some of the image, and Paddle counts a rounded-up edge in its own way.
    require(top == bottom < kernel_hw[0] and left == right < kernel_hw[1])
    if rounds_up:
        require(settings["exclusive"] and top == left == 0)
        require(all(s <= k for s, k in zip(window.stride_hw, kernel_hw, strict=True)))
    parameters = {
        0: pooling_type,
        5: 0 if rounds_up else 1,
        6: int(not settings["exclusive"]),
        11: kernel_hw[0],
        1: kernel_hw[1],
        12: window.stride_hw[0],
        2: window.stride_hw[1],
        13: top,
        15: bottom,
        3: left,
        14: right,
    }
    return Chain(
        [operator],
        [source],
        [Layer("Pooling", parameters)],
        lambda sizes: (sizes[0], *window.output_hw(sizes[1:], rounds_up)),
        is_heavy=True,
        reach=None if rounds_up else window.reach,
    )


def _mean(operator: Operator, context: Context) -> Chain:
    source, settings = operator.inputs[0], operator.attributes
    axes = settings.get("axis") or context.constants.integers(operator.inputs[1])
    require(context.rank(source) == 4 and settings["keepdim"])
    require(sorted(context.inner_axis(source, axis) for axis in axes) == [1, 2])
    return _global_pool(operator, _POOLING_TYPES["avg"])


def _global_pool(operator: Operator, pooling_type: int) -> Chain:
    layers = [Layer("Pooling", {0: pooling_type, 4: 1}), Layer("Reshape", {0: 1, 1: 1, 2: -1})]
    return Chain([operator], operator.inputs[:1], layers, lambda sizes: (sizes[0], 1, 1))


def _nearest(operator: Operator, context: Context) -> Chain:
    source, settings = operator.inputs[0], operator.attributes
    require(set(operator.inputs[1:]) == {ABSENT} and context.rank(source) == 4)
    require(settings["data_format"] == "NCHW" and not settings["align_corners"])
    down, across = settings["scale"]
    require({down, across} <= {1, 2, 4, 8, 16, 32})  # their reciprocals are exact
    return Chain(
        [operator],
        [source],
        [Layer("Interp", {0: 1, 1: float(down), 2: float(across)})],
        lambda sizes: (sizes[0], sizes[1] * int(down), sizes[2] * int(across)),
        is_heavy=True,
    )


def _grid_sample(operator: Operator, context: Context) -> Chain:
    settings = operator.attributes
    require([context.rank(value) for value in operator.inputs] == [4, 4])
    require((settings["mode"], settings["padding_mode"]) == ("bilinear", "zeros"))

    def output_sizes(image: Sizes, grid: Sizes) -> Sizes:
        require(grid[2] == 2)
        return image[0], *grid[:2]

    layer = Layer("GridSample", {0: 1, 1: 1, 2: int(settings["align_corners"])})
    return Chain([operator], operator.inputs, [layer], output_sizes, is_heavy=True)


def _concat(operator: Operator, context: Context) -> Chain:
    (axis,) = context.constants.integers(operator.inputs[1])
    return _joined([operator], axis, context)


def _stack(operator: Operator, context: Context) -> Chain:
    """Flattened with the axis after it, as deformable attention does, it is a concatenation."""
    reader, rank = context.only_reader(operator), context.rank(operator.outputs[0])
    if not reader or reader.kind != "flatten" or operator.attributes["axis"] not in (-2, rank - 2):
        raise Unsupported
    require([reader.attributes[key] for key in ("start_axis", "stop_axis")] == [rank - 2, rank - 1])
    return _joined([operator, reader], -1, context)


def _joined(operators: list[Operator], axis: int, context: Context) -> Chain:
    sources = context.graph.producers[operators[0].inputs[0]]
    require(sources.kind == "combine" and len({*map(context.rank, sources.inputs)}) == 1)
    axis = context.inner_axis(sources.inputs[0], axis)

    def output_sizes(*parts: Sizes) -> Sizes:
        require(len({(part[:axis], part[axis + 1 :]) for part in parts}) == 1)
        return *parts[0][:axis], sum(part[axis] for part in parts), *parts[0][axis + 1 :]

    return Chain(operators, sources.inputs, [Layer("Concat", {0: axis})], output_sizes)


def _transpose(operator: Operator, context: Context) -> Chain:
    (source,), (batch_axis, *axes) = operator.inputs, operator.attributes["perm"]
    require(batch_axis == 0 and len(axes) + 1 == context.rank(source))
    order = tuple(context.inner_axis(source, axis) for axis in axes)
    layer = Layer("Permute", {0: _PERMUTE_ORDERS[order]})
    return Chain([operator], [source], [layer], lambda sizes: tuple(sizes[axis] for axis in order))


def _reshape(operator: Operator, context: Context) -> Chain:
    """Only where the program declares the sizes of a sample, before and after."""
    source, types = operator.inputs[0], context.graph.types
    before, after = (
        tuple(size or 0 for size in types[value].shape[1:])
        for value in (source, operator.outputs[0])
    )
    require(min(len(before), len(after)) >= 2 and math.prod(before) == math.prod(after) > 0)

    def output_sizes(sizes: Sizes) -> Sizes:
        require(sizes == before)
        return after

    layer = Layer("Reshape", dict(enumerate(reversed(after))))
    return Chain([operator], [source], [layer], output_sizes)


RULES = {
    "pool2d": _pool,
    "mean": _mean,
    "nearest_interp": _nearest,
    "grid_sample": _grid_sample,
    "concat": _concat,
    "stack": _stack,
    "transpose": _transpose,
    "reshape": _reshape,
    "flatten": _reshape,
}
