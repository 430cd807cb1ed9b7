"""`test --watch`: the same results, anew after each checkpoint that training writes."""

import json
import os
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppdet_eval.config.schema import KEYS, Config, as_list
from ppdet_eval.config.usage import VARIABLE_KEYS
from ppdet_eval.config.values import flattened
from ppdet_eval.data.saved import SavedPredictions
from ppdet_eval.errors import InputError, count_of
from ppdet_eval.models.discovery import Model
from ppdet_eval.output_folder import OutputFolder, ScratchFile
from ppdet_eval.pipeline.contenders import Contender, check_compared_names, named, with_baseline
from ppdet_eval.pipeline.evaluating import summary_of
from ppdet_eval.pipeline.models import (
    contenders_for,
    find_weights,
    open_predictor,
    predict_and_score,
    workspace_for,
)
from ppdet_eval.pipeline.scoreboard import Scoreboard, prediction_set
from ppdet_eval.pipeline.testing import (
    Inputs,
    claim_output,
    conclude,
    new_scoreboard,
    prediction_file_of,
    read_inputs,
)
from ppdet_eval.prediction.predictor import Predictor
from ppdet_eval.prediction.runner import LocalRunner
from ppdet_eval.progress import Progress
from ppdet_eval.results import Evaluation

POLL_SECONDS = 1.0
_LABELS = None  # stands for all the label files among the watched models

_OF_THE_MODEL = [key for key in KEYS if key.startswith("model.")]
_SHAPING_KEYS = ["weights", "classes", "vary", *VARIABLE_KEYS, *_OF_THE_MODEL]


def run_watch(config: Config, progress: Progress) -> Generator[Evaluation, None, None]:
    """Never ends. A file is read once it has stopped changing, and again if it changes later."""
    if config.find_best is not False:
        raise InputError("find_best needs every checkpoint at the start, so it cannot watch.")
    with ExitStack() as run:
        workspace = run.enter_context(workspace_for(config, "test"))
        inputs = read_inputs(config, workspace, may_wait=True)
        output = run.enter_context(claim_output(inputs, []))
        runner, class_count = LocalRunner(workspace, reuse_images=True), len(inputs.dataset.classes)
        predictor = run.enter_context(
            open_predictor(inputs.config, class_count, runner, output, progress)
        )
        watch = _Watch(inputs, predictor, output, progress)
        so_far = count_of(len(inputs.models), "checkpoint")
        progress.say(
            f"Watching {', '.join(as_list(config.weights))}, with {so_far} so far. Ctrl-C stops."
        )
        seen: dict[Model | None, object] = {_LABELS: _state_of(inputs.label_files)}
        earlier = _file_states(watch.inputs)
        while True:
            time.sleep(POLL_SECONDS)
            now = _file_states(watch.inputs)
            settled = [each for each in now if now[each] == earlier.get(each)]
            changed = [each for each in settled if now[each] != seen.get(each)]
            seen |= {each: now[each] for each in changed}
            earlier = now
            if changed:
                yield from watch.update(changed)


class _Watch:
    """The contenders and scores that a watch has gathered so far."""

    def __init__(
        self, inputs: Inputs, predictor: Predictor, output: OutputFolder, progress: Progress
    ) -> None:
        self.inputs, self._board = inputs, new_scoreboard(inputs)
        self._predictor, self._output, self._progress = predictor, output, progress
        self._is_starting = True
        self._earlier = _EarlierResults(inputs, output)
        self._by_path: dict[Path, list[Contender]] = {}  # a checkpoint that is deleted stays here

    def update(self, changed: list[Model | None]) -> Iterator[Evaluation]:
        """Yields the results after each model that had to run, and once for those that did not."""
        has_news = _LABELS in changed and self._read_labels_again()
        models = [each for each in changed if each]
        new = contenders_for(
            models, self.inputs.config, self.inputs.dataset, self._predictor.workspace
        )
        for model in models:
            self._by_path[model.path] = [each for each in new if each.path == model.path]
        has_news |= any(each.key in self._board.scored for each in new)
        self._report_refusals(new)
        everyone = self._everyone()
        if self._is_starting and len(self.inputs.models) > 1:  # later, a note says what is missing
            check_compared_names(self.inputs.config.compare, everyone)
        self._is_starting = False

        passes = self._predictor.forward_passes
        baseline_first = sorted(everyone, key=lambda each: not each.is_baseline)
        for contender in predict_and_score(baseline_first, self._predictor, self._board):
            if contender.refusal:
                self._refuse(contender)
            has_news |= not (contender.refusal or contender.is_baseline)
            if has_news and self._predictor.forward_passes > passes:
                yield from self._publish()
                has_news, passes = False, self._predictor.forward_passes
        if has_news:
            yield from self._publish()

    def _everyone(self) -> list[Contender]:
        present = [each for variants in self._by_path.values() for each in variants]
        deleted = self._earlier.contenders(present, self._board)
        return named(with_baseline([*present, *deleted], self.inputs.baseline))

    def _publish(self) -> Iterator[Evaluation]:
        known = [
            each for each in self._everyone() if each.refusal or each.key in self._board.scored
        ]
        has_baseline = not self.inputs.baseline or any(each.is_baseline for each in known)
        if has_baseline and not all(each.refusal or each.is_baseline for each in known):
            evaluation = conclude(known, self._board, self._predictor, self._output)
            self._progress.close()
            yield evaluation

    def _refuse(self, refused: Contender) -> None:
        variants = self._by_path[refused.path]
        variants[:] = [refused if each.varied == refused.varied else each for each in variants]
        self._report_refusals([refused])

    def _report_refusals(self, contenders: list[Contender]) -> None:
        for refusal in dict.fromkeys(each.refusal for each in contenders if each.refusal):
            self._progress.say(f"{refusal} It will be tried again if it changes.")

    def _read_labels_again(self) -> bool:
        try:
            inputs = read_inputs(self.inputs.config, self._predictor.workspace, may_wait=True)
        except InputError as error:
            self._progress.say(f"{error} The labels will be read again when they change.")
            return False
        if inputs.dataset.classes != self.inputs.dataset.classes:
            raise InputError("The classes have changed. Start again to go on with the new ones.")
        self.inputs, self._board = inputs, new_scoreboard(inputs)
        return True


