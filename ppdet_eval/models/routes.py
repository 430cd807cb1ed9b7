"""The one place that chooses how a model is run."""

from collections import defaultdict, deque
from dataclasses import replace

from ppdet_eval.config.schema import Config
from ppdet_eval.config.usage import OF_THE_MODEL
from ppdet_eval.config.values import with_defaults
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.detectors.base import ModelSource
from ppdet_eval.detectors.network_detector import Identity
from ppdet_eval.detectors.preprocessing import Preprocessing
from ppdet_eval.detectors.tiling import sliced
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError, count_of, some_of
from ppdet_eval.models.discovery import Export, InHand, Model
from ppdet_eval.models.export.source import export_source
from ppdet_eval.models.own_class.origins import Factory, LiveModel, Origin
from ppdet_eval.models.own_class.source import own_source
from ppdet_eval.models.ppdet.darknet import darknet_settings, head_settings
from ppdet_eval.models.ppdet.installation import names_a_ppdet
from ppdet_eval.models.ppdet.source import ppdet_source
from ppdet_eval.models.ppdet.training_config import TrainingConfig
from ppdet_eval.models.yolov3.paddlex import paddlex_source
from ppdet_eval.models.yolov3.source import YoloSource, yolo_source


def choose_route(
    model: Model,
    digest: str,
    config: Config,
    classes: list[str],
    sample: ImageInfo,
    workspace: Workspace,
) -> ModelSource:
    """The model under these settings, by the quickest route that its kind has.

    `digest` is what `read_digest` gave, and `classes` are the run's. A user's class is tried on the
    image `sample`. A source that is a shortcut says how it must be proved, and what runs otherwise.
    """
    source: ModelSource
    if isinstance(model, InHand) and isinstance(model.given, ModelSource):
        if keys := sorted(OF_THE_MODEL & config.set_keys):
            raise InputError(
                f"{model.path} has its own settings, so {some_of(keys)} cannot be set."
            )
        source = model.given
    else:
        own_classes = _own_classes(model, config) or classes
        class_indices = _class_indices(model, own_classes, classes)
        identity = Identity(path=model.path, digest=digest, class_indices=class_indices)
        if isinstance(model, Export):
            source = export_source(identity, config)
        elif isinstance(model, InHand) or config.model.factory:
            source = _own_class(model, identity, config, sample, workspace)
        elif config.model.config:
            source = _from_training_config(identity, config, workspace)
        elif model.read_classes():
            source = paddlex_source(identity, config)
        else:
            source = yolo_source(identity, config)
        pairs = zip(own_classes, (classes[index] for index in class_indices), strict=True)
        if renamed := [
            f"{own} as {name}" for own, name in pairs if own.casefold() != name.casefold()
        ]:
            note = (
                f"Some classes of a model were matched by their order alone: {some_of(renamed, 5)}."
            )
            source = source.with_route_note(note)
    return sliced(source, config.slice) if config.slice.size else source


def _own_classes(model: Model, config: Config) -> list[str] | None:
    try:
        return model.read_classes()
    except InputError:
        if isinstance(model, Export) or not (config.model.factory or config.model.config):
            raise
        return None  # the file beside it has no other part in this route


def _class_indices(model: Model, own: list[str], classes: list[str]) -> tuple[int, ...]:
    """For each of its `own` classes, its index in the run's: by name, or else in order."""
    if len(own) != len(classes):
        raise InputError(
            f"{model.path}: it lists {count_of(len(own), 'class')} ({some_of(own)}), and the run "
            f"has {len(classes):,} ({some_of(classes)}). Both must be the classes of its training."
        )
    if len(set(own)) < len(own):  # Roboflow gives a parent category its class's name
        return tuple(range(len(own)))
    places: dict[str, int] = {}
    for spelling in (str, str.casefold, lambda _: ""):  # the same, in another case, or any
        free: dict[str, deque[int]] = defaultdict(deque)
        for place in sorted(set(range(len(classes))) - set(places.values())):
            free[spelling(classes[place])].append(place)
        for name in own:
            if name not in places and free[spelling(name)]:
                places[name] = free[spelling(name)].popleft()
    return tuple(places[name] for name in own)


def _own_class(
    model: Model, identity: Identity, config: Config, sample: ImageInfo, workspace: Workspace
) -> ModelSource:
    """A trace of the class, or its own code. A config says how a model in hand was trained."""
    origin: Origin
    if isinstance(model, InHand):
        origin = workspace.shared(model, lambda: LiveModel(model.given, str(model.path)))
    else:
        name, arguments = str(config.model.factory), config.model.args
        origin = workspace.shared((name, repr(arguments)), lambda: Factory(name, arguments))
    if config.cluster and origin.is_in_this_process:
        raise InputError(
            f"cluster cannot run {origin.label}, which exists only in this process. Leave cluster "
            "out, or save a checkpoint and name the file of its class with model.factory."
        )
    preprocessing, head_defaults = Preprocessing.of(config.reader), {}
    if config.model.config:
        theirs = TrainingConfig.of(config)
        preprocessing = theirs.preprocessing(config, workspace)
        head_defaults = head_settings(theirs.document)
    return own_source(identity, origin, config, preprocessing, head_defaults, sample, workspace)


def _from_training_config(identity: Identity, config: Config, workspace: Workspace) -> ModelSource:
    """The built-in network where it stands for the config's, or else the one that ppdet builds."""
    theirs = TrainingConfig.of(config)
    theirs.require_boxes(len(identity["class_indices"]))
    defaults = None if config.model.root else darknet_settings(theirs.document)
    preprocessing = theirs.our_preprocessing(config)
    if not (defaults and preprocessing):
        source = ppdet_source(identity, theirs, config, workspace)
        source.refuse_head_keys()
        return source

    def built_in(settings: Config) -> YoloSource:
        size = {"reader.size": preprocessing.input_hw}
        settings = with_defaults(settings, defaults | size, theirs.file)
        return replace(yolo_source(identity, settings, True), preprocessing=preprocessing)

    if not names_a_ppdet(config.model, workspace):
        return built_in(config)
    by_ppdet = ppdet_source(identity, theirs, config, workspace)
    if obstacle := by_ppdet.obstacle_to_loading(workspace):
        return built_in(config).checked_by_its_statistics(obstacle)
    shortcut = built_in(config.without([*by_ppdet.head_keys, "nms.multi_label"]))
    proof = by_ppdet.proof_of(shortcut, "built-in network", shortcut.fingerprint)
    return replace(built_in(config), proof=proof, fallback=by_ppdet)
