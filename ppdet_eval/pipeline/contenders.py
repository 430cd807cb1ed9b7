"""The contenders of a run, which are models or saved predictions, and their names."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppdet_eval.config.schema import Config, as_list
from ppdet_eval.config.usage import label_of
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.data.saved import SavedPredictions
from ppdet_eval.errors import InputError, did_you_mean, some_of
from ppdet_eval.files import natural_key, readable
from ppdet_eval.paths import name_uniquely, place_of, without_suffix
from ppdet_eval.progress import Progress

if TYPE_CHECKING:
    from ppdet_eval.detectors.base import ModelSource
    from ppdet_eval.models.discovery import Model

_EPOCH = re.compile(r"(?:epoch|(?<![a-z])ep)[ _=-]?(\d{1,9})|(?:^|[ _-])(\d{1,9})$", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Contender:
    """One row of the results: a model under one set of settings, or a set of saved predictions."""

    path: Path
    sha256: str = ""
    key: str = ""  # contenders with one key have the same predictions
    varied: dict[str, Any] = field(default_factory=dict)
    is_baseline: bool = False
    model: "Model | None" = None  # these two are None for saved predictions
    source: "ModelSource | None" = None
    refusal: str | None = None  # why it cannot be tested
    dropped_after: int | None = None  # the images that it saw in the race
    name: str = ""  # `named` fills in these three
    run: str | None = None
    epoch: int | None = None


def named(contenders: list[Contender]) -> list[Contender]:
    """With their names, runs and epochs, in natural order. A baseline comes last."""
    paths = list(dict.fromkeys(each.path for each in contenders if not each.is_baseline))
    places = {each.path: place_of(each.path) for each in contenders}
    runs = {
        folder: name for name, folder in name_uniquely([*{places[p].parent for p in paths}]).items()
    }
    names = _names_of(paths, places, runs)
    taken = {name.casefold() for name in names.values()}

    def completed(contender: Contender) -> Contender:
        place = places[contender.path]
        if contender.is_baseline:
            name = without_suffix(readable(place.name))
            while name.casefold() in taken:
                name = f"baseline_{name}"
            return replace(contender, name=name, epoch=_epoch_of(place))
        name = f"{names[contender.path]} {label_of(contender.varied)}".rstrip(" ")
        return replace(contender, name=name, run=runs[place.parent], epoch=_epoch_of(place))

    def order(contender: Contender) -> Any:
        return contender.is_baseline, natural_key(names.get(contender.path, ""))

    return sorted(map(completed, contenders), key=order)


def with_baseline(contenders: list[Contender], baseline: Contender | None) -> list[Contender]:
    """The baseline takes no part in choosing the best, even if it lies among the others."""
    if not baseline:
        return contenders
    place = os.path.abspath(baseline.path)
    others = [each for each in contenders if each.varied or os.path.abspath(each.path) != place]
    return [*(others or contenders), baseline]


def rivals_of(contenders: list[Contender]) -> list[Contender]:
    """Those that may be chosen: not the baseline, and its copies only if there is nothing else."""
    baseline_keys = {each.key for each in contenders if each.is_baseline}
    others = [each for each in contenders if not each.is_baseline and not each.refusal]
    return [each for each in others if each.key not in baseline_keys] or others


def check_compared_names(compare: tuple[str, str] | None, contenders: list[Contender]) -> None:
    known = [name for each in contenders for name in (each.name, each.run) if name]
    for name in compare or ():
        if name not in known:
            raise InputError(
                f"compare: nothing here is called {name!r}.{did_you_mean(name, known)}"
            )


def _epoch_of(place: Path) -> int | None:
    found = _EPOCH.search(without_suffix(place.name))
    return int(found[1] or found[2]) if found else None


def _names_of(
    paths: list[Path], places: dict[Path, Path], runs: dict[Path, str]
) -> dict[Path, str]:
    """If two runs use one name, every name gets its run's in front, so that none stands out."""
    within_run = {
        path: name
        for folder in runs
        for name, path in name_uniquely([p for p in paths if places[p].parent == folder]).items()
    }
    if _are_distinct(within_run):
        return within_run
    with_run = {path: f"{runs[places[path].parent]}_{name}" for path, name in within_run.items()}
    if _are_distinct(with_run):
        return with_run
    return {path: name for name, path in name_uniquely(paths).items()}


def _are_distinct(names: dict[Path, str]) -> bool:
    return max(Counter(name.casefold() for name in names.values()).values(), default=1) == 1


def contenders_of(saved: SavedPredictions, is_baseline: bool = False) -> list[Contender]:
    return [
        Contender(path=each.path, sha256=each.digest, key=each.digest, is_baseline=is_baseline)
        for each in saved.sets.values()
    ]


def read_baseline(config: Config, dataset: Dataset) -> SavedPredictions:
    places = as_list(config.baseline)
    saved = SavedPredictions(places, dataset, config, Progress(), "baseline", grow=False)
    require_one_baseline(list(saved.sets))
    return saved


def require_one_baseline(names: list[str]) -> None:
    if len(names) > 1:
        raise InputError(f"baseline must be one model, but it gives {some_of(names)}. Choose one.")
