"""Each operator that goes to ncnn, against Paddle."""

import numpy as np
import pytest

from ppdet_eval.engines.lowering import RULES
from ppdet_eval.engines.planning import plan
from ppdet_eval.engines.program_engine import Stages
from ppdet_eval.graph.framework import nn, paddle
from tests.engines.programs import assert_close, eagerly, kinds_on_ncnn, noise, randomised, traced

F = nn.functional
HEIGHT, WIDTH = 12, 7


def constant(*shape):
    return paddle.to_tensor(np.abs(noise(*shape, seed=1)) + 0.5)


def using(value, function):
    return lambda x: function(x, value)


def tokens(x):
    return x.flatten(2).transpose([0, 2, 1])


def masked_as_paddle_2_writes_it(x, mask):
    zeros = paddle.zeros_like(x) + paddle.cast(paddle.zeros_like(mask), "float32")
    condition = paddle.cast(paddle.cast(mask, "float32") + zeros, "bool")
    return paddle.where(condition, x + zeros, paddle.zeros([1]) + zeros)


def pooled(x):
    return F.adaptive_avg_pool2d(x, 1)


# For each kind of operator, functions from a number of channels to a function of a feature map.
ON_NCNN = {
    "conv2d": [
        lambda c: nn.Conv2D(c, 16, 3, padding=1),
        lambda c: nn.Conv2D(c, 5, 1, stride=2, bias_attr=False),
        lambda c: nn.Conv2D(c, 8, (3, 5), (2, 1), [2, 0, 1, 3], dilation=(2, 1)),
        lambda c: nn.Conv2D(c, 4, 3, padding="VALID"),
        lambda c: nn.Sequential(nn.Conv2D(c, 12, 1), nn.Conv2D(12, 8, 3, groups=4)),
        lambda c: nn.Conv2D(c, 2 * c, 3, groups=c),
    ],
    "depthwise_conv2d": [
        lambda c: nn.Conv2D(c, c, 3, padding=1, groups=c),
        lambda c: nn.Conv2D(c, c, 5, stride=2, padding=2, groups=c),
    ],
    "batch_norm_": [
        lambda c: nn.Sequential(nn.Conv2D(c, c, 3), nn.BatchNorm2D(c, epsilon=0.1)),
        lambda c: nn.Sequential(nn.ReLU(), nn.BatchNorm2D(c)),
    ],
    "relu": [lambda c: F.relu],
    "relu6": [lambda c: lambda x: F.relu6(4 * x)],
    "leaky_relu": [lambda c: nn.LeakyReLU(0.1)],
    "sigmoid": [lambda c: F.sigmoid, lambda c: lambda x: F.sigmoid(x) * x],
    "swish": [lambda c: paddle._C_ops.swish],
    "silu": [lambda c: F.silu],
    "mish": [lambda c: lambda x: F.mish(30 * x)],
    "tanh": [lambda c: F.tanh],
    "gelu": [lambda c: nn.GELU(), lambda c: nn.GELU(approximate=True)],
    "hardswish": [lambda c: lambda x: F.hardswish(3 * x)],
    "hardsigmoid": [lambda c: lambda x: F.hardsigmoid(x, slope=0.4, offset=0.3)],
    "softmax": [lambda c, axis=axis: nn.Softmax(axis) for axis in (1, 2, -1)],
    "scale": [
        lambda c: lambda x: paddle.scale(x, -1e-7, 3e-7) * 1e7,
        lambda c: lambda x: paddle.scale(x, 2.0, 3.0, bias_after_scale=False),
    ],
    "add": [
        lambda c: lambda x: x + F.relu(x),
        lambda c: lambda x: x + x,
        lambda c: using(constant(WIDTH), paddle.add),
    ],
    "subtract": [
        lambda c: lambda x: pooled(x) - x,
        lambda c: using(constant(1, c, 1, 1), lambda x, other: other - x),
    ],
    "multiply": [
        lambda c: lambda x: x * pooled(x),
        lambda c: using(constant(HEIGHT, 1), paddle.multiply),
        lambda c: using(constant(1), paddle.multiply),
    ],
    "divide": [
        lambda c: using(constant(c, HEIGHT, WIDTH), paddle.divide),
        lambda c: using(constant(c, 1, 1), lambda x, other: other / (F.sigmoid(x) + 1)),
    ],
    "where": [lambda c: using(constant(1, 1, HEIGHT, 1) > 1, masked_as_paddle_2_writes_it)],
    "pool2d": [
        lambda c: nn.MaxPool2D(3, 2, 1),
        lambda c: nn.MaxPool2D(13, 1, 6),
        lambda c: nn.MaxPool2D((3, 2), 2, ceil_mode=True),
        lambda c: nn.AvgPool2D(2, 2, ceil_mode=True),
        lambda c: nn.AvgPool2D(3, 2, 1),
        lambda c: nn.AvgPool2D(3, 1, 1, exclusive=False),
        lambda c: pooled,
    ],
    "mean": [lambda c: lambda x: x.mean((2, 3), keepdim=True)],
    "nearest_interp": [lambda c: nn.Upsample(scale_factor=[2, 4])],
    "grid_sample": [
        lambda c, aligned=aligned: (
            lambda x: F.grid_sample(x, x[:, :3, :, :2], align_corners=aligned)
        )
        for aligned in (False, True)
    ],
    "concat": [
        lambda c, axis=axis: lambda x: paddle.concat([x, F.relu(x), x], axis) for axis in (1, 2, -1)
    ],
    "stack": [lambda c: lambda x: paddle.stack([x, F.relu(x)], axis=-2).flatten(-2)],
    "transpose": [
        lambda c, order=order: lambda x: x.transpose([0, *order])
        for order in ((1, 3, 2), (2, 1, 3), (2, 3, 1), (3, 1, 2), (3, 2, 1))
    ],
    "flatten": [lambda c: tokens],
    "reshape": [
        lambda c: lambda x: x.reshape([-1, 4, c * WIDTH, 3]).reshape([0, WIDTH, c * HEIGHT])
    ],
    "layer_norm": [
        lambda c: nn.LayerNorm(WIDTH),
        lambda c: using(randomised(nn.LayerNorm(c)), lambda x, norm: norm(tokens(x))),
    ],
    "matmul": [
        lambda c: using(randomised(nn.Linear(c, 20)), lambda x, linear: linear(tokens(x))),
        lambda c: using(constant(5, c), lambda x, m: paddle.matmul(tokens(x), m, transpose_y=True)),
        lambda c: using(constant(WIDTH, 9), lambda x, m: paddle.matmul(x.reshape([-1, WIDTH]), m)),
        lambda c: lambda x: paddle.matmul(x, F.relu(x), transpose_y=True) @ x,
    ],
}
ON_PADDLE = {
    "conv2d": [lambda c: nn.Conv2D(c, 4, 4, stride=2, padding="SAME")],
    "pool2d": [
        lambda c: nn.AdaptiveAvgPool2D(3),
        lambda c: nn.AvgPool2D(3, 2, 1, ceil_mode=True, exclusive=False),
    ],
    "nearest_interp": [lambda c: nn.Upsample(scale_factor=1.5), lambda c: nn.Upsample([5, 9])],
    "concat": [lambda c: lambda x: paddle.concat([x, x], axis=0)],
    "softmax": [lambda c: nn.Softmax(0)],
    "mean": [lambda c: lambda x: x.mean(1, keepdim=True)],
    "grid_sample": [lambda c: lambda x: F.grid_sample(x, x[:, :3, :, :2], padding_mode="border")],
}


