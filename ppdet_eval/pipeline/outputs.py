"""The output folder. Files are staged, then put in place together.

A ledger there records which command wrote each file. Only a command's own files are replaced, and
only its own unchanged leftovers are removed.
"""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec
from filelock import FileLock, Timeout

from ppdet_eval.config.schema import Config
from ppdet_eval.errors import InputError, some_of
from ppdet_eval.files import digest_of, write_atomically, writing_to
from ppdet_eval.inference.store import Store

_PRIVATE = ".ppdet_eval"
_DEFAULT_FOLDERS = {"test": "output", "score": "output/score", "infer": "output/infer"}


class Staged(NamedTuple):
    path: Path
    digest: str


class _Entry(NamedTuple):
    command: str
    digest: str


class Outputs:
    def __init__(self, config: Config, command: str, inputs: Iterable[str | Path]) -> None:
        self.folder = Path(config.output_dir or _DEFAULT_FOLDERS[command])
        self._command, self._overwrite, self._keeps_store = command, config.overwrite, config.store
        self._inputs = list(inputs)
        self._private = self.folder / _PRIVATE
        self._ledger = self._private / "ledger.json"
        self._published: dict[str, str] = {}

    def __enter__(self) -> "Outputs":
        with ExitStack() as cleanup, writing_to(self.folder):
            self._private.mkdir(parents=True, exist_ok=True)
            with self._lock():
                self._remove_abandoned_stages()
                self._stage = Path(tempfile.mkdtemp(prefix="stage-", dir=self._private))
                cleanup.callback(shutil.rmtree, self._stage, ignore_errors=True)
                cleanup.enter_context(FileLock(self._stage / "alive"))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with _uninterrupted():
            self._cleanup.close()

    @property
    def store(self) -> Store:
        """With `store: false`, predictions last for this run only."""
        return Store((self._private if self._keeps_store else self._stage) / "store", self._stage)

    def claim(self, names: Iterable[str]) -> None:
        """Refuses if writing any of `names` would destroy an input or someone else's file."""
        existing = [name for name in names if os.path.lexists(self.folder / name)]
        if inputs := self._inputs_among(existing):
            raise InputError(
                f"Writing {some_of(inputs)} in {self.folder} would replace this run's own input. "
                "Choose another output_dir."
            )
        ledger = self._read_ledger()
        foreign = [n for n in existing if n not in ledger or ledger[n].command != self._command]
        if foreign and not self._overwrite:
            owner = ledger[foreign[0]].command if foreign[0] in ledger else "something else"
            raise InputError(
                f"{self.folder} holds {some_of(foreign)}, written by {owner}. "
                "Choose another output_dir, or set overwrite=true."
            )

    def stage(self, data: bytes) -> Staged:
        digest = digest_of(data)
        with writing_to(self.folder):
            write_atomically(self._stage / digest, data, self._stage)
        return Staged(self._stage / digest, digest)

    def publish(self, files: Mapping[str, bytes | Staged]) -> None:
        """Makes `files` this command's results. All that needs room is done before any is moved."""
        with writing_to(self.folder), self._lock():
            self.claim(files)
            before, moves, entries = self._read_ledger(), {}, {}
            for number, (name, file) in enumerate(files.items()):
                digest = file.digest if isinstance(file, Staged) else digest_of(file)
                entries[name] = _Entry(self._command, digest)
                if self._published.get(name) == digest and before.get(name) == entries[name]:
                    continue
                moves[name] = self._stage / f"ready-{number}"
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(file, Staged):
                    shutil.copyfile(file.path, moves[name])
                else:
                    moves[name].write_bytes(file)
            ours = [name for name, entry in before.items() if entry.command == self._command]
            leftovers = {name: before[name] for name in ours if name not in files}
            ledger = before | entries
            during = self.stage(msgspec.json.encode(ledger))
            after = self._stage / "ready-ledger"
            after.write_bytes(
                msgspec.json.encode({n: ledger[n] for n in ledger if n not in leftovers})
            )
            with _uninterrupted():
                during.path.replace(self._ledger)  # first, so that a kill disowns no file
                for name, ready in moves.items():
                    ready.replace(self.folder / name)
                self._remove(leftovers)
                after.replace(self._ledger)
            self._published = {name: entry.digest for name, entry in entries.items()}

    def _remove(self, leftovers: dict[str, _Entry]) -> None:
        for name in leftovers.keys() - self._inputs_among(leftovers):
            path = self.folder / name
            with suppress(OSError):
                if digest_of(path.read_bytes()) == leftovers[name].digest:
                    path.unlink()
                    path.parent.rmdir()  # only if that left it empty

    def _inputs_among(self, names: Iterable[str]) -> list[str]:
        outputs = {_identity(self.folder / name): name for name in names}
        outputs.pop(None, None)
        inputs = set(map(_identity, self._inputs)) if outputs else set()
        return [name for identity, name in outputs.items() if identity in inputs]

    def _lock(self) -> FileLock:
        return FileLock(self._private / "lock")

    def _read_ledger(self) -> dict[str, _Entry]:
        try:
            ledger = msgspec.json.decode(self._ledger.read_bytes(), type=dict[str, _Entry])
        except (OSError, ValueError, msgspec.DecodeError):
            return {}
        return {n: e for n, e in ledger.items() if not {"..", "/"} & set(PurePosixPath(n).parts)}

    def _remove_abandoned_stages(self) -> None:
        for stage in self._private.glob("stage-*"):
            with suppress(Timeout, OSError):
                with FileLock(stage / "alive", timeout=0):
                    pass  # nobody holds it: its run was killed
                shutil.rmtree(stage)


def _identity(path: str | Path) -> tuple[int, int] | None:
    """The same for two paths to one file, through any link or spelling."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back until the block ends."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) is not None  # None is a C handler, which cannot be put back
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for pending in received[:1]:
            signal.raise_signal(pending)
