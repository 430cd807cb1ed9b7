"""Paddle, imported quietly, and the flags under which it computes exactly."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_FLAGS = {
    "FLAGS_cudnn_deterministic": True,
    "FLAGS_cudnn_exhaustive_search": False,
    "FLAGS_cudnn_allow_tf32": False,  # TF32 keeps only ten bits of a float32's fraction
    "FLAGS_cublas_allow_tf32": False,
    "FLAGS_enable_pir_in_executor_trace_run": True,  # a program runs in the thread that calls it
}
_TF32_SWITCHES = ("cudnn_switch", "cublas_switch")  # only a CUDA build has them

_IMPORT_ENVIRONMENT = {"GLOG_minloglevel": "2", "OMP_NUM_THREADS": "1"}  # or else it prints
LOGS_TO_STDERR = "paddle" in sys.modules  # whoever imports Paddle first sets its log level


@contextmanager
def _quiet_import() -> Iterator[None]:
    earlier = {name: os.environ[name] for name in _IMPORT_ENVIRONMENT if name in os.environ}
    os.environ.update(_IMPORT_ENVIRONMENT)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No ccache found")
            yield
    finally:
        for name in _IMPORT_ENVIRONMENT:
            del os.environ[name]
        os.environ.update(earlier)
    # Paddle has taken this signal over, to print its call stack and die without cleaning up.
    if not LOGS_TO_STDERR and (handler := signal.getsignal(signal.SIGTERM)) is not None:
        with suppress(ValueError):  # only the main thread may do this
            signal.signal(signal.SIGTERM, handler)


with _quiet_import():
    import paddle
    from paddle import nn

__all__ = ["LOGS_TO_STDERR", "exact_arithmetic", "nn", "paddle"]


class _ExactArithmetic:
    """A process has one set of flags. The last thread to leave puts the caller's back."""

    def __init__(self) -> None:
        self._lock, self._inside, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._set_flags()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()

    def _set_flags(self) -> None:
        for name, value in _FLAGS.items():
            with suppress(ValueError):  # this build has no such flag
                self._undo.callback(paddle.set_flags, paddle.get_flags(name))
                paddle.set_flags({name: value})
        for name in _TF32_SWITCHES:
            if switch := getattr(paddle.base.core, f"set_{name}", None):
                self._undo.callback(switch, getattr(paddle.base.core, f"get_{name}")())
                switch(False)


exact_arithmetic = _ExactArithmetic()
