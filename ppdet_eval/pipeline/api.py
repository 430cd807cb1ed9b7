"""The commands as functions.

Each takes a YAML file, keywords, or both. A section is a dict: `metric={"protocol": "coco"}`.
Bad input raises `InputError`. Nothing is printed, except that a notebook shows progress. Pass a
`Progress` to hear how it goes anywhere else.
"""

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

from ppdet_eval.analysis.inventory import Inventory
from ppdet_eval.config import load_config
from ppdet_eval.errors import InputError
from ppdet_eval.files import AnyPath
from ppdet_eval.progress import Progress, default_progress
from ppdet_eval.report.notebook import NotebookEvaluation, NotebookInference
from ppdet_eval.results import Evaluation, Inference

# Each command is imported when it is called, so that `score` and `check` load no model's libraries.


def test(
    config: AnyPath | None = None, progress: Progress | None = None, **settings: Any
) -> Evaluation:
    """Run each model of `weights` on the data set, score them, and compare them.

    Besides paths, `weights` may hold a `paddle.nn.Layer`, a callable or a `ModelSource`.
    """
    from ppdet_eval.pipeline.testing import run_test

    settings, in_hand = _without_objects(settings)
    with closing(progress or default_progress()) as shown:
        return NotebookEvaluation.of(run_test(load_config(config, settings), shown, in_hand))


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would run it where it is imported


def watch(
    config: AnyPath | None = None, progress: Progress | None = None, **settings: Any
) -> Iterator[Evaluation]:
    """`test`, without end: yields the results anew after each checkpoint that training writes."""
    from ppdet_eval.pipeline.watching import run_watch

    return _for_notebooks(run_watch(load_config(config, settings), progress or default_progress()))


def score(
    config: AnyPath | None = None, progress: Progress | None = None, **settings: Any
) -> Evaluation:
    """Score and compare the saved `predictions`."""
    from ppdet_eval.pipeline.scoring import run_score

    with closing(progress or default_progress()) as shown:
        return NotebookEvaluation.of(run_score(load_config(config, settings), shown))


def infer(
    config: AnyPath | None = None, progress: Progress | None = None, **settings: Any
) -> Inference:
    """Run one model on `dataset.images`, and draw what it finds. `weights` is as for `test`."""
    from ppdet_eval.pipeline.inferring import run_infer

    settings, in_hand = _without_objects(settings)
    with closing(progress or default_progress()) as shown:
        return NotebookInference.of(run_infer(load_config(config, settings), shown, in_hand))


def check(config: AnyPath | None = None, **settings: Any) -> Inventory:
    """Say what the data set holds, and what is wrong with it."""
    from ppdet_eval.pipeline.checking import run_check

    return run_check(load_config(config, settings))


def _for_notebooks(evaluations: Generator[Evaluation, None, None]) -> Iterator[Evaluation]:
    with closing(evaluations):  # closing this iterator must end the watch and its processes
        yield from map(NotebookEvaluation.of, evaluations)


def _without_objects(settings: dict[str, Any]) -> tuple[dict[str, Any], list[object]]:
    """Takes the models in hand out of `weights`, since a config holds only plain values."""
    model = settings.get("model")
    factory = model.get("factory") if isinstance(model, Mapping) else settings.get("model.factory")
    if callable(model):
        raise InputError("model is a section of settings. Pass a model in hand as weights=model.")
    if callable(factory):
        name = f"{factory.__module__}:{getattr(factory, '__name__', 'NAME')}"
        raise InputError(f"model.factory takes the name of a class as text, such as {name!r}.")
    weights = settings.get("weights")
    given = list(weights) if isinstance(weights, list | tuple) else [weights]
    in_hand = [each for each in given if not isinstance(each, str | os.PathLike | None)]
    if not in_hand:
        return settings, []
    paths = [each for each in given if isinstance(each, str | os.PathLike)]
    return settings | {"weights": paths or None}, in_hand