def _file_states(inputs: Inputs) -> dict[Model | None, object]:
    states: dict[Model | None, object] = {_LABELS: _state_of(inputs.label_files)}
    for model in find_weights(inputs.config, (), must_exist=False):
        states[model] = _state_of(model.files())
    return states


def _state_of(files: Iterable[str | Path]) -> object:
    states = []
    for path in files:
        with suppress(OSError):  # trainers remove old checkpoints
            status = os.stat(path)
            states.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
    return states


class _EarlierResults:
    """The results of checkpoints that were deleted before the watch was started again.

    They stay while the images and the settings are the same. They come from the last run's
    `predictions` folder, since the store may be gone or out of date.
    """

    def __init__(self, inputs: Inputs, output: OutputFolder) -> None:
        self._kept: list[tuple[dict[str, Any], ScratchFile]] = []
        metrics = json.loads(output.read_own("metrics.json") or b"null")
        if not metrics or not _has_same_settings(metrics, inputs.config):
            return
        self._images_sha256 = metrics["dataset"]["images_sha256"]
        for result in metrics["results"]:
            is_deleted = not os.path.lexists(result["source"])
            if is_deleted and (data := output.read_own(prediction_file_of(result["name"]))):
                self._kept.append((result, output.set_aside(data)))

    def contenders(self, present: list[Contender], board: Scoreboard) -> list[Contender]:
        """Those that no file of `present` has replaced. It puts them on the scoreboard."""
        if not self._kept or summary_of(board.dataset).images_sha256 != self._images_sha256:
            return []
        keys = {_identity(each.sha256, each.varied): each.key for each in present if each.key}
        contenders = []
        for result, file in self._kept:
            path, varied = Path(result["source"]), result.get("varied", {})
            if any(each.path == path for each in present):
                continue
            identity = _identity(result["sha256"], varied)
            key = keys.get(identity, identity)  # a copy may live on, as best_model does
            if key == identity and key not in board.scored:
                places = [str(file.path)]
                saved = SavedPredictions(
                    places, board.dataset, board.config, Progress(), grow=False
                )
                predictions = prediction_set(saved, *saved.sets)
                predictions = replace(
                    predictions, route=result.get("route"), ms_per_image=result.get("ms_per_image")
                )
                board.add(key, predictions, predictions.load_detections())
            contenders.append(Contender(path=path, sha256=result["sha256"], key=key, varied=varied))
        return contenders


def _identity(sha256: str, varied: dict[str, Any]) -> str:
    return f"{sha256} {json.dumps(varied)}"


def _has_same_settings(metrics: dict[str, Any], config: Config) -> bool:
    """`settings` holds the models' own values too. Only what a user set, then or now, counts."""
    earlier = flattened(metrics["settings"])
    set_keys = {*config.set_keys, *metrics.get("set_keys", earlier)}
    return all(
        _comparable(key, earlier.get(key, KEYS[key].default))
        == _comparable(key, config.value_of(key))
        for key in _SHAPING_KEYS
        if key in set_keys and key not in config.vary
    )


def _comparable(key: str, value: Any) -> str:
    """`run`, `run/` and `./run` are one place."""
    if KEYS[key].is_text:
        value = [os.path.abspath(each) for each in as_list(value)]
    return json.dumps(value)
