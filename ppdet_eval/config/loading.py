"""A `Config` from a YAML file, the files that it inherits from, and overrides."""

import json
import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from ppdet_eval import limits
from ppdet_eval.config.schema import KEYS, SECTIONS, Config, as_list, impossible_values
from ppdet_eval.config.yaml_values import BASE, parse_yaml
from ppdet_eval.errors import InputError, Problems, did_you_mean, list_hint
from ppdet_eval.files import AnyPath, expand, read_text

Settings = dict[str, Any]  # by dotted key
_ARGS = "model.args"
_DATA_KEYS = ("weights", "dataset.images", "dataset.annotations")


def load_config(path: AnyPath | None = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """`overrides` may be nested (`{"nms": {"keep_top_k": 50}}`) or dotted (`"nms.keep_top_k"`)."""
    problems = Problems()
    changes = _checked(dict(_flatten(overrides or {})), "", problems)
    settings = _read(Path(path), [], [], problems) if path else {}
    problems.raise_if_any()
    if path and settings.get("fallback") and _is_without_data(settings, changes):
        settings = _read(Path(path).parent / settings["fallback"], [], [], problems)
    config = _build(_merge(settings, changes))
    for message in impossible_values(config):
        problems.add(message)
    problems.raise_if_any()
    return config


def _read(path: Path, heirs: list[str], opened: list[Path], problems: Problems) -> Settings:
    opened.append(path)
    if len(opened) > limits.CONFIG_FILES:
        raise InputError(f"{opened[0]}: {BASE} is past the limit of {limits.CONFIG_FILES} files.")
    own = parse_yaml(read_text(path, limits.CONFIG_BYTES), str(path))
    if os.path.realpath(path) in heirs:
        raise InputError(f"{path} inherits from itself through {BASE}. Break the cycle.")
    inherited: Settings = {}
    bases = own.pop(BASE, None)
    if isinstance(bases, dict) or not all(isinstance(base, str) for base in as_list(bases)):
        raise InputError(f"{path}: {BASE} must be a file name or a list of them.")
    for base in as_list(bases):
        if not os.path.exists(place := path.parent / _from_home(base)):
            raise InputError(
                f"{path}: its {BASE}, {place}, does not exist. It starts from this file."
            )
        lineage = [*heirs, os.path.realpath(path)]
        inherited = _merge(inherited, _read(place, lineage, opened, problems))
    inherited.pop("fallback", None)  # an heir's missing data is a mistake, not a fresh clone
    return _merge(inherited, _checked(own, f"{path}: ", problems))


def _is_without_data(settings: Settings, changes: Settings) -> bool:
    if any(key in changes for key in (*_DATA_KEYS, "dataset.list")):
        return False
    return not any(expand(place) for key in _DATA_KEYS for place in as_list(settings.get(key)))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if key in SECTIONS and isinstance(value, Mapping):
            yield from _flatten(value, f"{key}.")
        elif isinstance(value, list | tuple):
            yield f"{prefix}{key}", [_plain(item) for item in value]
        else:
            yield f"{prefix}{key}", _plain(value)


def _plain(value: object) -> object:
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _from_home(value: Any) -> Any:
    """A shell expands the ~ in `weights=~/a`, but not in `dataset.images=~/a` or in a file."""
    if isinstance(value, list):
        return list(map(_from_home, value))
    return os.path.expanduser(value) if isinstance(value, str) and value[:2] == "~/" else value


def _checked(settings: Settings, source: str, problems: Problems) -> Settings:
    checked: Settings = {}
    for key, value in settings.items():
        if key.startswith(f"{_ARGS}."):
            key, value = _ARGS, {key.removeprefix(f"{_ARGS}."): value}
        if key not in KEYS:
            problems.add(f"{source}{key!r} is not a setting.{_nearest_key(key)}")
            continue
        try:
            value = msgspec.convert(_from_home(value), KEYS[key].type, strict=False)
            json.dumps(value)  # metrics.json records every setting
            checked = _merge(checked, {key: value})
        except (msgspec.ValidationError, TypeError, ValueError, OverflowError) as error:
            cause, default = re.sub(r" - at .*|`", "", str(error)), KEYS[key].default
            hint = list_hint(value) if isinstance(value, str) else ""
            example = f" The default is {json.dumps(default)}." if default else ""
            problems.add(
                f"{source}{key} cannot be {reprlib.repr(value)} ({cause}). It sets: "
                f"{KEYS[key].description}.{example}{hint}"
            )
    return checked


def _nearest_key(key: str) -> str:
    elsewhere = [name for name in KEYS if name.rpartition(".")[2] == key.rpartition(".")[2]]
    if elsewhere:
        return f" Did you mean {' or '.join(map(repr, elsewhere))}?"
    return did_you_mean(key, [*KEYS, *SECTIONS, BASE]) or " --help lists them all."


def _merge(older: Settings, newer: Settings) -> Settings:
    merged = older | newer
    if _ARGS in older and newer.get(_ARGS):
        merged[_ARGS] = older[_ARGS] | newer[_ARGS]
    return merged


def _build(settings: Settings) -> Config:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return msgspec.convert(nested, Config)
