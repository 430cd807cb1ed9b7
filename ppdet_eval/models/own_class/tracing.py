"""Traces a user's model, or else its sublayers. This runs in a process where a crash does no harm.

A trace records one call, so it is refused wherever Python could decide otherwise in the next: if it
reads a size that depends on the data, or if one call leaves a state that another can see.
"""

import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NoReturn
from unittest.mock import patch

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.errors import InputError
from ppdet_eval.files import digest_of
from ppdet_eval.graph.conversion import trace
from ppdet_eval.graph.framework import nn, paddle
from ppdet_eval.graph.operators import ABSENT, TensorType, Value
from ppdet_eval.graph.program import Program
from ppdet_eval.models.own_class.dygraph import (
    DygraphEngine,
    OwnModel,
    call_of,
    find_interface,
    kind_of,
    layout_of,
    packed,
)
from ppdet_eval.models.own_class.pickling import state_of
from ppdet_eval.models.own_class.traits import (
    INPUT_NAMES,
    Call,
    Convention,
    Interface,
    Outline,
    Probe,
    Trace,
    TracedCall,
)
from ppdet_eval.models.own_class.users_code import users_files_digest

_BRANCHES = "its Python code looks at the data, which a trace cannot follow"
_KEEPS_STATE = "it keeps a state from one image to the next"


