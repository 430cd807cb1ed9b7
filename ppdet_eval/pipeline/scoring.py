"""`score`: saved predictions to the same results as `test`, with no model."""

from pathlib import Path

from ppdet_eval.analysis.uncertainty import find_copies
from ppdet_eval.config.schema import Config, as_list
from ppdet_eval.data.dataset import Dataset, load_dataset, require_truth
from ppdet_eval.data.saved import SavedPredictions, require_predictions
from ppdet_eval.errors import InputError, Problems
from ppdet_eval.output_folder import OutputFolder
from ppdet_eval.pipeline.contenders import (
    check_compared_names,
    contenders_of,
    named,
    read_baseline,
    with_baseline,
)
from ppdet_eval.pipeline.evaluating import ModelFacts, evaluate, usual_names, write_results
from ppdet_eval.pipeline.ranking import rank
from ppdet_eval.pipeline.scoreboard import Scoreboard, score_saved
from ppdet_eval.progress import Progress
from ppdet_eval.results import Evaluation


def run_score(config: Config, progress: Progress) -> Evaluation:
    # All sets are read before any is scored: each may name background images, which count for all.
    saved = SavedPredictions(as_list(config.predictions), _read_labels(config), config, progress)
    dataset, collections, contenders = saved.dataset, [saved], contenders_of(saved)
    if config.baseline:
        _refuse_a_model_as_baseline(config.baseline)
        baseline = read_baseline(config, dataset)
        collections.append(baseline)
        contenders = with_baseline(contenders, *contenders_of(baseline, is_baseline=True))
    contenders = named(contenders)
    check_compared_names(config.compare, contenders)
    inputs: list[str | Path] = [
        *dataset.input_files,
        *(path for each in collections for path in each.files),
    ]
    output = OutputFolder(config, "score", inputs)
    output.claim(usual_names(config))

    image_groups = find_copies(dataset, map(saved.load_detections, saved.sets))
    board = Scoreboard(config, dataset, image_groups, "score")
    for collection in collections:
        score_saved(collection, board, progress)
    ranking = rank(contenders, board)
    findings = evaluate(ranking, board, ModelFacts())
    with output:
        return write_results(findings, board, ranking, output)


def _read_labels(config: Config) -> Dataset:
    """A wrong path to the predictions is reported together with the labels' faults."""
    problems = Problems()
    with problems.catching():
        require_predictions(as_list(config.predictions))
    with problems.catching():
        dataset = load_dataset(config)
        require_truth(dataset)
    problems.raise_if_any()
    return dataset


def _refuse_a_model_as_baseline(place: str) -> None:
    from ppdet_eval.models.discovery import models_among

    if models_among(place):
        raise InputError(
            f"baseline: {place} is a model, and score runs no model. Give its saved predictions, "
            "or use test."
        )
