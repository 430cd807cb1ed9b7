"""From a program to an engine, which runs the parts of its plan one after another."""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppdet_eval.agreement import HUGE, tensors_agree
from ppdet_eval.arrays import Array
from ppdet_eval.engines.base import Engine
from ppdet_eval.engines.lowering.rule import Unsupported
from ppdet_eval.engines.ncnn_stage import NcnnResources, NcnnStage
from ppdet_eval.engines.planning import Part, one_part, plan
from ppdet_eval.engines.runtime import processor
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import EvalError, InputError
from ppdet_eval.graph.operators import Value
from ppdet_eval.graph.program import Program
from ppdet_eval.machine import return_freed_memory

Values = dict[Value, Array]
# What Paddle computes from some inputs: those inputs, the outputs, and any values between them.
Reference = Callable[[Values], Values]


class Stage(NamedTuple):
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    run: Callable[[Sequence[Array]], list[Array]]
    is_ncnn: bool


class Stages:
    """A plan that is ready to run. Only one with a part for Paddle imports Paddle."""

    def __init__(
        self,
        program: Program,
        parts: Sequence[Part],
        device: str = "cpu",
        resources: NcnnResources | None = None,
    ) -> None:
        resources = resources or NcnnResources()
        self.stages = [_stage(program, part, device, resources) for part in parts]
        self.name = f"{'ncnn' if any(part.chains for part in parts) else 'paddle'} ({device})"
        self._last_reader = {value: stage for stage in self.stages for value in stage.inputs}
        self._outputs = program.graph.outputs
        self._returned_weights = {
            value: program.weights[name]
            for name, value in program.graph.weights.items()
            if value in self._outputs
        }

    def __call__(self, inputs: Mapping[Value, Array]) -> list[Array]:
        live = {**self._returned_weights, **inputs}
        for stage in self.stages:
            results = stage.run([live[value] for value in stage.inputs])
            for value in stage.inputs:
                if self._last_reader[value] is stage and value not in self._outputs:
                    del live[value]
            live.update(zip(stage.outputs, results, strict=True))
        return [live[value] for value in self._outputs]


class ProgramEngine(Engine):
    """A call raises `InputError` if the program cannot run. Its message names no file.

    The first call on a new architecture holds the parity check, and other calls wait for it. Paddle
    runs the program for that in a process of its own, unless another `reference` is given.
    `is_proved` leaves the check out, for a program whose detections are held against dygraph's.
    """

    def __init__(
        self,
        program: Program,
        workspace: Workspace,
        reference: Reference | None = None,
        is_proved: bool = False,
        resources: NcnnResources | None = None,
    ) -> None:
        graph, runtime = program.graph, workspace.runtime
        is_cpu = runtime.device == "cpu"
        takes_batches = all(shape[:1] == (None,) for shape in program.inputs.values())
        self.calls_at_once = runtime.threads if is_cpu else 1
        self.batch_size = runtime.batch_size if takes_batches and not is_cpu else 1
        self.name, self.inputs_used = f"{runtime.engine} ({runtime.device})", graph.inputs_used
        self._program, self._workspace, self._resources = program, workspace, resources
        self._parts = plan(graph, program.weights) if runtime.engine == "ncnn" else one_part(graph)
        self._reference = reference
        self._checking, self._calls = threading.Lock(), itertools.count(1)
        self._stages: Stages | None = None
        self._failure: Exception | None = None
        self._ran_on: set[str] = set()
        if is_proved or workspace.recall(*self._parity_key) is not None:
            workspace.end_isolation()
            self._stages = self._loaded()
        elif not reference:
            workspace.begin_isolation()

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        graph = self._program.graph
        feeds = {
            value: np.asarray(inputs[name], graph.types[value].dtype)
            for name, value in graph.inputs.items()
        }
        stages = self._stages or self._checked_once(feeds)
        if next(self._calls) <= 2:  # by then the caller has let go of the original weights
            return_freed_memory()
        try:
            outputs = stages(feeds)
        except Unsupported:  # Paddle copes with such sizes, or says what is wrong with them
            stages = self._on_paddle_alone
            outputs = stages(feeds)
        self._ran_on.add(stages.name)
        self.name = ", ".join(sorted(self._ran_on))
        return outputs

    @property
    def _parity_key(self) -> tuple[str, ...]:
        return "parity", self._program.graph.digest, processor()

    @cached_property
    def _on_paddle_alone(self) -> Stages:
        return Stages(self._program, one_part(self._program.graph))

    def _loaded(self) -> Stages:
        stages = Stages(self._program, self._parts, self._workspace.runtime.device, self._resources)
        self._parts = []
        if not self._program.graph.header:  # it is of our making, and only ncnn can run it
            self._program = replace(self._program, weights={})
        return stages

    def _checked_once(self, feeds: Values) -> Stages:
        with self._checking:
            if self._failure:
                raise self._failure
            try:
                self._stages = self._stages or self._checked(feeds)
            except Unsupported:  # ncnn stays unchecked, so it stays unused
                self._stages = self._on_paddle_alone
            except Exception as error:
                self._failure = error
                raise
            return self._stages

    def _checked(self, feeds: Values) -> Stages:
        """A stage is given Paddle's own values where they are known, since a top-k may differ."""
        try:
            theirs = (self._reference or self._on_isolated_paddle)(_with_noise(feeds))
        finally:  # before ncnn prepares its weights, so that their memory does not add up
            self._workspace.end_isolation()
        self._reference, stages, known = None, self._loaded(), dict(theirs)
        for stage in (stage for stage in stages.stages if stage.is_ncnn):
            ours = stage.run([known[value] for value in stage.inputs])
            for value, array in zip(stage.outputs, ours, strict=True):
                if value in theirs:
                    _require_parity(array, theirs[value])
                known.setdefault(value, array)
        self._workspace.remember(*self._parity_key)
        return stages

    def _on_isolated_paddle(self, feeds: Values) -> Values:
        graph, parts = self._program.graph, [part for part in self._parts if part.chains]
        borders = {value for part in parts for value in (*part.inputs, *part.outputs)}
        wanted = tuple(sorted({*borders, *graph.outputs}))
        program = replace(self._program, graph=replace(graph, outputs=wanted))
        device = self._workspace.runtime.device
        results = self._workspace.call_isolated(_run_on_paddle, program, feeds, device)
        return dict(zip(wanted, results, strict=True))


def _require_parity(ours: Array, theirs: Array) -> None:
    if tensors_agree(ours, theirs):
        return
    if np.isnan(ours).any() or not (np.abs(theirs) < HUGE).all():  # a ReLU may hide NaN on one side
        raise InputError("its outputs are not finite: training diverged.")
    raise EvalError(
        "On this machine ncnn does not compute what Paddle does for this model. Set engine=paddle."
    )


def _with_noise(feeds: Values) -> Values:
    """So that a blank first image still makes a telling check."""
    random = np.random.default_rng(0)
    return {
        value: array + random.random(array.shape, np.float32) / 4
        if array.ndim == 4 and array.dtype == np.float32
        else array
        for value, array in feeds.items()
    }


def _run_on_paddle(program: Program, feeds: Values, device: str) -> list[Array]:
    return Stages(program, one_part(program.graph), device)(feeds)


def _stage(program: Program, part: Part, device: str, resources: NcnnResources) -> Stage:
    if part.chains:
        return Stage(part.inputs, part.outputs, NcnnStage(part, resources), is_ncnn=True)
    from ppdet_eval.engines.paddle_stage import PaddleStage

    return Stage(part.inputs, part.outputs, PaddleStage(program, part, device), is_ncnn=False)
