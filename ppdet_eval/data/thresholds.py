"""Score thresholds as settings give them: one for all classes, or one for each."""

import os
from collections.abc import Mapping, Sequence

import numpy as np

from ppdet_eval.arrays import Floats
from ppdet_eval.boxes import is_usable
from ppdet_eval.data.json_files import parse_json, read_json_bytes
from ppdet_eval.errors import InputError, count_of, did_you_mean, some_of


def read_score_thresholds(
    setting: float | Sequence[float] | Mapping[str, float] | str | None,
    classes: Sequence[str],
    key: str,
) -> float | Floats | None:
    """One score, or an array [classes] in the order of `classes`, or None where none is set.

    `setting` is a number, a list, `{class name: score}`, or the path of a JSON file that holds
    such a mapping. `key` names the setting in errors.
    """
    if setting is None:
        return None
    if isinstance(setting, int | float):
        return float(setting)
    if isinstance(setting, str):
        if not os.path.exists(setting):
            raise InputError(
                f"{key}: {setting!r} is neither a number nor a file. Give a score such as 0.5, "
                "one for each class in brackets, or a thresholds.json."
            )
        key = f"{key}: {setting}"
        expected = '{"class name": score, ...}'
        setting = parse_json(read_json_bytes(setting), dict[str, float], key, expected)
    scores = _in_class_order(setting, classes, key) if isinstance(setting, Mapping) else setting
    if len(scores) != len(classes):
        raise InputError(
            f"{key} has {count_of(len(scores), 'score')} for {count_of(len(classes), 'class')}. "
            "Give one for each class, in their order, or one number for all."
        )
    if not is_usable(thresholds := np.array(scores, float)).all():
        raise InputError(f"{key} holds a score that is not finite. Mend it.")
    return thresholds


def _in_class_order(scores: Mapping[str, float], classes: Sequence[str], key: str) -> list[float]:
    known = set(classes)
    if unknown := [name for name in scores if name not in known]:
        raise InputError(
            f"{key} names {some_of(map(repr, unknown))}, which classes does not."
            f"{did_you_mean(unknown[0], classes)}"
        )
    if missing := [name for name in classes if name not in scores]:
        raise InputError(f"{key} has no score for {some_of(map(repr, missing))}. Add one for each.")
    return [scores[name] for name in classes]
