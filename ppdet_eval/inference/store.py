"""The prediction store: a folder of files that are named after their content and never change.

That needs no lock, on any file system. A file that does not match its name is damaged, and its
images are computed again.
"""

from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from ppdet_eval.arrays import Floats
from ppdet_eval.files import digest_of, write_atomically, writing_to

_SUFFIX = ".rows"


class Store:
    """Rows [N, 6] by picture key, on a shelf for each pair of a job and a checkpoint."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch

    def load(self, job_key: str, checkpoint_digest: str) -> dict[str, Floats]:
        shelf = self._shelf(job_key, checkpoint_digest)
        found: dict[str, bytes] = {}
        for path in sorted(shelf.glob(f"*{_SUFFIX}")):
            with suppress(OSError):
                data = path.read_bytes()
                if path == _path_for(shelf, data):
                    found |= msgspec.msgpack.decode(data, type=dict[str, bytes])
        return {key: np.frombuffer(rows, "<f4").reshape(-1, 6) for key, rows in found.items()}

    def save(self, job_key: str, checkpoint_digest: str, found: dict[str, Floats]) -> None:
        as_bytes = {key: rows.astype("<f4").tobytes() for key, rows in found.items()}
        data, shelf = msgspec.msgpack.encode(as_bytes), self._shelf(job_key, checkpoint_digest)
        with writing_to(self._folder):
            write_atomically(_path_for(shelf, data), data, self._scratch)

    def _shelf(self, job_key: str, checkpoint_digest: str) -> Path:
        return self._folder / digest_of(f"{job_key}/{checkpoint_digest}".encode())[:32]


def _path_for(shelf: Path, data: bytes) -> Path:
    return shelf / f"{digest_of(shelf.name.encode(), data)[:32]}{_SUFFIX}"
