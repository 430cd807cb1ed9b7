"""What settings are for: which ones each command uses, and the variants that `vary` makes."""

import itertools
from typing import Any

from ppdet_eval.config.schema import KEYS, Config

_OF_SPEED_ALONE = ("reader.workers", "reader.batch_size")
VARIABLE_KEYS = [
    key
    for key in KEYS
    if key.startswith(("reader.", "nms.", "slice.")) and key not in _OF_SPEED_ALONE
]
# A model may bring its own values for these, or have no use for them.
OF_THE_MODEL = {
    *(key for key in VARIABLE_KEYS if not key.startswith("slice.")),
    *("model.anchors", "model.anchor_masks", "model.downsample_ratio"),
}
_OF_RUNNING = (
    "weights",
    "engine",
    "threads",
    "store",
    "cluster",
    "slice.",
    "model.",
    "reader.",
    "nms.",
)
_OF_CHOOSING = ("vary", "find_best")
_OF_JUDGING = ("baseline", "gate.", "compare", "report", "export")
_OF_LABELS = ("metric.", "dataset.annotations", "dataset.list")
_UNUSED = {
    "test": ("prediction", "draw"),
    "score": (*_OF_RUNNING, *_OF_CHOOSING, "draw"),
    "infer": (*_OF_CHOOSING, *_OF_JUDGING, *_OF_LABELS, "prediction"),
    "check": (*_OF_RUNNING, *_OF_CHOOSING, *_OF_JUDGING, "prediction", "draw"),
}
# These can give the data set, or the input size that the labels are held against.
_ALSO_USED = {
    "score": ("model.config", "model.options"),
    "check": ("model.config", "model.options", "reader.size", "slice.size", "weights"),
}


def variants_of(config: Config) -> list[tuple[dict[str, Any], Config]]:
    """Each combination of values, with the config that has them. Without `vary` there is one."""
    grid = itertools.product(*config.vary.values())
    combinations = [dict(zip(config.vary, values, strict=True)) for values in grid]
    return [(varied, config.with_values(varied) if varied else config) for varied in combinations]


def label_of(varied: dict[str, Any]) -> str:
    """Such as 'size=416x416 nms_threshold=0.6'. It is safe in a file name."""

    def shown(value: Any) -> str:
        if isinstance(value, list | tuple):
            return "x".join(map(shown, value))
        return "none" if value is None else str(value).lower()

    short = {key: key if key.startswith("slice.") else key.partition(".")[2] for key in varied}
    return " ".join(f"{short[key]}={shown(value)}" for key, value in varied.items())


def is_used(key: str, command: str) -> bool:
    return key in _ALSO_USED.get(command, ()) or not key.startswith(_UNUSED[command])


def keys_used_by(command: str) -> list[str]:
    return [key for key in KEYS if is_used(key, command)]
