"""`test`: models to predictions, to scores, to a comparison."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ppdet_eval.analysis.uncertainty import find_copies
from ppdet_eval.config.schema import Config, as_list
from ppdet_eval.data.dataset import Dataset, load_dataset, require_truth
from ppdet_eval.data.export import infer_json
from ppdet_eval.data.saved import SavedPredictions
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import ManyProblems, Problems
from ppdet_eval.models.discovery import Model, models_among
from ppdet_eval.output_folder import OutputFolder, ScratchFile, output_path
from ppdet_eval.paths import files_under
from ppdet_eval.pipeline.contenders import (
    Contender,
    check_compared_names,
    contenders_of,
    named,
    read_baseline,
    with_baseline,
)
from ppdet_eval.pipeline.evaluating import evaluate, usual_names, write_results
from ppdet_eval.pipeline.models import (
    contenders_for,
    drop_losers,
    find_weights,
    model_baseline,
    model_facts,
    open_predictor,
    predict_and_score,
    with_classes_of,
    workspace_for,
)
from ppdet_eval.pipeline.ranking import rank
from ppdet_eval.pipeline.scoreboard import Scoreboard, score_saved
from ppdet_eval.prediction.predictor import Predictor
from ppdet_eval.prediction.runner import LocalRunner
from ppdet_eval.progress import Progress
from ppdet_eval.results import Evaluation


@dataclass(frozen=True)
class Inputs:
    """The data set, the models and the baseline of `test`, checked before any model runs."""

    config: Config  # with the models' own classes, if it named none
    dataset: Dataset
    models: list[Model]
    baseline: Contender | None
    saved_baseline: SavedPredictions | None

    @property
    def files(self) -> list[str | Path]:
        models = [*self.models, *([self.baseline.model] if self.baseline else [])]
        saved = self.saved_baseline.files if self.saved_baseline else []
        of_models = [path for model in models if model for path in model.files()]
        return [*self.dataset.input_files, *of_models, *saved]

    @property
    def label_files(self) -> list[Path]:
        """The files that decide the data set, as they are on the disk now. Images are left out."""
        images = {image.path for image in self.dataset.images.values()}
        output = os.path.abspath(output_path(self.config, "test")) + os.sep
        in_folder = files_under(as_list(self.config.dataset.annotations))
        files = {str(path) for path in in_folder if not os.path.abspath(path).startswith(output)}
        files |= {str(path) for path in self.dataset.input_files if not os.path.isdir(path)}
        return sorted(map(Path, files - images))


def run_test(config: Config, progress: Progress, in_hand: Sequence[object] = ()) -> Evaluation:
    with workspace_for(config, "test") as workspace:
        inputs = read_inputs(config, workspace, in_hand)
        config, dataset = inputs.config, inputs.dataset
        contenders = contenders_for(inputs.models, config, dataset, workspace)
        contenders = named(with_baseline(contenders, inputs.baseline))
        check_compared_names(config.compare, contenders)
        require_a_contender(contenders)
        board = new_scoreboard(inputs)
        output = claim_output(inputs, contenders)

        runner = LocalRunner(workspace, reuse_images=len(contenders) > 1)
        with (
            output,
            open_predictor(config, len(dataset.classes), runner, output, progress) as predictor,
        ):
            if config.find_best is not False:
                contenders = drop_losers(contenders, predictor, board)
            finished = {each.name: each for each in predict_and_score(contenders, predictor, board)}
            contenders = [finished.get(each.name, each) for each in contenders]
            return conclude(contenders, board, predictor, output)


def read_inputs(
    config: Config, workspace: Workspace, in_hand: Sequence[object] = (), may_wait: bool = False
) -> Inputs:
    """With `may_wait`, there need be no checkpoint yet."""
    problems, models = Problems(), []
    with problems.catching():
        models = find_weights(config, in_hand, must_exist=not may_wait)
    config = with_classes_of(models, config)
    with problems.catching():
        dataset = load_dataset(config, needs_images=True)
        require_truth(dataset)
    problems.raise_if_any()
    if not config.baseline:
        return Inputs(config, dataset, models, None, None)
    if released := models_among(config.baseline):
        baseline = model_baseline(released, config, dataset, workspace)
        return Inputs(config, dataset, models, baseline, None)
    saved = read_baseline(config, dataset)
    return Inputs(config, dataset, models, contenders_of(saved, is_baseline=True)[0], saved)


def conclude(
    contenders: list[Contender], board: Scoreboard, predictor: Predictor, output: OutputFolder
) -> Evaluation:
    """Compares, diagnoses and writes. Each contender has been scored, dropped or refused."""
    require_a_contender(contenders)
    tested = [each for each in contenders if not each.refusal]
    ranking = rank(tested, board)
    findings = evaluate(ranking, board, model_facts(contenders, ranking, board, predictor))
    prediction_files = {
        prediction_file_of(each.name): _prediction_file(each, board, output)
        for each in tested
        if each.key in board.scored and not each.is_baseline
    }
    prediction_files["infer.json"] = _prediction_file(ranking.best, board, output)
    return write_results(findings, board, ranking, output, prediction_files)


def require_a_contender(contenders: list[Contender]) -> None:
    if all(each.refusal or each.is_baseline or each.dropped_after for each in contenders):
        raise ManyProblems(each.refusal for each in contenders if each.refusal)


def new_scoreboard(inputs: Inputs) -> Scoreboard:
    board = Scoreboard(inputs.config, inputs.dataset, find_copies(inputs.dataset), "test")
    if inputs.saved_baseline:
        score_saved(inputs.saved_baseline, board, Progress())
    return board


def claim_output(inputs: Inputs, contenders: list[Contender]) -> OutputFolder:
    output = OutputFolder(inputs.config, "test", inputs.files)
    predictions = [prediction_file_of(each.name) for each in contenders if not each.is_baseline]
    output.claim(["infer.json", *usual_names(inputs.config), *predictions])
    return output


def prediction_file_of(name: str) -> str:
    return f"predictions/{name}.json"


def _prediction_file(contender: Contender, board: Scoreboard, output: OutputFolder) -> ScratchFile:
    load_detections = board.scored[contender.key].predictions.load_detections
    names = board.dataset.names
    key = f"{contender.key}/{board.images_digest}"
    return output.set_aside_once(key, lambda: infer_json(names, load_detections()))
