"""The same tasks on a Dask cluster. Dask schedules them, and retries those that it loses."""

import asyncio
import logging
import os
import queue
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ppdet_eval.config.schema import Config
from ppdet_eval.engines.runtime import Runtime, gpu_count, local_runtime
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import EvalError, InputError
from ppdet_eval.prediction.runner import LocalRunner, Task, TaskSettings, TaskUpdate
from ppdet_eval.progress import Progress

try:
    import distributed
except ImportError:
    raise InputError("cluster needs Dask: pip install 'dask[distributed]'") from None

_PACKAGE = "ppdet_eval"
_IMAGES_PER_TASK = 32
CONNECT_SECONDS = 8
SECONDS_WITHOUT_WORKERS = 10  # enough for a nanny to start its worker again
_RETRIES = 2
_LOOPBACK = "127.0.0.1"


class ClusterRunner:
    def __init__(self, config: Config, cache_dir: Path | None, progress: Progress) -> None:
        self._address, self._progress = str(config.cluster), progress
        self._settings = config.engine, config.threads, config.reader.batch_size
        self._cache_dir, self._run_id = cache_dir, uuid.uuid4().hex
        self._is_local = config.cluster == "local"
        with ExitStack() as resources:
            if self._is_local:
                address = resources.enter_context(_local_cluster())
            else:
                address = _reached(self._address)
            with self._reporting_faults():
                self._client = distributed.Client(address, set_as_default=False)
            resources.callback(self._client.close)
            self._resources = resources.pop_all()

    @cached_property
    def runtime(self) -> Runtime:
        """The workers' runtime, since the driver's machine may have no GPU."""
        with self._reporting_faults():
            self._require_package(
                "The scheduler", self._client.run_on_scheduler(find_spec, _PACKAGE)
            )
            if not self._is_local and not self._client.nthreads():
                self._progress.say(f"Waiting for a worker to join {self._address}.")
            self._client.wait_for_workers(1, timeout=60 if self._is_local else None)
            for worker, package in self._client.run(find_spec, _PACKAGE).items():
                self._require_package(f"The worker {worker}", package)
            (runtime,) = self._results(
                [self._client.submit(local_runtime, *self._settings, pure=False)]
            )
            return runtime

    def run(self, settings: TaskSettings, tasks: Iterable[Task]) -> Iterator[TaskUpdate]:
        run = _Run(self._run_id, os.getcwd(), self._cache_dir, self._settings, self.runtime)
        with self._reporting_faults():
            futures = []
            for place, (variants, images) in enumerate(tasks):
                # Earlier models go first, so that workers seldom change models.
                options = {"priority": -place, "retries": _RETRIES, "pure": False}
                for start in range(0, len(images), _IMAGES_PER_TASK):
                    part = Task(variants, images[start : start + _IMAGES_PER_TASK])
                    request = _WorkerRequest(run, settings, part)
                    futures.append(self._client.submit(_run_on_worker, request, **options))
            for updates in self._results(futures):
                yield from updates

    def close(self) -> None:
        self._resources.close()

    def _results(self, futures: list[Any]) -> Iterator[Any]:
        """As they are finished. Dask itself would wait for ever once the last worker has died."""
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        for _ in futures:
            future = self._next_of(finished)
            yield future.result()
            future.release()

    def _next_of(self, finished: "queue.SimpleQueue[Any]") -> Any:
        worker_seen_at = time.monotonic()
        while time.monotonic() - worker_seen_at < SECONDS_WITHOUT_WORKERS:
            with suppress(queue.Empty):
                return finished.get(timeout=0.5)
            if self._client.nthreads():
                worker_seen_at = time.monotonic()
        raise EvalError(
            f"The last worker of the cluster at {self._address} has died, perhaps for lack of "
            "memory. Run again to go on from here."
        )

    def _require_package(self, holder: str, package: object) -> None:
        if not package:
            raise InputError(
                f"cluster: {holder} at {self._address} cannot import {_PACKAGE}. Install the "
                "package where the scheduler and each worker run."
            )

    @contextmanager
    def _reporting_faults(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker:
            raise EvalError("Workers keep dying on one task, perhaps for lack of memory.") from None
        except (distributed.CancelledError, distributed.TimeoutError, OSError) as error:
            raise EvalError(
                f"The cluster at {self._address} was lost ({type(error).__name__}). "
                "Run again to go on from here."
            ) from None


def _reached(address: str) -> str:
    """A client would wait for ever on a port that is open but silent, such as the dashboard's."""

    async def greet() -> None:
        security = distributed.Security().get_connection_args("client")
        connecting = distributed.comm.connect(address, **security)
        await (await asyncio.wait_for(connecting, CONNECT_SECONDS)).close()

    try:
        with ThreadPoolExecutor(1) as thread:  # this one may have an event loop, as in a notebook
            thread.submit(asyncio.run, greet()).result()
    except (OSError, asyncio.TimeoutError, ValueError, TypeError) as error:
        raise InputError(
            f"cluster: no Dask scheduler answers at {address} ({str(error) or 'timed out'}). "
            "Start one, or check the address, which is like tcp://HOST:8786."
        ) from None
    return address


class _Run(NamedTuple):
    id: str
    folder: str
    cache_dir: Path | None
    settings: tuple[str, int | str, int]  # of its workspace
    runtime: Runtime  # that the store's key names


class _WorkerRequest:
    """A task and its context, in an object that Dask will not search for futures."""

    def __init__(self, run: _Run, settings: TaskSettings, task: Task) -> None:
        self.run, self.settings, self.task = run, settings, task


class _Resident:
    """What a worker keeps between tasks: the workspace and the runner of the latest run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # a task already uses all of a worker's cores, or its GPU
        self._resources = ExitStack()
        self._latest: tuple[str, LocalRunner] | None = None

    def answer(self, request: _WorkerRequest) -> list[TaskUpdate]:
        with self._lock:
            return list(self._runner_for(request.run).run(request.settings, [request.task]))

    def _runner_for(self, run: _Run) -> LocalRunner:
        if self._latest and self._latest[0] == run.id:
            return self._latest[1]
        self._latest = None
        self._resources.close()
        try:
            os.chdir(run.folder)
        except OSError:
            raise InputError(f"A worker cannot see {run.folder}. Share the file system.") from None
        workspace = self._resources.enter_context(Workspace(run.cache_dir, *run.settings))
        if workspace.runtime.key != run.runtime.key:
            raise InputError(
                f"The workers differ: one has {workspace.runtime}, another {run.runtime}. "
                "Install alike."
            )
        self._latest = run.id, self._resources.enter_context(closing(LocalRunner(workspace)))
        return self._latest[1]


def _run_on_worker(request: _WorkerRequest) -> list[TaskUpdate]:
    return vars(distributed.get_worker()).setdefault(_PACKAGE, _Resident()).answer(request)


@contextmanager
def _local_cluster() -> Iterator[str]:
    """Gives the scheduler's address. Without a GPU there is one worker. All is on loopback."""
    count = gpu_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    devices = [{"CUDA_VISIBLE_DEVICES": device} for device in visible.split(",")[:count]] or [{}]
    private = {"host": _LOOPBACK, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    scheduler = {"cls": distributed.Scheduler, "options": {**private, "port": 0}}
    with ExitStack() as running:
        cluster = running.enter_context(
            distributed.SpecCluster(scheduler=scheduler, silence_logs=logging.CRITICAL)
        )
        for device in devices:
            worker = running.enter_context(_start_worker(cluster.scheduler_address, device))
            running.callback(worker.kill)
        yield cluster.scheduler_address


def _start_worker(address: str, device: dict[str, str]) -> "subprocess.Popen[bytes]":
    """A command of its own, since `multiprocessing` would run the caller's script again."""
    options = [
        *(f"--host={_LOOPBACK}", "--no-dashboard", f"--dashboard-address={_LOOPBACK}:0"),
        *("--no-nanny", "--nthreads=1", "--memory-limit=0", "--death-timeout=30"),
    ]
    paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
    return subprocess.Popen(
        [sys.executable, "-m", "dask", "worker", address, *options],
        env=os.environ | device | {"PYTHONPATH": paths},
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the driver, which then ends its workers
    )
