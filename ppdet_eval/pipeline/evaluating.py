"""From a full scoreboard to one frozen `Evaluation`, and to the files that are written of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

import msgspec

from ppdet_eval.analysis.advice import Advice, advise_on_predictions
from ppdet_eval.analysis.diagnosis import ResultDetails, diagnose
from ppdet_eval.analysis.inventory import label_notes
from ppdet_eval.analysis.thresholds import ClassThreshold, find_thresholds
from ppdet_eval.config.schema import Config, as_list, nested
from ppdet_eval.config.usage import OF_THE_MODEL, keys_used_by
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.data.export import coco_files, infer_json, text_files
from ppdet_eval.files import digest_of
from ppdet_eval.metrics.matching import Matches
from ppdet_eval.metrics.protocols import Protocol
from ppdet_eval.output_folder import OutputFolder, ScratchFile
from ppdet_eval.pipeline.contenders import Contender
from ppdet_eval.pipeline.ranking import Ranking, judge_gate, verdict
from ppdet_eval.pipeline.scoreboard import Scoreboard
from ppdet_eval.report.csv_files import as_csv, csv_files, ranked_detections
from ppdet_eval.report.style import notes_on_fonts
from ppdet_eval.results import DatasetSummary, Evaluation, Findings, as_json, baseline_of
from ppdet_eval.version import __version__

_THRESHOLD_WITHOUT_HITS = 0.5


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    """The refusals, advice, passes and settings that running models adds to an evaluation."""

    refused: Mapping[str, str] = field(default_factory=dict)
    advice: Sequence[Advice] = ()
    notes: Sequence[str] = ()
    forward_passes: int = 0
    advice_passes: int = 0
    software: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # that all models ran with


def evaluate(ranking: Ranking, board: Scoreboard, facts: ModelFacts) -> Findings:
    config, dataset = board.config, board.dataset
    best = next(each for each in ranking.results if each.name == ranking.best.name)
    matches, predictions = ranking.best_matches, board.scored[ranking.best.key].predictions
    advice, class_order = advise_on_predictions(
        matches,
        predictions.load_as_written() if predictions.load_as_written else matches.detections,
        dataset,
        predictions.names_its_classes,
        is_saved=predictions.load_as_written is not None,
    )
    candidate = diagnosis = None
    if config.report or ranking.reference:
        candidate = _details(ranking.candidate, ranking, board)
    reference = _details(ranking.reference, ranking, board) if ranking.reference else None
    notes = [
        *_notes_on_run(config, dataset, board.protocol),
        *board.notes,
        *facts.notes,
        *best.notes,
        *_notes_on_comparing(ranking, config.compare),
    ]
    if config.report and candidate:
        diagnosis = diagnose(candidate, dataset)
        notes += notes_on_fonts([*dataset.classes, *(each.name for each in ranking.results)])

    evaluation = Evaluation(
        command=board.command,
        protocol=board.protocol.name,
        iou=board.protocol.iou_label,
        best=best.name,
        verdict=verdict(ranking.results, best, len(dataset.names)),
        gate=judge_gate(config.gate, ranking.results, best),
        notes=list(dict.fromkeys(notes)),
        advice=[*advice, *facts.advice],
        refused=dict(facts.refused),
        results=ranking.results,
        comparison=ranking.comparison,
        better_class_order=None if facts.advice else class_order,  # a setting is the cause
        thresholds=_thresholds(matches, board),
        candidate=ranking.candidate.name,
        diagnosis=diagnosis,
        dataset=summary_of(dataset),
        resamples=board.resamples,
        forward_passes=facts.forward_passes,
        advice_passes=facts.advice_passes,
        software={"ppdet_eval": __version__, **facts.software},
        settings=_settings(board, facts.settings),
        set_keys=[key for key in keys_used_by(board.command) if key in config.set_keys],
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
    )
    return Findings(evaluation, dataset, candidate, reference)


def summary_of(dataset: Dataset) -> DatasetSummary:
    image_digests = [image.digest.encode() for image in dataset.images.values()]
    return DatasetSummary(
        images=len(dataset.names),
        boxes=len(dataset.truth),
        labels_sha256=dataset.labels_digest,
        images_sha256=digest_of(*image_digests) if any(image_digests) else None,
    )


def _notes_on_comparing(ranking: Ranking, compare: tuple[str, str] | None) -> Iterator[str]:
    """What the best is held against must be as sound as the best, so its notes count too."""
    if compare and not ranking.comparison:
        yield f"Nothing is compared, since {' or '.join(compare)} has no result."
    notes = {each.name: each.notes for each in ranking.results}
    compared = baseline_of(ranking.results), ranking.candidate, ranking.reference
    for name in dict.fromkeys(each.name for each in compared if each):
        yield from (
            f"{name}: {note}" for note in notes[name] if note not in notes[ranking.best.name]
        )


def _details(contender: Contender, ranking: Ranking, board: Scoreboard) -> ResultDetails:
    threshold = board.score_threshold
    if threshold is None:
        overall = board.scored[contender.key].scores.overall
        best_f1 = overall.best_f1.threshold if overall and overall.best_f1 else None
        threshold = _THRESHOLD_WITHOUT_HITS if best_f1 is None else best_f1
    is_best = contender.key == ranking.best.key
    matches = ranking.best_matches if is_best else board.matches_of(contender.key)
    return ResultDetails(contender.name, matches, threshold)


def _thresholds(matches: Matches, board: Scoreboard) -> list[ClassThreshold] | None:
    metric = board.config.metric
    if metric.min_recall is None and metric.min_precision is None:
        return None
    return find_thresholds(
        matches, board.dataset, board.image_groups, metric.min_recall, metric.min_precision
    )


def _settings(board: Scoreboard, of_the_models: Mapping[str, Any]) -> dict[str, Any]:
    """Only what the command used. A default that a model has replaced with its own is left out."""
    config, used = board.config, {}
    for key in keys_used_by(board.command):
        if key in of_the_models:
            used[key] = of_the_models[key]
        elif key in config.set_keys or key not in OF_THE_MODEL:
            used[key] = config.value_of(key)
    return msgspec.to_builtins(nested(used))


def _notes_on_run(config: Config, dataset: Dataset, protocol: Protocol) -> Iterator[str]:
    yield from as_list(config.note)
    yield from label_notes(dataset, protocol)
    truth = dataset.truth
    if "coco" in as_list(config.export) and truth.difficult.any() and not truth.crowd.any():
        yield "The COCO export marks difficult boxes as iscrowd, whose overlap rule differs."


def usual_names(config: Config) -> list[str]:
    """Enough of the files to come to find a clash before the work, not after."""
    return ["metrics.json", "tables/checkpoints.csv", *(["report.html"] if config.report else [])]


def write_results(
    findings: Findings,
    board: Scoreboard,
    ranking: Ranking,
    output: OutputFolder,
    prediction_files: Mapping[str, ScratchFile] | None = None,
) -> Evaluation:
    """Returns the evaluation as `metrics.json` has it, with the list of files."""
    files: dict[str, bytes | ScratchFile] = {**_exports(board, ranking), **(prediction_files or {})}
    files |= _under("tables", csv_files(findings))
    if board.config.report:
        from ppdet_eval.report.page import report_files  # Matplotlib takes half a second

        files |= report_files(findings)
    if thresholds := findings.evaluation.thresholds:
        found = {each.name: each.threshold for each in thresholds if each.threshold is not None}
        # A class that was never found gets a threshold that none of its false alarms reaches.
        above_all = float(ranking.best_matches.detections.score.max(initial=0) // 1 + 1)
        by_class = dict.fromkeys(board.dataset.classes, above_all) | found
        files["thresholds.json"] = as_json(by_class)
    evaluation = msgspec.structs.replace(
        findings.evaluation, output_dir=str(output.path), files=sorted([*files, "metrics.json"])
    )
    output.publish({**files, "metrics.json": as_json(evaluation)})
    return evaluation


def _exports(board: Scoreboard, ranking: Ranking) -> dict[str, bytes]:
    files, dataset = {}, board.dataset
    load_detections = board.scored[ranking.best.key].predictions.load_detections
    for export in as_list(board.config.export):
        if export == "ranked":
            files["tables/ranked.csv"] = as_csv(ranked_detections(ranking.best_matches, dataset))
        elif export == "infer":
            files["infer.json"] = infer_json(dataset.names, load_detections())
        else:
            render = coco_files if export == "coco" else text_files
            files |= _under(export, render(dataset, load_detections()))
    return files


def _under(folder: str, files: dict[str, bytes]) -> dict[str, bytes]:
    return {f"{folder}/{name}": data for name, data in files.items()}
