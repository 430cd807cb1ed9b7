"""A network as a list of operators, in Paddle's names but without Paddle."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from ppdet_eval.files import digest_of

Value = int  # names one result of one operator
ABSENT: Value = 0  # stands for an optional operand that is left out
Shape = tuple[int | None, ...]  # None is a size that may vary


class TensorType(NamedTuple):
    dtype: str  # such as "float32"
    shape: Shape


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str  # such as "conv2d"
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    body: tuple["Operator", ...] = ()  # what lies inside a loop or a branch
    entry: Mapping[str, Any] = field(default_factory=dict, repr=False)  # as model.json has it

    def walk(self) -> Iterator["Operator"]:
        """Itself and every operator inside it."""
        yield self
        for inner in self.body:
            yield from inner.walk()

    @cached_property
    def reads(self) -> tuple[Value, ...]:
        return tuple(value for inner in self.walk() for value in inner.inputs if value != ABSENT)

    @cached_property
    def overwrites(self) -> tuple[Value, ...]:
        """The values that it changes in place, which Paddle marks with a final underscore."""
        return tuple(
            inner.inputs[1 if inner.kind == "assign_out_" else 0]
            for inner in self.walk()
            if inner.kind.endswith("_") and inner.kind != "batch_norm_" and inner.inputs
        )


@dataclass(frozen=True, eq=False)
class Graph:
    operators: tuple[Operator, ...]  # in an order in which they can run
    inputs: Mapping[str, Value]
    weights: Mapping[str, Value]
    outputs: tuple[Value, ...]
    types: Mapping[Value, TensorType]  # of the values that are single tensors, and not lists
    header: Mapping[str, Any] = field(default_factory=dict)  # the version of model.json's format

    @cached_property
    def producers(self) -> dict[Value, Operator]:
        return {value: operator for operator in self.operators for value in operator.outputs}

    @cached_property
    def overwritten(self) -> frozenset[Value]:
        return frozenset(value for operator in self.operators for value in operator.overwrites)

    @cached_property
    def inputs_used(self) -> frozenset[str]:
        """Exporting may leave inputs behind that nothing reads."""
        read = {value for operator in self.operators for value in operator.reads}
        return frozenset(name for name, value in self.inputs.items() if value in read)

    @cached_property
    def digest(self) -> str:
        """The same for two graphs that differ only in their weights' names and numbers."""
        parts = (self.operators, self.inputs, self.outputs, self.types, self.header)
        return digest_of(ascii(parts).encode())

    def with_outputs(self, outputs: Sequence[Value]) -> "Graph":
        """The graph of these values, without the operators that they do not need."""
        operators = needed_for(outputs, self.operators)
        return replace(self, operators=operators, outputs=tuple(outputs))


def needed_for(values: Iterable[Value], operators: Sequence[Operator]) -> tuple[Operator, ...]:
    """Those of `operators` that `values` depend on, and any that change a value in place."""
    needed, kept = set(values), []
    for operator in reversed(operators):
        if operator.overwrites or not needed.isdisjoint(operator.outputs):
            needed.update(operator.reads)
            kept.append(operator)
    return tuple(reversed(kept))
