"""Which files a setting points at, and what each is called."""

import os
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path

from ppdet_eval.errors import InputError, Problems, list_hint
from ppdet_eval.files import natural_key, readable

CHECKPOINT_SUFFIXES = (".pdparams", ".safetensors")
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
PREDICTION_SUFFIXES = (".json", *TEXT_SUFFIXES)
_SUFFIXES_LEFT_OUT = (*CHECKPOINT_SUFFIXES, ".onnx", *PREDICTION_SUFFIXES)
_NAMED_BY_THEIR_FOLDER = ("model", "inference")  # as in epoch_10/model.pdparams


def gather(
    places: list[str],
    optional_suffixes: tuple[str, ...],
    search: Callable[[str], list[Path]],
    key: str,
    must_exist: bool = True,
) -> list[Path]:
    """What the setting `key` names: each place is a file, or else `search` looks in it."""
    if not places:
        raise InputError(f"{key} is not set. Add -o {key}=PATH: a file, a folder or a glob.")
    problems = Problems()
    paths: dict[str, Path] = {}
    for place in places:
        spellings = [Path(place + suffix) for suffix in ("", *optional_suffixes)]
        found = [path for path in spellings if os.path.isfile(path)][:1] or search(place)
        if must_exist and not found:
            problems.add(
                f"{key}: none are at {place}. Paths start from {os.getcwd()}.{list_hint(place)}"
            )
        paths |= {os.path.abspath(path): path for path in found}
    problems.raise_if_any()
    return list(paths.values())


def files_under(matches: list[str]) -> list[Path]:
    """The files among `matches`, and those at any depth in its folders. None is hidden."""
    files = [Path(match) for match in matches if not os.path.isdir(match)]
    waiting, seen = deque(filter(os.path.isdir, matches)), set()
    while waiting:
        for folder, inner, names in os.walk(waiting.popleft()):
            if os.path.realpath(folder) in seen:
                inner.clear()
                continue
            seen.add(os.path.realpath(folder))
            inner[:] = [name for name in inner if not name.startswith(".")]
            # Links come last, so that a folder with a `latest` link to it keeps its own name.
            waiting += filter(os.path.islink, (os.path.join(folder, name) for name in inner))
            files += [Path(folder, name) for name in names if not name.startswith(".")]
    return files


def name_uniquely(paths: list[Path]) -> dict[str, Path]:
    """Stems, lengthened by folder names only where two would collide; in natural order."""
    parts = {path: Path(readable(os.path.abspath(path))).parts[1:] for path in paths}
    names = {path: without_suffix("".join(parts[path][-1:])) for path in paths}
    for depth in range(2, max(map(len, parts.values()), default=0) + 1):
        for path in _colliding(names):
            if len(parts[path]) >= depth:
                names[path] = f"{parts[path][-depth]}_{names[path]}"
    for number, path in enumerate(_colliding(names), 1):  # they differ only by suffix or case
        names[path] = f"{parts[path][-1]}_{number}"
    return {names[path]: path for path in sorted(paths, key=lambda path: natural_key(names[path]))}


def without_suffix(name: str) -> str:
    """The name of a model or of a set of predictions. Other dots stay, as in `lr0.5`."""
    return name.rpartition(".")[0] if name.lower().endswith(_SUFFIXES_LEFT_OUT) else name


def place_of(path: Path) -> Path:
    """The file or the folder that a training run wrote for one checkpoint."""
    place = Path(os.path.abspath(path))
    while without_suffix(place.name) in _NAMED_BY_THEIR_FOLDER and place.parent.name:
        place = place.parent
    return place


def _colliding(names: dict[Path, str]) -> list[Path]:
    counts = Counter(name.casefold() for name in names.values())  # as Windows and macOS see them
    return [path for path, name in names.items() if counts[name.casefold()] > 1]
