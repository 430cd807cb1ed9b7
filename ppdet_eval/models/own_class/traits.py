"""What is found out about a user's model before it is tested. Nothing here imports Paddle."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.graph.operators import Graph, TensorType
from ppdet_eval.graph.program import Program

INPUT_NAMES = ("image", "im_shape", "scale_factor")

OutputKind = Literal["heads", "boxes", "rows"]


class Convention(NamedTuple):
    as_one_dict: bool  # as PaddleDetection's models take their inputs
    as_arrays: bool  # NumPy's, and not tensors


class Interface(NamedTuple):
    """How a model is called, and what it returns."""

    convention: Convention
    output_kind: OutputKind
    inputs_used: tuple[str, ...] | None  # None until it has given a box to tell by


class Outline(NamedTuple):
    """What a model is made of."""

    shapes: dict[str, tuple[int, ...]]  # of its `state_dict`
    unsaved_parameters: int  # those outside it
    files_digest: str = ""  # of the user's files that building it has imported


class Trace(NamedTuple):
    """A program without the weights of the model's `state_dict`."""

    graph: Graph
    constants: dict[str, Array]  # the weights that no checkpoint holds
    digest: str  # of what it computes, and of those constants

    def program(self, weights: Mapping[str, Array]) -> Program:
        known, types = {**weights, **self.constants}, self.graph.types
        arrays = {
            key: np.asarray(known[key], types[value].dtype)
            for key, value in self.graph.weights.items()
        }
        return Program(self.graph, arrays)


class Call(NamedTuple):
    """One way in which a sublayer was called."""

    sublayer: int  # its place among all the model's layers
    layout: str  # a literal of (args, kwargs), with 0 for each leaf
    leaves: tuple[TensorType | bool | int | float | str | None, ...]


class TracedCall(NamedTuple):
    trace: Trace
    output_layout: str


class Probe(NamedTuple):
    """What one real image has shown."""

    interface: Interface
    is_counting: bool  # its state changes with every call, even on the same image
    # Of the sublayers that kept no state, outer ones first, each with the calls that it lies in.
    calls: list[tuple[Call, list[Call]]]
