"""A user's layer or function, run by its own code. It and Paddle are left as they were."""

import ast
import inspect
import math
import random
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.detectors.decoding import final_rows
from ppdet_eval.engines.base import Engine
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError
from ppdet_eval.graph.framework import exact_arithmetic, nn, paddle
from ppdet_eval.graph.operators import TensorType
from ppdet_eval.models.checkpoint import plain_array
from ppdet_eval.models.own_class.pickling import contents_of
from ppdet_eval.models.own_class.snapshot import Snapshot
from ppdet_eval.models.own_class.traits import (
    INPUT_NAMES,
    Call,
    Convention,
    Interface,
    Outline,
    OutputKind,
    TracedCall,
)
from ppdet_eval.models.own_class.users_code import is_users_file, running_users_code

_BORROWING = threading.RLock()  # two runs may have been given the same layer


class OwnModel:
    def __init__(self, function: Callable[..., Any], label: str, is_new: bool = False) -> None:
        """One that `is_new` has yet to be given its weights."""
        self.function, self.label, self._is_new = function, label, is_new
        owner = getattr(function, "__self__", function)  # a layer's method will do as well
        self.layer = owner if isinstance(owner, nn.Layer) else None
        self.sublayers: list[nn.Layer] = []
        self.state: dict[str, paddle.Tensor] = {}
        with evaluating():
            if self.layer is not None:
                self.sublayers = self.layer.sublayers(include_self=True)
                self.state = dict(self.layer.state_dict())
            self._contents = contents_of(function, follows_code=self.layer is None)
        # A function may call layers, and a layer may keep others in a plain list.
        self.layers = list(
            {id(each): each for each in self.sublayers + self._contents.layers}.values()
        )

    def outline(self) -> Outline:
        saved = set(map(id, self.state.values()))
        others = (each for each in self._contents.tensors if id(each) not in saved)
        shapes = {key: tuple(tensor.shape) for key, tensor in self.state.items()}
        return Outline(shapes, sum(getattr(each, "trainable", False) for each in others))

    def copy_weights(self) -> dict[str, Array]:
        with _BORROWING, evaluating():
            return {key: plain_array(tensor.numpy()) for key, tensor in self.state.items()}

    def prepare(self, weights: Mapping[str, Array] | None) -> None:
        """What a user does before a loop over images. A class may have overridden either step."""
        with evaluating(), running_users_code(self.label):
            load = getattr(self.layer, "set_state_dict", None)
            is_overridden = load and getattr(load, "__func__", None) is not nn.Layer.set_state_dict
            if weights and self._is_new and load and is_overridden:
                load({key: paddle.to_tensor(each) for key, each in weights.items()})
            inner = {id(each) for layer in self.layers for each in layer.sublayers()}
            for layer in self.layers if self.layer is None else [self.layer]:
                if id(layer) not in inner:
                    layer.eval()

    def conventions(self) -> list[Convention]:
        """The ways in which it may want to be called, the likeliest first."""
        if self.layer is not None:
            as_arrays = [False]
        else:  # a function that holds a layer is likely to pass it tensors
            as_arrays = [False, True] if self.layers else [True, False]
        takes_names = set(INPUT_NAMES) & set(self._parameters)
        as_one_dict = [False] if takes_names else [False, True]
        return [Convention(one, arrays) for one in as_one_dict for arrays in as_arrays]

    def call(self, inputs: Mapping[str, Any], convention: Convention) -> list[Any]:
        """Its outputs, flattened, with a dict's by sorted key."""
        if convention.as_one_dict:
            return _flattened(self.function(dict(inputs)))
        by_name = {name: inputs[name] for name in INPUT_NAMES if name in self._parameters}
        if "image" in self._parameters[1:]:
            return _flattened(self.function(**by_name))
        by_name.pop("image", None)
        return _flattened(self.function(inputs["image"], **by_name))

    def inputs_offered(self, convention: Convention) -> tuple[str, ...]:
        named = {"image", *self._parameters}
        return tuple(name for name in INPUT_NAMES if convention.as_one_dict or name in named)

    @cached_property
    def _parameters(self) -> list[str]:
        function = self.function.forward if self.function is self.layer else self.function
        try:
            return list(inspect.signature(function).parameters)
        except (TypeError, ValueError):  # it is not written in Python
            return []