class Tracer:
    """`whole` may spoil the model, so `probe` builds another, which `sublayer` then uses."""

    def __init__(self, build: Callable[[], OwnModel], threads: int) -> None:
        paddle.set_device("cpu")
        paddle.base.core.set_num_threads(threads)
        paddle.in_dynamic_mode = paddle.framework.in_dynamic_mode = _in_dynamic_mode
        self._build, self._is_prepared = build, False
        self._model = self._built()

    def outline(self) -> Outline:
        return self._model.outline()._replace(files_digest=users_files_digest())

    def whole(self, input_hw: tuple[int, int]) -> dict[Convention, tuple[Trace, Interface] | str]:
        """For each way to call it up to the first that works: the trace, or why there is none."""
        outcomes: dict[Convention, tuple[Trace, Interface] | str] = {}
        self._prepare()
        for convention in self._model.conventions():
            try:
                outcomes[convention] = self._traced_twice(convention, input_hw)
                break
            except InputError as error:
                outcomes[convention] = str(error)
        return outcomes

    def probe(self, weights: Mapping[str, Array], inputs: Mapping[str, Array]) -> Probe:
        """Runs it as dygraph, and sees which sublayers are called, and which of them change."""
        self._model = model = self._built()
        places = {id(each): place for place, each in enumerate(model.sublayers) if _is_heavy(each)}
        places.pop(id(model.function), None)
        calls: dict[Call, list[Call]] = {}
        is_counting = False

        def watched(engine: DygraphEngine) -> list[Array]:
            nonlocal is_counting
            calls.clear()
            first, before = self._state(), self._states_of_sublayers(places.values())
            with _recording(places, calls):
                outputs = engine.answer(inputs)
            second, after = self._state(), self._states_of_sublayers(places.values())
            for call in [call for call in calls if before[call.sublayer] != after[call.sublayer]]:
                del calls[call]
            if first != second:  # it may only have filled a cache
                engine.answer(inputs)
                is_counting = self._state() != second
            return outputs

        interface = find_interface(model, weights, inputs, watched)
        return Probe(interface, is_counting, list(calls.items()))

    def sublayer(self, call: Call) -> TracedCall | None:
        self._prepare()
        inputs = [leaf for leaf in call.leaves if isinstance(leaf, TensorType)]
        layouts = []

        def forward(*tensors: Any) -> Any:
            given = iter(tensors)
            leaves = [next(given) if isinstance(each, TensorType) else each for each in call.leaves]
            args, kwargs = packed(call.layout, leaves)
            outputs = self._model.sublayers[call.sublayer].forward(*args, **kwargs)
            layouts.append(layout_of(outputs))
            return outputs

        try:
            program = self._traced(forward, {str(slot): each for slot, each in enumerate(inputs)})
        except InputError:
            return None
        graph = program.graph
        # Its caller would see a change to an input, or to an output that is one.
        is_shared = {*graph.inputs.values()} & {*graph.overwritten, *graph.outputs}
        return (
            TracedCall(self._without_state(program), layouts[0])
            if layouts[0] and not is_shared
            else None
        )

    def _built(self) -> OwnModel:
        model, self._is_prepared = self._build(), False
        for layer in model.layers:
            layer._built = layer._built or _builds_nothing(layer)
        return model

    def _prepare(self) -> None:
        if not self._is_prepared:
            self._model.prepare(None)
        self._is_prepared = True

    def _state(self) -> str:
        return state_of(self._model.function, self._model.state.values(), follows_code=True)

    def _states_of_sublayers(self, places: Iterable[int]) -> dict[int, str]:
        sublayers, weights = self._model.sublayers, self._model.state.values()
        return {place: state_of(sublayers[place], weights, follows_code=False) for place in places}

    def _traced_twice(
        self, convention: Convention, input_hw: tuple[int, int]
    ) -> tuple[Trace, Interface]:
        """Two calls in one program must compute the same, each from its own image alone."""
        shapes = (1, 3, *input_hw), (1, 2), (1, 2)
        first = {
            name: TensorType("float32", s) for name, s in zip(INPUT_NAMES, shapes, strict=True)
        }
        second = {f"next_{name}": tensor for name, tensor in first.items()}
        states = []

        def once(tensors: Sequence[Any]) -> list[Any]:
            outputs = self._model.call(dict(zip(INPUT_NAMES, tensors, strict=True)), convention)
            states.append(self._state())
            return outputs

        def twice(*tensors: Any) -> list[Any]:
            return [*once(tensors[:3]), paddle.zeros([1]), *once(tensors[3:])]

        program = self._traced(twice, first | second)
        graph, count = program.graph, len(program.graph.outputs) // 2
        ours, (border, *later) = graph.outputs[:count], graph.outputs[count:]
        digests = (
            _digest(program, self._model.state, [graph.inputs[name] for name in names], outputs)
            for names, outputs in ((first, ours), (second, later))
        )
        if states[0] != states[1] or len(set(digests)) > 1:
            raise InputError(_KEEPS_STATE)
        if not ours:
            raise InputError("it returns no tensor")
        end = graph.operators.index(graph.producers[border])
        inputs = {name: graph.inputs[name] for name in first}
        graph = replace(graph, operators=graph.operators[:end], inputs=inputs).with_outputs(ours)
        # The shapes alone tell the kind, but for a lone [1, N, 6], which is left to `probe`.
        kind = kind_of([np.zeros([s or 1 for s in graph.types[v].shape], np.float32) for v in ours])
        interface = Interface(convention, kind, tuple(sorted(graph.inputs_used)))
        return self._without_state(replace(program, graph=graph)), interface

    def _traced(self, function: Callable[..., Any], inputs: Mapping[str, TensorType]) -> Program:
        with _hiding_unknown_sizes():
            return trace(function, inputs, self._model.state)

    def _without_state(self, program: Program) -> Trace:
        graph, saved = program.graph, self._model.state
        read = {*graph.outputs, *(value for each in graph.operators for value in each.reads)}
        graph = replace(graph, weights={k: v for k, v in graph.weights.items() if v in read})
        constants = {key: program.weights[key] for key in graph.weights.keys() - saved.keys()}
        digest = _digest(program, saved, list(graph.inputs.values()), graph.outputs)
        return Trace(graph, constants, digest)


