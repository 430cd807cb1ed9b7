"""Activations and arithmetic."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ppdet_eval.arrays import Array
from ppdet_eval.engines.lowering.rule import Chain, Context, Layer, Reach, Sizes, require
from ppdet_eval.graph.operators import Operator, Value

_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _SUBTRACT_FROM, _DIVIDE_INTO = 0, 1, 2, 3, 7, 8
_ARITHMETIC = {  # ncnn's operation, and the one with its operands swapped
    "add": (_ADD, _ADD),
    "subtract": (_SUBTRACT, _SUBTRACT_FROM),
    "multiply": (_MULTIPLY, _MULTIPLY),
    "divide": (_DIVIDE, _DIVIDE_INTO),
}
_ACTIVATIONS: dict[str, Callable[[Mapping[str, Any]], Layer]] = {
    "relu": lambda _: Layer("ReLU"),
    "leaky_relu": lambda settings: Layer("ReLU", {0: _finite(settings["negative_slope"])}),
    "relu6": lambda _: Layer("Clip", {0: 0.0, 1: 6.0}),
    "swish": lambda _: Layer("Swish"),
    "silu": lambda _: Layer("Swish"),
    "mish": lambda _: Layer("Mish"),
    "tanh": lambda _: Layer("TanH"),
    "gelu": lambda settings: Layer("GELU", {0: int(settings["approximate"])}),
    "hardswish": lambda _: Layer("HardSwish", {0: 1 / 6, 1: 0.5}),
}


def _finite(number: float) -> float:
    require(math.isfinite(number))
    return float(number)


def _activation(operator: Operator, _: Context) -> Chain:
    (source,) = operator.inputs
    return Chain(
        [operator], [source], [_ACTIVATIONS[operator.kind](operator.attributes)], reach=Reach()
    )


def _hardsigmoid(operator: Operator, _: Context) -> Chain:
    slope, offset = (_finite(operator.attributes[name]) for name in ("slope", "offset"))
    require(slope > 0)
    return Chain([operator], operator.inputs[:1], [Layer("HardSigmoid", {0: slope, 1: offset})])


def _sigmoid(operator: Operator, context: Context) -> Chain:
    (source,), reader = operator.inputs, context.only_reader(operator)
    if reader and reader.kind == "multiply" and source in reader.inputs:
        return Chain([operator, reader], [source], [Layer("Swish")], reach=Reach())
    return Chain([operator], [source], [Layer("Sigmoid")])


def _softmax(operator: Operator, context: Context) -> Chain:
    (source,) = operator.inputs
    axis = context.inner_axis(source, operator.attributes["axis"])
    return Chain([operator], [source], [Layer("Softmax", {0: axis, 1: 1})])


def _scale(operator: Operator, context: Context) -> Chain:
    (factor,), bias = context.constants.numbers(operator.inputs[1]), operator.attributes["bias"]
    layers = [Layer("BinaryOp", {0: _MULTIPLY, 1: 1, 2: _finite(factor)})]
    if bias:
        shift = Layer("BinaryOp", {0: _ADD, 1: 1, 2: _finite(bias)})
        layers.insert(1 if operator.attributes["bias_after_scale"] else 0, shift)
    return Chain([operator], operator.inputs[:1], layers)


def _arithmetic(operator: Operator, context: Context) -> Chain:
    (left, right), (operation, swapped) = operator.inputs, _ARITHMETIC[operator.kind]
    if left in context.constants:
        left, right, operation = right, left, swapped
    if right in context.constants:
        return _with_constant([operator], left, operation, context.weight(right), context)
    require(context.rank(left) == context.rank(right))
    layer = Layer("BinaryOp", {0: operation})
    return Chain([operator], [left, right], [layer], _broadcast, reach=Reach())


def _with_constant(
    operators: list[Operator], source: Value, operation: int, array: Array, context: Context
) -> Chain:
    rank = context.rank(source)
    require(array.ndim <= rank)
    shape = (1,) * (rank - array.ndim) + array.shape
    if rank > 2:
        require(shape[0] == 1)
        shape = shape[1:]
    layers = [Layer("BinaryOp", {0: operation})]
    constant = Layer("MemoryData", dict(enumerate(reversed(shape))), lambda: (array,))
    return Chain(operators, [source], layers, lambda sizes: _broadcast(sizes, shape), constant)


def _where(operator: Operator, context: Context) -> Chain:
    """`where(mask, x, 0)` for a constant mask, by which a DETR blanks its invalid anchors."""
    mask, source, other = (_unpadded(value, context) for value in operator.inputs)
    while (producer := context.graph.producers.get(mask)) and producer.kind == "cast":
        mask = _unpadded(producer.inputs[0], context)
    require(context.constants[mask].dtype == bool and _is_zero(other, context))
    shape = context.graph.types[source].shape
    require(shape == context.graph.types[operator.outputs[0]].shape and None not in shape[1:])
    return _with_constant([operator], source, _MULTIPLY, context.constants[mask], context)


def _unpadded(value: Value, context: Context) -> Value:
    """Paddle broadcasts the operands of `where` by adding zeros to them."""
    producer = context.graph.producers.get(value)
    if producer and producer.kind == "add" and _is_zero(producer.inputs[1], context):
        return producer.inputs[0]
    return value


def _is_zero(value: Value, context: Context) -> bool:
    producer = context.graph.producers.get(value)
    if not producer or value in context.graph.overwritten:
        return False
    match producer.kind:
        case "add" | "cast":
            return all(_is_zero(operand, context) for operand in producer.inputs)
        case "full_like":
            return _is_zero(producer.inputs[1], context)
        case "full":
            return producer.attributes["value"] == 0
        case "assign_value" | "assign_value_":
            return not any(producer.attributes["values"])
    return False


def _broadcast(left: Sizes, right: Sizes) -> Sizes:
    pairs = list(zip(left, right, strict=True))
    require(all(first == second or 1 in (first, second) for first, second in pairs))
    return tuple(max(pair) for pair in pairs)


RULES = {
    **dict.fromkeys(_ACTIVATIONS, _activation),
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    "hardsigmoid": _hardsigmoid,
    "sigmoid": _sigmoid,
    "softmax": _softmax,
    "scale": _scale,
    "where": _where,
}
