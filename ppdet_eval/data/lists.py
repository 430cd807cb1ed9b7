"""Text files with one entry on each line: class names, and the images to test."""

import os
import re
from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from ppdet_eval import limits
from ppdet_eval.data.names import IMAGE_SUFFIXES, image_name, stem_of
from ppdet_eval.errors import InputError, some_of
from ppdet_eval.files import read_text

_PAIR = re.compile(
    rf"""(.+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?[\s,;]+"?(.+\.xml)""", re.IGNORECASE
)
_FLAGGED = re.compile(r"""(.*?[^\s,;"])"?[\s,;]+"?(?:-?1|0)""")
_LONGEST_LINE = 4096


class Entry(NamedTuple):
    name: str
    image: str | None = None  # paths, in a list of pairs
    xml: str | None = None


def read_lines(path: str) -> list[str]:
    """The lines that hold anything, without the padding that editors and spreadsheets add."""
    text = read_text(path, limits.LIST_BYTES)
    lines = [line.strip('" \t,;\xa0\u3000\ufeff\u200b\x1a') for line in text.splitlines()]
    if "\0" in text or any(len(line) > _LONGEST_LINE for line in lines):
        raise InputError(f"{path}: this is not a text list. Save it as UTF-8, one entry a line.")
    if not any(lines):
        raise InputError(f"{path}: the list is empty.")
    return [line for line in lines if line]


def read_classes(setting: str | list[str]) -> list[str]:
    if isinstance(setting, str) and not os.path.exists(setting):
        raise InputError(
            f"classes: there is no file {setting}. Give a label_list.txt, or names in brackets: "
            "'classes=[cat, dog]'."
        )
    names = read_lines(setting) if isinstance(setting, str) else [n.strip() for n in setting]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"classes names {some_of(map(repr, repeated))} twice. Keep one of each.")
    if len(names) > limits.CLASSES:
        raise InputError(f"classes is past the limit of {limits.CLASSES:,} names.")
    return names


def read_image_list(path: str, known: Container[str]) -> list[Entry]:
    """`known` names tell an id that ends in ' 1' from an id with a VOC flag after it."""

    def beside_list(written: str) -> str:
        return os.path.normpath(os.path.join(os.path.dirname(path), written.replace("\\", "/")))

    entries = []
    for line in read_lines(path):
        if pair := _PAIR.fullmatch(line):
            entries.append(Entry(stem_of(pair[1]), beside_list(pair[1]), beside_list(pair[2])))
        else:
            flagged = line not in known and _FLAGGED.fullmatch(line)
            entries.append(Entry(image_name(flagged[1] if flagged else line, known)))
    return list(dict.fromkeys(entries))
