"""Small programs to test with."""

import inspect
from pathlib import Path

import numpy as np

from ppdet_eval.engines.planning import plan
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.graph.conversion import trace
from ppdet_eval.graph.framework import nn, paddle
from ppdet_eval.graph.operators import TensorType


def workspace(engine="ncnn", cache_dir=None):
    return Workspace(cache_dir, engine, threads=2)


def traced(function, shapes, layer=None):
    """With loops and branches on tensors, as an export has them."""
    layer = function if isinstance(function, nn.Layer) else layer
    if inspect.isfunction(function) and function.__name__ != "<lambda>":
        function = paddle.jit.dy2static.program_translator.convert_to_static(function)
    inputs = {name: TensorType("float32", shape) for name, shape in shapes.items()}
    return trace(function, inputs, layer.state_dict() if layer else {})


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def randomised(layer, seed=0):
    """In evaluation mode, with no tensor left at its initial zeros or ones."""
    random = np.random.default_rng(seed)
    for key, tensor in layer.state_dict().items():
        if len(tensor.shape) == 1:
            array = random.uniform(0.5 if "variance" in key else -1, 1.5, tensor.shape)
        else:
            array = random.normal(0, np.prod(tensor.shape[1:]) ** -0.5, tensor.shape)
        tensor.set_value(array.astype(np.float32))
    for each in layer.sublayers(include_self=True):
        each.training = False
    return layer


def kinds_on_ncnn(program):
    parts = plan(program.graph, program.weights)
    return [each.kind for part in parts for chain in part.chains for each in chain.operators]


def eagerly(function, *arrays):
    with paddle.no_grad():
        outputs = function(*map(paddle.to_tensor, arrays))
    return [output.numpy() for output in paddle.utils.flatten(outputs)]


def assert_close(ours, reference):
    assert [array.shape for array in ours] == [array.shape for array in reference]
    for actual, expected in zip(ours, reference, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max(initial=1))


class TinyDetector(nn.Layer):
    """Two convolutions with an operator between them that ncnn is not given."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2D(3, 8, 3, 2, 1), nn.BatchNorm2D(8), nn.ReLU())
        self.second = nn.Conv2D(8, 6, 3, 2, 1)

    def forward(self, image):
        cells = self.second(paddle.cumsum(self.first(image), axis=1) / 8).flatten(2)
        corners = cells[:, :2].transpose([0, 2, 1]) * 10
        boxes = paddle.concat([corners, corners + 5], axis=2)
        return boxes, nn.functional.sigmoid(cells[:, 4:])


class WithNms(TinyDetector):
    def forward(self, image):
        boxes, scores = super().forward(image)
        settings = 0.1, 100, 20, 0.5, True, 1.0, -1
        rows, _, counts = paddle._C_ops.multiclass_nms3(boxes, scores, None, *settings)
        return rows, counts


ANY_IMAGE = {"image": (None, 3, None, None)}


def traced_detector(seed=0):
    layer = randomised(TinyDetector(), seed)
    return layer, traced(layer, ANY_IMAGE)


def export(layer, folder):
    """As Paddle 3 saves it. Returns its model file and its params file."""
    spec = paddle.static.InputSpec([None, 3, 16, 16], "float32", "image")
    static = paddle.jit.to_static(layer, input_spec=[spec], full_graph=True)
    paddle.jit.save(static, str(Path(folder, "model")))
    return Path(folder, "model.json"), Path(folder, "model.pdiparams")
