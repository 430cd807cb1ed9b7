"""The path and name of an image: how files are found under them, and paired by them.

An image's identity is its *path* within the data set, without a suffix: `cam1/0001`. Its *name* is
the stem of that path, with folders in front only where two stems collide.
"""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from ppdet_eval.errors import InputError, Problems, some_of
from ppdet_eval.files import expand, list_folder, readable
from ppdet_eval.paths import files_under

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
# Several files have one path only if they differ in their suffix alone.
FilesByPath = dict[str, list[str]]


def image_path(written: str, suffixes: tuple[str, ...] = (*IMAGE_SUFFIXES, ".xml")) -> str:
    """`..\\val\\a.1.JPG` as `val/a.1`. One of `suffixes` goes, and other dots stay."""
    path = readable(written)
    if path.lower().endswith(suffixes):
        path = path.rpartition(".")[0]
    if "/" not in path and "\\" not in path:
        return path
    *folders, stem = path.replace("\\", "/").split("/")
    return "/".join([*(name for name in folders if name.strip(".") and name[-1] != ":"), stem])


def stem_of(path: str) -> str:
    return path.rpartition("/")[2]


def folders_in(paths: Iterable[str]) -> set[str]:
    """The name of every folder that any of `paths` passes through."""
    parents = {path.rpartition("/")[0] for path in paths}
    return {name for parent in parents if parent for name in parent.split("/")}


def _tails_of(path: str) -> Iterator[str]:
    """`a/b/c`, `b/c` and `c`."""
    while path:
        yield path
        path = path.partition("/")[2]


def image_names(paths: list[str]) -> list[str]:
    """The name of each of these distinct paths. Equal stems get equally many folders."""
    names = stems = list(map(stem_of, paths))
    for depth in range(2, max((path.count("/") for path in paths), default=0) + 2):
        colliding = {stem_of(name) for name, count in Counter(names).items() if count > 1}
        if not colliding:
            break
        names = [
            "/".join(path.split("/")[-depth:]) if stem in colliding else name
            for path, stem, name in zip(paths, stems, names, strict=True)
        ]
    return names


def pair_paths(ours: Collection[str], theirs: Collection[str], where: str) -> dict[str, str]:
    """For each of `ours` that has one, the path among `theirs` that means the same image.

    The two sides may start from different folders. So a stem that each side has once is enough, and
    folders decide only among equal stems: `images/cam1/0001` pairs with `cam1/labels/0001`.
    Where they cannot decide, an error names `where`.
    """
    known = set(theirs)
    pairs = {path: path for path in ours if path in known}
    if len(pairs) in (len(ours), len(known)):
        return pairs
    shared_folders = folders_in(ours) & folders_in(known)
    our_parts = {path: _telling_parts(path, shared_folders) for path in ours}
    their_parts = {path: _telling_parts(path, shared_folders) for path in known}
    free = known - pairs.keys()
    for depth in range(max(map(len, our_parts.values())), 0, -1):
        their_tails = _unique_tails(their_parts, depth)
        for tail, path in _unique_tails(our_parts, depth).items():
            other = their_tails.get(tail)
            if path in pairs or other is None or other not in free:
                continue
            if not _in_other_folders(path, other, shared_folders):
                pairs[path] = other
                free.remove(other)
    _refuse_ambiguous([path for path in ours if path not in pairs], sorted(free), where)
    return pairs


def _telling_parts(path: str, shared_folders: set[str]) -> tuple[str, ...]:
    *folders, stem = path.split("/")
    return (*(name for name in folders if name in shared_folders), stem)


def _unique_tails(parts: dict[str, tuple[str, ...]], depth: int) -> dict[tuple[str, ...], str]:
    tails = {path: each[-depth:] for path, each in parts.items() if len(each) >= depth}
    counts = Counter(tails.values())
    return {tail: path for path, tail in tails.items() if counts[tail] == 1}