def _digest(
    program: Program, saved: Container[str], inputs: Sequence[Value], outputs: Sequence[Value]
) -> str:
    """Of how `outputs` come from `inputs`, whatever the values and the constants are called."""
    graph = program.graph
    digests = {ABSENT: ""} | dict.fromkeys(graph.inputs.values(), "another input")
    digests |= {value: f"input {slot} {graph.types[value]}" for slot, value in enumerate(inputs)}
    for key, value in graph.weights.items():
        content = key.encode() if key in saved else program.weights[key].tobytes()
        digests[value] = digest_of(repr(graph.types[value]).encode(), content)
    for outer in graph.operators:
        local: dict[Value, str] = {}  # the values inside a loop or a branch, in order of first use
        parts = [
            (inner.kind, inner.attributes, len(inner.body), [
                digests[value] if value in digests else local.setdefault(value, str(len(local)))
                for value in (*inner.inputs, *inner.outputs)
            ])
            for inner in outer.walk()
        ]  # fmt: skip
        digest = digest_of(ascii(parts).encode())
        for slot, value in enumerate((*outer.outputs, *outer.overwrites)):
            digests[value] = f"{digest} {slot}"
    return digest_of(ascii([digests[value] for value in outputs]).encode())


@contextmanager
def _hiding_unknown_sizes() -> Iterator[None]:
    """Paddle would give -1 for a size that depends on the data, and Python would believe it."""
    symbolic, refusals = paddle.pir.Value, []
    shape_of, item_of = symbolic.shape.fget, symbolic.__getitem__

    def refuse(*_: object) -> NoReturn:
        refusals.append(True)  # the user's code may catch the error
        raise InputError(_BRANCHES)

    uses = "bool index int float eq ne lt le gt ge add radd sub rsub mul rmul floordiv truediv mod"
    unknown = type("UnknownSize", (), {f"__{use}__": refuse for use in uses.split()})()

    def shape(tensor: Any) -> Any:
        sizes = shape_of(tensor)
        is_plain = -1 not in sizes or _is_asked_by_paddle()
        return sizes if is_plain else [unknown if size < 0 else size for size in sizes]

    def item(tensor: Any, index: object) -> Any:
        if isinstance(index, int) and shape_of(tensor)[:1] == [-1] and not _is_asked_by_paddle():
            refuse()  # a `for` over its rows would never end
        return item_of(tensor, index)

    with ExitStack() as patches:
        patches.enter_context(patch.object(symbolic, "shape", property(shape)))
        patches.enter_context(patch.object(symbolic, "__getitem__", item))
        patches.enter_context(patch.object(symbolic, "__bool__", refuse))
        try:
            yield
        finally:
            if refusals:
                refuse()


def _in_dynamic_mode() -> bool:
    """Code that is ready for export has two branches, of which dygraph's is the one to follow."""
    return not _is_asked_by_paddle() or paddle.base.framework.in_dygraph_mode()


def _is_asked_by_paddle() -> bool:
    """Whether the function that asks this was itself called by Paddle's code."""
    return sys._getframe(2).f_globals.get("__name__", "").startswith("paddle.")


@contextmanager
def _recording(places: Mapping[int, int], calls: dict[Call, list[Call]]) -> Iterator[None]:
    """Adds each call of a layer whose id is in `places`, with the calls that it lies in."""
    original = nn.Layer.__call__
    enclosing: list[Call] = []

    def recorded(layer: nn.Layer, *args: Any, **kwargs: Any) -> Any:
        if id(layer) not in places or not (call := call_of(places[id(layer)], args, kwargs)):
            return original(layer, *args, **kwargs)
        calls.setdefault(call, list(enclosing))
        enclosing.append(call)
        try:
            return original(layer, *args, **kwargs)
        finally:
            enclosing.pop()

    with patch.object(nn.Layer, "__call__", recorded):
        yield


def _is_heavy(layer: nn.Layer) -> bool:
    """Whether it has a kernel or a matrix, and so is worth a trip to ncnn."""
    return any(each.ndim > 1 for each in layer.parameters())


def _builds_nothing(layer: nn.Layer) -> bool:
    """Then Paddle's mark of a layer's first call can be set at once, and is no change of state."""
    return type(layer)._build_once is nn.Layer._build_once
