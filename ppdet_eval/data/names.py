"""Which files a setting points at, and what each is called."""

import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable
from pathlib import Path

from ppdet_eval.errors import InputError, Problems, list_hint
from ppdet_eval.files import expand, list_folder, natural_key, readable

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
CHECKPOINT_SUFFIXES = (".pdparams", ".safetensors")
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_NOT_PREDICTIONS = ("metrics.json", "labels.json")
_UNSAFE_IN_FILE_NAMES = re.compile(r'[\x00-\x1f<>:"/\\|?*]')


def stem_of(path: str, suffixes: tuple[str, ...] = (*IMAGE_SUFFIXES, ".xml")) -> str:
    """The file name without its folders and without one of `suffixes`; other dots stay."""
    name = readable(path.replace("\\", "/").rpartition("/")[2])
    return name.rpartition(".")[0] if name.lower().endswith(suffixes) else name


def image_name(written: str, known: Container[str]) -> str:
    """The name of the image that a list or a prediction file calls `written`."""
    return written if written in known else stem_of(written.strip())


def by_stem(paths: Iterable[str], problems: Problems) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in paths:
        first = found.setdefault(stem_of(path), path)
        if first != path:
            problems.add(f"{first} and {path} share a name, and names pair files. Rename one.")
    return found


def find_images(place: str, key: str) -> list[str]:
    """`place` is a folder, an image or a glob."""
    if not (matches := expand(place)):
        raise InputError(f"{key}: {place} does not exist. Paths start from {os.getcwd()}.")
    paths = [
        path
        for match in matches
        for path in (list_folder(match, IMAGE_SUFFIXES) if os.path.isdir(match) else [match])
        if path.lower().endswith(IMAGE_SUFFIXES)
    ]
    if not paths:
        raise InputError(
            f"{key}: {place} holds no images ({', '.join(IMAGE_SUFFIXES)}). Folders inside it are "
            "searched only by a glob, such as 'photos/**/*.jpg'."
        )
    return paths


def find_checkpoints(places: list[str], must_exist: bool = True) -> list[Path]:
    def checkpoints_at(place: str) -> list[Path]:
        return [path for path in _files_under(expand(place)) if _is_checkpoint(path)]

    return _gather(places, CHECKPOINT_SUFFIXES, checkpoints_at, "weights", must_exist)


def find_predictions(places: list[str], classes: list[str]) -> dict[str, list[Path]]:
    """The files of each set: one JSON file, or the text files of one folder, a class in each."""

    def predictions_at(place: str) -> list[Path]:
        files = _files_under(expand(place))
        sets = [f for f in files if f.suffix.lower() == ".json" and f.name not in _NOT_PREDICTIONS]
        texts = list(filter(is_text_file, files))
        # Beside JSON files, a folder of text is logs or tables, unless it names a class.
        folders = {f.parent for f in texts if not sets or classes_named_by(f.name, classes)}
        return sets + [f for f in texts if f.parent in folders - {each.parent for each in sets}]

    sets = defaultdict(list)
    for path in _gather(places, (".json",), predictions_at, "predictions", must_exist=True):
        sets[path.parent if is_text_file(path) and len(classes) > 1 else path].append(path)
    return {name: sets[path] for name, path in name_uniquely(list(sets)).items()}


def classes_named_by(path: str, classes: list[str]) -> list[int]:
    """Those whose names stand in a text file's stem, between underscores or its ends."""
    stem = stem_of(path, TEXT_SUFFIXES)
    return [label for label, name in enumerate(classes) if f"_{as_file_name(name)}_" in f"_{stem}_"]


def as_file_name(name: str) -> str:
    return _UNSAFE_IN_FILE_NAMES.sub("-", name)[:60]


def is_text_file(path: Path) -> bool:
    return path.name.lower().endswith(TEXT_SUFFIXES)


def _gather(
    places: list[str],
    optional_suffixes: tuple[str, ...],
    search: Callable[[str], list[Path]],
    key: str,
    must_exist: bool,
) -> list[Path]:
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


def _files_under(matches: list[str]) -> list[Path]:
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


def _is_checkpoint(path: Path) -> bool:
    if path.name.lower().endswith(CHECKPOINT_SUFFIXES):
        return True
    if path.suffix[1:2].isalpha() or not path.is_file():
        return False
    try:  # paddle.save(state, "yolo_epoch5") adds no suffix
        with path.open("rb") as file:
            return file.read(2) in (b"\x80\x02", b"\x80\x03", b"\x80\x04")
    except OSError:
        return True  # loading it will say what is wrong


def name_uniquely(paths: list[Path]) -> dict[str, Path]:
    """Stems, lengthened by folder names only where two would collide; in natural order."""
    suffixes = (*CHECKPOINT_SUFFIXES, *TEXT_SUFFIXES, ".json")
    parts = {path: Path(readable(os.path.abspath(path))).parts[1:] for path in paths}
    names = {path: stem_of("/".join(parts[path]), suffixes) for path in paths}
    for depth in range(2, max(map(len, parts.values()), default=0) + 1):
        for path in _colliding(names):
            if len(parts[path]) >= depth:
                names[path] = f"{parts[path][-depth]}_{names[path]}"
    for number, path in enumerate(_colliding(names), 1):  # they differ only by suffix or case
        names[path] = f"{parts[path][-1]}_{number}"
    return {names[path]: path for path in sorted(paths, key=lambda path: natural_key(names[path]))}


def _colliding(names: dict[Path, str]) -> list[Path]:
    counts = Counter(name.casefold() for name in names.values())  # as Windows and macOS see them
    return [path for path, name in names.items() if counts[name.casefold()] > 1]
