"""Every setting, with its type, its default and the line that `--help` shows for it."""

from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, field

from ppdet_eval import limits
from ppdet_eval.errors import some_of

BASE = "_BASE_"  # the key by which a file inherits from others

ProtocolName = Literal["integral", "11point", "voc07", "voc12", "coco", "tutorial", "course"]
ExportFormat = Literal["ranked", "infer", "coco", "text"]
Auto = Literal["auto"]

Text = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
Texts = Text | Annotated[list[Text], Meta(min_length=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
Positive = Annotated[float, Meta(ge=1e-6, le=1e6)]
Side = Annotated[int, Meta(gt=0, le=limits.INPUT_SIDE)]
TileSide = Annotated[int, Meta(ge=32, le=10**6)]
Count = Annotated[int, Meta(ge=1, le=1024)]
TopK = Annotated[int, Meta(ge=-1, le=10**9)]
Mask = Annotated[list[Annotated[int, Meta(ge=0)]], Meta(min_length=1)]

ScoreThreshold = Number | list[Number] | dict[str, Number] | Text  # the text is a thresholds.json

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
    images: Annotated[
        Text | None, text("The images: a folder, an image or a glob. score can do without them.")
    ] = None
    annotations: Annotated[
        Text | None, text("The labels: a folder of VOC, YOLO or labelme files, or a COCO file.")
    ] = None
    format: Annotated[
        Literal["auto", "voc", "yolo", "labelme"],
        about("Chooses voc, yolo or labelme where a folder holds labels of several formats."),
    ] = "auto"
    list: Annotated[
        Text | None, text("A file that lists the images to use, by name or as 'image xml' pairs.")
    ] = None
    root: Annotated[
        Text | None, text("The folder that a list's pairs of paths start from. null is its own.")
    ] = None
    first: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        about("Uses only this many images, from the start of the list or by COCO id."),
    ] = None
    skip_empty: Annotated[
        bool, about("Leaves out images whose labels hold no object, as PaddleDetection can.")
    ] = False
    backgrounds: Annotated[Text | None, text("A folder of further images without objects.")] = None
    unlabelled: Annotated[
        Literal["auto", "skip", "count"],
        about("What to do with images that have no labels: skip or count. auto counts up to half."),
    ] = "auto"
    size_mismatch: Annotated[
        Literal["refuse", "rescale", "keep"],
        about("What to do with labels made for another image size: refuse, rescale or keep."),
    ] = "refuse"


class ModelSettings(Section, frozen=True):
    anchors: Annotated[
        list[tuple[Positive, Positive]],
        about("YOLOv3's anchors as in training, each [width, height] in input pixels."),
    ] = field(default_factory=lambda: list(STANDARD_ANCHORS))
    anchor_masks: Annotated[
        list[Mask], about("The anchors that each head uses, with the coarsest head first.")
    ] = field(default_factory=lambda: [[6, 7, 8], [3, 4, 5], [0, 1, 2]])
    downsample_ratio: Annotated[
        Side, about("The stride of the first head. Each further head halves it.")
    ] = 32
    factory: Annotated[Text | None, text("The module:callable that builds your own model.")] = None
    args: Annotated[dict[str, Any], about("Keyword arguments for model.factory.")] = {}
    config: Annotated[
        Text | None, text("The PaddleDetection config that the checkpoints were trained with.")
    ] = None
    options: Annotated[
        dict[str, Any], about("Changes to model.config, as PaddleDetection's own -o takes them.")
    ] = {}
    python: Annotated[
        Text | None, text("The Python that can import ppdet. null is the one that runs this tool.")
    ] = None
    root: Annotated[
        Text | None,
        text("A PaddleDetection checkout. null is the one above model.config, if there is one."),
    ] = None
    own_reader: Annotated[
        bool, about("Prepares images with ppdet's own code, for a checkout that has changed it.")
    ] = False


class ReaderSettings(Section, frozen=True):
    size: Annotated[
        tuple[Side, Side], about("The model's input, as [height, width] or as one number for both.")
    ] = (608, 608)
    batch_size: Annotated[Count, about("The number of images in a forward pass on a GPU.")] = 8
    workers: Annotated[
        Annotated[int, Meta(ge=0, le=256)] | Auto,
        about("The number of reader processes. 0 reads in a thread."),
    ] = "auto"
    interpolation: Annotated[
        Literal["nearest", "linear", "cubic", "area", "lanczos"],
        about("How images are resized: nearest, linear, cubic, area or lanczos."),
    ] = "linear"
    mean: Annotated[
        tuple[Number, Number, Number], about("Is subtracted from pixels that are scaled to 0..1.")
    ] = (0.485, 0.456, 0.406)
    std: Annotated[
        tuple[Positive, Positive, Positive], about("Divides the pixels after reader.mean.")
    ] = (0.229, 0.224, 0.225)
    channel_order: Annotated[
        Literal["rgb", "bgr"], about("The order of colours that the model takes: rgb or bgr.")
    ] = "rgb"


class NmsSettings(Section, frozen=True):
    conf_threshold: Annotated[Fraction, about("Drops boxes with a lower objectness.")] = 0.01
    score_threshold: Annotated[Fraction, about("Keeps the scores above this.")] = 0.01
    nms_threshold: Annotated[
        Fraction, about("Drops a box whose IoU with a kept one is higher.")
    ] = 0.45
    nms_top_k: Annotated[
        TopK, about("The most boxes of one class that enter NMS. -1 means all.")
    ] = 1000
    keep_top_k: Annotated[TopK, about("The most detections of one image. -1 means all.")] = 100
    normalized: Annotated[bool, about("false adds 1 to widths and heights in NMS.")] = False
    multi_label: Annotated[bool, about("false gives each box its best class only.")] = True


class SliceSettings(Section, frozen=True):
    size: Annotated[
        tuple[TileSide, TileSide] | None,
        about("Runs the model on tiles of this [height, width], in the image's own pixels."),
    ] = None
    overlap: Annotated[
        float, Meta(ge=0, le=0.9), about("The share of a tile that its neighbour also covers.")
    ] = 0.25


class MetricSettings(Section, frozen=True):
    protocol: Annotated[
        ProtocolName,
        about("The kind of mAP: integral, 11point, voc07, voc12, coco, tutorial or course."),
    ] = "integral"
    iou_threshold: Annotated[
        Fraction, about("The overlap that a hit needs. Under coco, 0.5 stands for 0.50:0.95.")
    ] = 0.5
    inclusive: Annotated[
        bool | None, about("true makes an IoU at the threshold a hit. null follows the protocol.")
    ] = None
    enclosure_iou: Annotated[
        Fraction | None, about("A detection that contains a box is a hit above this lower IoU.")
    ] = None
    only_classes: Annotated[Texts | None, text("Scores these classes, and ignores all others.")] = (
        None
    )
    score_threshold: Annotated[
        ScoreThreshold | None,
        about("Also counts from this score up: one, one for each class, or a thresholds.json."),
    ] = None
    min_recall: Annotated[
        Fraction | None, about("Finds the score threshold at which each class has this recall.")
    ] = None
    min_precision: Annotated[
        Fraction | None, about("Finds the score threshold at which each class has this precision.")
    ] = None
    all_protocols: Annotated[bool, about("Gives the mAP under every protocol.")] = False
    resamples: Annotated[
        Annotated[int, Meta(ge=0, le=20_000)] | Auto,
        about("Resamples for the intervals. auto is 1000, or 0 in a large score run."),
    ] = "auto"
    seed: Annotated[
        int,
        Meta(ge=0, lt=2**32),
        about("Seeds the intervals and the order of images in find_best."),
    ] = 0


class GateSettings(Section, frozen=True):
    max_drop: Annotated[
        Fraction | None, about("Exits with 3 if the best mAP is this much below the baseline's.")
    ] = None
    min_map: Annotated[Fraction | None, about("Exits with 3 if the best mAP is below this.")] = None


class Config(Section, frozen=True):
    weights: Annotated[
        Texts | None, text("Checkpoints or exported models: a file, a folder, a glob or a list.")
    ] = None
    predictions: Annotated[
        Texts | None, text("The saved predictions that score reads, given in the same forms.")
    ] = None
    prediction_format: Annotated[
        Literal["auto", "per_class", "per_image", "yolo"],
        about("Chooses per_class, per_image or yolo where text predictions fit several layouts."),
    ] = "auto"
    classes: Annotated[
        Texts | None, text("The class names in the order of training, or a file that lists them.")
    ] = None
    baseline: Annotated[
        Text | None, text("The released model, or its saved predictions, to hold the best against.")
    ] = None
    vary: Annotated[
        dict[str, list[Any]], about("Tries each listed value of reader, nms or slice keys.")
    ] = {}
    output_dir: Annotated[
        Text | None, text("Where results go. null is output, output/score or output/infer.")
    ] = None
    overwrite: Annotated[bool, about("Replaces files that this command did not write.")] = False
    engine: Annotated[
        Literal["auto", "paddle", "ncnn"],
        about("What runs the network: paddle or ncnn. auto is paddle on a GPU, and ncnn on a CPU."),
    ] = "auto"
    threads: Annotated[Count | Auto, about("The number of CPU cores to compute on.")] = "auto"
    store: Annotated[bool, about("Keeps predictions under output_dir, and reuses them.")] = True
    cluster: Annotated[Text | None, text("The address of a Dask scheduler, or local.")] = None
    find_best: Annotated[
        bool | Fraction,
        about("Drops checkpoints once they are clearly behind. A fraction is the mAP it may lose."),
    ] = False
    compare: Annotated[
        tuple[Text, Text] | None,
        text("Two checkpoints or training runs to compare in detail. null is the best two."),
    ] = None
    report: Annotated[bool, about("Writes report.html and the plots.")] = True
    export: Annotated[
        ExportFormat | list[ExportFormat], about("Also writes any of ranked, infer, coco and text.")
    ] = []
    draw: Annotated[bool, about("Makes infer draw its detections on the images.")] = True
    draw_threshold: Annotated[
        ScoreThreshold,
        about("infer draws from this score up: one, one for each class, or a thresholds.json."),
    ] = 0.5
    note: Annotated[Text | None, text("A remark that is shown with the results.")] = None
    fallback: Annotated[
        Text | None, text("The config that runs while the insect tutorial's paths are empty.")
    ] = None
    dataset: DatasetSettings = DatasetSettings()
    model: ModelSettings = field(default_factory=ModelSettings)
    reader: ReaderSettings = ReaderSettings()
    nms: NmsSettings = NmsSettings()
    slice: SliceSettings = SliceSettings()
    metric: MetricSettings = MetricSettings()
    gate: GateSettings = GateSettings()
    # Not a setting: the dotted keys that the user set, which beat a model's own settings.
    set_keys: frozenset[str] = frozenset()

    def value_of(self, key: str) -> Any:
        return attrgetter(key)(self)

    def set_in(self, section: str) -> dict[str, Any]:
        """What the user set in one section, by its undotted name: `{"keep_top_k": 50}`."""
        keys = sorted(key for key in self.set_keys if key.startswith(f"{section}."))
        return {key.partition(".")[2]: self.value_of(key) for key in keys}

    def with_values(self, values: Mapping[str, Any]) -> "Config":
        """As if the user had also set these dotted keys. The values must be of their types."""
        settings = {key: self.value_of(key) for key in self.set_keys} | dict(values)
        return config_from(settings)

    def without(self, keys: Iterable[str]) -> "Config":
        """As if the user had not set these dotted keys."""
        return config_from({key: self.value_of(key) for key in self.set_keys.difference(keys)})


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
        elif name != "set_keys":
            meta = entry.type.__metadata__[-1]
            yield Key(name, entry.type, default, meta.description, bool(meta.extra))


KEYS = {key.name: key for key in _keys_of(Config())}
SECTIONS = {name.partition(".")[0] for name in KEYS if "." in name}


def is_text(key: str) -> bool:
    return key == BASE or (key in KEYS and KEYS[key].is_text)


def describe_section(section: str) -> str:
    inner = some_of(name for name in KEYS if name.startswith(f"{section}."))
    return f"{section} is a section, with the keys {inner}."


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`{"nms.keep_top_k": 50}` as `{"nms": {"keep_top_k": 50}}`."""
    sections: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (sections.setdefault(section, {}) if section else sections)[name] = value
    return sections


def config_from(settings: Mapping[str, Any]) -> Config:
    """`settings` are checked values by dotted key."""
    return msgspec.convert(nested(settings) | {"set_keys": frozenset(settings)}, Config)


def as_list(value: str | list[Any] | None) -> list[Any]:
    return [] if value is None else [value] if isinstance(value, str) else value
