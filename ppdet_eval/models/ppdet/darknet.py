"""Which configs the built-in YOLOv3-DarkNet53 can stand in for, and with which settings."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import msgspec

from ppdet_eval.config.paddledetection import Document
from ppdet_eval.config.schema import ModelSettings
from ppdet_eval.config.values import Settings

T = TypeVar("T")


class _Module(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """The arguments that make no difference. Any other, or another value, needs their ppdet."""

    norm_type: Literal["bn", "sync_bn"] = "bn"
    data_format: Literal["NCHW"] = "NCHW"
    freeze_norm: Any = None
    num_classes: Any = None


class _YOLOv3(_Module):
    backbone: Any = "DarkNet"
    neck: Any = "YOLOv3FPN"
    yolo_head: Any = "YOLOv3Head"
    post_process: Any = "BBoxPostProcess"


class _DarkNet(_Module):
    depth: Literal[53] = 53
    num_stages: Literal[5] = 5
    return_idx: tuple[Literal[2], Literal[3], Literal[4]] = (2, 3, 4)
    freeze_at: Any = None
    norm_decay: Any = None


class _YOLOv3FPN(_Module):
    pass


class _YOLOv3Head(_Module):
    anchors: Any = msgspec.field(default_factory=lambda: ModelSettings().anchors)
    anchor_masks: tuple[Any, Any, Any] = tuple(ModelSettings().anchor_masks)  # type: ignore[assignment]
    iou_aware: bool = False
    iou_aware_factor: Any = None
    loss: Any = None


class _BBoxPostProcess(_Module):
    decode: Any
    nms: Any


class _YOLOBox(_Module):
    conf_thresh: float = 0.005
    downsample_ratio: Literal[32] = 32
    clip_bbox: bool = True
    scale_x_y: float = 1


class _MultiClassNMS(_Module):
    score_threshold: float = 0.05
    nms_threshold: float = 0.5
    nms_top_k: int = -1
    keep_top_k: int = 100
    normalized: bool = True
    nms_eta: float = 1
    cpu: Any = None


def darknet_settings(document: Document) -> Settings | None:
    """The model and nms keys that predict as the config does, or None if there are none."""
    try:
        msgspec.convert({key: document[key] for key in _shared_keys(document)}, _Module)
        network = _module(document, document.get("architecture"), _YOLOv3)
        _module(document, network.backbone, _DarkNet)
        _module(document, network.neck, _YOLOv3FPN)
        head = _module(document, network.yolo_head, _YOLOv3Head)
        post_process = _module(document, network.post_process, _BBoxPostProcess)
        decode = _module(document, post_process.decode, _YOLOBox)
        nms = _module(document, post_process.nms, _MultiClassNMS)
    except (msgspec.ValidationError, LookupError):
        return None
    if head.iou_aware or not decode.clip_bbox or decode.scale_x_y != 1 or nms.nms_eta != 1:
        return None
    return {
        "model.anchors": head.anchors,
        "model.anchor_masks": head.anchor_masks,
        "nms.conf_threshold": decode.conf_thresh,
        "nms.score_threshold": nms.score_threshold,
        "nms.nms_threshold": nms.nms_threshold,
        "nms.nms_top_k": nms.nms_top_k,
        "nms.keep_top_k": nms.keep_top_k,
        "nms.normalized": nms.normalized,
    }


def head_settings(document: Document) -> Settings:
    """The keys that decode the raw heads of this config's network, as far as it gives them."""
    head = document.get("YOLOv3Head")
    given = head.keys() & {"anchors", "anchor_masks"} if isinstance(head, dict) else ()
    return darknet_settings(document) or {
        f"model.{key}": document["YOLOv3Head"][key] for key in given
    }


def _shared_keys(document: Mapping[str, Any]) -> set[str]:
    return {"norm_type", "data_format"} & document.keys()


def _module(document: Document, reference: Any, kind: type[T]) -> T:
    """A reference is a module's name, or a mapping of its `name` and further arguments."""
    inline = dict(reference) if isinstance(reference, dict) else {"name": reference}
    name = inline.pop("name")
    section = document.get(kind.__name__[1:]) or {}
    if name != kind.__name__[1:] or not isinstance(section, dict):
        raise LookupError(name)
    return msgspec.convert(section | inline, kind)
