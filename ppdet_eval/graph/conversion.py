"""What only Paddle can turn into a graph: a Paddle 2 program, and dygraph code."""

import json
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ppdet_eval.errors import InputError, paddle_reason
from ppdet_eval.graph.framework import paddle
from ppdet_eval.graph.model_json import parse_graph
from ppdet_eval.graph.operators import Graph, TensorType
from ppdet_eval.graph.program import Program
from ppdet_eval.graph.vetting import refuse_quantised, vet

_OPERATORS = "add sub mul truediv floordiv mod pow matmul lt le gt ge"


def translate_pdmodel(data: bytes) -> bytes:
    """The model.json of a .pdmodel. Paddle may crash on a damaged one."""
    try:
        description = paddle.base.core.ProgramDesc(data)
        blocks = [description.block(index) for index in range(description.num_blocks())]
        refuse_quantised(block.op(i).type() for block in blocks for i in range(block.op_size()))
        return _serialised(paddle.pir.translate_to_pir(description))
    except InputError:
        raise
    except Exception as error:  # Paddle raises many kinds
        raise InputError(
            f"Paddle cannot read it ({paddle_reason(error)}). Export it again."
        ) from None


def trace(
    function: Callable[..., Any],
    inputs: Mapping[str, TensorType],
    state: Mapping[str, paddle.Tensor],
) -> Program:
    """Calls `function` with one symbolic tensor for each input, and records what it computes.

    The outputs are the tensors that it returns, flattened. A weight that `state` holds is named by
    its key there. Raises an `InputError` whose message is the reason, as part of a sentence.
    """
    try:
        graph, tensors = _traced(function, inputs)
        vet(graph)
    except InputError as error:
        raise InputError(str(error).partition(". ")[0]) from None
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise InputError(f"it cannot be traced ({paddle_reason(error)})") from None
    keys = {tensor.name: key for key, tensor in state.items()}
    values = {keys.get(name, name): value for name, value in graph.weights.items()}
    weights = {keys.get(name, name): tensors[name].numpy() for name in graph.weights}
    return Program(replace(graph, weights=values).with_outputs(graph.outputs), weights)


def _traced(
    function: Callable[..., Any], inputs: Mapping[str, TensorType]
) -> tuple[Graph, dict[str, paddle.Tensor]]:
    specs = [
        paddle.static.InputSpec(list(tensor.shape), tensor.dtype, name)
        for name, tensor in inputs.items()
    ]
    failures: list[BaseException] = []

    def attempt(tensors: list[paddle.Tensor]) -> Any:
        try:
            return function(*tensors)
        except (Exception, SystemExit) as error:  # Paddle would bury it in one of its own
            failures.append(error)
            return tensors[0]

    # Paddle leaves a lambda, and all that it calls, as they are. It would rewrite other code.
    as_it_is: Callable[[list[Any]], Any] = lambda tensors: attempt(tensors)  # noqa: E731

    def forward(tensors: list[paddle.Tensor]) -> Any:
        return as_it_is(tensors)

    with _mixed_arithmetic(), warnings.catch_warnings(), paddle.no_grad():
        warnings.simplefilter("ignore")
        traced = paddle.jit.to_static(forward, input_spec=[specs], full_graph=True).concrete_program
    if failures:
        raise failures[0]
    program = traced.main_program
    with paddle.static.program_guard(program):
        for column, output in enumerate(paddle.utils.flatten(traced.outputs)):
            if not isinstance(output, paddle.pir.Value):
                raise InputError(f"it returns {type(output).__name__}, and not a tensor")
            paddle._pir_ops.fetch(output, f"out_{column}", column)
    return parse_graph(_serialised(program)), {each.name: each for each in traced.parameters[0]}


@contextmanager
def _mixed_arithmetic() -> Iterator[None]:
    """Arithmetic between a real tensor and a symbolic one would crash Paddle."""

    def guarded(name: str, original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def method(left: Any, right: Any) -> Any:
            if isinstance(left, paddle.Tensor) and isinstance(right, paddle.pir.Value):
                return getattr(paddle.assign(left), name)(right)
            if isinstance(left, paddle.pir.Value) and isinstance(right, paddle.Tensor):
                return original(left, paddle.assign(right))
            return original(left, right)

        return method

    with ExitStack() as undo:
        for kind in (paddle.Tensor, paddle.pir.Value):
            for name in (f"__{operator}__" for operator in _OPERATORS.split()):
                undo.enter_context(patch.object(kind, name, guarded(name, getattr(kind, name))))
        yield


def format_version() -> int:
    """Of the model.json that this Paddle writes."""
    return json.loads(_serialised(paddle.pir.Program()))["base_code"]["version"]


def _serialised(program: paddle.pir.Program) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        try:
            paddle.base.core.serialize_pir_program(program, str(path))
        except TypeError:  # Paddle 3.0 must be told its own format's version
            paddle.base.core.serialize_pir_program(program, str(path), pir_version=1)
        return path.read_bytes()
