"""Finds each layer's place in YOLOv3-DarkNet53 by shapes and order, whatever it is called.

The units of one scale have only two shapes, so the order of the file must tell them apart. Classes
agree on the order inside a residual block and inside a head, but declare the downsampling units,
the transitions and the outputs anywhere. Those are therefore placed last, from what is left.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.errors import InputError, count_of, some_of
from ppdet_eval.files import natural_key
from ppdet_eval.models.yolov3.wiring import (
    DARKNET53_DEPTHS,
    HEAD_STRIDES,
    Conv,
    KernelShape,
    Node,
    convolutions,
    head_names,
    kernel_shapes,
    residual_names,
    wire,
)

# The endings that Paddle 1.x to 3 and converted PyTorch models give to a batch norm's tensors.
_NORM_ENDINGS = ("weight|scale|gamma|w_0", "bias|offset|beta|b_0", "mean|w_1", "var|variance|w_2")
_DEEPEST_NESTING = 32
_STAGES = range(len(DARKNET53_DEPTHS))


class NotDarkNet(InputError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"it is not a YOLOv3-DarkNet53, the one network that is built in: {reason}. Give its "
            "PaddleDetection config with -c its_config.yml, or export it and give the export as "
            "weights. For a class of your own, set model.factory=module:callable."
        )


class BatchNorm(NamedTuple):
    scale: Array
    offset: Array
    mean: Array
    variance: Array


@dataclass(frozen=True, eq=False)
class Unit:
    name: str  # of the convolution, in the file
    kernel: Array
    bias: Array
    norm: BatchNorm | None = None

    def tensors(self) -> list[Array]:
        """In the order of `Conv.tensor_keys`. A bias before a batch norm only moves its mean."""
        if not self.norm:
            return [self.kernel, self.bias]
        return [self.kernel, *self.norm._replace(mean=self.norm.mean - self.bias)]


def units_of(tensors: Mapping[str, Array]) -> list[Unit]:
    """In the order of their kernels. Every tensor must belong to one."""
    layers: dict[str, dict[str, Array]] = defaultdict(dict)
    for key, tensor in tensors.items():
        layer, _, leaf = key.rpartition("." if "." in key else "_")
        layers[layer][leaf] = tensor
    convs, norms = {}, {}
    for name, leaves in layers.items():
        kernel, *vectors = sorted(leaves.values(), key=lambda tensor: -tensor.ndim)
        if kernel.ndim == 4 and [each.shape for each in vectors] in ([], [kernel.shape[:1]]):
            bias = vectors[0] if vectors else np.zeros(len(kernel), np.float32)
            convs[name] = Unit(name, kernel, bias)
        elif kernel.ndim == 1 and [each.shape for each in vectors] == [kernel.shape] * 3:
            norms[name] = _batch_norm(leaves)
        else:
            raise NotDarkNet(f"{name or next(iter(leaves))} is no convolution or batch norm")
    return _paired(convs, norms)


def _batch_norm(leaves: dict[str, Array]) -> BatchNorm:
    named = [
        [tensor for leaf, tensor in leaves.items() if re.search(f"(^|_)({ending})$", leaf)]
        for ending in _NORM_ENDINGS
    ]
    if all(len(matches) == 1 for matches in named):
        return BatchNorm(*(matches[0] for matches in named))
    return BatchNorm(*leaves.values())


def _paired(convs: dict[str, Unit], norms: dict[str, BatchNorm]) -> list[Unit]:
    """Each batch norm goes to a convolution of its width in the nearest layer that holds both."""
    for depth in reversed(range(_DEEPEST_NESTING)):
        groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for name, unit in convs.items():
            if not unit.norm:
                groups[len(unit.kernel), _enclosing(name, depth)][0].append(name)
        for name, norm in norms.items():
            groups[len(norm.scale), _enclosing(name, depth)][1].append(name)
        for conv_names, norm_names in groups.values():
            if len(conv_names) == len(norm_names):
                for conv_name, norm_name in zip(conv_names, norm_names, strict=True):
                    convs[conv_name] = replace(convs[conv_name], norm=norms.pop(norm_name))
        if not norms:
            return list(convs.values())
    raise NotDarkNet(f"no convolution goes with the batch norm {next(iter(norms))}")


def _enclosing(name: str, depth: int) -> str:
    return ".".join(name.split(".")[:depth])


def place_units(tensors: Mapping[str, Array]) -> tuple[list[Node], dict[str, Unit]]:
    """The network's nodes, and the file's unit for each convolution, by our name."""
    is_alphabetical = list(tensors) in (sorted(tensors), sorted(tensors, key=natural_key))
    if is_alphabetical:
        tensors = {key: tensors[key] for key in sorted(tensors, key=natural_key)}
    units = _from_the_stem(units_of(tensors))
    nodes, shapes = _architecture(units)
    convs = convolutions(nodes)
    left = [unit for unit in units if unit.norm]
    placed: dict[str, Unit] = {}

    for head in reversed(range(len(HEAD_STRIDES))):
        *names, output = (each.paddledetection_2 for each in head_names(head))
        placed.update(zip(names, _take_head(left, [shapes[name] for name in names]), strict=True))
        placed[output] = _output_after(placed[names[-1]], units)
    for stage in _STAGES:
        blocks = _block_names(stage, convs)
        pairs = _take_blocks(left, [shapes[name] for name in blocks[0]], len(blocks))
        if is_alphabetical:  # basic_block_1 would come before basicblock0
            pairs.sort(key=_numbers_in_name)
        placed.update(zip(itertools.chain(*blocks), itertools.chain(*pairs), strict=True))
    by_shape = {unit.kernel.shape: unit for unit in left}
    return nodes, {
        conv.name: placed.get(conv.name) or by_shape[shapes[conv.name]] for conv in convs
    }


def _from_the_stem(units: list[Unit]) -> list[Unit]:
    """Heads that were declared before the backbone move behind it."""
    for place, unit in enumerate(units):
        if unit.kernel.shape[1:] == (3, 3, 3) and unit.norm:
            return units[place:] + units[:place]
    raise NotDarkNet("no 3x3 convolution with a batch norm reads the image")


def _architecture(units: list[Unit]) -> tuple[list[Node], dict[str, KernelShape]]:
    """Its width follows from the stem, and the depth of each stage from a count of shapes."""
    stem_width = len(units[0].kernel)
    found = Counter(unit.kernel.shape for unit in units if unit.norm)
    one_block_each = kernel_shapes(wire([1] * len(_STAGES)), stem_width)
    usual = Counter(one_block_each.values())
    narrowing = [one_block_each[residual_names(stage, 0, 0).paddledetection_2] for stage in _STAGES]
    nodes = wire([1 + max(found[shape] - usual[shape], 0) for shape in narrowing])
    shapes = kernel_shapes(nodes, stem_width)
    wanted = Counter(shapes[conv.name] for conv in convolutions(nodes) if not conv.is_output)
    for shape in found | wanted:
        if found[shape] != wanted[shape]:
            raise NotDarkNet(
                f"it has {count_of(found[shape], 'kernel')} of {list(shape)} with a batch norm, "
                f"and that network would have {wanted[shape]}"
            )
    if len(outputs := [unit.name for unit in units if not unit.norm]) != len(HEAD_STRIDES):
        raise NotDarkNet(
            f"it has {count_of(len(outputs), 'convolution')} without a batch norm "
            f"({some_of(outputs) or 'none'}), and that network has one for each of three heads"
        )
    return nodes, shapes


def _take_head(left: list[Unit], shapes: list[KernelShape]) -> list[Unit]:
    """A head starts at a shape of its own, or else with the last units of that shape."""
    starts = [place for place, unit in enumerate(left) if unit.kernel.shape == shapes[0]]
    following = iter(left[starts[-shapes.count(shapes[0])] :])
    head = []
    for shape in shapes:
        unit = next((each for each in following if each.kernel.shape == shape), None)
        if unit is None:
            raise _in_doubt([each for each in left if each.kernel.shape == shape][::-1])
        head.append(unit)
    left[:] = [unit for unit in left if unit not in head]
    return head


def _output_after(tip: Unit, units: list[Unit]) -> Unit:
    for unit in units:
        if not unit.norm and unit.kernel.shape[1:] == (len(tip.kernel), 1, 1):
            return unit
    raise NotDarkNet(f"no 1x1 output convolution reads the channels of {tip.name}")


def _block_names(stage: int, convs: list[Conv]) -> list[list[str]]:
    names = {conv.name for conv in convs}
    blocks = (
        [residual_names(stage, block, unit).paddledetection_2 for unit in (0, 1)]
        for block in itertools.count()
    )
    return list(itertools.takewhile(names.issuperset, blocks))


def _take_blocks(
    left: list[Unit], shapes: list[KernelShape], count: int
) -> list[tuple[Unit, Unit]]:
    """A residual block is two neighbours. If too many fit, those nested most deeply are meant."""
    pairs = [
        (first, second)
        for first, second in itertools.pairwise(left)
        if [first.kernel.shape, second.kernel.shape] == shapes
    ]
    if len(pairs) > count:
        shallowest = min(len(_shared_path(pair)) for pair in pairs)
        pairs = [pair for pair in pairs if len(_shared_path(pair)) > shallowest]
    if len(pairs) != count:
        raise _in_doubt([unit for unit in left if unit.kernel.shape in shapes])
    left[:] = [unit for unit in left if all(unit not in pair for pair in pairs)]
    return pairs


def _shared_path(block: Sequence[Unit]) -> list[str]:
    levels = zip(*(unit.name.split(".") for unit in block), strict=False)
    return [names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels)]


def _numbers_in_name(block: Sequence[Unit]) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]{1,9}", ".".join(_shared_path(block)))]


def _in_doubt(units: list[Unit]) -> InputError:
    return InputError(
        "it has the shapes of YOLOv3-DarkNet53, but its key names are unknown, and their order "
        f"does not show where these layers belong: {some_of((unit.name for unit in units), 6)}. "
        "Name its class with model.factory=module:callable."
    )
