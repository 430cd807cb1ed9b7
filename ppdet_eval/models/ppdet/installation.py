"""The Python and the checkout that run PaddleDetection, and a digest of their files."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from ppdet_eval import limits
from ppdet_eval.config.schema import ModelSettings
from ppdet_eval.config.yaml_files import lineage_of, parse_document, read_with_bases
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError
from ppdet_eval.files import digest_of, read_bytes
from ppdet_eval.paths import files_under

WAYS_ON = (
    "Set model.python to the Python that trained it (and model.root to the checkout), or export "
    "the model with PaddleDetection's tools/export_model.py and give that folder as weights."
)
_ASK_FOR_PATHS = """
import importlib.util, json, sys
sys.path[:] = filter(None, sys.path)
spec = importlib.util.find_spec("ppdet")
print()
print(json.dumps([sys.executable, sys.path, list(spec.submodule_search_locations) if spec else []]))
"""


@dataclass(frozen=True)
class Installation:
    python: str = field(repr=False)
    root: str | None = field(repr=False)  # the checkout, unless ppdet is an installed package
    digest: str  # of ppdet's code, and of the versions of the packages beside it
    may_use_gpu: bool = False


class _Paths(NamedTuple):
    executable: str
    import_folders: list[str]
    packages: list[str]  # the folders of its ppdet


def find_installation(model: ModelSettings, workspace: Workspace) -> Installation:
    """Looks once in a run."""

    def find() -> Installation:
        python, root = _python_of(model), checkout_of(model)
        paths = _paths_of(python, workspace)
        packages = _code_in(root) if root else list(map(Path, paths.packages))
        if not packages:
            raise InputError(
                f"{model.config} describes a network that only PaddleDetection can build, but "
                f"{python} has no ppdet, and the config lies in no checkout. {WAYS_ON}"
            )
        code = [part for package in packages for part in _code_of(package)]
        digest = digest_of(_installed_in(paths).encode(), *code)
        return Installation(python, str(root) if root else None, digest)

    return workspace.shared(("ppdet", model.python, model.root, model.config), find)


def environment_for(python: str) -> dict[str, str]:
    """Our environment variables, without those that would hand another Python our packages."""
    variables = dict(os.environ)
    if python != sys.executable:
        ours = tuple(os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
        paths = variables.get("PYTHONPATH", "").split(os.pathsep)
        variables["PYTHONPATH"] = os.pathsep.join(p for p in paths if not p.startswith(ours))
        variables.pop("PYTHONHOME", None)
    return variables


def _python_of(model: ModelSettings) -> str:
    if not model.python:
        return sys.executable
    inside = (os.path.join(model.python, name) for name in ("bin/python", "Scripts/python.exe"))
    for place in (model.python, *inside):
        if found := shutil.which(place):
            return os.path.abspath(found)  # a link stays one, or its environment would be lost
    raise InputError(f"model.python: {model.python} is not a program. {WAYS_ON}")


def checkout_of(model: ModelSettings) -> Path | None:
    """`model.root`, or the checkout above the config, or else above one that it inherits from."""
    if not model.root:
        files = lineage_of(read_with_bases(Path(model.config or ""), parse_document))
        above = (folder for file in files for folder in Path(os.path.abspath(file)).parents)
        return next(filter(_has_ppdet, above), None)
    if not _has_ppdet(Path(model.root)):
        raise InputError(f"model.root: {model.root} has no ppdet folder. Give the checkout's top.")
    return Path(os.path.abspath(model.root))


def names_a_ppdet(model: ModelSettings, workspace: Workspace) -> bool:
    """Whether the config's place or `model.python` points at the code that trained it."""
    if checkout_of(model):
        return True
    return bool(model.python and _paths_of(_python_of(model), workspace).packages)


def _has_ppdet(folder: Path) -> bool:
    return os.path.isfile(folder / "ppdet/__init__.py")


def _paths_of(python: str, workspace: Workspace) -> _Paths:
    """Its own answer, which stands until something is installed or removed."""
    variables = environment_for(python)
    steering = sorted(pair for pair in variables.items() if pair[0].startswith("PYTHON"))
    key = "import folders", python, steering, os.getcwd()
    if earlier := workspace.recall(*key):
        paths, installed = msgspec.json.decode(earlier, type=tuple[_Paths, str])
        if installed == _installed_in(paths):
            return paths
    try:
        command = [python, "-B", "-c", _ASK_FOR_PATHS]
        done = subprocess.run(command, env=variables, input=b"", capture_output=True, timeout=60)
        paths = _Paths(*json.loads(done.stdout.strip().rpartition(b"\n")[2]))
    except (OSError, ValueError, TypeError, subprocess.TimeoutExpired):
        raise InputError(f"model.python: {python} does not run as Python 3. {WAYS_ON}") from None
    if paths.executable == python:  # a shim or a wrapper script may start another next time
        workspace.remember(*key, finding=json.dumps([paths, _installed_in(paths)]).encode())
    return paths


def _installed_in(paths: _Paths) -> str:
    """A digest of the packages' names and versions, and of the files that add to the path."""
    parts = []
    for folder in map(Path, paths.import_folders):
        parts += [os.fsencode(entry.name) for entry in sorted(folder.glob("*-info"))]
        pointers = [*folder.glob("*.pth"), *folder.glob("__editable__*.py")]
        parts += [read_bytes(file, limits.LIST_BYTES) for file in sorted(pointers)]
        parts += [b"ppdet"] * _has_ppdet(folder)
    return digest_of(*parts)


def _code_in(checkout: Path) -> list[Path]:
    """Its `ppdet`, and the packages and modules beside it, which an edit there may import."""
    packages = (file.parent for file in checkout.glob("*/__init__.py"))
    return sorted([*packages, *checkout.glob("*.py")])


def _code_of(package: Path) -> Iterator[bytes]:
    for file in sorted(files_under([str(package)])):
        if file.suffix == ".py" and file.is_file():
            yield os.fsencode(file.relative_to(package.parent).as_posix())
            yield read_bytes(file, limits.LIST_BYTES)
