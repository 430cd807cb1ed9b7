"""Class names in the order of training, from a setting or from any file that lists them."""

import os
import re
from collections import Counter

import msgspec

from ppdet_eval import limits
from ppdet_eval.config.yaml_files import read_yaml
from ppdet_eval.data.json_files import parse_json, read_json_bytes
from ppdet_eval.data.labels.coco import CocoCategory, category_names
from ppdet_eval.errors import InputError, some_of
from ppdet_eval.files import read_lines

_CVAT_LINE = re.compile(r"(.+):[^:]*:[^:]*:[^:]*")  # name:color:parts:actions


class _CocoCategories(msgspec.Struct):
    categories: list[CocoCategory]


def read_classes(setting: str | list[str]) -> list[str]:
    """`setting` is the names themselves, or a file that `read_class_file` takes."""
    if not isinstance(setting, str):
        return _checked([name.strip() for name in setting], "classes")
    if not os.path.exists(setting):
        raise InputError(
            f"classes: there is no file {setting}. Give a label_list.txt, or names in brackets: "
            "'classes=[cat, dog]'."
        )
    return read_class_file(setting)


def read_class_file(file: str) -> list[str]:
    """One name on each line, CVAT's labelmap.txt, YOLO's data.yaml, or a COCO file."""
    if file.lower().endswith(".json"):
        content = parse_json(read_json_bytes(file), _CocoCategories, file, "COCO labels")
        names = category_names(content.categories)
    elif file.lower().endswith((".yaml", ".yml")):
        names = _names_in_yaml(read_yaml(file).get("names"), file)
    else:
        lines = read_lines(file)
        names = _names_in_labelmap(lines) or lines
    return _checked(names, file)


def _names_in_yaml(names: object, file: str) -> list[str]:
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(n, str) and n.strip() for n in names):
        raise InputError(
            f"{file}: it should have `names`, as a list or as a mapping from 0, 1, 2 and so on."
        )
    return [name.strip() for name in names]


def _names_in_labelmap(lines: list[str]) -> list[str]:
    """Empty unless these are the lines of a labelmap.txt. Its background is no class."""
    entries = [_CVAT_LINE.fullmatch(line) for line in lines if not line.startswith("#")]
    names = [entry[1].strip() for entry in entries if entry]
    return [name for name in names if name != "background"] if all(entries) else []


def _checked(names: list[str], where: str) -> list[str]:
    if not names:
        raise InputError(f"{where}: it names no class.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{where} names {some_of(map(repr, repeated))} twice. Keep one of each. If the model "
            "has a slot that is never used, give that slot another name."
        )
    if len(names) > limits.CLASSES:
        raise InputError(f"{where} is past the limit of {limits.CLASSES:,} names.")
    return names
