"""Progress on stderr: a bar in a terminal, and an occasional line in a log."""

import sys
from typing import TYPE_CHECKING, Any

from ppdet_eval.cli.console import say
from ppdet_eval.progress import Progress

if TYPE_CHECKING:
    from tqdm import tqdm

_SECONDS_BETWEEN_LOG_LINES = 20


class ProgressBar(Progress):
    def __init__(self) -> None:
        self._bar: tqdm[object] | None = None

    def begin(self, task: str, total: int, unit: str = "image") -> None:
        self.close()
        if total > 1:
            from tqdm import tqdm

            pace = {"mininterval": _SECONDS_BETWEEN_LOG_LINES, "maxinterval": float("inf")}
            quick = {"leave": False, "dynamic_ncols": True}
            style: dict[str, Any] = quick if sys.stderr.isatty() else pace
            self._bar = tqdm(desc=task, total=total, unit=f" {unit}s", smoothing=0.05, **style)

    def advance(self, steps: int = 1) -> None:
        if self._bar is not None:
            self._bar.update(steps)

    def say(self, message: str) -> None:
        if self._bar is not None:
            self._bar.clear()
        say(message)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
