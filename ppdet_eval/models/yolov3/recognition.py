"""A checkpoint's tensors, recognised as a YOLOv3-DarkNet53 and checked against its wiring."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ppdet_eval.errors import InputError
from ppdet_eval.models.checkpoint import is_weight, require_same_keys, require_shape
from ppdet_eval.models.yolov3.placing import place_units
from ppdet_eval.models.yolov3.wiring import (
    BATCH_NORM_EPSILON,
    DARKNET53_DEPTHS,
    IMAGE,
    NAMINGS,
    Add,
    Conv,
    KernelShape,
    Node,
    UpsampleConcat,
    convolutions,
    residual_names,
    wire,
)

Tensor = NDArray[np.float32]


@dataclass(frozen=True)
class Darknet:
    """`tensors` are under our key names, whichever naming the file had."""

    nodes: list[Node]
    tensors: dict[str, Tensor]
    naming: str | None = None  # that of the file, if it is a known one
    file_names: dict[str, str] = field(default_factory=dict)  # else its name for each convolution

    @property
    def convolutions(self) -> list[Conv]:
        return convolutions(self.nodes)

    @property
    def kernel_shapes(self) -> dict[str, KernelShape]:
        """[out, in, k, k] of each convolution: all that sets two architectures apart."""
        return {conv.name: self.tensors[conv.tensor_keys()[0]].shape for conv in self.convolutions}

    def name_in_file(self, conv: Conv) -> str:
        return getattr(conv.names, self.naming) if self.naming else self.file_names[conv.name]

    @property
    def outputs(self) -> list[Conv]:
        return [conv for conv in self.convolutions if conv.is_output]


def recognise(tensors: Mapping[str, Tensor]) -> Darknet:
    """Reads the naming, block counts and widths. Every tensor must be there, and no other.

    The wiring of a network without a `naming` is only a guess, which must still be checked.
    """
    weights = {key: tensor for key, tensor in tensors.items() if is_weight(tensor)}
    convs = convolutions(wire([1] * len(DARKNET53_DEPTHS)))
    known = {
        naming: sum(conv.tensor_keys(naming)[0] in weights for conv in convs) for naming in NAMINGS
    }
    naming = max(NAMINGS, key=known.__getitem__)
    try:
        return _by_names(weights, naming)
    except InputError:
        # With nearly all of a known naming, the tensors that differ say most about the fault.
        is_nearly_known = known[naming] >= len(convs) - 1
        try:
            return _by_shapes(weights)
        except InputError:
            if not is_nearly_known:
                raise
        raise


def _by_shapes(tensors: Mapping[str, Tensor]) -> Darknet:
    nodes, units = place_units(tensors)
    ours = {
        key: tensor
        for conv in convolutions(nodes)
        for key, tensor in zip(conv.tensor_keys(), units[conv.name].tensors(), strict=True)
    }
    _check_shapes(nodes, ours, "paddledetection_2")
    return Darknet(nodes, ours, file_names={name: unit.name for name, unit in units.items()})


def _by_names(tensors: Mapping[str, Tensor], naming: str) -> Darknet:
    nodes = wire([_depth(tensors, naming, stage) for stage in range(len(DARKNET53_DEPTHS))])
    theirs = {
        ours: key
        for conv in convolutions(nodes)
        for ours, key in zip(conv.tensor_keys(), conv.tensor_keys(naming), strict=True)
    }
    require_same_keys(list(theirs.values()), list(tensors))
    _check_shapes(nodes, tensors, naming)
    return Darknet(nodes, {ours: tensors[key] for ours, key in theirs.items()}, naming)


def _depth(tensors: Mapping[str, Tensor], naming: str, stage: int) -> int:
    def has_block(block: int) -> bool:
        units = (Conv(residual_names(stage, block, unit), "", 1, 1) for unit in (0, 1))
        return any(key in tensors for unit in units for key in unit.tensor_keys(naming))

    return max(1, sum(1 for _ in itertools.takewhile(has_block, itertools.count())))


def _check_shapes(nodes: list[Node], tensors: Mapping[str, Tensor], naming: str) -> None:
    widths = {IMAGE: 3}
    for node in nodes:
        inputs = [widths[source] for source in node.sources]
        match node:
            case Conv():
                kernel, *vectors = node.tensor_keys(naming)
                width = max((*tensors[kernel].shape[:1], 1))
                require_shape(kernel, tensors[kernel], (width, inputs[0], node.kernel, node.kernel))
                for key in vectors:
                    require_shape(key, tensors[key], (width,))
                if not node.is_output and tensors[vectors[-1]].min() <= -BATCH_NORM_EPSILON:
                    raise InputError(f"its variance {vectors[-1]} is negative.")
            case Add():
                width = inputs[0]
                if inputs[1] != width:
                    raise InputError(f"{node.sources[1]} has {inputs[1]} channels, not {width}.")
            case UpsampleConcat():
                width = sum(inputs)
        widths[node.name] = width
