"""A model as a pickle: to copy it into another process, and to see whether a call has changed it.

The user's classes, functions and modules are pickled as they are in memory, and not by name.
"""

import io
import pickle
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from types import BuiltinFunctionType, FunctionType, ModuleType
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
        return _Copier(follows_code=True).dumps(model)


def contents_of(model: object, follows_code: bool) -> Contents:
    """What it holds, and with `follows_code` what its code refers to, as far as that is pickled."""
    pickler = _Pickler(follows_code)
    with _by_value(), suppress(Exception):  # a user's `__getstate__` may raise anything
        pickler.dumps(model)
    return pickler.contents


def state_of(model: object, weights: Iterable[paddle.Tensor], follows_code: bool) -> str:
    """A digest that only holds within this process. If it cannot be taken, it is always new.

    `follows_code` takes in the globals and class attributes too, which is far slower.
    """
    with _by_value() if follows_code else nullcontext(), suppress(Exception):
        return digest_of(_Fingerprinter(weights, follows_code).dumps(model))
    return uuid.uuid4().hex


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
    def __init__(self, follows_code: bool) -> None:
        self._follows_code = follows_code
        self._file, self.contents = io.BytesIO(), Contents([], [])
        self._by_value = cloudpickle.list_registry_pickle_by_value() | {"__main__"}
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def persistent_id(self, value: object) -> int | None:
        is_skipped = not self._follows_code and isinstance(value, type | ModuleType)
        return id(value) if is_skipped else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, paddle.Tensor):
            self.contents.tensors.append(value)
            return self._reduced_tensor(value) if value._is_initialized() else _left_out(value)
        if isinstance(value, nn.Layer):
            self.contents.layers.append(value)
        if isinstance(value, ModuleType) and self._is_by_value(value):
            members = {k: v for k, v in vars(value).items() if k not in _OF_IMPORTING}
            return ModuleType, (value.__name__,), members  # as state, they may refer back to it
        if isinstance(value, type | FunctionType):
            return super().reducer_override(value)
        if isinstance(value, BuiltinFunctionType) and str(value.__module__).startswith("paddle."):
            return getattr, (sys.modules[value.__module__], value.__name__)  # it is from C++
        try:
            reduce = self.dispatch_table.get(type(value))
            return reduce(value) if reduce else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:  # such as a lock, an open file or a symbolic tensor
            return _left_out(value)

    def _is_by_value(self, module: ModuleType) -> bool:
        """A copy's modules are not among those that its process has imported."""
        return module.__name__ in self._by_value or sys.modules.get(module.__name__) is not module

    def _reduced_tensor(self, tensor: paddle.Tensor) -> Any:
        return _left_out(tensor)


class _Copier(_Pickler):
    def _reduced_tensor(self, tensor: paddle.Tensor) -> Any:
        return _tensor, (tensor.numpy(), isinstance(tensor, paddle.base.framework.EagerParamBase))


class _Fingerprinter(_Pickler):
    def __init__(self, weights: Iterable[paddle.Tensor], follows_code: bool) -> None:
        super().__init__(follows_code)
        self._weight_ids = set(map(id, weights))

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
