"""What every engine does: named arrays in, arrays out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Set

from ppdet_eval.arrays import Array


class Engine(ABC):
    """One network with one set of weights, ready to run."""

    name: str  # of what has run it so far, such as "ncnn (cpu)"
    inputs_used: Set[str] = frozenset({"image"})  # those that it computes with
    calls_at_once: int = 1  # how many threads should call it at the same time
    batch_size: int = 1  # how many images one call should hold

    @abstractmethod
    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        """The network's outputs, in its own order. `image` is float32 [N, 3, height, width]."""

    def close(self) -> None:  # noqa: B027
        """Ends any process that it has started."""
