"""A model as a pickle: to copy it into another process, and to see whether a call has changed it.

The user's classes, functions and modules are pickled as they are in memory, and not by name.
"""

import io
import pickle
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from ppdet_eval.arrays import Array
from ppdet_eval.files import digest_of
from ppdet_eval.graph.framework import nn, paddle
from ppdet_eval.models.own_class.users_code import users_modules

_REGISTERING = threading.RLock()  # cloudpickle has one registry for a process
_OF_IMPORTING = ("__builtins__", "__loader__", "__spec__")


class Contents(NamedTuple):
    layers: list[nn.Layer]
    tensors: list[paddle.Tensor]


def copy_of(model: object) -> bytes:
    """For `pickle.loads` in another process. What cannot be pickled fails when it is used."""
    with _by_value():
        return _Copier().dumps(model)


def contents_of(model: object) -> Contents:
    """What it holds or refers to, as far as that can be pickled."""
    pickler = _Pickler()
    with _by_value(), suppress(Exception):  # a user's `__reduce__` may raise anything
        pickler.dumps(model)
    return pickler.contents


def states_of(parts: Iterable[object], weights: Iterable[paddle.Tensor]) -> list[str]:
    """A digest for each, which only holds within this process."""
    ids = set(map(id, weights))
    with _by_value():
        return [digest_of(_Fingerprinter(ids).dumps(part)) for part in parts]


@contextmanager
def _by_value() -> Iterator[None]:
    with _REGISTERING, ExitStack() as undo:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in users_modules().items():
            if name not in registered:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


class _Pickler(cloudpickle.Pickler):
    def __init__(self) -> None:
        self._file, self.contents = io.BytesIO(), Contents([], [])
        self._by_value = cloudpickle.list_registry_pickle_by_value() | {"__main__"}
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, paddle.Tensor):
            self.contents.tensors.append(value)
            return self._reduced_tensor(value) if value._is_initialized() else _left_out(value)
        if isinstance(value, nn.Layer):
            self.contents.layers.append(value)
        if isinstance(value, ModuleType) and value.__name__ in self._by_value:
            members = {k: v for k, v in vars(value).items() if k not in _OF_IMPORTING}
            return ModuleType, (value.__name__,), members  # as state, they may refer back to it
        if isinstance(value, type | FunctionType) or type(value) in self.dispatch_table:
            return super().reducer_override(value)
        try:
            return value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:  # such as a lock, an open file or a symbolic tensor
            return _left_out(value)

    def _reduced_tensor(self, tensor: paddle.Tensor) -> Any:
        return _left_out(tensor)


class _Copier(_Pickler):
    def _reduced_tensor(self, tensor: paddle.Tensor) -> Any:
        return _tensor, (tensor.numpy(), isinstance(tensor, paddle.base.framework.EagerParamBase))


class _Fingerprinter(_Pickler):
    def __init__(self, weight_ids: set[int]) -> None:
        super().__init__()
        self._weight_ids = weight_ids

    def reducer_override(self, value: Any) -> Any:
        return (
            _left_out(value)
            if isinstance(value, paddle.pir.Value)
            else super().reducer_override(value)
        )

    def _reduced_tensor(self, tensor: paddle.Tensor) -> Any:
        is_weight = id(tensor) in self._weight_ids  # too many numbers to read each time
        return tuple, ([id(tensor), tensor.inplace_version] if is_weight else [tensor.numpy()],)


class _LeftOut:
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a {self._kind} cannot be copied")


def _left_out(value: object) -> Any:
    return _LeftOut, (type(value).__name__,)


def _tensor(array: Array, is_parameter: bool) -> paddle.Tensor:
    tensor = paddle.to_tensor(array)
    return paddle.base.framework.EagerParamBase.from_tensor(tensor) if is_parameter else tensor
