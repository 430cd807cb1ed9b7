"""Finds out, once in a run, how much of a user's model can be traced."""

import gc
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ppdet_eval.arrays import Array
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError
from ppdet_eval.machine import return_freed_memory
from ppdet_eval.models.own_class.origins import Origin
from ppdet_eval.models.own_class.traits import Call, Interface, Outline, Probe, Trace, TracedCall
from ppdet_eval.workers import Worker, WorkerDied

_MOST_CRASHES = 3  # each costs a new process
_CRASHED = "tracing it crashes Paddle"


class Study(NamedTuple):
    outline: Outline
    interface: Interface
    whole: Trace | None = None
    sublayers: Mapping[Call, TracedCall] = {}  # only without a whole trace
    obstacle: str = ""  # to a whole trace


class OwnProcess:
    """The one process of a run in which users' models are built. It starts again after a crash."""

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._guest: object = None

    @classmethod
    def of(cls, workspace: Workspace) -> "OwnProcess":
        return workspace.shared("the process of users' models", cls)

    def ask(self, guest: Callable[[], object], method: str, *arguments: Any) -> Any:
        """Calls a method of what `guest` makes there, which stays until another takes its place."""
        if not self._worker:
            self._worker = Worker("model", "ppdet_eval.graph.framework", is_silent=True)
        try:
            if guest is not self._guest:
                self._guest = None
                self._worker.host(guest)
                self._guest = guest
            return self._worker.ask(method, *arguments)
        except WorkerDied:
            self.close()
            raise

    def dismiss(self, guest: Callable[[], object]) -> None:
        """Gives its memory back."""
        if self._worker and guest is self._guest:
            self._guest = None
            with suppress(WorkerDied):
                self._worker.host(_nothing)

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = self._guest = None


def study(
    origin: Origin,
    read_weights: Callable[[Outline], dict[str, Array]],
    inputs: Mapping[str, Array],
    has_one_size: bool,
    workspace: Workspace,
) -> Study:
    """`inputs` are those of a real image."""
    obstacle = "it is a function, and only a paddle.nn.Layer is traced"
    if not origin.is_function:
        try:
            return _in_own_process(origin, read_weights, inputs, has_one_size, workspace)
        except InputError as error:
            if not origin.is_in_this_process:
                raise
            obstacle = f"a copy of it does not run ({str(error).rstrip('.')})"
    from ppdet_eval.models.own_class.dygraph import find_interface

    model = origin.build()
    interface = find_interface(model, read_weights(model.outline()), inputs)
    return Study(model.outline(), interface, obstacle=obstacle)


def crash_of(label: str) -> InputError:
    return InputError(f"{label} crashed its process. Does it run by itself, and is memory short?")


def _in_own_process(
    origin: Origin,
    read_weights: Callable[[Outline], dict[str, Array]],
    inputs: Mapping[str, Array],
    has_one_size: bool,
    workspace: Workspace,
) -> Study:
    process, runtime = OwnProcess.of(workspace), workspace.runtime
    tracer = partial(_tracer, origin.builder_elsewhere(), runtime.threads)
    ask = partial(process.ask, tracer)
    try:
        outline: Outline = ask("outline")
        outcomes, obstacle = {}, "its images differ in size"
        if has_one_size:
            try:
                outcomes = ask("whole", inputs["image"].shape[2:])
            except WorkerDied:
                obstacle = _CRASHED
        whole, interface = next(
            (e for e in outcomes.values() if isinstance(e, tuple)), (None, None)
        )
        if whole and interface and not _is_ambiguous(whole):
            return Study(outline, interface, whole)
        probe: Probe = ask("probe", read_weights(outline), inputs)
        if whole and interface:
            kind = probe.interface.output_kind
            return Study(outline, interface._replace(output_kind=kind), whole)
        obstacle = outcomes.get(probe.interface.convention, obstacle)
        # Proving takes further calls, which a model that counts them would notice.
        can_gain = has_one_size and runtime.engine == "ncnn" and not probe.is_counting
        sublayers = _traced_sublayers(probe, ask) if can_gain else {}
        return Study(outline, probe.interface, None, sublayers, obstacle)
    except WorkerDied:
        raise crash_of(origin.label) from None
    finally:
        process.dismiss(tracer)


def _is_ambiguous(whole: Trace) -> bool:
    """A lone [1, N, 6] holds either rows, or boxes with two scores."""
    shapes = [whole.graph.types[value].shape for value in whole.graph.outputs]
    return len(shapes) == 1 and shapes[0][2:] == (6,)


def _traced_sublayers(probe: Probe, ask: Callable[..., Any]) -> dict[Call, TracedCall]:
    """The outermost ones that can be traced."""
    traced: dict[Call, TracedCall] = {}
    crashes = 0
    for call, enclosing in probe.calls:
        if crashes < _MOST_CRASHES and traced.keys().isdisjoint(enclosing):
            try:
                if found := ask("sublayer", call):
                    traced[call] = found
            except WorkerDied:
                crashes += 1
    return traced


def _tracer(build: Callable[[], Any], threads: int) -> object:
    from ppdet_eval.models.own_class.tracing import Tracer

    return Tracer(build, threads)


def _nothing() -> None:
    gc.collect()  # layers refer to each other in circles
    return_freed_memory()
