"""Each command: run its job, and show the outcome."""

import argparse
from contextlib import closing

from ppdet_eval.cli import console
from ppdet_eval.cli.arguments import overrides_of
from ppdet_eval.cli.console import ProgressBar
from ppdet_eval.config import Config, load_config
from ppdet_eval.config.usage import is_used
from ppdet_eval.errors import GateFailed, ManyProblems
from ppdet_eval.results import Evaluation


def run_command(arguments: argparse.Namespace) -> None:
    overrides = overrides_of(arguments)
    config = load_config(arguments.config, overrides)
    # One file may serve every command, but an override that does nothing is a misunderstanding.
    if unused := [key for key in overrides if not is_used(key, arguments.command)]:
        console.say(f"Note: {arguments.command} does not use {', '.join(unused)}.", "yellow")
    commands = {
        "test": _watch if arguments.watch else _test,
        "score": _score,
        "infer": _infer,
        "check": _check,
    }
    with closing(ProgressBar()) as progress:
        commands[arguments.command](config, progress, arguments.json)


def _test(config: Config, progress: ProgressBar, wants_json: bool) -> None:
    from ppdet_eval.pipeline.testing import run_test

    _finish(run_test(config, progress), progress, wants_json)


def _watch(config: Config, progress: ProgressBar, wants_json: bool) -> None:
    from ppdet_eval.pipeline.watching import run_watch

    with closing(run_watch(config, progress)) as evaluations:
        for evaluation in evaluations:
            console.show_evaluation(evaluation, wants_json, indent=None)


def _score(config: Config, progress: ProgressBar, wants_json: bool) -> None:
    from ppdet_eval.pipeline.scoring import run_score

    _finish(run_score(config, progress), progress, wants_json)


def _infer(config: Config, progress: ProgressBar, wants_json: bool) -> None:
    from ppdet_eval.pipeline.inferring import run_infer

    inference = run_infer(config, progress)
    progress.close()
    console.show_inference(inference, wants_json)


def _check(config: Config, _: ProgressBar, wants_json: bool) -> None:
    from ppdet_eval.pipeline.checking import run_check

    inventory = run_check(config)
    console.show_inventory(inventory, wants_json)
    if inventory.problems:
        raise ManyProblems(inventory.problems)


def _finish(evaluation: Evaluation, progress: ProgressBar, wants_json: bool) -> None:
    progress.close()
    console.show_evaluation(evaluation, wants_json)
    if evaluation.refused:
        raise ManyProblems(evaluation.refused.values())
    if evaluation.gate and not evaluation.gate.passed:
        raise GateFailed