def cases(table):
    return [
        pytest.param(kind, make, id=f"{kind}-{number}")
        for kind, makers in table.items()
        for number, make in enumerate(makers)
    ]


def checked_program(make, channels):
    """The function after one convolution, since light operators only follow heavy ones to ncnn."""
    first, function = randomised(nn.Conv2D(3, channels, 1)), make(channels)
    if isinstance(function, nn.Layer):
        randomised(function)

    def network(image):
        return function(first(image))

    image = noise(2, 3, HEIGHT, WIDTH)
    reference = eagerly(network, image)
    program = traced(network, {"image": (None, 3, HEIGHT, WIDTH)})
    staged = Stages(program, plan(program.graph, program.weights))
    assert_close(staged({program.graph.inputs["image"]: image}), reference)
    return program


@pytest.mark.parametrize(("kind", "make"), cases(ON_NCNN))
def test_ncnn_computes_what_paddle_does(kind, make):
    for channels in (3, 12, 32):  # ncnn packs channels by 1, 4, 8 or 16, with a kernel for each
        program = checked_program(make, channels)
        wanted = [each.kind for each in program.graph.operators if each.kind == kind]
        on_ncnn = kinds_on_ncnn(program)
        # Bias and broadcasting add a `reshape` and an `add` that need no layer of their own.
        needs_all = kind not in ("reshape", "add")
        assert on_ncnn.count(kind) >= (len(wanted) if needs_all else 2) > 0


@pytest.mark.parametrize(("kind", "make"), cases(ON_PADDLE))
def test_other_forms_stay_with_paddle(kind, make):
    assert kind not in kinds_on_ncnn(checked_program(make, 4))[2:]


def test_every_rule_has_a_case():
    assert set(RULES) - set(ON_NCNN) == {"batch_norm"}  # the built-in network's name for it


@pytest.mark.parametrize("height", [257, 320, 323])
def test_bands_of_rows_give_the_whole_image(height):
    class Stem(nn.Layer):
        def __init__(self):
            super().__init__()
            self.wide = nn.Conv2D(3, 48, 7, padding=3)
            self.halve = nn.Conv2D(48, 4, 3, stride=2, padding=1)
            self.dilated = nn.Conv2D(4, 4, 3, padding=2, dilation=2)
            self.last = nn.Conv2D(4, 2, 3, padding=1)

        def forward(self, image):
            x = self.halve(F.relu(self.wide(image)))
            return self.last(F.max_pool2d(x + self.dilated(x), 3, 2, 1))

    layer, image = randomised(Stem()), noise(1, 3, height, 256)
    program = traced(layer, {"image": (None, 3, None, None)})
    parts = plan(program.graph, program.weights)
    assert [part.reach for part in parts] == [(10, 4), None]
    ours = Stages(program, parts)({program.graph.inputs["image"]: image})
    assert_close(ours, eagerly(layer, image))
