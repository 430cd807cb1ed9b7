"""A checkpoint of the built-in network, as a model source."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec

from ppdet_eval.config.schema import Config
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.detectors.base import ModelSource, Proof
from ppdet_eval.detectors.network import Network
from ppdet_eval.detectors.network_detector import Identity, NetworkSource
from ppdet_eval.detectors.preprocessing import Preprocessing
from ppdet_eval.detectors.yolo_heads import YoloHeads
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError
from ppdet_eval.models.checkpoint import read_checkpoint
from ppdet_eval.models.yolov3.activations import Misfit
from ppdet_eval.models.yolov3.network import DarknetNetwork
from ppdet_eval.models.yolov3.recognition import recognise
from ppdet_eval.models.yolov3.wiring import HEAD_STRIDES
from ppdet_eval.models.yolov3.wiring_check import WiringCheck

_NAME_ITS_CLASS = "Name its class with model.factory=module:callable."
_NAME_ITS_PYTHON = "Set model.python to the Python that trained it."


@dataclass(frozen=True, kw_only=True)
class YoloSource(NetworkSource):
    # Where there is a ppdet, it is either held against that, or else against its own statistics.
    proof: Proof | None = field(default=None, repr=False)
    fallback: ModelSource | None = field(default=None, repr=False)
    doubts_known_names: bool = False
    wiring_check: WiringCheck = field(default=WiringCheck(), repr=False, compare=False)

    @property
    def built_by(self) -> str:
        return "the built-in YOLOv3"

    def needed_proof(self) -> Proof | None:
        return self.proof

    def without_shortcut(self, objection: str) -> ModelSource:
        note = f"Your ppdet built the network, since the built-in YOLOv3 {objection}."
        assert self.fallback
        return replace(self.fallback, route_notes=(*self.route_notes, note))

    def checked_by_its_statistics(self, obstacle: str) -> "YoloSource":
        """`obstacle` is why their ppdet cannot run it."""
        note = _note(f"your ppdet cannot load it ({obstacle})", _NAME_ITS_PYTHON)
        return replace(self, doubts_known_names=True).with_route_note(note)

    def among(self, sources: Sequence[ModelSource], images: Sequence[ImageInfo]) -> "YoloSource":
        sweep = (each for each in sources if isinstance(each, YoloSource))
        return replace(self, wiring_check=WiringCheck.of(images, sweep))

    def read_network(self, workspace: Workspace) -> Network:
        darknet = recognise(read_checkpoint(self.path, self.digest))
        network = DarknetNetwork(darknet)
        if self.doubts_known_names or not darknet.naming:
            if misfit := self.wiring_check.misfit(self, darknet, workspace):
                raise InputError(_refusal(misfit, has_known_names=bool(darknet.naming)))
            if not darknet.naming:
                network.notes = (_note("its key names are unknown", _NAME_ITS_CLASS),)
        return network


def yolo_source(identity: Identity, config: Config, truncates_size: bool = False) -> YoloSource:
    model = config.model
    if (model.downsample_ratio, len(model.anchor_masks)) != (HEAD_STRIDES[0], len(HEAD_STRIDES)):
        raise InputError(
            "YOLOv3-DarkNet53 has 3 model.anchor_masks and a model.downsample_ratio of 32. "
            "For another network, set model.factory."
        )
    if any(side % model.downsample_ratio for side in config.reader.size):
        raise InputError(
            f"reader.size is {list(config.reader.size)}, but needs multiples of "
            f"{model.downsample_ratio}."
        )
    return YoloSource(
        **identity,
        preprocessing=Preprocessing.of(config.reader),
        nms_keys=msgspec.structs.asdict(config.nms),
        decoding=YoloHeads.of(model, truncates_size),
    )


def _note(situation: str, mend: str) -> str:
    return (
        f"A checkpoint was taken for the usual YOLOv3-DarkNet53, though {situation}. Its "
        "batch-norm statistics and its answer to mirrored images showed no other wiring, but they "
        f"cannot show every one. Is the mAP below that of your own code? {mend}"
    )


def _refusal(misfit: Misfit, has_known_names: bool) -> str:
    names, mend = (
        ("", _NAME_ITS_PYTHON) if has_known_names else (" under unknown key names", _NAME_ITS_CLASS)
    )
    if not misfit.is_certain:
        mend += (
            " If its wiring is the usual one, test it together with a later epoch, on images like "
            "those of its training, with their reader.mean and reader.std."
        )
    return (
        f"it has the shapes of YOLOv3-DarkNet53{names}, but seems to be wired in another way: "
        f"{misfit.reason}. {mend}"
    )
