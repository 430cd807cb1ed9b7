"""Timing side by side, so that a machine's changing speed falls on all alike."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.workloads import ROOT


class Run(NamedTuple):
    seconds: float
    gigabytes: float  # the peak resident memory of all its processes together
    last_line: str


def tool(name: str, *settings: str) -> list[str]:
    return [sys.executable, str(ROOT / "tools" / f"{name}.py"), "-o", *settings]


def seconds_of(task: Callable[[], object] | list[str]) -> float:
    start = time.perf_counter()
    if callable(task):
        task()
    else:
        subprocess.run(task, check=True, capture_output=True, cwd=ROOT)
    return time.perf_counter() - start


def side_by_side(
    tasks: Mapping[str, Callable[[], object] | list[str]], rounds: int
) -> dict[str, float]:
    """The median seconds of each function or command, taking turns."""
    times = [[seconds_of(task) for task in tasks.values()] for _ in range(rounds)]
    return dict(zip(tasks, map(statistics.median, zip(*times, strict=True)), strict=True))


def watched(command: list[str]) -> Run:
    start, peak = time.perf_counter(), 0
    pipe = subprocess.PIPE
    with psutil.Popen(command, stdout=pipe, stderr=pipe, text=True, cwd=ROOT) as process:
        while True:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            with suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=0.1)
                break
    if process.returncode:
        raise RuntimeError(errors)
    return Run(time.perf_counter() - start, peak / 1e9, output.splitlines()[-1])


def run_parts(*parts: Callable[[Path], None]) -> None:
    """Runs the parts that the command line names, or else all, each in a folder of its own."""
    for part in parts:
        if part.__name__ in sys.argv or not {each.__name__ for each in parts} & set(sys.argv):
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
