"""What one run keeps: its helper processes, what its models share, and findings for later runs."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ppdet_eval.engines.runtime import Runtime, local_runtime
from ppdet_eval.errors import InputError
from ppdet_eval.files import digest_of, write_atomically
from ppdet_eval.workers import Worker, WorkerDied

T = TypeVar("T")

_DIGEST_LENGTH = 64
_FRAMEWORK = "ppdet_eval.graph.framework"
_PADDLE_PROCESS = "Paddle's process"


class Workspace:
    """Nothing in it reaches another run, except the findings that it writes to `cache_dir`.

    The other arguments are the settings of the same names. Any thread may use it.
    """

    def __init__(
        self,
        cache_dir: Path | None = None,
        engine: str = "auto",
        threads: int | str = "auto",
        batch_size: int = 1,
    ) -> None:
        self.cache_dir, self._settings = cache_dir, (engine, threads, batch_size)
        self._lock = threading.RLock()
        self._shared: dict[Hashable, Any] = {}
        self._findings: dict[str, bytes] = {}  # by their file's name
        self._unwritten: set[str] = set()

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def runtime(self) -> Runtime:
        return local_runtime(*self._settings)

    def shared(self, key: Hashable, create: Callable[[], T]) -> T:
        """One object for all the models of the run, such as a trace or a helper process."""
        with self._lock:
            if key not in self._shared:
                self._shared[key] = create()
            return self._shared[key]

    def release(self, key: Hashable) -> None:
        """Forgets a shared object, and calls its `close` if it has one."""
        if hasattr(resource := self._shared.pop(key, None), "close"):
            resource.close()

    def recall(self, *key: object) -> bytes | None:
        """What `remember` was given for this key, under the same code and library versions."""
        name = self._name_of(key)
        if name not in self._findings and self.cache_dir:
            with suppress(OSError):
                data = (self.cache_dir / name).read_bytes()
                if data[:_DIGEST_LENGTH] == digest_of(data[_DIGEST_LENGTH:]).encode():
                    self._findings[name] = data[_DIGEST_LENGTH:]
        return self._findings.get(name)

    def remember(self, *key: object, finding: bytes = b"", is_lasting: bool = True) -> None:
        """Keeps what is slow to find out again. Losing it must cost only time."""
        self._findings[name := self._name_of(key)] = finding
        if is_lasting:
            self._unwritten.add(name)
            self._write_findings()

    def call_isolated(self, function: Callable[..., T], *arguments: Any) -> T:
        """In a process of Paddle's own, where a crash on a damaged file does no harm."""
        with self._lock:
            try:
                return self._paddle_process().call(function, *arguments)
            except WorkerDied:
                self.end_isolation()
                raise InputError(
                    "Paddle crashed on it, so it is damaged or memory is short. Save it again."
                ) from None

    def begin_isolation(self) -> None:
        """Starts that process, and imports Paddle here while it does so too."""
        self._paddle_process()
        import_module(_FRAMEWORK)

    def end_isolation(self) -> None:
        """The process takes Paddle's memory along."""
        self.release(_PADDLE_PROCESS)

    def translate(self, pdmodel: bytes) -> bytes:
        """The model.json of a .pdmodel. The exports of one training run all have the same."""

        def translated() -> bytes:
            self.begin_isolation()
            return self.call_isolated(_translate, pdmodel)

        return self.shared(("translation", digest_of(pdmodel)), translated)

    def close(self) -> None:
        for key in reversed(list(self._shared)):
            self.release(key)
        self._write_findings()

    def _paddle_process(self) -> Worker:
        return self.shared(_PADDLE_PROCESS, lambda: Worker("Paddle", _FRAMEWORK, is_silent=True))

    def _name_of(self, key: object) -> str:
        runtime = self.runtime
        facts = runtime.engine, runtime.device, runtime.versions, runtime.code_digest
        return digest_of(msgspec.json.encode((ascii(key), facts)))

    def _write_findings(self) -> None:
        """Only once the folder above the cache is there, so that a refused run leaves nothing."""
        with suppress(OSError, KeyError):  # another thread may take the last one
            while self.cache_dir and self._unwritten:
                self.cache_dir.mkdir(exist_ok=True)
                finding = self._findings[name := self._unwritten.pop()]
                data = digest_of(finding).encode() + finding
                write_atomically(self.cache_dir / name, data, self.cache_dir)


def _translate(pdmodel: bytes) -> bytes:
    from ppdet_eval.graph.conversion import translate_pdmodel

    return translate_pdmodel(pdmodel)
