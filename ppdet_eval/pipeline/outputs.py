"""The output folder. Files are staged, then put in place together.

A ledger there records which command wrote each file. A command replaces or removes only its own
files, and only while they are as it wrote them.
"""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec
from filelock import FileLock, Timeout

from ppdet_eval.config.schema import Config
from ppdet_eval.errors import InputError, some_of
from ppdet_eval.files import digest_of, file_digest, write_atomically, writing_to
from ppdet_eval.inference.store import Store

_PRIVATE = ".ppdet_eval"
_DEFAULT_FOLDERS = {"test": "output", "score": "output/score", "infer": "output/infer"}


class Staged(NamedTuple):
    path: Path
    digest: str


class _Entry(NamedTuple):
    command: str
    digests: list[str]  # two while the file is being replaced


class Outputs:
    def __init__(self, config: Config, command: str, inputs: Iterable[str | Path]) -> None:
        self.folder = Path(config.output_dir or _DEFAULT_FOLDERS[command])
        self._command, self._overwrite, self._keeps_store = command, config.overwrite, config.store
        self._inputs = list(inputs)
        self._private = self.folder / _PRIVATE
        self._ledger = self._private / "ledger.json"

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
        with writing_to(self.folder), self._lock() if self._private.is_dir() else nullcontext():
            self._claim(names, self._read_ledger())

    def stage(self, data: bytes) -> Staged:
        digest = digest_of(data)
        with writing_to(self.folder):
            write_atomically(self._stage / digest, data, self._stage)
        return Staged(self._stage / digest, digest)

    def publish(self, files: Mapping[str, bytes | Staged]) -> None:
        """Makes `files` this command's results. All that needs room is done before any is moved."""
        with writing_to(self.folder), self._lock():
            before, ready = self._read_ledger(), {}
            replaced = self._claim(files, before)
            ours = {name for name, entry in before.items() if entry.command == self._command}
            during, after = dict(before), {name: before[name] for name in before.keys() - ours}
            for number, (name, file) in enumerate(files.items()):
                digest = file.digest if isinstance(file, Staged) else digest_of(file)
                after[name] = _Entry(self._command, [digest])
                during[name] = _Entry(self._command, [digest, replaced.get(name, digest)])
                if replaced.get(name) == digest:
                    continue
                ready[name] = self._stage / f"ready-{number}"
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(file, Staged):
                    shutil.copyfile(file.path, ready[name])
                else:
                    ready[name].write_bytes(file)
            ledgers = self._stage / "ledger-during", self._stage / "ledger-after"
            for path, ledger in zip(ledgers, (during, after), strict=True):
                path.write_bytes(msgspec.json.encode(ledger))
            with _uninterrupted():
                ledgers[0].replace(self._ledger)  # first, so that a kill disowns no file
                for name, path in ready.items():
                    path.replace(self.folder / name)
                self._remove({name: before[name] for name in ours - files.keys()})
                ledgers[1].replace(self._ledger)

    def _claim(self, names: Iterable[str], ledger: dict[str, _Entry]) -> dict[str, str]:
        """The digests of those of `names` that exist, once it is clear that they may go."""
        existing = {n: self._digest(n) for n in names if os.path.lexists(self.folder / n)}
        if inputs := self._inputs_among(existing):
            raise InputError(
                f"Writing {some_of(inputs)} in {self.folder} would replace this run's own input. "
                "Choose another output_dir."
            )
        writers = {
            name: ledger[name].command
            for name, digest in existing.items()
            if name in ledger and digest in ledger[name].digests
        }
        foreign = [name for name in existing if writers.get(name) != self._command]
        if foreign and not self._overwrite:
            raise InputError(
                f"{self.folder} holds {some_of(foreign)}, last written by "
                f"{writers.get(foreign[0], 'something else')}. "
                "Move that away, choose another output_dir, or set overwrite=true."
            )
        return existing

    def _digest(self, name: str) -> str:
        with suppress(InputError):
            return file_digest(self.folder / name, sys.maxsize)
        return ""

    def _remove(self, leftovers: dict[str, _Entry]) -> None:
        for name in leftovers.keys() - self._inputs_among(leftovers):
            if self._digest(name) in leftovers[name].digests:
                with suppress(OSError):
                    (self.folder / name).unlink()
                    (self.folder / name).parent.rmdir()  # only if that left it empty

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
