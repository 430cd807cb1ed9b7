"""Image files: what their headers say, and whether they are whole."""

import io
import os
import re
import struct
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from ppdet_eval import limits
from ppdet_eval.errors import InputError, Problems
from ppdet_eval.files import digest_of, read_bytes

UPRIGHT = 1  # the EXIF orientation that turns nothing
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF")
_JPEG_END = b"\xff\xd9"
# libjpeg's warnings that pixels are lost. Its others, such as on stray bytes, do no harm.
_JPEG_DAMAGE = re.compile("premature end|instead of RST|bad Huffman code", re.IGNORECASE)


class ImageInfo(NamedTuple):
    """An image file, as seen after `orientation` is applied."""

    path: str
    width: int
    height: int
    orientation: int = UPRIGHT
    digest: str = ""  # of the file's bytes, once they have been read
    stored_orientation: int = UPRIGHT  # the one that shows the pixels as the file holds them

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def key(self) -> str:
        """The same for two images only if they have the same pixels."""
        return f"{self.digest}/{self.orientation}"

    def turned(self, orientation: int) -> "ImageInfo":
        on_its_side = (orientation > 4) != (self.orientation > 4)
        width, height = self.size_wh[::-1] if on_its_side else self.size_wh
        return self._replace(width=width, height=height, orientation=orientation)

    def as_stored(self) -> "ImageInfo":
        """As a program that ignores EXIF shows it."""
        return self.turned(self.stored_orientation)


def inspect_images(files: dict[str, str], problems: Problems, whole: bool) -> dict[str, ImageInfo]:
    """Describes `files`, which are by name. `whole` reads, checks and hashes every byte."""
    found = {}

    def inspect(path: str) -> ImageInfo | InputError:
        try:
            return _inspect_whole(path) if whole else _inspect_header(path)
        except InputError as error:
            return error

    with warnings.catch_warnings(), ThreadPoolExecutor(4) as pool:
        warnings.simplefilter("ignore")
        # Only whole files spend long enough outside the interpreter lock to gain from threads.
        results = (pool.map if whole else map)(inspect, files.values())
        for name, result in zip(files, results, strict=True):
            if isinstance(result, ImageInfo):
                found[name] = result
            else:
                problems.add(str(result))
    return found


def _inspect_header(path: str) -> ImageInfo:
    with _opened(path, path) as image:
        return _describe(path, image)


def _inspect_whole(path: str) -> ImageInfo:
    data = read_bytes(path, limits.IMAGE_BYTES)
    with _opened(path, io.BytesIO(data)) as image:
        info = _describe(path, image)
        if isinstance(image, JpegImageFile):
            _check_jpeg(image, data)
        elif image.format == "PNG":
            image.verify()
        else:
            image.load()
    return info._replace(digest=digest_of(data))


def _check_jpeg(image: JpegImageFile, data: bytes) -> None:
    """OpenCV and Pillow fill in what a JPEG lacks without a word, if only it has an end marker."""
    import simplejpeg

    # The header may hold a thumbnail, with an end of its own.
    header = 2 + sum(len(segment) + 4 for _, segment in image.applist)
    if data.find(_JPEG_END, header) < 0:
        raise EOFError
    try:  # at the smallest scale, which still reads every block
        colours = "CMYK" if image.mode == "CMYK" else "GRAY"
        simplejpeg.decode_jpeg(data, colours, min_height=1, min_width=1)
    except ValueError as error:
        if _JPEG_DAMAGE.search(str(error)):
            raise
        image.load()  # which tells an error from a harmless warning


def _describe(path: str, image: Image.Image) -> ImageInfo:
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise Image.DecompressionBombError
    if image.mode in ("F", "I"):
        raise InputError(f"{path}: its pixels are signed or have 32 bits. Save it with 8 or 16.")
    info = ImageInfo(path, *image.size)
    orientation = _exif_orientation(image)
    if orientation not in range(2, 9):
        return info
    if image.format == "TIFF":  # its decoders turn it, so the stored frame is a turn back
        return info._replace(stored_orientation={6: 8, 8: 6}.get(orientation, int(orientation)))
    return info.turned(int(orientation))


def _exif_orientation(image: Image.Image) -> Any:
    """The orientation that OpenCV applies. Pillow's `getexif` would also take one from XMP."""
    if isinstance(image, TiffImageFile):
        return image.tag_v2.get(ExifTags.Base.Orientation)
    tags = Image.Exif()
    with suppress(Exception):  # a trainer reads an image with damaged EXIF as it is stored
        tags.load(_png_exif(image) if isinstance(image, PngImageFile) else image.info["exif"])
        return tags.get(ExifTags.Base.Orientation)
    return None


def _png_exif(image: PngImageFile) -> bytes:
    """The EXIF chunk. Where it follows the pixels, Pillow would decode them all to find it."""
    file = image.fp
    assert file
    file.seek(8)
    while len(start := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", start)
        if kind == b"eXIf":
            return file.read(min(length, limits.MEGABYTE))
        file.seek(length + 4, os.SEEK_CUR)
    return b""


@contextmanager
def _opened(path: str, file: str | io.BytesIO) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=_FORMATS) as image:
            yield image
    except Image.DecompressionBombError:
        raise InputError(
            f"{path}: it is past the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down."
        ) from None
    except InputError:
        raise
    except Exception as error:  # Pillow raises many kinds for damaged files
        if not os.path.isfile(path) or isinstance(error, PermissionError):
            raise InputError(f"{path}: cannot read this image ({error}).") from None
        raise InputError(
            f"{path}: the image is truncated or damaged, or is not JPEG, PNG, BMP, WebP, TIFF or "
            "GIF. Copy it again, or remove it."
        ) from None
