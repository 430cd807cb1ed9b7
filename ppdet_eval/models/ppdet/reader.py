"""A config's `EvalReader`: as preprocessing of ours, or as steps for their own code to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import yaml

from ppdet_eval.agreement import tensors_agree
from ppdet_eval.arrays import Array
from ppdet_eval.config.paddledetection import Document, typed
from ppdet_eval.detectors.preprocessing import InputMaker, Preprocessing, ResizedImage
from ppdet_eval.detectors.preprocessing_steps import INTERPOLATIONS, Resize
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError
from ppdet_eval.models.ppdet.installation import Installation
from ppdet_eval.models.ppdet.process import TrainerProcess

Transforms = list[dict[str, dict[str, Any]]]  # each is {name: arguments}
_ARGUMENTS = {
    "size": ("Resize", "target_size"),
    "interpolation": ("Resize", "interp"),
    "mean": ("NormalizeImage", "mean"),
    "std": ("NormalizeImage", "std"),
}
_PAD_FILL = [127.5] * 3  # a reader's default, which is not the deploy script's
_GREY_LEVEL = 0.015  # of the largest input. Builds of OpenCV differ by one


class EvalReader(msgspec.Struct):
    sample_transforms: Transforms
    batch_transforms: Transforms = []

    @property
    def steps(self) -> Transforms:
        return self.sample_transforms + self.batch_transforms

    def arguments_of(self, name: str) -> list[dict[str, Any]]:
        return [step[name] for step in self.steps if name in step]

    @property
    def input_hw(self) -> tuple[int, int] | None:
        match [arguments.get("target_size") for arguments in self.arguments_of("Resize")]:
            case [[int(height), int(width)]] | [int(height as width)]:
                return height, width
        return None

    def as_yaml(self) -> str:
        return yaml.safe_dump(msgspec.to_builtins(self), sort_keys=False)

    def as_ours(self, channel_order: str) -> Preprocessing | None:
        """None if only their code can be relied on: their releases round `keep_ratio` apart."""
        steps = [
            {"Pad": {"fill_value": _PAD_FILL} | step["Pad"]} if "Pad" in step else step
            for step in self.steps
        ]
        try:
            preprocessing = Preprocessing.from_steps(steps)
        except InputError:
            return None
        first = preprocessing.steps[0]
        if not isinstance(first, Resize) or first.keep_ratio:
            return None
        return preprocessing.with_settings({"channel_order": channel_order})


class _Config(msgspec.Struct):
    reader: EvalReader = msgspec.field(name="EvalReader")


@dataclass(frozen=True, kw_only=True)
class TheirPreprocessing(Preprocessing):
    """Leaves each image as it is, for their process to prepare."""

    installation: Installation
    reader_yaml: str
    target_hw: tuple[int, int] | None = None

    @property
    def input_hw(self) -> tuple[int, int] | None:
        return self.target_hw

    def settings(self) -> dict[str, Any]:
        return ({"reader.size": self.target_hw} if self.target_hw else {}) | super().settings()

    def input_maker(self, workspace: Workspace) -> InputMaker:
        process = TrainerProcess.of(self.installation, workspace)

        def prepared(images: Sequence[ResizedImage]) -> dict[str, Array]:
            (image,) = images
            pixels = image.pixels[..., ::-1] if self.channel_order == "bgr" else image.pixels
            return process.call("prepare", {"image": pixels}, reader=self.reader_yaml)[1]

        return prepared

    def require_like(self, ours: Preprocessing, workspace: Workspace) -> None:
        """A checkout may have changed a step without changing its name."""
        pixels = np.random.default_rng(0).integers(256, size=(333, 501, 3), dtype=np.uint8)
        theirs = self.input_maker(workspace)([self.resize(pixels)])
        for name, array in ours.network_inputs([ours.resize(pixels)]).items():
            share = _GREY_LEVEL if name == "image" else 1e-6
            if not tensors_agree(array, theirs.get(name, np.empty(0)), share):
                raise InputError(
                    f"this ppdet's EvalReader gives another {name} than PaddleDetection's own "
                    "does. Set model.own_reader=true to prepare images with its code."
                )


def eval_reader(document: Document, path: str, settings: dict[str, Any]) -> EvalReader:
    """`settings` are the reader keys that the user set, by their undotted names."""
    match document.get("EvalReader"):
        case None:
            raise InputError(f"{path} has no EvalReader, so it is only a part of a config.")
        case {"dataset": _}:
            raise InputError(
                f"{path} is in the static layout of PaddleDetection 0.x. For YOLOv3-DarkNet53, "
                "leave it out and set classes and the dataset keys."
            )
    reader = typed(document, _Config, path).reader
    if reader.arguments_of("MultiscaleTestResize"):
        raise InputError(
            f"{path}: MultiscaleTestResize merges several passes, which is not supported. "
            "Use the config with a plain Resize."
        )
    for key in sorted(_ARGUMENTS.keys() & settings.keys()):
        _apply(reader, key, settings[key], path)
    return reader


def _apply(reader: EvalReader, key: str, value: Any, path: str) -> None:
    step, argument = _ARGUMENTS[key]
    if not reader.arguments_of(step):
        raise InputError(
            f"reader.{key} is set, but the EvalReader of {path} has no {step} step to take it. "
            "Leave that key out."
        )
    for arguments in reader.arguments_of(step):
        if step == "NormalizeImage":  # the setting is for pixels from 0 to 1, whatever the step's
            alone = Preprocessing.from_steps([{step: arguments}, {"Permute": {}}])
            changed = msgspec.structs.asdict(alone.with_settings({key: value}).steps[0])
            arguments |= {name: changed[name] for name in ("mean", "std", *arguments)}
        else:
            arguments[argument] = INTERPOLATIONS[value] if key == "interpolation" else list(value)
    for arguments in reader.arguments_of("Pad") if key == "size" else ():
        if arguments.get("size"):
            arguments["size"] = list(value)
