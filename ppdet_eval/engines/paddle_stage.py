"""Some or all of a program's operators, run by Paddle's executor."""

import os
import queue
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.engines.planning import Part
from ppdet_eval.errors import EvalError, InputError, paddle_reason
from ppdet_eval.graph.conversion import format_version
from ppdet_eval.graph.framework import LOGS_TO_STDERR, exact_arithmetic, paddle
from ppdet_eval.graph.model_json import program_text, variable_name
from ppdet_eval.graph.operators import Value
from ppdet_eval.graph.program import Program

core = paddle.base.core
_BUILDING = threading.Lock()  # Paddle builds an executor, and its first run, on global tables


class PaddleStage:
    """Threads may call it at once: each call takes an executor and a scope that no other uses.

    It never enters Paddle's static mode, nor touches its global scope or default program.
    """

    def __init__(self, program: Program, part: Part, device: str) -> None:
        graph, operators = program.graph, part.operators
        used = {*part.outputs, *(value for operator in operators for value in operator.reads)}
        weights = {
            value: program.weights[name] for name, value in graph.weights.items() if value in used
        }
        self._text = program_text(graph, operators, part.inputs, list(weights), part.outputs)
        self._inputs, self._version = part.inputs, graph.header.get("version")
        self._place = (
            paddle.CPUPlace() if device == "cpu" else paddle.framework._current_expected_place()
        )
        self._changing = {value: weights[value] for value in graph.overwritten & weights.keys()}
        self._shared = {
            value: self._fill(core.DenseTensor(), array)
            for value, array in weights.items()
            if value not in self._changing
        }
        self._idle: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        try:
            with exact_arithmetic:
                try:
                    executor, scope = self._idle.get_nowait()
                except queue.Empty:
                    with _BUILDING, _without_log_lines():
                        return self._run(*self._build(), arrays)
                return self._run(executor, scope, arrays)
        except MemoryError:
            raise EvalError("Paddle ran out of memory. Lower threads or the batch size.") from None
        except Exception as error:  # Paddle raises many kinds
            if isinstance(self._version, int) and self._version > format_version():
                raise InputError(
                    f"it was exported by a newer Paddle, and Paddle {paddle.__version__} cannot "
                    "run it. Upgrade Paddle."
                ) from None
            raise InputError(f"Paddle cannot run it ({paddle_reason(error)}).") from None

    def _build(self) -> tuple[Any, Any]:
        program, scope, place = paddle.pir.Program(), core.Scope(), core.Place()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.json")
            path.write_bytes(self._text)
            core.deserialize_pir_program(str(path), program)
        for value, tensor in self._shared.items():
            _tensor_of(scope, value)._share_data_with(tensor)
        for value, array in self._changing.items():
            self._fill(_tensor_of(scope, value), array)
        place.set_place(self._place)
        plan = core.Plan([core.Job("default")], {"default": program})
        return core.StandaloneExecutor(place, plan, scope), scope

    def _run(self, executor: Any, scope: Any, arrays: Sequence[Array]) -> list[Array]:
        for value, array in (*zip(self._inputs, arrays, strict=True), *self._changing.items()):
            self._fill(_tensor_of(scope, value), array)
        names = [variable_name(value) for value in self._inputs]
        results = [np.array(tensor) for tensor in executor.run(names, False)._move_to_list()]
        self._idle.put((executor, scope))
        return results

    def _fill(self, tensor: Any, array: Array) -> Any:
        tensor.set(np.require(array, requirements=["C", "A"]), self._place)
        return tensor


@contextmanager
def _without_log_lines() -> Iterator[None]:
    """An executor announces its first run, and the log level cannot be changed after the import."""
    with ExitStack() as undo:
        if LOGS_TO_STDERR:
            with suppress(OSError), open(os.devnull, "wb") as nowhere:
                undo.callback(os.close, stderr := os.dup(2))
                undo.callback(os.dup2, stderr, 2)
                os.dup2(nowhere.fileno(), 2)
        yield


def _tensor_of(scope: Any, value: Value) -> Any:
    return scope.var(variable_name(value)).get_tensor()
