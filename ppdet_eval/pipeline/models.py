"""The models of a run: finding them, predicting with them, and reporting how they ran."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from ppdet_eval.analysis.advice import Advice, advise_on_settings
from ppdet_eval.analysis.inventory import small_objects_note
from ppdet_eval.analysis.race import race
from ppdet_eval.arrays import Ints
from ppdet_eval.boxes import Detections
from ppdet_eval.config.schema import Config, as_list
from ppdet_eval.config.usage import variants_of
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.data.saved import HIGH_SCORE_THRESHOLD
from ppdet_eval.detectors.base import ModelSource
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import CheckpointError, EvalError, InputError
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.models.discovery import Model, find_models, models_in_hand, require_honoured
from ppdet_eval.models.routes import choose_route
from ppdet_eval.output_folder import PRIVATE_FOLDER, OutputFolder, output_path
from ppdet_eval.pipeline.contenders import Contender, require_one_baseline, rivals_of
from ppdet_eval.pipeline.evaluating import ModelFacts
from ppdet_eval.pipeline.ranking import Ranking
from ppdet_eval.pipeline.scoreboard import PredictionSet, Scoreboard
from ppdet_eval.prediction.predictor import Predictions, Predictor
from ppdet_eval.prediction.runner import LocalRunner, Runner, TaskSettings
from ppdet_eval.prediction.store import Store
from ppdet_eval.progress import Progress

_HASHING_THREADS = 4


def find_weights(config: Config, in_hand: Sequence[object], must_exist: bool = True) -> list[Model]:
    """The models of `weights`, with the objects that were passed to the API in its place."""
    places = as_list(config.weights)
    on_disk = find_models(places, must_exist=must_exist) if places or not in_hand else []
    models = [*on_disk, *models_in_hand(in_hand)]
    require_honoured(config, models)
    return models


def with_classes_of(models: list[Model], config: Config) -> Config:
    """Unless the user has named the classes, the first model that knows its own does."""
    faults = []
    for model in models if not config.classes else ():
        try:
            if classes := model.read_classes():
                return config.with_values({"classes": classes})
        except InputError as error:  # a sweep goes on if another model knows them
            faults.append(error)
    if faults:
        raise faults[0]
    return config


def contenders_for(
    models: list[Model], config: Config, dataset: Dataset, workspace: Workspace
) -> list[Contender]:
    """One for each model and variant. One that cannot run has a `refusal`."""
    with ThreadPoolExecutor(_HASHING_THREADS) as threads:
        digests = [threads.submit(model.read_digest) for model in models]
    contenders = []
    for model, digest in zip(models, digests, strict=True):
        for varied, variant in variants_of(config):
            contender = Contender(path=model.path, varied=varied, model=model)
            try:
                source = _source_of(model, digest.result(), variant, dataset, workspace)
            except InputError as error:
                contenders.append(replace(contender, refusal=str(error)))
            else:
                contenders.append(
                    replace(contender, source=source, sha256=source.digest, key=source.fingerprint)
                )
    return contenders


def _source_of(
    model: Model, digest: str, config: Config, dataset: Dataset, workspace: Workspace
) -> ModelSource:
    first_image = dataset.images[dataset.names[0]]
    return choose_route(model, digest, config, dataset.classes, first_image, workspace)


def model_baseline(
    models: list[Model], config: Config, dataset: Dataset, workspace: Workspace
) -> Contender:
    """The released model runs as it was released, so `vary` does not reach it."""
    require_one_baseline([str(model.path) for model in models])
    (baseline,) = contenders_for(models, config.with_values({"vary": {}}), dataset, workspace)
    if baseline.refusal:
        raise InputError(f"baseline: {baseline.refusal}")
    return replace(baseline, is_baseline=True)


def workspace_for(config: Config, command: str) -> Workspace:
    cache_dir = (output_path(config, command) / PRIVATE_FOLDER / "cache").absolute()
    return Workspace(cache_dir, config.engine, config.threads, config.reader.batch_size)


@contextmanager
def open_predictor(
    config: Config, class_count: int, local: LocalRunner, output: OutputFolder, progress: Progress
) -> Iterator[Predictor]:
    """`local` does the work unless the config names a cluster."""
    runner: Runner = local
    if config.cluster:
        from ppdet_eval.prediction.cluster import ClusterRunner

        runner = ClusterRunner(config, local.workspace.cache_dir, progress)
    for_this_run = Store(output.scratch / "store", output.scratch)
    store = Store(output.private / "store", output.scratch) if config.store else for_this_run
    settings = TaskSettings(class_count, config.reader.workers)
    with closing(runner):
        predictor = Predictor(settings, runner, store, for_this_run, local.workspace, progress)
        try:
            yield predictor
        finally:
            with suppress(EvalError):  # whatever ended the run is the error to report
                predictor.save()


def _images_of(dataset: Dataset, indices: Iterable[int] | None = None) -> list[ImageInfo]:
    names = dataset.names if indices is None else [dataset.names[index] for index in indices]
    return [dataset.images[name] for name in names]


def predict_and_score(
    contenders: list[Contender], predictor: Predictor, board: Scoreboard
) -> Iterator[Contender]:
    """Yields each model that was still to be scored, once it is, or else with its `refusal`."""
    waiting: dict[int, list[Contender]] = defaultdict(list)
    for each in contenders:
        if each.source and each.key not in board.scored and each.dropped_after is None:
            waiting[id(each.source)].append(each)
    sources = [source for same in waiting.values() if (source := same[0].source)]
    images = _images_of(board.dataset)
    for source, answer in predictor.predict(sources, images):
        for contender in waiting[id(source)]:
            if isinstance(answer, CheckpointError):
                if contender.is_baseline:  # nothing could be held against it
                    raise InputError(f"baseline: {answer}")
                yield replace(contender, refusal=str(answer), source=None)
                continue
            if contender.key not in board.scored:
                predictions = _prediction_set(source, answer, predictor, images)
                board.add(contender.key, predictions, answer.detections)
            yield contender


def drop_losers(
    contenders: list[Contender], predictor: Predictor, board: Scoreboard
) -> list[Contender]:
    """The same contenders after the race. It keeps what `compare` and the baseline need."""
    config, dataset = board.config, board.dataset
    compared = config.compare or ()
    sources = {each.key: each.source for each in contenders if each.source}
    needed = {each.key for each in contenders if each.is_baseline or each.name in compared}

    def match_on(keys: list[str], images: Ints) -> Iterator[tuple[str, Matches]]:
        for source, answer in predictor.predict(
            map(sources.__getitem__, keys), _images_of(dataset, images)
        ):
            if isinstance(answer, Predictions):
                yield source.fingerprint, board.match(answer.detections, images)

    races: dict[str | None, dict[str, None]] = defaultdict(dict)  # a compared run has its own
    for each in rivals_of(contenders):
        if each.source:
            races[each.run if each.run in compared else None][each.key] = None
    tolerance = 0.0 if config.find_best is True else float(config.find_best)
    dropped: dict[str, int] = {}
    for keys in races.values():
        losers = race(
            list(keys), dataset.truth, board.image_groups, match_on, config.metric.seed, tolerance
        )
        needed |= keys.keys() - losers.keys()
        dropped |= losers
    return [
        each if each.key in needed else replace(each, dropped_after=dropped.get(each.key))
        for each in contenders
    ]


def _prediction_set(
    source: ModelSource, predictions: Predictions, predictor: Predictor, images: list[ImageInfo]
) -> PredictionSet:
    return PredictionSet(
        load_detections=lambda: predictor.load(source, images).detections,
        model_notes=predictions.notes,
        engine_names=predictions.engine_names,
        route=predictions.route,
        ms_per_image=predictions.ms_per_image,
        capped_images=predictions.capped_images,
    )


def model_facts(
    contenders: list[Contender], ranking: Ranking, board: Scoreboard, predictor: Predictor
) -> ModelFacts:
    advice = _advice(ranking, board, predictor)  # first, since its passes are reported
    ran = [scored.predictions for scored in board.scored.values()]
    model_notes = [note for each in ran for note in each.model_notes]
    engines = dict.fromkeys(name for each in ran for name in each.engine_names)
    settings = [each.source.settings() for each in contenders if each.source] or [{}]
    return ModelFacts(
        refused={each.name: each.refusal for each in contenders if each.refusal},
        advice=advice,
        notes=[*model_notes, *_notes_on(ranking.best, board)],
        forward_passes=predictor.forward_passes,
        advice_passes=predictor.trial_passes,
        software={"engine": ", ".join(engines), **predictor.runtime.versions},
        settings={
            key: value
            for key, value in settings[0].items()
            if all(key in each and each[key] == value for each in settings)
        },
    )


def _advice(ranking: Ranking, board: Scoreboard, predictor: Predictor) -> list[Advice]:
    best = ranking.best
    model, source, dataset = best.model, best.source, board.dataset
    if not (model and source):
        return []

    def predict(settings: dict[str, Any], images: Ints) -> Detections | None:
        try:
            config = board.config.with_values(best.varied | settings)
            other = _source_of(model, source.digest, config, dataset, predictor.workspace)
        except InputError:
            return None
        return predictor.try_out(other, _images_of(dataset, images))

    return advise_on_settings(ranking.best_matches, dataset, source.alternatives(), predict)


def _notes_on(best: Contender, board: Scoreboard) -> Iterator[str]:
    if not best.source:
        return
    for key in ("nms.conf_threshold", "nms.score_threshold"):
        if (cut := best.source.settings().get(key, 0)) >= HIGH_SCORE_THRESHOLD:
            yield f"Recall is capped by {key}={cut:g}. An mAP is usually taken at 0.01."
    input_hw = best.source.preprocessing.input_hw
    if input_hw and (note := small_objects_note(board.dataset, input_hw)):
        yield note
