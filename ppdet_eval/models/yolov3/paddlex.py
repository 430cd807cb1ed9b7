"""The `model.yml` that PaddleX 1.x and 2.x save beside each checkpoint."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, field

from ppdet_eval import limits
from ppdet_eval.config.paddledetection import typed
from ppdet_eval.config.schema import Config, Number
from ppdet_eval.config.values import Settings, with_defaults
from ppdet_eval.config.yaml_files import read_yaml
from ppdet_eval.detectors.base import ModelSource
from ppdet_eval.detectors.network_detector import Identity
from ppdet_eval.detectors.preprocessing import Preprocessing
from ppdet_eval.errors import InputError
from ppdet_eval.models.yolov3.source import yolo_source

_MODEL_FILE = "model.yml"
_WAY_ON = "Export it with 'paddlex --export_inference', and give that folder as weights."
_Channels = tuple[Number, Number, Number]


class _Attributes(msgspec.Struct):
    labels: Annotated[list[str | int], Meta(min_length=1, max_length=limits.CLASSES)]


class _Arguments(msgspec.Struct):
    backbone: str = ""
    anchors: Any = None
    anchor_masks: Any = None
    nms_score_threshold: float = 0.01
    nms_iou_threshold: float = 0.45
    nms_topk: int = 1000
    nms_keep_topk: int = 100


class _Resize(msgspec.Struct):
    target_size: int | tuple[int, int]
    interp: Literal["NEAREST", "LINEAR", "CUBIC", "AREA", "LANCZOS4"] = "LINEAR"
    keep_ratio: bool = False


class _Normalize(msgspec.Struct):
    mean: _Channels = (0.485, 0.456, 0.406)
    std: _Channels = (0.229, 0.224, 0.225)
    min_val: _Channels = (0, 0, 0)
    max_val: _Channels = (255, 255, 255)


class _ModelFile(msgspec.Struct):
    version: str | float
    model: str = field(name="Model")
    attributes: _Attributes = field(name="_Attributes")
    arguments: _Arguments = field(name="_init_params", default_factory=_Arguments)
    transforms: list[dict[str, Any]] = field(name="Transforms", default_factory=list)
    channel_order: Literal["RGB", "BGR"] = field(name="TransformsMode", default="RGB")
    status: str = "Normal"

    @property
    def is_static(self) -> bool:
        """PaddleX 1.x has the static graph's network and conventions."""
        return str(self.version).startswith(("0", "1"))


def paddlex_classes(path: Path) -> list[str] | None:
    """The classes of the checkpoint at `path`, or None if PaddleX has left no file beside it."""
    saved = _read(path)
    return [str(label).strip() for label in saved.attributes.labels] if saved else None


def paddlex_source(identity: Identity, config: Config) -> ModelSource:
    """For a checkpoint that has `paddlex_classes`."""
    file, saved = str(identity["path"].with_name(_MODEL_FILE)), _read(identity["path"])
    if saved is None:
        raise InputError(f"{file} is gone, or is not PaddleX's.")
    arguments = saved.arguments
    if (saved.model, arguments.backbone) != ("YOLOv3", "DarkNet53") or "Quant" in saved.status:
        kind = " ".join(filter(None, [saved.model, arguments.backbone, f"({saved.status})"]))
        raise InputError(
            f"{file} describes {kind[:100]}, and of PaddleX's checkpoints only a plain YOLOv3 with "
            f"DarkNet53 is built in. {_WAY_ON}"
        )
    defaults = _reader_settings(saved, file) | {
        "model.anchors": arguments.anchors,
        "model.anchor_masks": arguments.anchor_masks,
        "nms.conf_threshold": arguments.nms_score_threshold if saved.is_static else 0.005,
        "nms.score_threshold": arguments.nms_score_threshold,
        "nms.nms_threshold": arguments.nms_iou_threshold,
        "nms.nms_top_k": arguments.nms_topk,
        "nms.keep_top_k": arguments.nms_keep_topk,
        "nms.normalized": not saved.is_static,
    }
    given = {key: value for key, value in defaults.items() if value is not None}
    config = with_defaults(config, given, file)
    preprocessing = Preprocessing.of(config.reader)
    # 1.x resizes floats, which is the same as normalising first.
    if saved.is_static or any("Normalize" in step for step in saved.transforms[:1]):
        preprocessing = replace(preprocessing, steps=preprocessing.steps[::-1])
    source = yolo_source(identity, config, truncates_size=not saved.is_static)
    return replace(source, preprocessing=preprocessing)


def _read(checkpoint: Path) -> _ModelFile | None:
    file = checkpoint.with_name(_MODEL_FILE)
    if checkpoint.name != "model.pdparams" or not file.is_file():
        return None
    document = read_yaml(file)
    is_theirs = not document or {"Model", "_Attributes", "Transforms"} & document.keys()
    return typed(document, _ModelFile, str(file)) if is_theirs else None


def _reader_settings(saved: _ModelFile, file: str) -> Settings:
    steps = [(name, arguments) for step in saved.transforms for name, arguments in step.items()]
    if not steps:  # it was trained without a validation set
        return {"reader.interpolation": "cubic"}
    names = [name for name, _ in steps]
    if sorted(names) != ["Normalize", "Resize"]:
        raise InputError(
            f"{file}: its Transforms are {', '.join(names)[:200]}, and only a Resize with a "
            "Normalize is built in."
        )
    resize = typed(dict(steps)["Resize"], _Resize, file)
    normalize = typed(dict(steps)["Normalize"], _Normalize, file)
    if resize.keep_ratio:
        raise InputError(f"{file}: a Resize with keep_ratio is not built in.")
    size = resize.target_size
    if saved.is_static and isinstance(size, tuple):
        size = size[::-1]  # 1.x writes the width first
    # Pixels go from min_val..max_val to 0..1, and the settings are for 0..255.
    span = np.subtract(normalize.max_val, normalize.min_val) / 255
    return {
        "reader.size": size,
        "reader.interpolation": resize.interp.lower().rstrip("4"),
        "reader.mean": (span * normalize.mean + np.divide(normalize.min_val, 255)).tolist(),
        "reader.std": (span * normalize.std).tolist(),
        "reader.channel_order": saved.channel_order.lower(),
    }
