"""The output folder. A command replaces or removes only its own files, as it wrote them."""

import itertools
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec
from filelock import FileLock, Timeout

from ppdet_eval.config.schema import Config
from ppdet_eval.errors import EvalError, InputError, some_of
from ppdet_eval.files import digest_of, file_digest, writing_to

PRIVATE_FOLDER = ".ppdet_eval"
_DEFAULT_FOLDERS = {"test": "output", "score": "output/score", "infer": "output/infer"}


class ScratchFile(NamedTuple):
    """A file that is written, but not yet published."""

    path: Path
    digest: str


class _Entry(NamedTuple):
    """The ledger's record of which command wrote a file."""

    command: str
    digests: list[str]  # two while the file is being replaced


_Ledger = dict[str, _Entry]  # by the file's path within the folder


def output_path(config: Config, command: str) -> Path:
    return Path(config.output_dir or _DEFAULT_FOLDERS[command])


class OutputFolder:
    """The folder of one command's results.

    Nothing is written until it is entered. Names are paths within it, with forward slashes.
    """

    def __init__(self, config: Config, command: str, inputs: Iterable[str | Path]) -> None:
        self.path = output_path(config, command)
        self.private = self.path / PRIVATE_FOLDER
        self._command, self._overwrite = command, config.overwrite
        thresholds = config.metric.score_threshold, config.draw_threshold
        self._inputs = [*inputs, *(each for each in thresholds if isinstance(each, str))]
        self._ledger_path = self.private / "ledger.json"
        self._reusable: dict[str, ScratchFile] = {}

    def __enter__(self) -> "OutputFolder":
        with ExitStack() as cleanup, writing_to(self.path):
            self.private.mkdir(parents=True, exist_ok=True)
            with self._lock():
                self._scratch = cleanup.enter_context(_open_scratch(self.private))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def scratch(self) -> Path:
        """A folder on the same disk, which lasts for this run."""
        return self._scratch.folder

    def claim(self, names: Iterable[str]) -> None:
        """Refuses if writing any of `names` would destroy an input or someone else's file."""
        with writing_to(self.path), self._lock() if self.private.is_dir() else nullcontext():
            self._claim(names, _read_ledger(self._ledger_path))

    def read_own(self, name: str) -> bytes | None:
        """A file of this command's last run, if it is still as that run wrote it."""
        with suppress(OSError):
            data = (self.path / name).read_bytes()
            if _writer_of(name, digest_of(data), _read_ledger(self._ledger_path)) == self._command:
                return data
        return None

    def set_aside(self, data: bytes) -> ScratchFile:
        """Takes a file out of memory until `publish` moves it into place."""
        with writing_to(self.path):
            return self._scratch.write(data)

    def set_aside_once(self, key: str, render: Callable[[], bytes]) -> ScratchFile:
        """`set_aside` for a file that may be published under several names, or again and again."""
        if key not in self._reusable:
            self._reusable[key] = self.set_aside(render())
        return self._reusable[key]

    def publish(self, files: Mapping[str, bytes | ScratchFile]) -> None:
        """Makes `files` this command's results: all of them, or on any failure none."""
        with writing_to(self.path), self._lock():
            before = _read_ledger(self._ledger_path)
            replaced = self._claim(files, before)
            digests = {name: _digest_of(file) for name, file in files.items()}
            moves = {
                self._movable(file).path: self.path / name
                for name, file in files.items()
                if replaced.get(name) != digests[name]
            }
            for target in moves.values():
                target.parent.mkdir(parents=True, exist_ok=True)

            own = {name for name, entry in before.items() if entry.command == self._command}
            leftovers = own - files.keys() - set(self._inputs_among(own - files.keys()))
            during, after = dict(before), {name: before[name] for name in before.keys() - leftovers}
            for name, digest in digests.items():
                during[name] = _Entry(self._command, [digest, replaced.get(name, digest)])
                after[name] = _Entry(self._command, [digest])
            first, last = (
                self._scratch.write(msgspec.json.encode(each)) for each in (during, after)
            )
            with _uninterrupted():
                # The ledger goes first, so that a kill disowns no file.
                self._scratch.move_all_or_none({first.path: self._ledger_path, **moves})
                self._remove({name: before[name] for name in leftovers})
                last.path.replace(self._ledger_path)

    def _movable(self, file: bytes | ScratchFile) -> ScratchFile:
        if isinstance(file, bytes):
            return self._scratch.write(file)
        return self._scratch.copy(file) if file in self._reusable.values() else file

    def _claim(self, names: Iterable[str], ledger: _Ledger) -> dict[str, str]:
        """The digests of those of `names` that exist, once it is clear that they may go."""
        existing = {name: self._digest(name) for name in names if os.path.lexists(self.path / name)}
        if inputs := self._inputs_among(existing):
            raise InputError(
                f"Writing {some_of(inputs)} in {self.path} would replace this run's own input. "
                "Choose another output_dir."
            )
        writers = {name: _writer_of(name, digest, ledger) for name, digest in existing.items()}
        foreign = [name for name in existing if writers[name] != self._command]
        if foreign and not self._overwrite:
            raise InputError(
                f"{self.path} holds {some_of(foreign)}, last written by "
                f"{writers[foreign[0]] or 'something else'}. "
                "Move that away, choose another output_dir, or set overwrite=true."
            )
        return existing

    def _digest(self, name: str) -> str:
        with suppress(InputError):
            return file_digest(self.path / name, sys.maxsize)
        return ""

    def _remove(self, leftovers: _Ledger) -> None:
        for name, entry in leftovers.items():
            if self._digest(name) in entry.digests:
                with suppress(OSError):
                    (self.path / name).unlink()
                    (self.path / name).parent.rmdir()  # only if that left it empty

    def _inputs_among(self, names: Iterable[str]) -> list[str]:
        outputs = {_identity(self.path / name): name for name in names}
        outputs.pop(None, None)
        inputs = set(map(_identity, self._inputs)) if outputs else set()
        return [name for identity, name in outputs.items() if identity in inputs]

    def _lock(self) -> FileLock:
        return FileLock(self.private / "lock")


