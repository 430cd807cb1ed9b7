"""Runs in the user's own Python, where it builds, traces and runs the models of their `ppdet`.

It must work on Python 3.7 with Paddle 2 or 3, and imports nothing from this package. Requests come
on stdin and replies go to stdout, each as a line of JSON and then the bytes of its arrays.
"""

from __future__ import annotations

import copy
import importlib.util
import json
import os
import socket
import sys
import traceback
from contextlib import suppress
from typing import IO, Any

import numpy as np

_POST_PROCESSORS = ("MultiClassNMS", "MatrixNMS", "YOLOBox")
_STEPS_THAT_WRITE = ("DebugVisibleImage", "DecodeCache")
_LANE_IMPORTS = ("", ".augmenters", ".augmentables", ".augmentables.lines", ".augmentables.segmaps")


def send(stream: IO[bytes], fields: dict[str, Any], arrays: dict[str, Any]) -> None:
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    stream.write(json.dumps([fields, layout]).encode() + b"\n")
    for array in arrays.values():
        stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    stream.flush()


def receive(stream: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Raises `EOFError` when the other side has gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    fields, layout = json.loads(line)
    arrays = {}
    for name, dtype, shape in layout:
        array = arrays[name] = np.empty(shape, dtype)
        if array.nbytes and stream.readinto(array.reshape(-1).view(np.uint8)) < array.nbytes:
            raise EOFError
    return fields, arrays


class Bridge:
    """Each public method is a request. It takes arrays and fields, and gives fields and arrays."""

    def start(self, _: Any, may_use_gpu: bool) -> Any:
        with suppress(ImportError):
            import cv2  # noqa: F401  # some builds of Paddle 2.6 crash unless it comes first
        import paddle

        _stand_in_for_imgaug()
        self._engine = importlib.import_module("ppdet.engine")
        self._paddle = paddle
        has_gpu = paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count() > 0
        device = "gpu" if has_gpu and may_use_gpu else "cpu"
        paddle.set_device(device)
        return {"device": device}, {}

    def build(self, _: Any, config: str) -> Any:
        """By their trainer, which changes some models in ways that no checkpoint records."""
        import yaml
        from ppdet.core import workspace  # type: ignore[import-not-found]

        merged = workspace.merge_config(yaml.safe_load(config))
        self._untouched = self._engine.Trainer(merged, mode="test").model
        return {}, {}

    def load(self, checkpoint: dict[str, Any]) -> Any:
        """Keeps a checkpoint for the requests that follow, and says how it does not fit."""
        shapes = {key: list(tensor.shape) for key, tensor in self._untouched.state_dict().items()}
        misfits = {
            "missing": [key for key in shapes if key not in checkpoint],
            "extra": [key for key in checkpoint if key not in shapes],
            "of another shape": [
                f"{key} is {list(array.shape)}, not {shapes[key]}"
                for key, array in checkpoint.items()
                if key in shapes and (list(array.shape) or [1]) != (shapes[key] or [1])
            ],
        }
        self._checkpoint = checkpoint
        self._model: Any = None  # as their evaluation runs it, once it is needed
        settings = {
            name: value
            for part in _post_processors(self._untouched)
            for name, value in vars(part).items()
            if isinstance(value, (int, float))
        }
        return {"misfits": misfits, "post_processing": settings}, {}

    def weights(self, _: Any) -> Any:
        """Those of the loaded model as it is deployed, which are not the checkpoint's."""
        state = _for_deployment(self._trained_model()).state_dict()
        return {}, {key: tensor.numpy() for key, tensor in state.items()}

    def trace(self, _: Any, shapes: dict[str, Any], prefix: str) -> Any:
        """Saves a program with the initial weights, and gives its name for each of `weights`."""
        paddle = self._paddle
        model = _for_deployment(self._new_model())
        spec = {name: paddle.static.InputSpec(shape, name=name) for name, shape in shapes.items()}

        class Boxes(paddle.nn.Layer):  # type: ignore[name-defined]
            def __init__(self) -> None:
                super().__init__()
                self.model = model

            def forward(self, inputs: Any) -> Any:
                # Paddle cannot save a program with an input that no output depends on.
                ballast = inputs["im_shape"] + inputs["scale_factor"]
                outputs = self.model(inputs)
                return outputs["bbox"], outputs["bbox_num"], ballast

        boxes = Boxes()
        boxes.eval()
        paddle.jit.save(boxes, prefix, input_spec=[spec])
        return {key: tensor.name for key, tensor in model.state_dict().items()}, {}

    def prepare(self, arrays: dict[str, Any], reader: str) -> Any:
        """The inputs that their reader's steps make of an RGB `image`, as a batch of one."""
        import cv2
        import yaml
        from ppdet.data import transform  # type: ignore[import-not-found]
        from ppdet.data.reader import BatchCompose, Compose  # type: ignore[import-not-found]

        steps, pixels = yaml.safe_load(reader), arrays["image"]
        for name in (name for part in steps.values() for step in part for name in step):
            operator = getattr(transform, name)  # their reader would call whatever this is
            is_theirs = isinstance(operator, type) and operator.__module__.startswith("ppdet.")
            if not is_theirs or name in _STEPS_THAT_WRITE:
                raise ValueError(f"{name} in EvalReader is no step that only prepares an image")
        # Their first step decodes a file, and a bitmap is the quickest that loses nothing.
        file = cv2.imencode(".bmp", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
        height, width = pixels.shape[:2]
        sample = {"image": file, "im_id": np.array([0]), "h": height, "w": width, "curr_iter": 0}
        sample = Compose(steps["sample_transforms"])(sample)
        batch = BatchCompose(steps["batch_transforms"])([sample])
        return {}, {name: array for name, array in batch.items() if _holds_numbers(array)}

    def detect(self, inputs: dict[str, Any], changes: dict[str, Any]) -> Any:
        """Rows for a batch. The `changes` to its post-processing last for this call."""
        paddle = self._paddle
        if self._model is None:
            self._model = self._trained_model()
        replaced = [
            (part, name, getattr(part, name))
            for part in _post_processors(self._model)
            for name in changes
            if hasattr(part, name)
        ]
        try:
            for part, name, _ in replaced:
                setattr(part, name, changes[name])
            with paddle.no_grad():
                outputs = self._model({name: paddle.to_tensor(inputs[name]) for name in inputs})
        finally:
            for part, name, value in replaced:
                setattr(part, name, value)
        rows, counts = (_as_array(outputs[name]) for name in ("bbox", "bbox_num"))
        return {}, {"rows": rows.astype(np.float32), "counts": counts.reshape(-1)}

    def _trained_model(self) -> Any:
        model = self._new_model()
        for key, tensor in model.state_dict().items():
            tensor.set_value(
                self._checkpoint[key].astype(tensor.numpy().dtype).reshape(tensor.shape)
            )
        model.eval()
        return model

    def _new_model(self) -> Any:
        """Some modules change their default arguments, so that a second build would differ."""
        return copy.deepcopy(self._untouched)


def _for_deployment(model: Any) -> Any:
    """Merges the branches that only training needs apart. That rewrites some weights."""
    import paddle

    model.eval()
    with paddle.no_grad():
        for layer in model.sublayers():
            if hasattr(layer, "convert_to_deploy"):
                layer.convert_to_deploy()
    model.eval()  # the new layers too
    return model


def _post_processors(model: Any) -> list[Any]:
    parts = [part for layer in model.sublayers(include_self=True) for part in vars(layer).values()]
    parts += [getattr(part, name, None) for part in parts for name in ("nms", "decode")]
    return [part for part in parts if type(part).__name__ in _POST_PROCESSORS]


def _as_array(value: Any) -> Any:
    return value.numpy() if hasattr(value, "numpy") else np.asarray(value)


def _holds_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _stand_in_for_imgaug() -> None:
    """Newer releases import it, though only lane detection uses it."""
    if importlib.util.find_spec("imgaug") is None:
        from unittest.mock import MagicMock

        sys.modules.update({"imgaug" + name: MagicMock() for name in _LANE_IMPORTS})


def _refuse_connection(*_: Any, **__: Any) -> Any:
    raise RuntimeError("The model tried to download something, which an evaluation never does.")


def main() -> None:
    """The one argument, if there is one, is the checkout."""
    # What a library prints must not land among the replies, and it must not read the requests.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = sys.argv[1:] + [path for path in sys.path if os.path.realpath(path) != here]
    socket.getaddrinfo = socket.socket.connect = _refuse_connection  # type: ignore[method-assign]
    bridge = Bridge()
    replies.write(b"\nready\n")  # a wrapper script may have printed before it
    replies.flush()
    with suppress(EOFError, BrokenPipeError):
        while True:
            fields, arrays = receive(requests)
            try:
                reply = getattr(bridge, fields.pop("request"))(arrays, **fields)
            except Exception:
                reply = {"error": traceback.format_exc()}, {}
            send(replies, *reply)
    os._exit(0)


if __name__ == "__main__":
    main()
