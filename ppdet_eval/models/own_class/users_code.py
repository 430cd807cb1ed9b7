"""Which code is the user's own, how it is imported, and how a fault in it is reported."""

import importlib
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from ppdet_eval.errors import InputError, paddle_reason
from ppdet_eval.files import digest_of

_NOT_THE_USERS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2])
_INSTALL_FOLDERS = ("site-packages", "dist-packages")
_WITHOUT_FLUID = (
    "Paddle 3 has no paddle.fluid, so this class cannot run. A YOLOv3-DarkNet53 checkpoint loads "
    "without its class: leave model.factory and model.args out. Any other class must be ported to "
    "paddle.nn."
)


@cache
def is_users_file(file: str) -> bool:
    """True also for a notebook's cell, which has a name but no file."""
    return not file.startswith("<frozen") and not any(map(_holds_libraries, Path(file).parents))


@cache
def _holds_libraries(folder: Path) -> bool:
    """AI Studio's users install with `pip install -t`, into a folder of any name."""
    is_known = folder in _NOT_THE_USERS or folder.name in _INSTALL_FOLDERS
    return is_known or (folder.is_absolute() and any(folder.glob("*.dist-info")))


def users_modules() -> dict[str, ModuleType]:
    """Those that are imported now, and are written in Python."""
    found = {}
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        file = attributes.get("__file__")
        if file is None and "__file__" in attributes:  # a folder without an __init__.py
            file = next((f"{each}/__init__.py" for each in attributes.get("__path__", ())), None)
        is_named_so = isinstance(module, ModuleType) and attributes.get("__name__") == name
        if is_named_so and isinstance(file, str) and file.endswith(".py") and is_users_file(file):
            found[name] = module
    return found


def users_files_digest() -> str:
    files = sorted(module.__file__ or "" for module in users_modules().values())
    return digest_of(*(Path(file).read_bytes() for file in files if os.path.isfile(file)))


def forget_users_modules() -> None:
    """For a process of our own: the next import reads the user's files, and starts their state."""
    for name in users_modules():
        del sys.modules[name]
    if sys.path[0] != os.getcwd():
        sys.path.insert(0, os.getcwd())
    SourceFileLoader.path_stats = _stats_of_libraries  # type: ignore[method-assign,assignment]
    importlib.invalidate_caches()


def _stats_of_libraries(_: SourceFileLoader, path: str) -> dict[str, float]:
    """Without stats no bytecode is used, which would hide an edit within the same second."""
    if is_users_file(path):
        raise OSError
    status = os.stat(path)
    return {"mtime": status.st_mtime, "size": status.st_size}


@contextmanager
def running_users_code(label: str) -> Iterator[None]:
    """Turns whatever it raises into one line that names the last place in the user's files."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if is_users_file(frame.filename)]
        place = ""
        if theirs and os.path.isfile(theirs[-1].filename):
            place = f" at {theirs[-1].filename}, line {theirs[-1].lineno}"
        elif theirs:
            place = f" in {theirs[-1].name}, line {theirs[-1].lineno}"
        is_about_fluid = isinstance(error, ImportError | AttributeError) and "fluid" in str(error)
        reason = _WITHOUT_FLUID if is_about_fluid else f"{paddle_reason(error)}."
        raise InputError(f"{label} failed{place}: {reason}") from error
