"""From an image's pixels to a network's input, in steps that have PaddleDetection's names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np
from msgspec.structs import replace as replace_in_step

from ppdet_eval.arrays import Array, Floats, Pixels
from ppdet_eval.config.schema import ReaderSettings
from ppdet_eval.detectors.preprocessing_steps import (
    INTERPOLATIONS,
    Fit,
    Image,
    LetterBoxResize,
    NormalizeImage,
    Pad,
    PadStride,
    Permute,
    Resize,
    Resizing,
    Step,
)
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError

_STEPS = {step.__name__: step for step in get_args(Step)}
_NO_MEAN, _NO_STD = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)


class ResizedImage(NamedTuple):
    """What a reader hands to a detector. Bytes take a quarter of what floats would in a pipe."""

    pixels: Pixels  # [height, width, 3] RGB
    original_hw: tuple[int, int]
    scale_yx: tuple[float, float] = (1.0, 1.0)  # from the original to the network's input


InputMaker = Callable[[Sequence[ResizedImage]], dict[str, Array]]


@dataclass(frozen=True)
class Preprocessing:
    """Without steps, a detector gets each image as it is."""

    steps: tuple[Step, ...] = ()
    channel_order: str = "rgb"  # a mean, a deviation and a fill value are in this order too

    @classmethod
    def of(cls, reader: ReaderSettings) -> "Preprocessing":
        resize = Resize(reader.size, INTERPOLATIONS[reader.interpolation])
        normalize = NormalizeImage(reader.mean, reader.std, rounds_once=True)
        return cls((resize, normalize), reader.channel_order)

    @classmethod
    def from_steps(cls, entries: object) -> "Preprocessing":
        """An export's `Preprocess` list, or a reader's sample transforms and then its batch ones.

        An entry is `{"type": "Resize", ...}` or `{"Resize": {...}}`. An `InputError` names the step
        and leaves it to the caller to name the file.
        """
        if not isinstance(entries, list | tuple):
            raise InputError("its preprocessing must be a list of steps.")
        named = (_name_and_keys(entry) for entry in entries)
        steps = tuple(_step(name, keys) for name, keys in named if name != "Decode")
        _check_order(steps)
        return cls(steps)

    def with_settings(self, reader: Mapping[str, Any]) -> "Preprocessing":
        """With the keys of `config.set_in("reader")`. One that no step can take is refused."""
        steps = self.steps
        for key, kind, name in (
            ("size", Resizing, "Resize"),
            ("interpolation", Resizing, "Resize"),
            ("mean", NormalizeImage, "NormalizeImage"),
            ("std", NormalizeImage, "NormalizeImage"),
        ):
            if key not in reader:
                continue
            if not any(isinstance(step, kind) for step in steps):
                raise InputError(
                    f"reader.{key} is set, but this model's preprocessing has no {name} step to "
                    "take it. Leave that key out."
                )
            steps = tuple(_with_setting(step, key, reader[key]) for step in steps)
        channel_order = reader.get("channel_order", self.channel_order)
        return replace(self, steps=steps, channel_order=channel_order)

    def settings(self) -> dict[str, Any]:
        """The reader keys that describe these steps, by dotted key."""
        settings: dict[str, Any] = {}
        names = {code: name for name, code in INTERPOLATIONS.items()}
        for step in self.steps:
            if isinstance(step, Resizing):
                settings["reader.size"] = step.target_hw
                settings["reader.interpolation"] = names.get(step.interp, step.interp)
            elif isinstance(step, NormalizeImage):
                scaled = _in_unit_range(step)
                settings |= {"reader.mean": scaled.mean, "reader.std": scaled.std}
        return settings | {"reader.channel_order": self.channel_order}

    def other_settings(self) -> Iterator[tuple[str, dict[str, object]]]:
        """Usual other ways to have trained a model: a sentence, and settings by dotted key."""
        order = "bgr" if self.channel_order == "rgb" else "rgb"
        yield f"The model seems to take {order.upper()} images.", {"reader.channel_order": order}
        imagenet = ReaderSettings()
        for step in self.steps:
            if not isinstance(step, NormalizeImage):
                continue
            current = _in_unit_range(step)
            for pixels, mean, std in (
                ("normalised with ImageNet's mean and deviation", imagenet.mean, imagenet.std),
                ("from 0 to 1", _NO_MEAN, _NO_STD),
                ("from -1 to 1", (0.5,) * 3, (0.5,) * 3),
            ):
                if not np.allclose((current.mean, current.std), (mean, std), atol=1e-3):
                    settings: dict[str, object] = {"reader.mean": mean, "reader.std": std}
                    yield f"The model seems to take pixels {pixels}.", settings

    @property
    def input_hw(self) -> tuple[int, int] | None:
        """The size that images are fitted into, if there is one."""
        return next((step.target_hw for step in self.steps if isinstance(step, Resizing)), None)

    @property
    def has_one_size(self) -> bool:
        """Whether every image gives an input of the same size, so that they can share a batch."""
        return any(
            isinstance(step, Pad | LetterBoxResize)
            or (isinstance(step, Resize) and not step.keep_ratio)
            for step in self.steps
        )

    def resize(self, pixels: Pixels) -> ResizedImage:
        """The step that works on RGB bytes [height, width, 3]. Readers run this part."""
        height, width = pixels.shape[:2]
        if self.steps and isinstance(self.steps[0], Resizing):
            pixels = self.steps[0].resize(pixels)
        return ResizedImage(pixels, (height, width), self._fit(height, width).scale_yx)

    def network_inputs(self, images: Sequence[ResizedImage]) -> dict[str, Floats]:
        """The other steps: `image` [N, 3, H, W], `im_shape` [N, 2] and `scale_factor` [N, 2].

        All are float32, with height before width. Several images need `has_one_size`.
        """
        planes = [self._planes(image.pixels) for image in images]
        shapes = [self._fit(*image.original_hw).shape_hw for image in images]
        return {
            "image": planes[0][None] if len(planes) == 1 else np.stack(planes),
            "im_shape": np.array(shapes, np.float32),
            "scale_factor": np.array([image.scale_yx for image in images], np.float32),
        }

    def input_maker(self, workspace: Workspace) -> InputMaker:
        """`network_inputs`, unless a subclass needs something of the run for it."""
        return self.network_inputs

    def offset_yx(self, image: ResizedImage) -> tuple[int, int]:
        """Where the image begins in the network's input, in that input's pixels."""
        top = left = 0
        height, width = self._fit(*image.original_hw).shape_hw
        for step in self.steps:
            if isinstance(step, LetterBoxResize | Pad):
                rows, columns = step.offset_yx(height, width)
                top, left = top + rows, left + columns
                height, width = step.size_hw if isinstance(step, Pad) else step.target_hw
        return top, left

    def _fit(self, height: int, width: int) -> Fit:
        fits = (step.fit(height, width) for step in self.steps if isinstance(step, Resizing))
        return next(fits, Fit((height, width), (1.0, 1.0)))

    def _planes(self, pixels: Pixels) -> Floats:
        import cv2

        planes: Image = np.empty((3, *pixels.shape[:2]), np.uint8)
        cv2.split(pixels, list(planes[::-1] if self.channel_order == "bgr" else planes))
        for place, step in enumerate(self.steps):
            if not isinstance(step, Resizing):
                planes = step.apply(planes)
            elif place > 0:  # a reader has run the first
                planes = step.resize(np.ascontiguousarray(planes.transpose(1, 2, 0)))
                planes = planes.transpose(2, 0, 1)
        return np.ascontiguousarray(planes, np.float32)


def _name_and_keys(entry: object) -> tuple[str, dict[str, Any]]:
    if isinstance(entry, dict) and isinstance(entry.get("type"), str):
        return entry["type"], {key: value for key, value in entry.items() if key != "type"}
    if isinstance(entry, dict) and len(entry) == 1:
        ((name, keys),) = entry.items()
        if isinstance(name, str) and isinstance(keys, dict | None):
            return name, dict(keys or {})
    raise InputError("each preprocessing step must have a type, such as 'type: Resize'.")


def _step(name: str, keys: dict[str, Any]) -> Step:
    if name == "PadBatch":  # an export records it in this way, which is the same for one image
        name, keys = "PadStride", {"stride": keys.get("pad_to_stride", 0)}
    if name not in _STEPS:
        raise InputError(
            f"the preprocessing step {name[:60]!r} is not supported. "
            f"These are: {', '.join(_STEPS)}."
        )
    for key in ("target_size", "size"):
        if isinstance(keys.get(key), int):
            keys[key] = [keys[key]] * 2
    if name == "Resize":
        keys = {"keep_ratio": True} | keys
    try:
        return msgspec.convert(keys, _STEPS[name])
    except msgspec.ValidationError as error:
        raise InputError(f"its {name} step cannot be followed ({error}).") from None


def _check_order(steps: tuple[Step, ...]) -> None:
    if not any(isinstance(step, Permute) for step in steps):
        raise InputError("its preprocessing has no Permute step. Is the file complete?")
    for place, step in enumerate(steps):
        conflicts = Resizing | Pad | PadStride if isinstance(step, Resizing) else type(step)
        for earlier in steps[:place]:
            if isinstance(earlier, conflicts):
                raise InputError(
                    f"a {type(step).__name__} step after a {type(earlier).__name__} step is not "
                    "supported."
                )


def _with_setting(step: Step, key: str, value: Any) -> Step:
    if key == "size" and isinstance(step, Pad):
        return replace_in_step(step, size_hw=tuple(value))
    if key == "size" and isinstance(step, Resizing):
        return replace_in_step(step, target_hw=tuple(value))
    if key == "interpolation" and isinstance(step, Resizing):
        return replace_in_step(step, interp=INTERPOLATIONS[value])
    if key in ("mean", "std") and isinstance(step, NormalizeImage):
        return replace_in_step(_in_unit_range(step), **{key: tuple(value)})
    return step


def _in_unit_range(step: NormalizeImage) -> NormalizeImage:
    """The same step, with a mean and a deviation for pixels from 0 to 1, as the settings have."""
    if step.norm_type == "none":
        step = replace_in_step(step, mean=_NO_MEAN, std=_NO_STD, norm_type="mean_std")
    if not step.is_scale:
        mean, std = (tuple(value / 255 for value in values) for values in (step.mean, step.std))
        step = replace_in_step(step, mean=mean, std=std, is_scale=True)
    return step
