"""How YOLOv3-DarkNet53 is wired, and what each framework calls its tensors.

Both engines are built from this one description. Widths are not part of it: checkpoints bring them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

IMAGE = "image"
LEAKY_SLOPE = 0.1
BATCH_NORM_EPSILON = 1e-5
DARKNET53_DEPTHS = (1, 2, 8, 8, 4)
HEAD_STRIDES = (32, 16, 8)
FULL_STEM_WIDTH = 32

KernelShape = tuple[int, ...]


class Names(NamedTuple):
    """One layer's name in each naming. Ours is `paddledetection_2`."""

    course: str
    paddledetection_2: str
    static_1: str


NAMINGS = Names._fields

_DYGRAPH_UNIT = (
    "conv.weight",
    "batch_norm.weight",
    "batch_norm.bias",
    "batch_norm._mean",
    "batch_norm._variance",
)
_STATIC_UNIT = ("conv.weights", "bn.scale", "bn.offset", "bn.mean", "bn.var")


@dataclass(frozen=True)
class Conv:
    """Convolution, batch norm and leaky ReLU; or, for an output, a convolution with a bias."""

    names: Names
    source: str
    kernel: int
    full_width: int  # output channels in the published network; 0 for an output
    stride: int = 1

    @property
    def name(self) -> str:
        return self.names.paddledetection_2

    @property
    def sources(self) -> tuple[str]:
        return (self.source,)

    @property
    def is_output(self) -> bool:
        return self.full_width == 0

    def tensor_keys(self, naming: str = "paddledetection_2") -> list[str]:
        """Kernel and bias; or kernel, then batch norm's scale, offset, mean and variance."""
        is_static = naming == "static_1"
        suffixes: tuple[str, ...]
        if self.is_output:
            suffixes = ("conv.weights", "conv.bias") if is_static else ("weight", "bias")
        else:
            suffixes = _STATIC_UNIT if is_static else _DYGRAPH_UNIT
        return [f"{getattr(self.names, naming)}.{suffix}" for suffix in suffixes]


@dataclass(frozen=True)
class Add:
    name: str
    sources: tuple[str, str]


@dataclass(frozen=True)
class UpsampleConcat:
    """The first source, doubled in size by repetition, in front of the second."""

    name: str
    sources: tuple[str, str]


Node = Conv | Add | UpsampleConcat


def wire(depths: Sequence[int] = DARKNET53_DEPTHS) -> list[Node]:
    """The nodes in order of execution, for a backbone with `depths` residual blocks per stage."""
    nodes: list[Node] = []

    def then(node: Node) -> str:
        nodes.append(node)
        return node.name

    x = then(Conv(Names("block.conv0", "backbone.conv0", "yolo_input"), IMAGE, 3, FULL_STEM_WIDTH))
    features = []
    for stage, depth in enumerate(depths):
        width = 64 << stage
        x = then(Conv(_downsample_names(stage), x, 3, width, stride=2))
        for block in range(depth):
            y = then(Conv(residual_names(stage, block, 0), x, 1, width // 2))
            y = then(Conv(residual_names(stage, block, 1), y, 3, width))
            x = then(Add(f"sum.{stage}.{block}", (x, y)))
        features.append(x)

    for head in range(len(HEAD_STRIDES)):
        width = 512 >> head
        if head > 0:
            x = then(Conv(_transition_names(head - 1), x, 1, width))
            x = then(UpsampleConcat(f"merge.{head}", (x, features[-1 - head])))
        *trunk, tip, output = head_names(head)
        for position, names in enumerate(trunk):
            x = then(Conv(names, x, 3, 2 * width) if position % 2 else Conv(names, x, 1, width))
        then(Conv(output, then(Conv(tip, x, 3, 2 * width)), 1, 0))
    return nodes


def convolutions(nodes: Sequence[Node]) -> list[Conv]:
    return [node for node in nodes if isinstance(node, Conv)]


def kernel_shapes(
    nodes: Sequence[Node], stem_width: int = FULL_STEM_WIDTH, head_width: int = 0
) -> dict[str, KernelShape]:
    """[out, in, k, k] of each convolution, with all widths in their published proportions."""
    widths: dict[str, int] = {IMAGE: 3}
    shapes: dict[str, KernelShape] = {}
    for node in nodes:
        inputs = [widths[source] for source in node.sources]
        if isinstance(node, Conv):
            widths[node.name] = node.full_width * stem_width // FULL_STEM_WIDTH or head_width
            shapes[node.name] = (widths[node.name], inputs[0], node.kernel, node.kernel)
        else:
            widths[node.name] = inputs[0] if isinstance(node, Add) else sum(inputs)
    return shapes


def residual_names(stage: int, block: int, unit: int) -> Names:
    course = f"basic_block_{block}" if block else "basicblock0"
    ours = f"stage.{stage}.{block}" if block else "basicblock0"
    return Names(
        f"block.stage_{stage}.{course}.conv{unit + 1}",
        f"backbone.stage.{stage}.{ours}.conv{unit + 1}",
        f"stage.{stage}.{block}.{unit}",
    )


def _downsample_names(stage: int) -> Names:
    if stage == 0:
        return Names(
            "block.downsample0.conv_bn_layer",
            "backbone.downsample0.conv_bn_layer",
            "yolo_input.downsample",
        )
    return Names(
        f"block.stage_{stage - 1}_downsample.conv_bn_layer",
        f"backbone.stage.{stage - 1}.downsample.conv_bn_layer",
        f"stage.{stage - 1}.downsample",
    )


def _transition_names(head: int) -> Names:
    return Names(f"route2_{head}", f"neck.yolo_transition.{head}", f"yolo_transition.{head}")


def head_names(head: int) -> list[Names]:
    """Its five units, its tip and its output."""
    course = f"yolo_detecton_block_{head}"  # the course's own spelling
    ours, static = f"neck.yolo_block.{head}", f"yolo_block.{head}"
    trunk = {"conv0": "0.0", "conv1": "0.1", "conv2": "1.0", "conv3": "1.1", "route": "2"}
    return [
        *(
            Names(f"{course}.{unit}", f"{ours}.conv_module.{unit}", f"{static}.{number}")
            for unit, number in trunk.items()
        ),
        Names(f"{course}.tip", f"{ours}.tip", f"{static}.tip"),
        Names(f"block_out_{head}", f"yolo_head.yolo_output.{head}", f"yolo_output.{head}"),
    ]
