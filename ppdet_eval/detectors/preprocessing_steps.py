"""The steps of preprocessing, with the names, keys and arithmetic that PaddleDetection gives them.

A step works on planes [3, height, width]: bytes, or float32 once bytes cannot hold the values.
"""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, field
from numpy.typing import NDArray

from ppdet_eval.arrays import Floats
from ppdet_eval.config.schema import Number, Positive, Side
from ppdet_eval.errors import InputError
from ppdet_eval.limits import INPUT_SIDE

# OpenCV's codes, which PaddleDetection's `interp` takes too.
INTERPOLATIONS = {"nearest": 0, "linear": 1, "cubic": 2, "area": 3, "lanczos": 4}


Image = NDArray[Any]
Interpolation = Annotated[int, Meta(ge=0, le=6)]
_LETTERBOX_GREY = 128  # OpenCV's rounding of 127.5


class Fit(NamedTuple):
    """How an image is scaled into the network's input."""

    shape_hw: tuple[int, int]  # the network's `im_shape`, which leaves out any padding
    scale_yx: tuple[float, float]  # its `scale_factor`


class _Step(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Resize(_Step, frozen=True):
    """With `keep_ratio`, the image's short and long sides fit those of `target_hw`.

    That rounds as PaddleDetection's deploy script does. Its readers differ by release.
    """

    target_hw: tuple[Side, Side] = field(name="target_size")
    interp: Interpolation = INTERPOLATIONS["linear"]
    keep_ratio: bool = False

    def fit(self, height: int, width: int) -> Fit:
        if not self.keep_ratio:
            return Fit(self.target_hw, (self.target_hw[0] / height, self.target_hw[1] / width))
        short, long = sorted((height, width))
        target_short, target_long = sorted(self.target_hw)
        is_too_long = round(target_short / short * long) > target_long
        scale = target_long / long if is_too_long else target_short / short
        fitted = max(round(height * scale), 1), max(round(width * scale), 1)
        if short * scale <= 0.5:  # PaddleDetection fails where a side would vanish
            return Fit(fitted, (fitted[0] / height, fitted[1] / width))
        return Fit(fitted, (scale, scale))

    def resize(self, image: Image) -> Image:
        """`image` is [height, width, 3]."""
        import cv2

        scale_y, scale_x = self.fit(*image.shape[:2]).scale_yx
        # Given a size in place of the scales, OpenCV would sample other points.
        return cv2.resize(image, None, fx=scale_x, fy=scale_y, interpolation=self.interp)


class LetterBoxResize(_Step, frozen=True):
    """Fits the image into `target_hw`, in the middle of grey bars."""

    target_hw: tuple[Side, Side] = field(name="target_size")
    interp: Interpolation = INTERPOLATIONS["area"]

    def fit(self, height: int, width: int) -> Fit:
        scale = min(self.target_hw[0] / height, self.target_hw[1] / width)
        return Fit((max(round(height * scale), 1), max(round(width * scale), 1)), (scale, scale))

    def resize(self, image: Image) -> Image:
        """`image` is [height, width, 3]."""
        import cv2

        height, width = self.fit(*image.shape[:2]).shape_hw
        top, left = self.offset_yx(height, width)
        grey = _LETTERBOX_GREY if image.dtype == np.uint8 else 127.5
        canvas = np.full((*self.target_hw, 3), grey, image.dtype)
        resized = cv2.resize(image, (width, height), interpolation=self.interp)
        canvas[top : top + height, left : left + width] = resized
        return canvas

    def offset_yx(self, height: int, width: int) -> tuple[int, int]:
        """Where a resized image of this size begins."""
        return (self.target_hw[0] - height) // 2, (self.target_hw[1] - width) // 2


class NormalizeImage(_Step, frozen=True):
    mean: tuple[Number, Number, Number] = (0.485, 0.456, 0.406)
    std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)
    is_scale: bool = True  # divides by 255 first
    norm_type: Literal["mean_std", "none"] = "mean_std"
    rounds_once: bool = False  # PaddleDetection rounds to float32 after each operation

    def apply(self, planes: Image) -> Floats:
        import cv2

        if planes.dtype != np.uint8:
            return self._normalized(planes)
        tables = self._normalized(np.tile(np.arange(256), (3, 1, 1)))
        normalized = np.empty(planes.shape, np.float32)
        for plane, table, result in zip(planes, tables, normalized, strict=True):
            cv2.LUT(plane, table, dst=result)
        return normalized

    def _normalized(self, planes: Image) -> Floats:
        values: Image = planes.astype(np.float64 if self.rounds_once else np.float32)
        if self.is_scale:
            values = values / 255 if self.rounds_once else values * np.float32(1 / 255)
        if self.norm_type == "mean_std":
            values -= np.reshape(self.mean, (3, 1, 1))
            values /= np.reshape(self.std, (3, 1, 1))
        return values.astype(np.float32, copy=False)


class Pad(_Step, frozen=True):
    size_hw: tuple[Side, Side] = field(name="size")
    fill_value: tuple[Number, Number, Number] = (114.0, 114.0, 114.0)
    pad_mode: Literal[0, 1, 2] = 0  # the image lies at the top left, in the middle or bottom right
    size_divisor: int = 32  # has no effect beside a size

    def apply(self, planes: Image) -> Image:
        height, width = planes.shape[1:]
        if height > self.size_hw[0] or width > self.size_hw[1]:
            raise InputError(
                f"its Pad step has the size {list(self.size_hw)}, which cannot hold an image of "
                f"[{height}, {width}]. Make that size cover the one that Resize gives."
            )
        fits_bytes = all(value in range(256) for value in self.fill_value)
        canvas = np.empty((3, *self.size_hw), planes.dtype if fits_bytes else np.float32)
        canvas[:] = np.reshape(self.fill_value, (3, 1, 1))
        top, left = self.offset_yx(height, width)
        canvas[:, top : top + height, left : left + width] = planes
        return canvas

    def offset_yx(self, height: int, width: int) -> tuple[int, int]:
        """Where an image of this size begins."""
        spare_rows, spare_columns = self.size_hw[0] - height, self.size_hw[1] - width
        return spare_rows * self.pad_mode // 2, spare_columns * self.pad_mode // 2


class PadStride(_Step, frozen=True):
    """Adds zeros below and to the right, up to a multiple of `stride`."""

    stride: Annotated[int, Meta(le=INPUT_SIDE)] = 0

    def apply(self, planes: Image) -> Image:
        rows, columns = (-side % max(self.stride, 1) for side in planes.shape[1:])
        return np.pad(planes, ((0, 0), (0, rows), (0, columns))) if rows or columns else planes


class Permute(_Step, frozen=True):
    """Puts the channels first, as planes already have them."""

    def apply(self, planes: Image) -> Image:
        return planes


Resizing = Resize | LetterBoxResize
Step = Resizing | NormalizeImage | Pad | PadStride | Permute
