"""Values as users write them, checked and brought to the types of the schema."""

import json
import math
import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from ppdet_eval import limits
from ppdet_eval.config.schema import BASE, KEYS, SECTIONS, Config, ModelSettings, describe_section
from ppdet_eval.config.usage import VARIABLE_KEYS, variants_of
from ppdet_eval.errors import InputError, Problems, did_you_mean, list_hint

Settings = dict[str, Any]  # by dotted key
_MAPPINGS = ("model.args", "model.options", "vary")  # these merge entry by entry
_SCORE_THRESHOLDS = ("metric.score_threshold", "draw_threshold")


def flattened(values: Mapping[str, Any]) -> Settings:
    """`{"nms": {"keep_top_k": 50}}` as `{"nms.keep_top_k": 50}`, in plain Python values."""
    settings: Settings = {}
    for key, value in values.items():
        if key in SECTIONS and isinstance(value, Mapping):
            settings |= {f"{key}.{name}": _plain(inner) for name, inner in value.items()}
        else:
            settings[str(key)] = _plain(value)
    return settings


def checked(settings: Settings, origin: str, problems: Problems) -> Settings:
    """The settings that are sound. What is wrong with the others is added to `problems`."""
    sound: Settings = {}
    for key, value in settings.items():
        for mapping in _MAPPINGS:
            if key.startswith(f"{mapping}."):
                key, value = mapping, {key.removeprefix(f"{mapping}."): value}
        try:
            value = _checked_grid(value) if key == "vary" else _checked_value(key, value)
            sound = merged(sound, {key: value})
        except InputError as error:
            problems.add(f"{origin}{error}")
    return sound


def merged(older: Settings, newer: Settings) -> Settings:
    both = {key: older[key] | newer[key] for key in _MAPPINGS if key in older and newer.get(key)}
    return older | newer | both


def with_defaults(config: Config, defaults: Settings, file: str) -> Config:
    """`defaults` come from `file`, and apply where the user has set nothing."""
    problems = Problems()
    unset = {key: value for key, value in defaults.items() if key not in config.set_keys}
    config = config.with_values(checked(flattened(unset), f"{file}: ", problems))
    for message in impossible_values(config):
        problems.add(f"{file}: {message}")
    problems.raise_if_any()
    return config


def from_home(value: Any) -> Any:
    """A shell expands the ~ in `weights=~/a`, but not in `dataset.images=~/a` or in a file."""
    if isinstance(value, list):
        return list(map(from_home, value))
    return os.path.expanduser(value) if isinstance(value, str) and value[:2] == "~/" else value


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _checked_value(key: str, value: Any) -> Any:
    if key in SECTIONS:
        raise InputError(describe_section(key))
    if key not in KEYS:
        raise InputError(f"{key!r} is not a setting.{_nearest_key(key)}")
    try:
        converted = msgspec.convert(_in_full(key, from_home(value)), KEYS[key].type, strict=False)
        json.dumps(converted)  # metrics.json records every setting
    except (msgspec.ValidationError, TypeError, ValueError, OverflowError) as error:
        cause, default = re.sub(r" - at .*|`", "", str(error)), KEYS[key].default
        hint = list_hint(value) if isinstance(value, str) else ""
        example = f" The default is {json.dumps(default)}." if default else ""
        raise InputError(
            f"{key} cannot be {reprlib.repr(value)} ({cause}). About this key: "
            f"{KEYS[key].description}{example}{hint}"
        ) from None
    return converted


def _in_full(key: str, value: Any) -> Any:
    """Spells out the short forms that some keys take."""
    if key in ("reader.size", "slice.size") and isinstance(value, int | float | str):
        return [value, value]
    if key == "find_best" and value in (0, 1, "0", "1"):  # a switch, and not a loss of mAP
        return bool(int(value))
    if key == "model.anchors" and isinstance(value, list) and list not in map(type, value):
        return [value[start : start + 2] for start in range(0, len(value), 2)]
    if key in _SCORE_THRESHOLDS and isinstance(value, dict):
        return {str(name): score for name, score in value.items()}
    if key in _SCORE_THRESHOLDS and isinstance(value, str):
        with suppress(ValueError):  # a quoted number is no file name
            return float(value)
    return value


def _checked_grid(grid: Any) -> Settings:
    if not isinstance(grid, dict | None):
        raise InputError("vary maps keys to lists of values, such as {reader.size: [416, 608]}.")
    sound = {}
    for key, values in flattened(grid or {}).items():
        if key not in VARIABLE_KEYS:
            hint = did_you_mean(key, VARIABLE_KEYS) if key not in KEYS else ""
            raise InputError(
                "vary takes the reader, nms and slice keys that shape predictions, "
                f"not {key!r}.{hint}"
            )
        if not isinstance(values, list) or not values:
            raise InputError(f"vary needs a list of the values to try for {key}, such as [A, B].")
        sound[key] = list(dict.fromkeys(_checked_value(key, value) for value in values))
    return sound


def _nearest_key(key: str) -> str:
    elsewhere = [name for name in KEYS if name.rpartition(".")[2] == key.rpartition(".")[2]]
    if elsewhere:
        return f" Did you mean {' or '.join(map(repr, elsewhere))}?"
    return did_you_mean(key, [*KEYS, *SECTIONS, BASE]) or " --help lists them all."


def impossible_values(config: Config) -> Iterator[str]:
    """What the types alone cannot rule out. What depends on the model is left to its route."""
    yield from _of_the_model(config.model)
    metric = config.metric
    if metric.resamples != "auto" and 0 < metric.resamples < 100:
        yield "metric.resamples must be 0, or at least 100 for a 95% interval."
    if metric.min_recall is not None and metric.min_precision is not None:
        yield "One threshold cannot serve both metric.min_recall and metric.min_precision. Set one."
    if config.gate.max_drop is not None and not config.baseline:
        yield "gate.max_drop needs a baseline to drop from. Add -o baseline=PATH."
    if (count := math.prod(map(len, config.vary.values()))) > limits.VARIANTS:
        sizes = " x ".join(str(len(values)) for values in config.vary.values())
        yield (
            f"vary makes {sizes} = {count:,} variants, past the limit of {limits.VARIANTS}. "
            "Try fewer values at once."
        )
    else:
        for _, variant in variants_of(config):
            yield from _of_a_variant(variant)


def _of_the_model(model: ModelSettings) -> Iterator[str]:
    if not model.anchor_masks or max(map(max, model.anchor_masks)) >= len(model.anchors):
        yield f"model.anchor_masks must pick from the {len(model.anchors)} anchors, from 0 up."
    elif model.downsample_ratio % 2 ** (len(model.anchor_masks) - 1):
        yield "model.downsample_ratio must halve once for each further list in model.anchor_masks."
    if model.args and not model.factory:
        yield "model.args is set, but model.factory, which takes them, is not."
    if model.factory and model.config:
        yield "model.factory and model.config both say how to build the model. Set one."


def _of_a_variant(config: Config) -> Iterator[str]:
    if min(config.reader.mean) > 1:
        yield "reader.mean and reader.std are of pixels scaled to 0..1. Divide them by 255."
    if 0 in (config.nms.nms_top_k, config.nms.keep_top_k):
        yield "nms.nms_top_k and nms.keep_top_k cannot be 0. Use -1 for no limit."
