"""Worker processes, and a bounded, ordered map over them.

Each worker is a fresh interpreter on a pipe of its own, so a death on either side is an end of
file on the other. The standard pools share one queue, and hang when a worker dies while writing.
"""

import importlib
import os
import pickle
import queue
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any, TypeVar

from ppdet_eval.errors import EvalError

T = TypeVar("T")
U = TypeVar("U")

# Ctrl-C is for the parent, which then ends its workers. On Windows it reaches them too.
_WORKER_MAIN = f"""
import sys; sys.path[:] = sys.argv[2:]
import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)
import {__name__} as workers; workers.serve()
"""


class WorkerDied(EvalError):
    pass


class Worker:
    """One process, for one thread at a time. It imports `module` at once, ahead of the first call.

    With `is_silent`, nothing that it prints is shown, not even a crash's call stack.
    """

    def __init__(self, role: str, module: str, is_silent: bool = False) -> None:
        self._role, self._process = role, _start(module, is_silent)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._request("call", function, arguments)

    def host(self, create: Callable[..., object], *arguments: Any) -> None:
        """The process keeps what `create` returns, in place of what it kept before."""
        self._request("host", create, arguments)

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the object that it hosts."""
        return self._request("ask", method, arguments)

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:  # closes the pipes, and waits
            pass

    def _request(self, *request: object) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            process.kill()
            raise WorkerDied(
                f"A {self._role} process died (exit status {process.wait()}), perhaps for lack of "
                "memory. Run again to go on from here."
            ) from None
        if error:
            raise error
        return result


class Workers:
    """`count` workers that any thread may call on. With none, calls run in that thread."""

    def __init__(self, count: int, role: str, module: str = "os") -> None:
        self._workers = [Worker(role, module) for _ in range(count)]
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if not self._workers:
            return function(*arguments)
        worker = self._idle.get()
        try:
            return worker.call(function, *arguments)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


def in_order(
    executor: Executor, function: Callable[[T], U], items: Iterable[T], ahead: int
) -> Generator[U, None, None]:
    """`executor.map`, but never more than `ahead` items in front of the consumer."""
    pending: deque[Future[U]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _start(module: str, is_silent: bool) -> "subprocess.Popen[bytes]":
    quiet = {"PYTHONWARNINGS": "ignore", "OPENCV_LOG_LEVEL": "OFF"}
    one_thread = {
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "OPENCV_FOR_THREADS_NUM": "1",
    }
    return subprocess.Popen(
        [sys.executable, "-c", _WORKER_MAIN, module, *map(os.path.abspath, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if is_silent else None,
        env=os.environ | quiet | one_thread,
        start_new_session=True,
    )


def serve() -> None:
    """A worker's whole life: it answers requests until its pipe closes."""
    # What a library prints must not land among the replies, and it must not read the requests.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    importlib.import_module(sys.argv[1])
    hosted: object = None
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            verb, subject, arguments = pickle.load(requests)
            result = failure = None
            try:
                if verb == "host":
                    hosted = None  # first, so that two never share the memory
                    hosted = subject(*arguments)
                else:
                    result = (getattr(hosted, subject) if verb == "ask" else subject)(*arguments)
            except Exception as error:
                failure = error
            pickle.dump((result, failure), replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
    os._exit(0)  # the parent is gone, and there is nobody to flush to
