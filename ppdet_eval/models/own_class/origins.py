"""Where a user's model comes from: a factory and a checkpoint, or the caller's memory."""

import importlib
import os
import pickle
import random
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.errors import InputError
from ppdet_eval.files import digest_of
from ppdet_eval.models.checkpoint import (
    is_weight,
    read_checkpoint,
    require_finite_weights,
    require_same_keys,
    require_shape,
)
from ppdet_eval.models.own_class.traits import Outline
from ppdet_eval.models.own_class.users_code import forget_users_modules, running_users_code

if TYPE_CHECKING:  # it imports Paddle, which this process may never need
    from ppdet_eval.models.own_class.dygraph import OwnModel


class Origin(ABC):
    label: str
    is_in_this_process: bool  # otherwise any process can build it from the user's files
    is_function = False  # it is no layer, so it has no weights and cannot be traced

    def __init__(self) -> None:
        self.token = uuid.uuid4().hex  # stands for the model where its code cannot be known

    @abstractmethod
    def build(self) -> "OwnModel": ...

    @abstractmethod
    def read_weights(self, path: Path, digest: str, outline: Outline) -> dict[str, Array]: ...

    def digest(self, of_checkpoint: str) -> str:
        return of_checkpoint

    def settings(self) -> dict[str, Any]:
        return {}

    def builder_elsewhere(self) -> Callable[[], "OwnModel"]:
        """It can be pickled, for a process of our own."""
        if not self.is_in_this_process:
            return self.build
        from ppdet_eval.models.own_class.pickling import copy_of

        function = self.build().function
        with running_users_code(f"Copying {self.label}"):
            return partial(_from_copy, copy_of(function), self.label, isinstance(self, Factory))


class Factory(Origin):
    """What `model.factory` names. A module that has a file is never imported in this process."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        self._name, self._arguments, self._argv = name, arguments, list(sys.argv)
        self._module, _, self._callable = name.partition(":")
        if not self._callable or self._module.endswith(".py") or "/" in self._module:
            raise InputError(
                f"model.factory is {name!r}. Write module:callable, such as my_model:YOLOv3 for "
                "the class YOLOv3 in my_model.py."
            )
        self.label = name
        module = sys.modules.get(self._module)
        self.is_in_this_process = bool(module) and (
            self._module == "__main__" or not getattr(module, "__spec__", None)
        )

    def build(self) -> "OwnModel":
        from ppdet_eval.graph.framework import nn, paddle
        from ppdet_eval.models.own_class.dygraph import OwnModel, evaluating

        if not self.is_in_this_process:
            forget_users_modules()
            sys.argv = self._argv
        label = f"model.factory ({self._name})"
        with ExitStack() as stack:
            stack.callback(os.chdir, os.getcwd())  # our paths start from there
            for context in (
                evaluating(),
                paddle.utils.unique_name.guard(),
                running_users_code(label),
            ):
                stack.enter_context(context)
            # With the same names and random numbers, two builds of the same code are alike.
            for seed in (paddle.seed, np.random.seed, random.seed):
                seed(0)
            create = attrgetter(self._callable)(importlib.import_module(self._module))
            layer = create(**self._arguments)
        if not isinstance(layer, nn.Layer):
            raise InputError(f"{label} returned {type(layer).__name__}, not a paddle.nn.Layer.")
        return OwnModel(layer, label, is_new=True)

    def read_weights(self, path: Path, digest: str, outline: Outline) -> dict[str, Array]:
        wanted, found = outline.shapes, read_checkpoint(path, digest)
        weights = {key: each for key, each in found.items() if key in wanted or is_weight(each)}
        require_same_keys(wanted, weights)
        for key, shape in wanted.items():
            if weights[key].shape == (1,) and not shape:  # Paddle 2.4 had no lone numbers
                weights[key] = weights[key].reshape(())
            require_shape(key, weights[key], shape)
        return weights

    def settings(self) -> dict[str, Any]:
        return {"model.factory": self._name, "model.args": self._arguments}


class LiveModel(Origin):
    """A layer, a method of one or a function, with its weights as they were when the run began."""

    is_in_this_process = True

    def __init__(self, given: object, label: str) -> None:
        from ppdet_eval.models.own_class.dygraph import OwnModel

        super().__init__()
        if not callable(given) or isinstance(given, type):
            is_class = isinstance(given, type)
            kind = f"the class {label}" if is_class else f"a {type(given).__name__}"
            raise InputError(
                f"weights is {kind}, which is no model. Give a path, a paddle.nn.Layer with its "
                "weights loaded, or a function."
            )
        self.label, self._model = label, OwnModel(given, label)
        self.is_function, self._weights = self._model.layer is None, self._model.copy_weights()
        numbers = (each.reshape(-1).view(np.uint8).data for each in self._weights.values())
        self._digest = digest_of(ascii(list(self._weights)).encode(), *numbers)

    def build(self) -> "OwnModel":
        return self._model

    def read_weights(self, path: Path, digest: str, outline: Outline) -> dict[str, Array]:
        require_finite_weights(self._weights)
        return self._weights

    def digest(self, of_checkpoint: str) -> str:
        return digest_of(self.token.encode()) if self.is_function else self._digest


def _from_copy(data: bytes, label: str, is_new: bool) -> "OwnModel":
    from ppdet_eval.models.own_class.dygraph import OwnModel

    forget_users_modules()
    with running_users_code(f"Copying {label}"):
        return OwnModel(pickle.loads(data), label, is_new)
