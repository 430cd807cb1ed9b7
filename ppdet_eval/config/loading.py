"""A `Config` from a YAML file, the files that it inherits from, and overrides."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ppdet_eval.config.paddledetection import as_options, implied_settings, is_their_config
from ppdet_eval.config.schema import KEYS, SECTIONS, Config, config_from, is_text
from ppdet_eval.config.values import Settings, checked, flattened, impossible_values, merged
from ppdet_eval.config.yaml_files import ConfigFile, parse_settings, read_with_bases
from ppdet_eval.errors import InputError, Problems
from ppdet_eval.files import AnyPath, expand

# The sample stands in for these paths alone. Any others are a user's, and must exist.
_TUTORIAL_PATHS = {
    "weights": "output/darknet53-yolov3*",
    "predictions": "output/infer.json",
    "dataset.images": "dataset/val/images",
    "dataset.annotations": "dataset/val/annotations/xmls",
    "dataset.list": None,
    "dataset.backgrounds": None,
    "baseline": None,
}


def load_config(path: AnyPath | None = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """`path` is a config of ours or of PaddleDetection's.

    `overrides` may be nested (`{"nms": {"keep_top_k": 50}}`) or dotted (`"nms.keep_top_k"`).
    """
    problems = Problems()
    settings = _read(Path(path), problems) if path else {}
    typed = flattened(overrides or {})
    changes = checked({key: value for key, value in typed.items() if _is_ours(key)}, "", problems)
    others = {key: value for key, value in typed.items() if not _is_ours(key)}
    if their_config := merged(settings, changes).get("model.config"):
        others = as_options(others, their_config)
    changes = merged(changes, checked(others, "", problems))
    problems.raise_if_any()

    if path and settings.get("fallback") and _is_a_fresh_clone(settings, changes):
        sample = _read(Path(path).parent / settings["fallback"], problems)
        if expand(sample.get("dataset.images") or ""):  # it is not, from another working directory
            settings = sample
    settings = merged(settings, changes)
    if their_config:
        implied = implied_settings(settings)
        settings = merged(checked(implied, f"{their_config}: ", problems), settings)
    config = config_from(settings)
    for message in impossible_values(config):
        problems.add(message)
    problems.raise_if_any()
    return config


def parse_override(override: str) -> Settings:
    """The settings in one `key=value` of the command line."""
    key, equals, value = (part.strip() for part in override.partition("="))
    if not key or not equals:
        raise InputError(f"-o {override}: write key=value, with no spaces, or quote the whole.")
    is_list = value.startswith("[") and value.endswith("]")
    is_plain = not is_list and value not in ("", "null", "~") and value[0] not in "'\""
    if is_text(key) and is_plain:
        return {key: value}  # a path may hold *, # or a colon
    return parse_settings(value, f"-o {override}", key)


def _is_ours(key: str) -> bool:
    return key in KEYS or key.startswith(("vary.", *(f"{section}." for section in SECTIONS)))


def _read(path: Path, problems: Problems) -> Settings:
    if not os.path.lexists(path):
        raise InputError(f"The config {path} does not exist. Paths start from {os.getcwd()}.")
    if is_their_config(path):
        return {"model.config": str(path)}
    return _settings_of(read_with_bases(path, parse_settings), problems)


def _settings_of(file: ConfigFile, problems: Problems) -> Settings:
    inherited: Settings = {}
    for base in file.bases:
        inherited = merged(inherited, _settings_of(base, problems))
    inherited.pop("fallback", None)  # an heir's missing data is a mistake, not a fresh clone
    return merged(inherited, checked(file.values, f"{file.path}: ", problems))


def _is_a_fresh_clone(settings: Settings, changes: Settings) -> bool:
    for key, shipped in _TUTORIAL_PATHS.items():
        if key in changes or settings.get(key) != shipped:
            return False
    # A link to a disk that is not mounted, or an empty mount point, is still the user's.
    has_data = os.path.lexists("dataset/val") or any(map(os.path.islink, ("dataset", "output")))
    return not has_data and not expand(settings["weights"])
