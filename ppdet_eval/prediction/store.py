"""The prediction store: a folder of files that are named after their content and never change.

That needs no lock, on any file system. A file that does not match its name is damaged, and its
images are computed again.
"""

from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from ppdet_eval.detectors.base import ImageDetections
from ppdet_eval.files import digest_of, write_atomically, writing_to
from ppdet_eval.prediction.runner import ImagePrediction

_SUFFIX = ".rows"


class _Record(msgspec.Struct, array_like=True, gc=False):
    rows: bytes  # little-endian float32 [N, 6]
    capped_by: tuple[str, ...]
    seconds: float
    engine_name: str
    notes: tuple[str, ...]


class Store:
    """Predictions by the image's key, in a folder for each model `key`."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch

    def load(self, key: str) -> dict[str, ImagePrediction]:
        folder = self._folder_of(key)
        records: dict[str, _Record] = {}
        for path in sorted(folder.glob(f"*{_SUFFIX}")):
            with suppress(OSError):
                data = path.read_bytes()
                if path == _path_for(folder, data):
                    records |= msgspec.msgpack.decode(data, type=dict[str, _Record])
        return {image: _prediction(record) for image, record in records.items()}

    def save(self, key: str, predictions: dict[str, ImagePrediction]) -> None:
        records = {image: _record(prediction) for image, prediction in predictions.items()}
        data = msgspec.msgpack.encode(records)
        with writing_to(self._folder):
            write_atomically(_path_for(self._folder_of(key), data), data, self._scratch)

    def _folder_of(self, key: str) -> Path:
        return self._folder / digest_of(key.encode())[:32]


def _path_for(folder: Path, data: bytes) -> Path:
    return folder / f"{digest_of(folder.name.encode(), data)[:32]}{_SUFFIX}"


def _record(prediction: ImagePrediction) -> _Record:
    (rows, capped_by), seconds, engine_name, notes = prediction
    return _Record(rows.astype("<f4").tobytes(), capped_by, seconds, engine_name, notes)


def _prediction(record: _Record) -> ImagePrediction:
    found = ImageDetections(np.frombuffer(record.rows, "<f4").reshape(-1, 6), record.capped_by)
    return ImagePrediction(found, record.seconds, record.engine_name, record.notes)