class DygraphEngine(Engine):
    """The model keeps its attributes from image to image, but only while this engine has it.

    Each of `traced` runs on ncnn in place of its sublayer, whenever that is called in the same way.
    """

    def __init__(
        self,
        model: OwnModel,
        weights: Mapping[str, Array],
        interface: Interface,
        workspace: Workspace | None = None,
        traced: Mapping[Call, TracedCall] | None = None,
    ) -> None:
        self._model, self._convention = model, interface.convention
        self._threads = workspace.runtime.threads if workspace else None
        self.interface, self._is_owner = interface, False
        kind, device = "python" if model.layer is None else "dygraph", paddle.get_device()
        self.name = f"{kind} ({device.partition(':')[0]})"
        with _BORROWING, evaluating():
            self._own = Snapshot(model.layers)
            numbers = {
                id(tensor): paddle.to_tensor(weights[key], place=tensor.place).astype(tensor.dtype)
                for key, tensor in model.state.items()
            }
            tensors = self._own.tensors | {id(each): each for each in model.state.values()}
            self._tensors = [
                (tensor, numbers[key] if key in numbers else tensor.clone())
                for key, tensor in tensors.items()
                if tensor._is_initialized()
            ]
        with self.borrowed():
            model.prepare(weights)
            if workspace and traced:
                self._stand_in(traced, weights, workspace)

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        with self.borrowed():
            outputs = self.answer(inputs)
        self.inputs_used = set(self.interface.inputs_used or INPUT_NAMES)
        if not any(each.size for each in outputs):
            return [np.empty((0, 6), np.float32)] if self.interface.output_kind == "rows" else []
        return outputs

    def report(self, inputs: Mapping[str, Array]) -> tuple[list[Array], str, Set[str]]:
        """A call's outputs with what it has changed in this engine, for another process."""
        return self(inputs), self.name, self.inputs_used

    def take_over(self) -> None:
        """For a model that nobody else has. Handing it back after each call takes time."""
        with evaluating():
            self._move_in(ExitStack())
        self._is_owner = True

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """The model with this engine's weights and attributes, in place of its owner's."""
        layers = self._model.layers
        with _BORROWING if layers else nullcontext(), evaluating(), ExitStack() as undo:
            if self._is_owner:
                yield
            else:
                self._move_in(undo)
                yield
                self._own = Snapshot(layers)

    def _move_in(self, undo: ExitStack) -> None:
        undo.callback(Snapshot(self._model.layers).restore)
        self._own.restore()
        for tensor, own in self._tensors:
            storage = tensor.get_tensor()
            original = type(storage)()
            original._share_data_with(storage)
            undo.callback(storage._share_data_with, original)
            undo.callback(own.get_tensor()._share_data_with, storage)
            storage._share_data_with(own.get_tensor())

    def answer(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Inside `borrowed`."""
        outputs = self._run(inputs)
        if self.interface.inputs_used is None:
            used = self._inputs_used(inputs, outputs)
            self.interface = self.interface._replace(inputs_used=used)
        return outputs

    def _run(self, inputs: Mapping[str, Array]) -> list[Array]:
        if self._threads:
            paddle.base.core.set_num_threads(self._threads)  # for this thread only
        convert = np.array if self._convention.as_arrays else paddle.to_tensor
        with running_users_code(self._model.label):
            converted = {name: convert(array) for name, array in inputs.items()}
            outputs = self._model.call(converted, self._convention)
            arrays = [e.numpy() if isinstance(e, paddle.Tensor) else np.asarray(e) for e in outputs]
        for output, array in zip(outputs, arrays, strict=True):
            if array.dtype.kind not in "biuf":
                raise InputError(
                    f"it returns a {type(output).__name__}, which is neither rows, nor boxes with "
                    "scores, nor heads. Return tensors, alone or in a list, a tuple or a dict."
                )
        return list(map(plain_array, arrays))

    def _inputs_used(
        self, inputs: Mapping[str, Array], outputs: list[Array]
    ) -> tuple[str, ...] | None:
        """A model may name `scale_factor` and pass over it, which only its boxes can show."""
        offered = self._model.inputs_offered(self._convention)
        if "scale_factor" not in offered or kind_of(outputs) == "heads":
            return offered
        if not (extent := _extent(outputs)):
            return None
        for factor in (4, 1 / 4):  # a filter on the boxes' sizes may leave none at the first
            with self._leaving_no_state():
                rescaled = self._run({**inputs, "scale_factor": inputs["scale_factor"] * factor})
            if other := _extent(rescaled):
                is_moved = abs(math.log(other * factor / extent)) < abs(math.log(other / extent))
                return tuple(name for name in offered if is_moved or name != "scale_factor")
        return offered

    @contextmanager
    def _leaving_no_state(self) -> Iterator[None]:
        state = Snapshot(self._model.layers)
        buffers = (each for each in state.tensors.values() if not hasattr(each, "trainable"))
        copies = [(each, each.clone()) for each in buffers if each._is_initialized()]
        yield
        state.restore()
        for tensor, copy in copies:
            tensor.get_tensor()._share_data_with(copy.get_tensor())

    def _stand_in(
        self, traced: Mapping[Call, TracedCall], weights: Mapping[str, Array], workspace: Workspace
    ) -> None:
        from ppdet_eval.engines.ncnn_stage import NcnnResources
        from ppdet_eval.engines.program_engine import ProgramEngine

        resources = NcnnResources(workspace.runtime.threads)  # their Python takes one image at once
        engines = {
            call: ProgramEngine(
                each.trace.program(weights), workspace, is_proved=True, resources=resources
            )
            for call, each in traced.items()
        }

        sublayers = {call.sublayer: self._model.sublayers[call.sublayer] for call in traced}

        def forward(place: int, own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            # Its parent may have set something in it since it was traced.
            call = call_of(place, args, kwargs)
            if call not in engines or not states[place].is_current():
                return own(*args, **kwargs)
            tensors = filter(paddle.is_tensor, paddle.utils.flatten((args, kwargs)))
            outputs = engines[call]({str(slot): each.numpy() for slot, each in enumerate(tensors)})
            self.name = "dygraph (cpu), ncnn (cpu)"
            return packed(traced[call].output_layout, list(map(paddle.to_tensor, outputs)))

        for place, sublayer in sublayers.items():
            vars(sublayer)["forward"] = partial(forward, place, sublayer.forward)
        states = {
            place: Snapshot(each.sublayers(include_self=True)) for place, each in sublayers.items()
        }


def find_interface(
    model: OwnModel,
    weights: Mapping[str, Array],
    inputs: Mapping[str, Array],
    run: Callable[[DygraphEngine], list[Array]] | None = None,
) -> Interface:
    """Tries each way to call it. `run` may take the place of the plain call, to watch it."""
    errors = []
    for convention in model.conventions():
        engine = DygraphEngine(model, weights, Interface(convention, "rows", None))
        try:
            with engine.borrowed():
                outputs = run(engine) if run else engine.answer(inputs)
        except InputError as error:
            errors.append(error)
        else:
            return engine.interface._replace(output_kind=kind_of(outputs))
    raise max(errors, key=_progress)


def kind_of(outputs: Sequence[Array]) -> OutputKind:
    if outputs and all(each.ndim == 4 for each in outputs):
        return "heads"
    is_boxes = outputs and all(each.ndim == 3 for each in outputs)
    return "boxes" if is_boxes and final_rows(outputs, 1) is None else "rows"


def call_of(sublayer: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    """None if it holds more than tensors and plain values."""
    leaves: list[Any] = []
    for leaf in paddle.utils.flatten((args, kwargs)):
        if isinstance(leaf, paddle.Tensor):
            leaves.append(TensorType(str(leaf.dtype).removeprefix("paddle."), tuple(leaf.shape)))
        elif type(leaf) in (bool, int, float, str, type(None)):
            leaves.append(leaf)
        else:
            return None
    layout = layout_of((args, kwargs))
    return Call(sublayer, layout, tuple(leaves)) if layout else None


def layout_of(nest: object) -> str | None:
    """A literal of plain lists, tuples and dicts, with 0 for each leaf."""
    with suppress(ValueError, SyntaxError, TypeError):
        layout = repr(paddle.utils.map_structure(lambda _: 0, nest))
        ast.literal_eval(layout)
        return layout
    return None


def packed(layout: str, leaves: list[Any]) -> Any:
    return paddle.utils.pack_sequence_as(ast.literal_eval(layout), leaves)


@contextmanager
def evaluating() -> Iterator[None]:
    """Dygraph, in exact float32 and without gradients. The random state is put back."""
    with ExitStack() as stack:
        stack.enter_context(exact_arithmetic)
        if not paddle.in_dynamic_mode():
            stack.enter_context(paddle.base.dygraph.guard())
        tracer = paddle.base.framework._dygraph_tracer()  # it has a mode too, as `eval` knows
        stack.callback(setattr, tracer, "_train_mode", tracer._train_mode)
        tracer.eval_mode()
        stack.enter_context(paddle.no_grad())
        stack.enter_context(paddle.amp.auto_cast(enable=False))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(paddle.set_rng_state, paddle.get_rng_state())
        on_cpu = paddle.base.core.default_cpu_generator()  # a model on a GPU draws from it too
        stack.callback(on_cpu.set_state, on_cpu.get_state())
        yield


def _extent(outputs: Sequence[Array]) -> float:
    """The largest coordinate, or 0 if there is no box."""
    if tables := final_rows(outputs, 1):
        outputs = [table[table[:, 0] >= 0, 2:] for table in tables]
    numbers = (each for each in outputs if each.dtype.kind == "f")
    return max((float(np.abs(each).max(initial=0)) for each in numbers), default=0)


def _flattened(outputs: Any) -> list[Any]:
    """A list of rows of plain numbers is one table."""
    if isinstance(outputs, dict):
        outputs = [outputs[key] for key in sorted(outputs)]
    if not isinstance(outputs, list | tuple):
        return [] if outputs is None else [outputs]
    if outputs and all(_is_row(each) for each in outputs):
        return [np.array(outputs, np.float32)]
    return [leaf for each in outputs for leaf in _flattened(each)]


def _is_row(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(np.isscalar, value))


def _progress(error: InputError) -> list[int]:
    """Of the ways to call a model, the one that got furthest in it is the one that it expects."""
    places, entry = [], (error.__cause__ or error).__traceback__
    while entry:
        if is_users_file(entry.tb_frame.f_code.co_filename):
            places.append(entry.tb_lasti)
        entry = entry.tb_next
    return places if error.__cause__ else [sys.maxsize]  # without a cause, its code ran to its end
