"""YOLOv3-DarkNet53 as a Paddle dygraph layer: the reference for every other engine."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ppdet_eval.arrays import Array
from ppdet_eval.graph.framework import exact_arithmetic, nn, paddle
from ppdet_eval.models.yolov3.recognition import Darknet
from ppdet_eval.models.yolov3.wiring import (
    BATCH_NORM_EPSILON,
    IMAGE,
    LEAKY_SLOPE,
    Add,
    Conv,
    KernelShape,
    Node,
    UpsampleConcat,
    convolutions,
)

Initializer: TypeAlias = nn.initializer.Initializer


class ConvUnit(nn.Layer):
    def __init__(self, shape: KernelShape, stride: int, initializer: Initializer | None) -> None:
        super().__init__()
        width, inputs, kernel, _ = shape
        self.conv = nn.Conv2D(
            inputs, width, kernel, stride, kernel // 2, weight_attr=initializer, bias_attr=False
        )
        self.batch_norm = nn.BatchNorm2D(width, epsilon=BATCH_NORM_EPSILON)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return nn.functional.leaky_relu(self.batch_norm(self.conv(x)), LEAKY_SLOPE)


class YOLOv3(nn.Layer):
    """Maps images [N, 3, H, W] to heads [N, anchors * (5 + classes), H/s, W/s], s = 32, 16, 8.

    Its `state_dict` has PaddleDetection's key names.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        kernel_shapes: Mapping[str, KernelShape],
        initializer: Initializer | None = None,
    ) -> None:
        super().__init__()
        self.nodes = nodes
        self.last_reader = {source: node for node in nodes for source in node.sources}
        for conv in convolutions(nodes):
            shape = kernel_shapes[conv.name]
            if conv.is_output:
                self.add_sublayer(conv.name, nn.Conv2D(shape[1], shape[0], 1))
            else:
                self.add_sublayer(conv.name, ConvUnit(shape, conv.stride, initializer))

    def forward(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        live = {IMAGE: images}
        for node in self.nodes:
            inputs = [
                live.pop(source) if self.last_reader[source] is node else live[source]
                for source in node.sources
            ]
            match node:
                case Conv():
                    live[node.name] = getattr(self, node.name)(inputs[0])
                case Add():
                    live[node.name] = inputs[0] + inputs[1]
                case UpsampleConcat():
                    doubled = nn.functional.interpolate(inputs[0], scale_factor=2, mode="nearest")
                    live[node.name] = paddle.concat([doubled, inputs[1]], axis=1)
        return list(live.values())  # only the heads have no reader

    def heads_of(self, images: Array, threads: int) -> list[Array]:
        paddle.base.core.set_num_threads(threads)  # it holds for the calling thread only
        with exact_arithmetic, paddle.no_grad():
            return [head.numpy() for head in self(paddle.to_tensor(images))]


def loaded_layer(darknet: Darknet) -> YOLOv3:
    zeros = nn.initializer.Constant()  # quicker than random weights
    layer = YOLOv3(darknet.nodes, darknet.kernel_shapes, zeros)
    layer.set_state_dict(darknet.tensors)
    layer.eval()
    return layer