def _in_other_folders(path: str, other: str, shared_folders: set[str]) -> bool:
    """True for `cam1/0001` and `cam2/0001`, if both sides know of `cam1` or of `cam2`."""
    first, second = set(path.split("/")[:-1]), set(other.split("/")[:-1])
    if first <= second or second <= first:
        return False
    return not shared_folders.isdisjoint(first ^ second)


def _refuse_ambiguous(ours: list[str], theirs: list[str], where: str) -> None:
    """Among paths that found no partner, one that is the tail of another had several to choose."""
    for short_ones, long_ones in ((set(ours), theirs), (set(theirs), ours)):
        for path in long_ones:
            if tail := next((tail for tail in _tails_of(path) if tail in short_ones), None):
                choices = [other for other in long_ones if other.endswith(f"/{tail}")]
                raise InputError(
                    f"{where}: {tail!r} could mean more than one image ({some_of(choices)}). "
                    "Give it with its folder."
                )


def refuse_lookalikes(unknown: Collection[str], known: Iterable[str], where: str) -> None:
    """A spreadsheet turns `00007` into `7`, which must not pass for an image without labels."""

    def loosely(stem: str) -> str:
        return stem.casefold().removesuffix(".0").lstrip("0")

    stems = set(map(stem_of, known)) if unknown else set()
    spellings = {loosely(stem): stem for stem in stems}
    if near := sorted(s for s in set(map(stem_of, unknown)) - stems if loosely(s) in spellings):
        raise InputError(
            f"{where}: {some_of(map(repr, near))} should probably be spelt like "
            f"{spellings[loosely(near[0])]!r}. Case and leading zeros matter in image names."
        )


def files_below(folder: str, suffixes: tuple[str, ...]) -> list[str]:
    """The files at any depth, each starting with `folder` as it is written."""
    found = (path for path in files_under([folder]) if path.name.lower().endswith(suffixes))
    return sorted(os.path.join(folder, path.relative_to(folder)) for path in found)


def files_named_below(folder: str, suffixes: tuple[str, ...], named: Collection[str]) -> list[str]:
    """The files in folders inside `folder` that one of the `named` paths points at."""
    if not any(os.path.isdir(os.path.join(folder, name)) for name in folders_in(named)):
        return []
    tails = {tail for path in named for tail in _tails_of(path) if "/" in tail}
    below = by_path(files_below(folder, suffixes), folder, suffixes)
    return [file for path, files in below.items() if path in tails for file in files]


def by_path(files: Iterable[str], root: str, suffixes: tuple[str, ...]) -> FilesByPath:
    """`files` by their paths below `root`, which each must start with as it is written."""
    found: FilesByPath = {}
    start = len(os.path.join(root, ""))
    for file in files:
        found.setdefault(image_path(file[start:], suffixes), []).append(file)
    return found


def common_folder(files: Iterable[str]) -> str:
    """The deepest folder that all of `files` start with, as they write it."""
    return os.path.dirname(os.path.commonprefix(list(files)))  # noqa: RUF071, as it keeps "./"


def only_file(files: list[str], problems: Problems) -> str:
    for other in files[1:]:
        problems.add(f"{files[0]} and {other} share a name, and names pair files. Rename one.")
    return files[0]


def find_images(place: str, key: str, named: Collection[str] = ()) -> FilesByPath:
    """The images at `place`, which is a folder, an image or a glob.

    A folder gives its own images and those below it that are `named`. If it has none of its own,
    it gives all that are below it.
    """
    if not (matches := expand(place)):
        raise InputError(f"{key}: {place} does not exist. Paths start from {os.getcwd()}.")
    folders = dict.fromkeys(filter(os.path.isdir, matches))
    files = [m for m in matches if m not in folders and m.lower().endswith(IMAGE_SUFFIXES)]
    for folder in folders:
        if own := list_folder(folder, IMAGE_SUFFIXES):
            files += own + files_named_below(folder, IMAGE_SUFFIXES, named)
        else:
            files += files_below(folder, IMAGE_SUFFIXES)
    if not files:
        raise InputError(f"{key}: {place} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    root = place if place in folders else common_folder(files)
    return by_path(dict.fromkeys(files), root, IMAGE_SUFFIXES)
