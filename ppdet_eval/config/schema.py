"""Every setting, with its type, its default and the line that `--help` shows for it."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, field

from ppdet_eval import limits

ProtocolName = Literal["integral", "11point", "voc07", "voc12", "coco", "tutorial"]
Export = Literal["ranked", "infer", "coco", "text"]
Auto = Literal["auto"]

Text = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
Texts = Text | Annotated[list[Text], Meta(min_length=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
Positive = Annotated[float, Meta(ge=1e-6, le=1e6)]
Side = Annotated[int, Meta(gt=0, le=limits.INPUT_SIDE)]
Count = Annotated[int, Meta(ge=1, le=1024)]
TopK = Annotated[int, Meta(ge=-1, le=10**9)]
Mask = Annotated[list[Annotated[int, Meta(ge=0)]], Meta(min_length=1)]

STANDARD_ANCHORS = [
    *[(10, 13), (16, 30), (33, 23)],
    *[(30, 61), (62, 45), (59, 119)],
    *[(116, 90), (156, 198), (373, 326)],
]


def about(description: str) -> Meta:
    return Meta(description=description)


def text(description: str) -> Meta:
    """For names and paths, which stay as typed: `no`, `1` and `00007` are not YAML values here."""
    return Meta(description=description, extra={"is_text": True})


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class DatasetSettings(Section, frozen=True):
    images: Annotated[Text | None, text("a folder, an image or a glob; optional for score")] = None
    annotations: Annotated[Text | None, text("a folder of VOC XML, or a COCO JSON file")] = None
    list: Annotated[Text | None, text("a file of image ids, or of 'image xml' pairs")] = None
    backgrounds: Annotated[Text | None, text("a folder of further images without objects")] = None
    unlabelled: Annotated[
        Literal["auto", "skip", "count"],
        about("images without a label file: skip, count as background, or auto (count up to half)"),
    ] = "auto"
    size_mismatch: Annotated[
        Literal["refuse", "rescale", "keep"],
        about("labels made for another image size: refuse, rescale the boxes, or keep them"),
    ] = "refuse"


class ModelSettings(Section, frozen=True):
    anchors: Annotated[
        list[tuple[Positive, Positive]], about("[width, height] in input pixels, as in training")
    ] = field(default_factory=lambda: list(STANDARD_ANCHORS))
    anchor_masks: Annotated[list[Mask], about("the anchors of each head, coarsest head first")] = (
        field(default_factory=lambda: [[6, 7, 8], [3, 4, 5], [0, 1, 2]])
    )
    downsample_ratio: Annotated[Side, about("the first head's stride; each next halves it")] = 32
    factory: Annotated[Text | None, text("module:callable that builds your own model")] = None
    args: Annotated[dict[str, Any], about("keyword arguments for model.factory")] = {}


class ReaderSettings(Section, frozen=True):
    size: Annotated[tuple[Side, Side], about("the model's input: [height, width]")] = (608, 608)
    batch_size: Annotated[Count, about("images per forward pass on a GPU")] = 8
    workers: Annotated[
        Annotated[int, Meta(ge=0, le=256)] | Auto, about("reader processes; 0 reads in a thread")
    ] = "auto"
    interpolation: Annotated[
        Literal["nearest", "linear", "cubic", "area", "lanczos"],
        about("nearest, linear, cubic, area or lanczos"),
    ] = "linear"
    mean: Annotated[tuple[Number, Number, Number], about("of RGB scaled to 0..1")] = (
        0.485,
        0.456,
        0.406,
    )
    std: Annotated[tuple[Positive, Positive, Positive], about("of RGB scaled to 0..1")] = (
        0.229,
        0.224,
        0.225,
    )


class NmsSettings(Section, frozen=True):
    conf_threshold: Annotated[Fraction, about("drop boxes with a lower objectness")] = 0.01
    score_threshold: Annotated[Fraction, about("keep scores above this")] = 0.01
    nms_threshold: Annotated[Fraction, about("drop a box with a higher IoU to a kept one")] = 0.45
    nms_top_k: Annotated[TopK, about("boxes per class that enter NMS; -1 for all")] = 1000
    keep_top_k: Annotated[TopK, about("detections kept per image; -1 for all")] = 100
    normalized: Annotated[bool, about("false adds 1 to widths and heights in NMS")] = False
    multi_label: Annotated[bool, about("false gives each box its best class only")] = True


class MetricSettings(Section, frozen=True):
    protocol: Annotated[
        ProtocolName, about("integral, 11point, voc07, voc12, coco or tutorial")
    ] = "integral"
    iou_threshold: Annotated[
        Fraction, about("the overlap of a hit; under coco, 0.5 stands for 0.50:0.95")
    ] = 0.5
    inclusive: Annotated[
        bool | None, about("true: IoU >= threshold; false: IoU > threshold; null: the protocol's")
    ] = None
    enclosure_iou: Annotated[
        Fraction | None, about("a detection that contains a box is a hit above this IoU")
    ] = None
    only_classes: Annotated[Texts | None, text("score these classes, and ignore all others")] = None
    score_threshold: Annotated[
        Number | None, about("also give precision and recall from this score up")
    ] = None
    all_protocols: Annotated[bool, about("give the mAP under every protocol")] = False
    resamples: Annotated[
        Annotated[int, Meta(ge=0, le=20_000)] | Auto,
        about("bootstrap resamples; 0 for none; auto is 1000, or none in a large score run"),
    ] = "auto"
    seed: Annotated[int, Meta(ge=0, lt=2**32), about("of the bootstrap and of find_best")] = 0


class Config(Section, frozen=True):
    weights: Annotated[Texts | None, text("checkpoints: a file, a folder, a glob or a list")] = None
    predictions: Annotated[Texts | None, text("for score, in the same forms")] = None
    classes: Annotated[Texts | None, text("a list of names, or a label_list.txt")] = None
    output_dir: Annotated[
        Text | None, text("null is output for test, output/score and output/infer for the others")
    ] = None
    overwrite: Annotated[bool, about("replace files that this command did not write")] = False
    engine: Annotated[
        Literal["auto", "paddle", "ncnn"], about("paddle, ncnn, or auto: paddle on a GPU")
    ] = "auto"
    threads: Annotated[Count | Auto, about("the CPU cores to compute on")] = "auto"
    store: Annotated[bool, about("keep predictions under output_dir, and reuse them")] = True
    cluster: Annotated[Text | None, text("a Dask scheduler's address, or local")] = None
    find_best: Annotated[bool, about("drop checkpoints once they are clearly behind")] = False
    compare: Annotated[
        tuple[Text, Text] | None, text("two names to compare by class; null is the best two")
    ] = None
    report: Annotated[bool, about("write report.html and the plots")] = True
    export: Annotated[
        Export | list[Export], about("also write any of: ranked, infer, coco, text")
    ] = []
    draw_threshold: Annotated[Fraction, about("infer draws detections from this score up")] = 0.5
    note: Annotated[Text | None, text("shown with the results")] = None
    fallback: Annotated[
        Text | None, text("a config to run instead, when this one's weights and data are absent")
    ] = None
    dataset: DatasetSettings = DatasetSettings()
    model: ModelSettings = field(default_factory=ModelSettings)
    reader: ReaderSettings = ReaderSettings()
    nms: NmsSettings = NmsSettings()
    metric: MetricSettings = MetricSettings()


class Key(NamedTuple):
    name: str  # dotted
    type: Any
    default: Any
    description: str
    is_text: bool


def _keys_of(section: Section, prefix: str = "") -> Iterator[Key]:
    for entry in msgspec.structs.fields(section):
        name, default = prefix + entry.name, getattr(section, entry.name)
        if isinstance(default, Section):
            yield from _keys_of(default, f"{name}.")
        else:
            meta = entry.type.__metadata__[-1]
            yield Key(name, entry.type, default, meta.description, bool(meta.extra))


KEYS = {key.name: key for key in _keys_of(Config())}
SECTIONS = {name.partition(".")[0] for name in KEYS if "." in name}


def as_list(value: str | list[Any] | None) -> list[Any]:
    return [] if value is None else [value] if isinstance(value, str) else value


def impossible_values(config: Config) -> Iterator[str]:
    """What the types alone cannot rule out."""
    model, size = config.model, config.reader.size
    if any(side % model.downsample_ratio for side in size):
        yield f"reader.size is {list(size)}, but needs multiples of {model.downsample_ratio}."
    if not model.anchor_masks or max(map(max, model.anchor_masks)) >= len(model.anchors):
        yield f"model.anchor_masks must pick from the {len(model.anchors)} anchors, from 0 up."
    elif model.downsample_ratio % 2 ** (len(model.anchor_masks) - 1):
        yield "model.downsample_ratio must halve once for each further list in model.anchor_masks."
    if not model.factory and (model.downsample_ratio, len(model.anchor_masks)) != (32, 3):
        yield (
            "YOLOv3-DarkNet53 has 3 model.anchor_masks and a model.downsample_ratio of 32. "
            "For another network, set model.factory."
        )
    if model.factory and config.engine == "ncnn":
        yield "model.factory needs the Paddle engine. Set engine=auto."
    if model.args and not model.factory:
        yield "model.args is set, but model.factory, which takes them, is not."
    if min(config.reader.mean) > 1:
        yield "reader.mean and reader.std are of pixels scaled to 0..1. Divide them by 255."
    if 0 in (config.nms.nms_top_k, config.nms.keep_top_k):
        yield "nms.nms_top_k and nms.keep_top_k cannot be 0. Use -1 for no limit."
    if config.metric.resamples != "auto" and 0 < config.metric.resamples < 100:
        yield "metric.resamples must be 0, or at least 100 for a 95% interval."
