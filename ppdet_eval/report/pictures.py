"""Images with their detections drawn on them, for `infer`."""

from functools import cache, lru_cache

import cv2
import numpy as np
import simplejpeg
from PIL import Image, ImageColor, ImageDraw, ImageFont

from ppdet_eval.arrays import Pixels
from ppdet_eval.boxes import Detections
from ppdet_eval.report.style import CLASS_COLOURS, fonts_for
from ppdet_eval.report.text import shortened

_LONGEST_JPEG_SIDE = 65_500
_SMALLEST_TEXT = 12
_COLOURS = [ImageColor.getrgb(colour) for colour in CLASS_COLOURS]


class Painter:
    """Draws the pictures of one run, and keeps the lettering that they share."""

    def __init__(self, classes: list[str]) -> None:
        self._classes = classes
        self._font_file = cache(_font_file)
        self._font = lru_cache(256)(_font)
        self._lettering = lru_cache(4096)(self._new_lettering)

    def drawn(self, pixels: Pixels, found: Detections) -> bytes:
        """A JPEG of `pixels` [height, width, 3] RGB, which it may draw on in place.

        The best detections are drawn last, so that they stay on top.
        """
        pixels = np.require(pixels, requirements=["C", "W"])
        height, width = pixels.shape[:2]
        found = found[found.score.argsort(kind="stable")]
        boxes = found.box.round().clip(0, [width - 1, height - 1] * 2).astype(int)
        text_size = _text_size(max(height, width), found)
        line = max(2, text_size // 7)
        rows = zip(found.label.tolist(), found.score.tolist(), boxes.tolist(), strict=True)
        for label, score, (left, top, right, bottom) in rows:
            colour = _COLOURS[label % len(_COLOURS)]
            for inset in range(line):  # OpenCV's thick lines are slower, and have round corners
                cv2.rectangle(
                    pixels, (left + inset, top + inset), (right - inset, bottom - inset), colour
                )
            words = f" {shortened(self._classes[label])}", f" {score:.2f} "
            strips = [self._lettering(word, text_size, colour) for word in words]
            caption = np.hstack(strips)[:height, :width]
            caption_height, caption_width = caption.shape[:2]
            x, y = min(left, width - caption_width), max(top - caption_height, 0)
            pixels[y : y + caption_height, x : x + caption_width] = caption
        return as_jpeg(fitted(pixels, _LONGEST_JPEG_SIDE), quality=90)

    def _new_lettering(self, text: str, size: int, background: tuple[int, ...]) -> Pixels:
        font = self._font(self._font_file(text), size)
        strip = Image.new("RGB", (round(font.getlength(text)), round(size * 1.3)), background)
        ImageDraw.Draw(strip).text((0, strip.height / 2), text, "white", font, anchor="lm")
        return np.asarray(strip)


def as_jpeg(pixels: Pixels, quality: int) -> bytes:
    """`pixels` is [height, width, 3] RGB."""
    pixels = np.ascontiguousarray(pixels)
    return simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="420", fastdct=True)


def fitted(pixels: Pixels, longest_side: int) -> Pixels:
    """Scaled down, if it is larger. Halving first is as smooth as averaging, and much quicker."""
    while (scale := longest_side / max(pixels.shape[:2])) < 1:
        size_wh = [max(1, round(side * max(scale, 0.5))) for side in pixels.shape[1::-1]]
        pixels = np.asarray(cv2.resize(pixels, size_wh, interpolation=cv2.INTER_LINEAR), np.uint8)
    return pixels


def _text_size(image_side: int, found: Detections) -> int:
    """In step with the image, but never so large that captions bury small objects."""
    object_side = np.sqrt(np.abs(found.area)).mean() if len(found) else 0
    return max(_SMALLEST_TEXT, round(min(image_side / 64, object_side / 4)))


def _font_file(text: str) -> str | None:
    """None where Pillow's own font will do, which spares loading Matplotlib."""
    return None if text.isascii() else fonts_for([text])[0][-1]


def _font(file: str | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