def _digest_of(file: bytes | ScratchFile) -> str:
    return file.digest if isinstance(file, ScratchFile) else digest_of(file)


def _identity(path: str | Path) -> tuple[int, int] | None:
    """The same for two paths to one file, through any link or spelling."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _read_ledger(path: Path) -> _Ledger:
    """A damaged ledger owns nothing, and no ledger owns a file outside its folder."""
    try:
        ledger = msgspec.json.decode(path.read_bytes(), type=_Ledger)
    except (OSError, ValueError, msgspec.DecodeError):
        return {}
    return {
        name: entry
        for name, entry in ledger.items()
        if not {"..", "/"} & set(PurePosixPath(name).parts)
    }


def _writer_of(name: str, digest: str, ledger: _Ledger) -> str | None:
    """The command that wrote this file, unless it has been changed since."""
    entry = ledger.get(name)
    return entry.command if entry and digest in entry.digests else None


class _ScratchFolder:
    """A run's temporary files, on the same disk as its results."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._numbers = folder, itertools.count()

    def write(self, data: bytes) -> ScratchFile:
        file = ScratchFile(self._new_path(), digest_of(data))
        file.path.write_bytes(data)
        return file

    def copy(self, file: ScratchFile) -> ScratchFile:
        return file._replace(path=shutil.copyfile(file.path, self._new_path()))

    def move_all_or_none(self, moves: Mapping[Path, Path]) -> None:
        """Moves each scratch file onto its target. If one cannot be replaced, all are put back."""
        with ExitStack() as undo:
            for file, target in moves.items():
                try:
                    if target.is_file() or target.is_symlink():
                        undo.callback(target.replace(self._new_path()).replace, target)
                    file.replace(target)
                    undo.callback(target.unlink)
                except OSError as error:
                    raise EvalError(
                        f"Cannot replace {target} ({error.strerror}). Is it open in another "
                        "program? Earlier results are untouched."
                    ) from None
            undo.pop_all()

    def _new_path(self) -> Path:
        return self.folder / str(next(self._numbers))


@contextmanager
def _open_scratch(parent: Path) -> Iterator[_ScratchFolder]:
    """Also removes those of runs that were killed. The caller holds the output folder's lock."""
    for abandoned in parent.glob("stage-*"):
        with suppress(Timeout, OSError):
            with FileLock(abandoned / "alive", timeout=0):
                pass  # nobody holds it
            shutil.rmtree(abandoned)
    folder = Path(tempfile.mkdtemp(prefix="stage-", dir=parent))
    try:
        with FileLock(folder / "alive"):
            yield _ScratchFolder(folder)
    finally:
        with _uninterrupted():
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """An interrupt that arrives in this block is raised at its end."""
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
