"""YOLOv3-DarkNet53 as a student might write it: other names, another order, and more biases."""

from collections.abc import Mapping

import numpy as np

from ppdet_eval.graph.framework import nn, paddle
from ppdet_eval.models.yolov3.recognition import Tensor, recognise


def unit(inputs: int, width: int, kernel: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2D(inputs, width, kernel, stride, kernel // 2)
    return nn.Sequential(conv, nn.BatchNorm2D(width), nn.LeakyReLU(0.1))


class Residual(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.squeeze, self.widen = unit(width, width // 2, 1), unit(width // 2, width, 3)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return x + self.widen(self.squeeze(x))


class Head(nn.Layer):
    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        layouts = [(inputs, width, 1), *[(width, 2 * width, 3), (2 * width, width, 1)] * 2]
        self.five = nn.Sequential(*(unit(*layout) for layout in layouts))
        self.predict = nn.Sequential(unit(width, 2 * width, 3), nn.Conv2D(2 * width, outputs, 1))


class StudentYolo(nn.Layer):
    def __init__(self, classes: int = 7, stem: int = 32, backbone_first: bool = False) -> None:
        super().__init__()
        self.backbone_first = backbone_first  # in the concatenations; the usual order is False
        self.first = unit(3, stem, 3)
        self.groups = nn.LayerList(
            nn.Sequential(*(Residual(2 * stem << stage) for _ in range(depth)))
            for stage, depth in enumerate((1, 2, 8, 8, 4))
        )
        self.shrink = nn.LayerList(unit(stem << s, 2 * stem << s, 3, stride=2) for s in range(5))
        self.lateral = nn.LayerList(unit(16 * stem >> h, 8 * stem >> h, 1) for h in range(2))
        self.heads = nn.LayerList(
            Head(inputs * stem, 16 * stem >> head, 3 * (5 + classes))
            for head, inputs in enumerate((32, 24, 12))
        )

    def forward(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        x, features, outputs = self.first(images), [], []
        for stage in range(5):
            x = self.groups[stage](self.shrink[stage](x))
            features.append(x)
        for level in range(3):
            if level:
                doubled = nn.functional.interpolate(self.lateral[level - 1](x), scale_factor=2)
                parts = [doubled, features[-1 - level]]
                x = paddle.concat(parts[::-1] if self.backbone_first else parts, axis=1)
            x = self.heads[level].five(x)
            outputs.append(self.heads[level].predict(x))
        return outputs

    def units_as_they_run(self) -> list[nn.Layer]:
        units = [self.first]
        for shrink, group in zip(self.shrink, self.groups, strict=True):
            units += [shrink, *(each for block in group for each in (block.squeeze, block.widen))]
        for level, head in enumerate(self.heads):
            units += [*self.lateral[level - 1 : level], *head.five, *head.predict]
        return units


class BranchingYolo(StudentYolo):
    """With post-processing that branches on its data, which no trace of the whole can follow."""

    def forward(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        heads = super().forward(images)
        if paddle.nonzero(heads[0] > 1e4).shape[0] > 0:
            heads = [head.clip(max=1e4) for head in heads]
        return heads


def student_model(tensors: Mapping[str, Tensor], backbone_first: bool = False) -> StudentYolo:
    """One that computes what a checkpoint of the built-in network does, with true statistics."""
    network, random = recognise(tensors), np.random.default_rng(0)
    stem, *_, head_width = (shape[0] for shape in network.kernel_shapes.values())
    model = StudentYolo(head_width // 3 - 5, stem, backbone_first)
    for conv, layer in zip(network.convolutions, model.units_as_they_run(), strict=True):
        kernel, *vectors = (network.tensors[key] for key in conv.tensor_keys())
        if backbone_first and conv.source.startswith("merge"):
            kernel = np.roll(kernel, -kernel.shape[1] // 3, axis=1)
        if not conv.is_output:
            scale, offset, mean, variance = vectors
            bias = random.normal(0, np.sqrt(variance)).astype(np.float32)
            vectors = [bias, scale, offset, mean + bias, variance]
        for tensor, values in zip(layer.state_dict().values(), [kernel, *vectors], strict=True):
            tensor.set_value(values)
    return model
