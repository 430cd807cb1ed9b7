"""What some layers hold at one moment, so that it can be put back or seen to have changed."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ppdet_eval.graph.framework import nn, paddle

_DEEPEST = 4  # containers within containers, counted from a layer's attributes
_PLAIN = bool | int | float | str


class Snapshot:
    """Their attributes, sublayers and buffers, and the lists, dicts and arrays among those.

    Each is put back in place, since a hook or a closure may hold it too.
    """

    def __init__(self, layers: Iterable[nn.Layer]) -> None:
        self.tensors: dict[int, paddle.Tensor] = {}  # by id
        self._contents: dict[int, tuple[Any, Any]] = {}  # by id: a container, and a copy of it
        for layer in layers:
            self._add(vars(layer), _DEEPEST)

    def restore(self) -> None:
        for container, content in self._contents.values():
            if _holds(container, content):
                continue
            if isinstance(container, dict | set):
                container.clear()
                container.update(content)
            else:
                container[:] = content

    def is_current(self) -> bool:
        return all(_holds(container, content) for container, content in self._contents.values())

    def _add(self, value: object, depth: int) -> None:
        if isinstance(value, paddle.Tensor):
            self.tensors[id(value)] = value
        elif isinstance(value, np.ndarray):
            if value.ndim and not value.dtype.hasobject:
                self._contents[id(value)] = value, value.copy()
        elif depth and isinstance(value, dict | list | set | tuple):
            if not isinstance(value, tuple):
                copy = dict(value) if isinstance(value, dict) else list(value)
                self._contents[id(value)] = value, copy
            for inner in value.values() if isinstance(value, dict) else value:
                if not isinstance(inner, _PLAIN):
                    self._add(inner, depth - 1)


def _holds(container: Any, content: Any) -> bool:
    if isinstance(container, np.ndarray):
        return container.tobytes() == content.tobytes()
    if len(container) != len(content):
        return False
    if isinstance(container, dict):
        container, content = ([*each, *each.values()] for each in (container, content))
    return all(
        now is then or (isinstance(now, _PLAIN) and type(now) is type(then) and now == then)
        for now, then in zip(container, content, strict=True)
    )
