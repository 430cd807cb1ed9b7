"""Our end of `bridge.py`: a process in the user's Python, which lasts for a run."""

import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from ppdet_eval.arrays import Array
from ppdet_eval.engines.runtime import Runtime
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError
from ppdet_eval.files import decode
from ppdet_eval.models.checkpoint import read_checkpoint
from ppdet_eval.models.ppdet import bridge
from ppdet_eval.models.ppdet.installation import WAYS_ON, Installation, environment_for

Arrays = dict[str, Array]
_LINES_SHOWN = 5
_VARIABLES = {
    "ENABLE_FALL_BACK": "False",  # Paddle 2.6 exports their models only with this
    "NVIDIA_TF32_OVERRIDE": "0",
    "FLAGS_cudnn_deterministic": "True",
    "MPLBACKEND": "agg",
    "PYTHONWARNINGS": "ignore",
    "PYTHONUNBUFFERED": "1",
}


class TrainerError(InputError):
    """Their code raised an exception, or their process died."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause  # the last line of it


class TrainerProcess:
    """It starts with the first request, and again after it has died. Any thread may call on it."""

    def __init__(self, installation: Installation, runtime: Runtime) -> None:
        self._installation, self._threads = installation, runtime.threads
        self._may_use_gpu = installation.may_use_gpu and runtime.device == "cpu"
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()
        self._unusable: TrainerError | None = None
        self._unbuildable: dict[str, TrainerError] = {}
        self._network_yaml = ""
        self._loaded: tuple[str, dict[str, Any]] | None = None  # a digest, and the reply to it
        self.device = "cpu"

    @classmethod
    def of(cls, installation: Installation, workspace: Workspace) -> "TrainerProcess":
        return workspace.shared(installation, lambda: cls(installation, workspace.runtime))

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def build(self, network_yaml: str) -> None:
        """A process builds one network, since their registry keeps what a config has set."""
        if network_yaml in self._unbuildable:  # every further checkpoint would wait for the same
            raise self._unbuildable[network_yaml]
        if network_yaml != self._network_yaml:
            if self._network_yaml:
                self.close()
            try:
                self.call("build", {}, config=network_yaml)
            except TrainerError as error:
                self.close()
                self._unbuildable[network_yaml] = error
                raise
            self._network_yaml = network_yaml

    def load(self, path: Path, digest: str) -> dict[str, Any]:
        """Puts a checkpoint into the network that was built, unless it is there already."""
        if not self._loaded or self._loaded[0] != digest:
            self._loaded = digest, self.call("load", read_checkpoint(path, digest))[0]
        return self._loaded[1]

    def call(self, request: str, arrays: Arrays, **fields: Any) -> tuple[dict[str, Any], Arrays]:
        """Calls the method of `bridge.Bridge` that `request` names."""
        with self._lock:
            if self._process is None:
                self._start()
            return self._exchange(request, arrays, fields)

    def close(self) -> None:
        process, self._process = self._process, None
        self._network_yaml, self._loaded = "", None
        if process:
            process.kill()
            with suppress(OSError), self._log, process:  # closes the pipes, and waits
                pass

    def _start(self) -> None:
        if self._unusable:  # every further checkpoint would wait for the same answer
            raise self._unusable
        python, root = self._installation.python, self._installation.root
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            self._process = subprocess.Popen(
                [python, "-B", str(Path(bridge.__file__)), *([root] if root else [])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=environment_for(python) | _VARIABLES | {"OMP_NUM_THREADS": str(self._threads)},
                start_new_session=True,  # Ctrl-C is for us, and we then end it
            )
            for line in self._process.stdout or ():
                if line == b"ready\n":
                    break
            fields = {"may_use_gpu": self._may_use_gpu}
            self.device = self._exchange("start", {}, fields)[0]["device"]
        except (OSError, TrainerError) as error:
            self.close()
            message = f"{python} cannot import ppdet. {WAYS_ON} {error}"
            self._unusable = TrainerError(message, getattr(error, "cause", str(error)))
            raise self._unusable from None

    def _exchange(
        self, request: str, arrays: Arrays, fields: dict[str, Any]
    ) -> tuple[dict[str, Any], Arrays]:
        process = self._process
        assert process and process.stdin
        try:
            bridge.send(process.stdin, {"request": request} | fields, arrays)
            reply, results = bridge.receive(process.stdout)
        except (OSError, EOFError, ValueError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=5)
            summary = f"PaddleDetection's process died (exit status {process.returncode})."
            output = ""
            with suppress(ValueError):  # another thread has closed it
                self._log.seek(max(0, self._log.seek(0, 2) - 10_000))
                output = decode(self._log.read())
            self.close()
            raise _failure(summary, output) from None
        except BaseException:  # after Ctrl-C, the next reply would be to this request
            self.close()
            raise
        if "error" in reply:
            raise _failure("PaddleDetection failed.", reply["error"])
        return reply, results


def _failure(summary: str, output: str) -> TrainerError:
    lines = [" ".join(line.split())[:300] for line in output.splitlines() if line.strip(" \t^~")]
    lines = [line for line in lines if not line.startswith("Traceback")][-_LINES_SHOWN:]
    if not lines:
        return TrainerError(f"{summary} It printed nothing, so it may have lacked memory.", summary)
    return TrainerError(f"{summary} Its last lines: {' | '.join(lines)}", lines[-1])
