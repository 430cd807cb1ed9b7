"""Readers: they decode and resize images ahead of the detector, in a fixed order."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ppdet_eval.arrays import Pixels
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.data.pixels import load_pixels
from ppdet_eval.detectors.preprocessing import Preprocessing, ResizedImage
from ppdet_eval.limits import MEGABYTE
from ppdet_eval.workers import Workers, in_order

_MOST_WORKERS = 8
_REUSED_BYTES = 320 * MEGABYTE


class Readers:
    """Reader processes, which start when they are first needed.

    With `reuse`, the first 320 MB of resized images are kept for the next model. With `originals`,
    each decoded image is left there under its key, for the caller to take.
    """

    def __init__(
        self,
        workers: int | str,
        threads: int,
        reuse: bool = False,
        originals: dict[str, Pixels] | None = None,
    ) -> None:
        self._count = min(threads, _MOST_WORKERS) if workers == "auto" else int(workers)
        self._workers: Workers | None = None
        self._threads = ThreadPoolExecutor(max(self._count, 1))
        self._reusable: dict[tuple[Preprocessing, str], ResizedImage] = {}
        self._room = _REUSED_BYTES if reuse else 0
        self._originals = originals

    def read(
        self, images: Sequence[ImageInfo], preprocessing: Preprocessing
    ) -> Iterator[ResizedImage]:
        # A whole photograph would take longer through a pipe than a process can save, and a user's
        # subclass may exist only in this process.
        is_for_a_process = type(preprocessing) is Preprocessing and preprocessing.steps
        if self._originals is not None or not is_for_a_process:
            return in_order(self._threads, partial(self._read_here, preprocessing), images, 1)
        self._workers = self._workers or Workers(self._count, "reader", __name__)
        read = partial(self._read_in_worker, self._workers, preprocessing)
        return in_order(self._threads, read, images, ahead=2 * max(self._count, 4))

    def close(self) -> None:
        if self._workers:
            self._workers.close()
        self._threads.shutdown(cancel_futures=True)

    def _read_here(self, preprocessing: Preprocessing, image: ImageInfo) -> ResizedImage:
        pixels = load_pixels(image)
        if self._originals is not None:
            self._originals[image.key] = pixels
        return preprocessing.resize(pixels)

    def _read_in_worker(
        self, workers: Workers, preprocessing: Preprocessing, image: ImageInfo
    ) -> ResizedImage:
        if (resized := self._reusable.get((preprocessing, image.key))) is None:
            resized = workers.call(_read_resized, preprocessing, image)
            if resized.pixels.nbytes <= self._room:
                self._room -= resized.pixels.nbytes
                self._reusable[preprocessing, image.key] = resized
        return resized


def _read_resized(preprocessing: Preprocessing, image: ImageInfo) -> ResizedImage:
    return preprocessing.resize(load_pixels(image))
