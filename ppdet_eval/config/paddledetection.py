"""PaddleDetection's configs: reading one, and the settings of ours that it implies."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from ppdet_eval.config.schema import KEYS
from ppdet_eval.config.values import Settings, flattened
from ppdet_eval.config.yaml_files import ConfigFile, Tagged, parse_document, read_with_bases
from ppdet_eval.errors import InputError, did_you_mean, some_of

T = TypeVar("T")
Document = dict[str, Any]  # a config with its bases and options merged in, nested as in the file

_TELLTALE_KEYS = {"architecture", "slim", "EvalDataset", "TrainDataset", "EvalReader"}
# Keys that their -o often sets, though the file may lack them.
_USUAL_OPTIONS = {
    *("metric", "map_type", "num_classes", "eval_size", "norm_type"),
    *("use_gpu", "use_xpu", "use_npu", "use_mlu", "worker_num"),
}
MASKS_ALONE = "masks alone"
# Each task, by the words that give it away in the name of an architecture, a metric or a data set.
_OTHER_TASKS = {
    "keypoints": ("Keypoint", "KeyPoint", "Pose3D", "HRNet", "METRO", "PETR"),
    "tracking": ("MOT", "KITTI", "JDE", "DeepSORT", "ByteTrack", "CenterTrack"),
    "rotated boxes": ("RBOX", "S2ANet"),
    "lanes": ("CULane", "CLRNet"),
    MASKS_ALONE: ("SOLOv2",),
}
_LABEL_KEYS = ("dataset.annotations", "dataset.list")
_PASCAL_CLASSES = [
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
]


class _EvalDataset(msgspec.Struct):
    name: str = ""
    dataset_dir: str | int | None = None
    image_dir: str | int | None = None  # a folder such as 2024 is a number to YAML
    anno_path: str | None = None
    label_list: str | None = None
    sample_num: int = -1
    allow_empty: bool = False

    def path_of(self, inner: str | int | None) -> str:
        parts = (str(part) for part in (self.dataset_dir, inner) if part is not None)
        return os.path.join("", *parts) or "."


class _Evaluation(msgspec.Struct):
    architecture: str = ""
    metric: str = ""
    map_type: Literal["11point", "integral"] = "11point"
    weights: str | None = None
    dataset: _EvalDataset | None = msgspec.field(name="EvalDataset", default=None)


def task_of(name: str) -> str | None:
    """What an architecture, a metric or a data set is for, unless that is upright boxes."""
    tasks = (task for task, words in _OTHER_TASKS.items() if any(word in name for word in words))
    return next(tasks, None)


def is_their_config(path: Path) -> bool:
    def has_telltale_key(file: ConfigFile) -> bool:
        return bool(_TELLTALE_KEYS & file.values.keys()) or any(map(has_telltale_key, file.bases))

    return has_telltale_key(read_with_bases(path, parse_document))


def read_document(path: str, options: Settings) -> Document:
    """`options` are changes by dotted key, as their `-o` takes them."""
    document = _merged_file(read_with_bases(Path(path), parse_document))
    for key, value in options.items():
        for name in reversed(key.split(".")):
            value = {name: value}
        document = _merged(document, value)
    return document


def typed(value: Any, kind: type[T], origin: str) -> T:
    """A part of another tool's file as `kind`. `origin` names the file, for the error."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`$.", "`").replace("`", "")
        raise InputError(f"{origin}: a value cannot be used ({cause}).") from None


def as_options(overrides: Settings, path: str) -> Settings:
    """Moves the overrides that are PaddleDetection's under `model.options`."""
    if not overrides:
        return {}
    document = read_document(path, {})
    known = {*document, *_USUAL_OPTIONS, *filter(str.isidentifier, _texts_in(document))}
    moved = {}
    for key, value in overrides.items():
        first = key.partition(".")[0]
        if first not in known and first[:1].isupper():
            raise InputError(f"{key!r} is not a key of {path}.{did_you_mean(first, document)}")
        moved[f"model.options.{key}" if first in known else key] = value
    return moved


