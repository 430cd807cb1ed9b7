"""A user's layer or function, run by its own code. It and Paddle are left as they were."""

import ast
import inspect
import random
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from ppdet_eval.models.own_class.findings import (
    INPUT_NAMES,
    Call,
    Convention,
    Interface,
    Outline,
    OutputKind,
    TracedCall,
)
from ppdet_eval.models.own_class.pickling import contents_of
from ppdet_eval.models.own_class.users_code import is_users_file, running_users_code

_BORROWING = threading.RLock()  # two runs may have been given the same layer


class OwnModel:
    def __init__(self, function: Callable[..., Any], label: str) -> None:
        self.function, self.label = function, label
        owner = getattr(function, "__self__", function)  # a layer's method will do as well
        self.layer = owner if isinstance(owner, nn.Layer) else None
        self.sublayers: list[nn.Layer] = []
        self.state: dict[str, paddle.Tensor] = {}
        with evaluating():
            if self.layer is not None:
                self.sublayers = self.layer.sublayers(include_self=True)
                self.state = dict(self.layer.state_dict())
            self._contents = contents_of(function)
        # A function may call a layer, and a layer may keep others in a plain list.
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
        self.interface = interface
        kind, device = "python" if model.layer is None else "dygraph", paddle.get_device()
        self.name = f"{kind} ({device.partition(':')[0]})"
        with evaluating():
            self._weights = [
                (tensor, paddle.to_tensor(weights[key], place=tensor.place).astype(tensor.dtype))
                for key, tensor in model.state.items()
            ]
        with _BORROWING:
            self._tables = _copy_tables(model.layers)
        for attributes in self._tables[::2]:
            attributes["training"] = False  # `eval()` would also switch Paddle's global mode
        if workspace and traced:
            self._stand_in(traced, weights, workspace)

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        with self.borrowed():
            outputs = self.answer(inputs)
        self.inputs_used = set(self.interface.inputs_used or INPUT_NAMES)
        if self.interface.output_kind == "rows" and not any(each.size for each in outputs):
            return [np.empty((0, 6), np.float32)]
        return outputs

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """The model with this engine's weights and attributes, in place of its owner's."""
        layers = self._model.layers
        with _BORROWING if layers else nullcontext(), evaluating(), ExitStack() as undo:
            undo.callback(_fill_tables, layers, _copy_tables(layers))
            _fill_tables(layers, self._tables)
            for tensor, replacement in self._weights:
                storage = tensor.get_tensor()
                original = type(storage)()
                original._share_data_with(storage)
                undo.callback(storage._share_data_with, original)
                storage._share_data_with(replacement.get_tensor())
            yield
            self._tables = _copy_tables(layers)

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
            return [
                plain_array(each.numpy() if isinstance(each, paddle.Tensor) else np.asarray(each))
                for each in self._model.call(converted, self._convention)
            ]

    def _inputs_used(
        self, inputs: Mapping[str, Array], outputs: list[Array]
    ) -> tuple[str, ...] | None:
        """A model may name `scale_factor` and pass over it, which only its boxes can show."""
        offered = self._model.inputs_offered(self._convention)
        if "scale_factor" not in offered or kind_of(outputs) == "heads":
            return offered
        if not (extent := _extent(outputs)):
            return None
        tables = _copy_tables(self._model.layers)
        as_if_larger = self._run({**inputs, "scale_factor": inputs["scale_factor"] / 4})
        _fill_tables(self._model.layers, tables)
        is_unmoved = extent / 2 < _extent(as_if_larger) < extent * 2
        return tuple(name for name in offered if not (is_unmoved and name == "scale_factor"))

    def _stand_in(
        self, traced: Mapping[Call, TracedCall], weights: Mapping[str, Array], workspace: Workspace
    ) -> None:
        from ppdet_eval.engines.ncnn_stage import NcnnResources
        from ppdet_eval.engines.start import ProgramEngine

        resources = NcnnResources(workspace.runtime.threads)  # their Python takes one image at once
        engines = {
            call: ProgramEngine(
                each.trace.program(weights), workspace, is_proved=True, resources=resources
            )
            for call, each in traced.items()
        }

        def forward(place: int, own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if (call := call_of(place, args, kwargs)) not in engines:
                return own(*args, **kwargs)
            tensors = filter(paddle.is_tensor, paddle.utils.flatten((args, kwargs)))
            outputs = engines[call]({str(slot): each.numpy() for slot, each in enumerate(tensors)})
            self.name = "dygraph (cpu), ncnn (cpu)"
            return packed(traced[call].output_layout, list(map(paddle.to_tensor, outputs)))

        for place in {call.sublayer for call in traced}:
            own = self._model.sublayers[place].forward
            self._tables[2 * place]["forward"] = partial(forward, place, own)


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
        stack.enter_context(paddle.no_grad())
        stack.enter_context(paddle.amp.auto_cast(enable=False))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(paddle.set_rng_state, paddle.get_rng_state())
        on_cpu = paddle.base.core.default_cpu_generator()  # a model on a GPU draws from it too
        stack.callback(on_cpu.set_state, on_cpu.get_state())
        yield


def _tables_of(layers: Sequence[nn.Layer]) -> list[dict[str, Any]]:
    """Two for each layer: its attributes, and its buffers."""
    return [table for layer in layers for table in (vars(layer), layer._buffers)]


def _copy_tables(layers: Sequence[nn.Layer]) -> list[dict[str, Any]]:
    return list(map(dict, _tables_of(layers)))


def _fill_tables(layers: Sequence[nn.Layer], contents: list[dict[str, Any]]) -> None:
    for table, content in zip(_tables_of(layers), contents, strict=True):
        for key in table.keys() - content.keys():
            del table[key]
        table.update(content)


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


def _progress(error: InputError) -> int:
    """Of the ways to call a model, the one that got deepest into it is the one that it expects."""
    cause = error.__cause__ or error
    frames = traceback.extract_tb(cause.__traceback__)
    return sum(is_users_file(frame.filename) for frame in frames)
