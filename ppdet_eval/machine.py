"""How many cores this process should compute on."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

from ppdet_eval.errors import InputError
from ppdet_eval.limits import MEGABYTE

_BYTES_TO_START = 1050 * MEGABYTE  # the libraries and one full-size network
_BYTES_PER_THREAD = 300 * MEGABYTE
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def thread_count(threads: int | str) -> int:
    """`auto` is as many as the process has both cores and memory for."""
    if threads == "auto":
        from loky import cpu_count  # knows affinity and container quotas

        return min(int(cpu_count()), _threads_within(usable_memory()))
    # Under an address limit, threads that do not fit fail inside native code, with no message.
    if int(threads) > (most := _threads_within(_address_limit())):
        raise InputError(
            f"threads={threads} does not fit in the {_address_limit() / 1e9:.1f} GB of memory that "
            f"this process may address. Set threads={most}, or raise the limit (ulimit -v)."
        )
    return int(threads)


def usable_memory() -> int:
    """In bytes: the least of the machine's memory, its container's and the address limit."""
    import psutil

    limits = [int(psutil.virtual_memory().total), _address_limit()]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)


def return_freed_memory() -> None:
    """glibc keeps what loading has freed, where other threads cannot use it."""
    with suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def _threads_within(memory: int) -> int:
    return max((memory - _BYTES_TO_START) // _BYTES_PER_THREAD, 1)


def _address_limit() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit
