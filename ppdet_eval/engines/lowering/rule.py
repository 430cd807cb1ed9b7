"""What a rule of lowering is given, and what it returns.

ncnn sees one sample at a time: [N, C, H, W] as [C, H, W], and [N, rows, columns] as a matrix.
A tensor of two axes is one matrix.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.graph.operators import Graph, Operator, Value

Sizes = tuple[int, ...]
_LITERAL_SIZE = 64  # a longer `full` is left to Paddle


class Unsupported(Exception):
    """ncnn would not compute what Paddle does, for these attributes or these sizes."""


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


class Reach(NamedTuple):
    """Output row `r` is computed from the input rows within `radius` of row `r * stride`."""

    radius: int = 0
    stride: int = 1


@dataclass(frozen=True)
class Layer:
    """One line of ncnn's param file. Its wiki page "operators" gives the parameters' numbers."""

    kind: str
    parameters: Mapping[int, float] = field(default_factory=dict)
    weights: Callable[[], Iterable[Array]] = tuple  # in the order that ncnn reads them


@dataclass(frozen=True, eq=False)
class Chain:
    """ncnn's layers for some operators. The first takes `inputs`, and then any `constant`."""

    operators: Sequence[Operator]  # whose work it does
    inputs: Sequence[Value]
    layers: Sequence[Layer]
    # ncnn checks no sizes, so this raises `Unsupported` where it would read past an array's end.
    output_sizes: Callable[..., Sizes] = lambda sizes: sizes
    constant: Layer | None = None
    is_heavy: bool = False  # worth a trip from Paddle to ncnn and back
    reach: Reach | None = None  # None unless it works alike on any band of rows
    weight_count: int = 0

    @property
    def output(self) -> Value:
        return self.operators[-1].outputs[0]


class Context:
    def __init__(self, graph: Graph, weights: Mapping[str, Array]) -> None:
        self.graph, self.constants = graph, Constants(graph, weights)
        self._readers: defaultdict[Value, list[Operator]] = defaultdict(list)
        for operator in graph.operators:
            for value in operator.reads:
                self._readers[value].append(operator)

    def is_used(self, value: Value) -> bool:
        return bool(self._readers[value]) or value in self.graph.outputs

    def only_reader(self, operator: Operator) -> Operator | None:
        """The one operator that needs this one's result, so that the two may be fused."""
        value = operator.outputs[0]
        readers = self._readers[value]
        return readers[0] if len(readers) == 1 and value not in self.graph.outputs else None

    def rank(self, value: Value) -> int:
        return len(self.graph.types[value].shape)

    def require_tensor(self, value: Value) -> None:
        require(self.graph.types[value].dtype == "float32" and 2 <= self.rank(value) <= 4)
        require(value not in self.constants and value not in self.graph.overwritten)

    def weight(self, value: Value) -> Array:
        array = self.constants[value]
        require(array.dtype == "float32" and array.size)
        return array

    def inner_axis(self, value: Value, axis: int) -> int:
        """`axis` of the tensor as an axis of what ncnn sees."""
        rank = self.rank(value)
        require(-rank <= axis < rank)
        inner = axis % rank - (rank > 2)
        require(inner >= 0)
        return inner


class Constants:
    """The values that no input can change: literals, weights, and views of weights."""

    def __init__(self, graph: Graph, weights: Mapping[str, Array]) -> None:
        self._literals: dict[Value, Array] = {}
        self._arrays = {
            value: weights[name]
            for name, value in graph.weights.items()
            if value not in graph.overwritten
        }
        for operator in graph.operators:
            if operator.kind in _FOLDS and graph.overwritten.isdisjoint(operator.outputs):
                with suppress(LookupError, TypeError, ValueError, ArithmeticError):  # not constant
                    (output,) = operator.outputs
                    self._arrays[output] = _FOLDS[operator.kind](operator, self)
                    if not operator.inputs:
                        self._literals[output] = self._arrays[output]

    def __contains__(self, value: Value) -> bool:
        return value in self._arrays

    def __getitem__(self, value: Value) -> Array:
        return self._arrays[value]

    def numbers(self, value: Value) -> list[float]:
        """Raises `KeyError` unless the program itself holds them, so no weight shapes a plan."""
        return self._literals[value].ravel().tolist()

    def integers(self, value: Value) -> list[int]:
        return [int(number) for number in self.numbers(value)]


def _full(operator: Operator, _: Constants) -> Array:
    shape, value, dtype = (operator.attributes[name] for name in ("shape", "value", "dtype"))
    if np.prod(shape, dtype=float) > _LITERAL_SIZE:
        raise ValueError
    with np.errstate(all="raise"):
        return np.full(shape, value, dtype)


def _full_int_array(operator: Operator, _: Constants) -> Array:
    return np.array(operator.attributes["value"], np.int64)


def _reshape(operator: Operator, constants: Constants) -> Array:
    array, sizes = constants[operator.inputs[0]], constants.integers(operator.inputs[1])
    return array.reshape([size or array.shape[axis] for axis, size in enumerate(sizes)])


def _slice(operator: Operator, constants: Constants) -> Array:
    array, (starts, ends) = (
        constants[operator.inputs[0]],
        map(constants.integers, operator.inputs[1:]),
    )
    index = [slice(None)] * array.ndim
    for axis, start, end in zip(operator.attributes["axes"], starts, ends, strict=True):
        index[axis] = slice(start, end)
    return array[tuple(index)].squeeze(tuple(operator.attributes["decrease_axis"]))


_FOLDS: dict[str, Callable[[Operator, Constants], Array]] = {
    "assign": lambda operator, constants: constants[operator.inputs[0]],
    "full": _full,
    "full_int_array": _full_int_array,
    "reshape": _reshape,
    "slice": _slice,
}
