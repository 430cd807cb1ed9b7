"""`score`: saved predictions to the same results as `test`, with no model."""

from pathlib import Path

from ppdet_eval.analysis.results import Evaluation
from ppdet_eval.boxes import Detections
from ppdet_eval.config.schema import Config, as_list
from ppdet_eval.data.dataset import Dataset, load_dataset, require_truth
from ppdet_eval.data.names import find_predictions
from ppdet_eval.data.predictions import Predictions, including_images_of, read_predictions
from ppdet_eval.errors import InputError, Problems
from ppdet_eval.pipeline.leaderboard import Entrant, Leaderboard, check_compared_names
from ppdet_eval.pipeline.notes import notes_on_cuts
from ppdet_eval.pipeline.outputs import Outputs
from ppdet_eval.pipeline.results_files import input_files, publish_results, usual_names
from ppdet_eval.progress import Progress

_MOST_KEPT_DETECTIONS = 5_000_000


def run_score(config: Config, progress: Progress) -> Evaluation:
    places, problems = as_list(config.predictions), Problems()
    with problems.catching():
        find_predictions(places, [])  # so that a wrong path is reported with the labels' faults
    with problems.catching():
        dataset = load_dataset(config)
        require_truth(dataset)
    problems.raise_if_any()
    sets = find_predictions(places, dataset.classes)
    check_compared_names(config, sets)
    files = [path for paths in sets.values() for path in paths]
    outputs = Outputs(config, "score", [*files, *input_files(config, dataset)])
    outputs.claim(usual_names(config))

    # All are read before any is scored: each may name background images, which count for all.
    shelf = _Shelf(sets, dataset, progress)
    dataset = including_images_of(dataset, shelf.image_names, config.dataset)
    board = Leaderboard(config, dataset, "score")
    progress.begin("Scoring", len(shelf.entrants), "set")
    for entrant in shelf.entrants:
        if entrant.digest not in board:
            predictions = shelf.fetch(entrant.digest)
            found = predictions.on(dataset)
            board.add(
                entrant.digest, found, [*predictions.notes(dataset), *notes_on_cuts(found, dataset)]
            )
        progress.advance()

    def recall(digest: str) -> Detections:
        return shelf.fetch(digest).on(dataset)

    evaluation, matches = board.conclude(shelf.entrants, {}, recall)
    with outputs:
        publish_results(evaluation, matches, dataset, config, outputs, recall, {})
    return evaluation


class _Shelf:
    """Reads and checks every set. Those that do not fit in memory are read again when needed."""

    def __init__(self, sets: dict[str, list[Path]], dataset: Dataset, progress: Progress) -> None:
        self.entrants: list[Entrant] = []
        self.image_names: set[str] = set()
        self._dataset = dataset
        self._sets: dict[str, Predictions | list[Path]] = {}
        problems, room = Problems(), _MOST_KEPT_DETECTIONS
        progress.begin("Reading predictions", len(sets), "set")
        for name, paths in sets.items():
            with problems.catching():
                predictions = read_predictions(paths, dataset)
                is_named = predictions.names_its_classes(dataset)
                self.entrants.append(
                    Entrant(name, predictions.source, predictions.digest, None, is_named)
                )
                self.image_names.update(predictions.names)
                self._sets[predictions.digest] = predictions if room > 0 else paths
                room -= len(predictions.detections)
            progress.advance()
        problems.raise_if_any()

    def fetch(self, digest: str) -> Predictions:
        kept = self._sets[digest]
        predictions = (
            kept if isinstance(kept, Predictions) else read_predictions(kept, self._dataset)
        )
        if predictions.digest != digest:
            raise InputError(f"{predictions.source}: it changed during the run. Run again.")
        return predictions
