"""What a path holds: the kinds of model that `weights` can give."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ppdet_eval import limits
from ppdet_eval.config.schema import Config, as_list
from ppdet_eval.detectors.base import ModelSource
from ppdet_eval.errors import InputError, fault_of, some_of
from ppdet_eval.files import expand, file_digest
from ppdet_eval.models.export.files import (
    export_digest,
    files_of,
    is_export,
    locate,
    read_description,
)
from ppdet_eval.models.ppdet.training_config import TrainingConfig
from ppdet_eval.models.yolov3.paddlex import paddlex_classes
from ppdet_eval.paths import CHECKPOINT_SUFFIXES, PREDICTION_SUFFIXES, files_under, gather

_EXPORT_SUFFIXES = (".pdiparams", ".pdmodel", ".json", ".yml", ".onnx")
_BACKBONE_FOLDER = "pretrain"  # where PaddleX downloads the weights that training starts from
_NEED_A_CONFIG = ("model.options", "model.python", "model.root", "model.own_reader")


@dataclass(frozen=True)
class Model:
    """One thing that `weights` names: a file, a folder or an object."""

    path: Path

    def files(self) -> list[Path]:
        """Those whose bytes decide what it predicts."""
        return [self.path]

    def read_digest(self) -> str:
        """The SHA-256 of its bytes. Two models with one digest are taken to be copies."""
        with fault_of(self.path):
            return file_digest(self.path, limits.CHECKPOINT_BYTES)

    def read_classes(self) -> list[str] | None:
        """The class names, if the model's own files hold them."""
        return None


class Checkpoint(Model):
    """Weights alone. The config, or a file beside them, says which network they belong to."""

    def read_classes(self) -> list[str] | None:
        return paddlex_classes(self.path)


class Export(Model):
    """A Paddle program or an ONNX file, beside the file that describes it."""

    def files(self) -> list[Path]:
        return files_of(self.path)

    def read_digest(self) -> str:
        with fault_of(self.path):
            return export_digest(self.path)

    def read_classes(self) -> list[str]:
        return read_description(locate(self.path).description).classes


@dataclass(frozen=True)
class InHand(Model):
    """An object that was passed to the API: a layer, a callable or a `ModelSource`."""

    given: object = field(compare=False)

    def files(self) -> list[Path]:
        return []

    def read_digest(self) -> str:
        return ""  # its source has one of its own


def find_models(places: list[str], must_exist: bool = True) -> list[Model]:
    """The models at each file, folder or glob of `weights`."""
    paths = gather(places, CHECKPOINT_SUFFIXES, _model_paths_at, "weights", must_exist)
    return list(dict.fromkeys(map(_model_at, paths)))


def models_among(place: str) -> list[Model]:
    """The models at a place that may hold saved predictions instead, as `baseline` may."""
    found = find_models([place], must_exist=False)
    return [model for model in found if model.path.suffix.lower() not in PREDICTION_SUFFIXES]


def models_in_hand(objects: Sequence[object]) -> list[Model]:
    """Each is named after its class or its function, with a number where names repeat."""
    models: dict[Path, Model] = {}
    for each in objects:
        name = getattr(each, "__name__", type(each).__name__).strip("<>")
        path = each.path if isinstance(each, ModelSource) else Path(name)
        if path in models:
            path = Path(f"{path}_{len(models) + 1}")
        models[path] = InHand(path, each)
    return list(models.values())


def require_honoured(config: Config, models: list[Model]) -> None:
    """Refuses a `model` key that none of `models` would use."""
    keys = [f"model.{name}" for name, value in config.set_in("model").items() if value]
    if not config.model.config and (idle := [key for key in keys if key in _NEED_A_CONFIG]):
        raise InputError(f"{idle[0]} is for a PaddleDetection config, but model.config is not set.")
    if config.model.factory and models and all(isinstance(model, InHand) for model in models):
        raise InputError("model.factory builds a model for checkpoints, but weights holds none.")
    idle = [key for key in keys if key not in ("model.config", *_NEED_A_CONFIG)]
    if idle and models and all(isinstance(model, Export) for model in models):
        raise InputError(
            f"An exported model brings its own network, so {some_of(idle)} cannot apply to "
            f"{models[0].path}. Leave that out, or leave out the config file that sets it."
        )


def expected_input_hw(config: Config) -> tuple[int, int] | None:
    """The size that images would be fitted into, as far as is known without loading a model."""
    for model in find_models(as_list(config.weights), must_exist=False) if config.weights else ():
        if isinstance(model, Export):
            with suppress(InputError):  # that is for `test` to report
                own = read_description(locate(model.path).description).preprocessing
                return own.with_settings(config.set_in("reader")).input_hw
    if not config.model.config:
        return config.reader.size
    with suppress(InputError):  # only a run of the model needs the reader
        return TrainingConfig.of(config).reader.input_hw
    return None


def _model_at(path: Path) -> Model:
    """A file that is part of an export stands for the whole."""
    if _may_be_exported(path) and is_export(path.parent) and path in files_of(path.parent):
        return Export(path.parent)
    return Export(path) if is_export(path) else Checkpoint(path)


def _model_paths_at(place: str) -> list[Path]:
    files = [
        path
        for match in expand(place)
        for path in files_under([match])
        if _BACKBONE_FOLDER not in Path(os.path.relpath(path, match)).parts[:-1]
    ]
    exports = set(filter(is_export, {path.parent for path in files if _may_be_exported(path)}))
    alone = [path for path in files if _is_checkpoint(path) or path.suffix.lower() == ".onnx"]
    return [*sorted(exports), *alone]


def _may_be_exported(path: Path) -> bool:
    return path.suffix.lower() in _EXPORT_SUFFIXES or path.name == "__model__"


def _is_checkpoint(path: Path) -> bool:
    if path.name.lower().endswith(CHECKPOINT_SUFFIXES):
        return True
    if path.suffix[1:2].isalpha() or not path.is_file():
        return False
    try:  # paddle.save(state, "yolo_epoch5") adds no suffix
        with path.open("rb") as file:
            start = file.read(10)
    except OSError:
        return True  # loading it will say what is wrong
    is_pickle, is_safetensors = (
        start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04"),
        start[8:] == b'{"',
    )
    return is_pickle or is_safetensors