def implied_settings(settings: Settings) -> Settings:
    """The weights, data set, classes and protocol of `model.config`. `settings` are the user's."""
    path, options = settings["model.config"], settings.get("model.options", {})
    document = read_document(path, options)
    _refuse_misplaced_keys(document, options, path)
    evaluation = typed(document, _Evaluation, path)
    _refuse_other_tasks(evaluation, path)

    implied: Settings = {"weights": evaluation.weights} if evaluation.weights else {}
    is_voc = evaluation.dataset and evaluation.dataset.name == "VOCDataSet"
    metric = evaluation.metric or ("VOC" if is_voc else "COCO")
    protocol = {"COCO": "coco", "VOC": evaluation.map_type}.get(metric)
    if protocol:
        implied["metric.protocol"] = protocol
    elif "metric.protocol" not in settings:
        raise InputError(
            f"{path}: its metric, {metric}, is neither COCO nor VOC. To score its boxes "
            "in another way, set metric.protocol."
        )
    if evaluation.dataset:
        implied |= _data_settings(evaluation.dataset, settings, path)
    return implied


def _data_settings(dataset: _EvalDataset, settings: Settings, path: str) -> Settings:
    has_own_labels = any(settings.get(key) for key in _LABEL_KEYS)
    if dataset.name not in ("COCODataSet", "COCODetDataset", "VOCDataSet") or not dataset.anno_path:
        if has_own_labels:
            return {}
        raise InputError(
            f"{path}: its EvalDataset ({dataset.name or 'without a name'}) is not a COCODataSet or "
            "a VOCDataSet with an anno_path. Set dataset.images and dataset.annotations."
        )
    labels, images = dataset.path_of(dataset.anno_path), dataset.path_of(dataset.image_dir)
    implied: Settings = {"dataset.skip_empty": not dataset.allow_empty}
    if dataset.sample_num > 0:
        implied["dataset.first"] = dataset.sample_num
    classes: str | list[str]
    if dataset.name == "VOCDataSet":
        classes = dataset.path_of(dataset.label_list) if dataset.label_list else _PASCAL_CLASSES
        implied |= {"dataset.list": labels, "dataset.root": images}
    else:
        classes = labels
        implied |= {"dataset.annotations": labels, "dataset.images": images}
    if not has_own_labels:
        return implied | {"classes": classes}

    # Of a data set that the user has replaced, the order of the classes still holds.
    is_at_hand = isinstance(classes, list) or os.path.exists(classes)
    kept: Settings = {"classes": classes} if is_at_hand else {}
    if dataset.name != "VOCDataSet" and not settings.get("dataset.annotations"):
        kept = implied | kept  # a list picks among the images of their COCO file
    return kept


def _refuse_other_tasks(evaluation: _Evaluation, path: str) -> None:
    names = {
        "architecture": evaluation.architecture,
        "metric": evaluation.metric,
        "EvalDataset": evaluation.dataset.name if evaluation.dataset else "",
    }
    for key, name in names.items():
        # A data set of masks has boxes too, so the config still serves `score` and `check`.
        if (task := task_of(name)) and task != MASKS_ALONE:
            raise InputError(
                f"{path} is a config for {task} ({key}: {name}), and only upright boxes are "
                "scored here. Use PaddleDetection's own evaluation for it."
            )


def _refuse_misplaced_keys(document: Document, options: Settings, path: str) -> None:
    """Either kind would be passed over in silence."""
    ours = [key for key in flattened(document) if key in KEYS and ("." in key or key == "vary")]
    if ours:
        raise InputError(
            f"{path} is PaddleDetection's config, which cannot hold {some_of(ours)}. Give that "
            "after -o, or in a config of your own that names this one as model.config."
        )
    known = {*_EvalDataset.__struct_fields__, "data_fields", "empty_ratio", "load_crowd", "repeat"}
    for key in options:
        section, _, name = key.partition(".")
        if section == "EvalDataset" and name and name not in known:
            raise InputError(f"{key!r} is not a key of a data set.{did_you_mean(name, known)}")


def _merged_file(file: ConfigFile) -> Document:
    inherited: Document = {}
    for base in file.bases:
        inherited = _merged(inherited, _merged_file(base))
    return _merged(inherited, file.values)


def _merged(older: Any, newer: Any) -> Any:
    """Mappings merge key by key. One with a tag is an object to them, and is replaced whole."""
    if not isinstance(older, dict) or not isinstance(newer, dict) or isinstance(newer, Tagged):
        return newer
    if isinstance(older, Tagged) and "name" in newer:
        return newer
    return type(older)(older | {key: _merged(older.get(key), newer[key]) for key in newer})


def _texts_in(value: Any) -> Iterator[str]:
    """Among them are the modules that a config uses with their defaults."""
    if isinstance(value, dict):
        for inner in value.values():
            yield from _texts_in(inner)
    elif isinstance(value, str) and value[:1].isupper():
        yield value
