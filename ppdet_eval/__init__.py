"""How good each checkpoint of a Paddle detector is, and which one to ship."""

import importlib
from typing import TYPE_CHECKING, Any

from ppdet_eval.version import __version__ as __version__

if TYPE_CHECKING:
    from ppdet_eval.boxes import box_iou as box_iou
    from ppdet_eval.detectors.base import Detector as Detector
    from ppdet_eval.detectors.base import ImageDetections as ImageDetections
    from ppdet_eval.detectors.base import ModelSource as ModelSource
    from ppdet_eval.detectors.nms import nms as nms
    from ppdet_eval.detectors.preprocessing import Preprocessing as Preprocessing
    from ppdet_eval.errors import EvalError as EvalError
    from ppdet_eval.errors import InputError as InputError
    from ppdet_eval.metrics.detection_map import DetectionMAP as DetectionMAP
    from ppdet_eval.metrics.precision import average_precision as average_precision
    from ppdet_eval.metrics.scores import roc_auc as roc_auc
    from ppdet_eval.pipeline.api import check as check
    from ppdet_eval.pipeline.api import infer as infer
    from ppdet_eval.pipeline.api import score as score
    from ppdet_eval.pipeline.api import test as test
    from ppdet_eval.pipeline.api import watch as watch
    from ppdet_eval.progress import Progress as Progress
    from ppdet_eval.results import Evaluation as Evaluation

# Names load on first use, so that a reader process or `--help` pays for nothing else.
_HOMES = {
    **dict.fromkeys(("test", "watch", "score", "infer", "check"), "pipeline.api"),
    **dict.fromkeys(("EvalError", "InputError"), "errors"),
    "DetectionMAP": "metrics.detection_map",
    "Evaluation": "results",
    **dict.fromkeys(("ModelSource", "Detector", "ImageDetections"), "detectors.base"),
    "Preprocessing": "detectors.preprocessing",
    "Progress": "progress",
    "average_precision": "metrics.precision",
    "box_iou": "boxes",
    "nms": "detectors.nms",
    "roc_auc": "metrics.scores",
}
if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_HOMES, "__version__"])
