"""Which files make up an export, and what its infer_cfg.yml or inference.yml says of it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, field

from ppdet_eval import limits
from ppdet_eval.config.paddledetection import task_of
from ppdet_eval.config.schema import NmsSettings, Side
from ppdet_eval.config.yaml_files import read_yaml
from ppdet_eval.detectors.preprocessing import Preprocessing
from ppdet_eval.errors import InputError, some_of
from ppdet_eval.files import digest_of, file_digest

_DESCRIPTIONS = ("infer_cfg.yml", "inference.yml")
_PROGRAM_SUFFIXES = (".json", ".pdmodel")  # where both are there, the first needs no translating
_PARAMS_SUFFIX = ".pdiparams"
_PADDLE_1_MODEL = "__model__"


class ExportFiles(NamedTuple):
    model: Path
    params: Path | None  # an ONNX file holds its own weights
    description: Path


def is_export(path: Path) -> bool:
    """Whether this is an .onnx file, or a folder that holds one export, complete or not."""
    if _is_onnx(path):
        return True
    names = _names_in(path)
    return _shows_paddle_export(names) or _lone_onnx(names) is not None


def files_of(path: Path) -> list[Path]:
    """The files whose bytes decide what the export predicts, as far as they exist."""
    try:
        return [file for file in locate(path) if file]
    except InputError:
        return [path] if _is_onnx(path) else [path / name for name in _names_in(path)]


def export_digest(path: Path) -> str:
    """The SHA-256 of the digests of its files."""
    digests = (file_digest(file, limits.CHECKPOINT_BYTES) for file in files_of(path))
    return digest_of(*map(str.encode, digests))


def locate(path: Path) -> ExportFiles:
    """Raises `InputError` if a file is missing, or it is not clear which is meant."""
    if _is_onnx(path):
        return ExportFiles(path, None, _description_in(path.parent, path.stem))
    names = _names_in(path)
    if not _shows_paddle_export(names) and (onnx_name := _lone_onnx(names)):
        return locate(path / onnx_name)
    stems = [name.removesuffix(_PARAMS_SUFFIX) for name in names if name.endswith(_PARAMS_SUFFIX)]
    if not stems and _PADDLE_1_MODEL in names:
        raise InputError(
            f"{path}: this is an export of Paddle 1.x ({_PADDLE_1_MODEL}), which Paddle 3 cannot "
            "run. Export the model again with Paddle 2 or 3."
        )
    if not stems:
        raise _incomplete(path, f"weights (model{_PARAMS_SUFFIX})")
    if len(stems) > 1:
        raise InputError(
            f"{path}: it holds several exports ({some_of(stems)}). Give each a folder of its own."
        )
    stem = stems[0]
    models = [stem + suffix for suffix in _PROGRAM_SUFFIXES if stem + suffix in names]
    if not models:
        raise _incomplete(path, f"program ({stem}.json or {stem}.pdmodel)")
    params = path / (stem + _PARAMS_SUFFIX)
    return ExportFiles(path / models[0], params, _description_in(path, stem))


def _shows_paddle_export(names: list[str]) -> bool:
    if any(name.endswith(_PARAMS_SUFFIX) or name == _PADDLE_1_MODEL for name in names):
        return True
    if any(name.endswith(".pdparams") for name in names):  # static graphs save a .pdmodel too
        return False
    is_described = any(name in names for name in _DESCRIPTIONS)
    has_json = "model.json" in names or "inference.json" in names
    return (is_described and has_json) or any(name.endswith(".pdmodel") for name in names)


def _lone_onnx(names: list[str]) -> str | None:
    """The one model of a folder that describes it. Beside other models it stands for itself."""
    models = [name for name in names if name.lower().endswith((".onnx", ".pdparams"))]
    is_described = any(name in names for name in _DESCRIPTIONS)
    return models[0] if is_described and len(models) == 1 and _is_onnx(Path(models[0])) else None


def _description_in(folder: Path, stem: str) -> Path:
    names = _DESCRIPTIONS[::-1] if stem == "inference" else _DESCRIPTIONS
    for name in names:
        if os.path.isfile(folder / name):
            return folder / name
    raise _incomplete(folder, f"{names[0]}, which lists its classes and its preprocessing")


def _incomplete(folder: Path, missing: str) -> InputError:
    return InputError(
        f"{folder}: this export has no {missing}. Copy all the files that exporting wrote."
    )


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not os.path.isdir(path)


def _names_in(folder: Path) -> list[str]:
    """Of its files. Hidden ones, such as macOS's `._model.pdiparams`, are strays."""
    try:
        with os.scandir(folder) as entries:
            return sorted(e.name for e in entries if e.is_file() and not e.name.startswith("."))
    except OSError:
        return []


@dataclass(frozen=True)
class Description:
    architecture: str  # such as YOLO, RCNN or DETR
    classes: list[str]
    preprocessing: Preprocessing
    nms: NmsSettings | None  # only PicoDet records it
    strides: tuple[int, ...]  # of PicoDet's levels


class _Keys(msgspec.Struct):
    arch: str = ""
    metric: str = ""
    tracker: Any = None
    steps: Any = field(name="Preprocess", default=None)
    nms: dict[str, Any] | None = field(name="NMS", default=None)
    fpn_stride: Annotated[tuple[Side, ...], Meta(max_length=16)] = ()


def read_description(path: Path) -> Description:
    document = read_yaml(path)
    labels = document.get("label_list")
    try:
        keys = msgspec.convert(document, _Keys)
        _refuse_other_kinds(keys)
        preprocessing = Preprocessing.from_steps(keys.steps)
        return Description(keys.arch, _classes(labels), preprocessing, _nms(keys), keys.fpn_stride)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: it is not as exporting writes it ({error}).") from None


def _refuse_other_kinds(keys: _Keys) -> None:
    if task := task_of(f"{keys.arch} {keys.metric} {'MOT' if keys.tracker else ''}"):
        raise InputError(
            f"this is a model for {task} ({keys.arch[:60]!r}). Only detectors of upright boxes can "
            "be tested."
        )
    if keys.steps is None:
        raise InputError("it has no Preprocess list. Is it the file of an exported detector?")


def _classes(labels: object) -> list[str]:
    if not isinstance(labels, list) or not labels:
        raise InputError("it has no label_list. List the class names there, in training's order.")
    if len(labels) > limits.CLASSES:
        raise InputError(f"its label_list is past the limit of {limits.CLASSES:,} classes.")
    for place, label in enumerate(labels, 1):
        if not isinstance(label, str) or not label.strip():
            raise InputError(f"entry {place} of its label_list is not a name.")
    return [label.strip() for label in labels]


def _nms(keys: _Keys) -> NmsSettings | None:
    if not keys.nms:
        return None
    known = {key: value for key, value in keys.nms.items() if key in NmsSettings.__struct_fields__}
    return msgspec.convert({"normalized": True} | known, NmsSettings)
