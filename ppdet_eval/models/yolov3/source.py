"""A checkpoint of the built-in network, as a model source."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from ppdet_eval.config.schema import Config
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.detectors.base import ModelSource, Proof
from ppdet_eval.detectors.network import Network
from ppdet_eval.detectors.network_detector import NetworkSource, Weights
from ppdet_eval.detectors.preprocessing import Preprocessing
from ppdet_eval.detectors.yolo_heads import YoloHeads
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError
from ppdet_eval.models.checkpoint import read_checkpoint
from ppdet_eval.models.yolov3.activations import Objection
from ppdet_eval.models.yolov3.network import DarknetNetwork
from ppdet_eval.models.yolov3.recognition import recognise
from ppdet_eval.models.yolov3.wiring import HEAD_STRIDES
from ppdet_eval.models.yolov3.wiring_check import WiringCheck


class _Guess(NamedTuple):
    """What is said of a wiring that no code of the user's has confirmed."""

    situation: str
    mend: str


_UNKNOWN_NAMES = _Guess(
    "its key names are unknown", "Name its class with model.factory=module:callable."
)
_UNREAD_CHECKOUT = _Guess(
    "the ppdet above its config cannot load it here",
    "Set model.python to the Python that trained it.",
)


@dataclass(frozen=True, kw_only=True)
class YoloSource(NetworkSource):
    # In a checkout, it is either held against that code, or else against its own statistics.
    proof: Proof | None = field(default=None, repr=False)
    fallback: ModelSource | None = field(default=None, repr=False)
    unread_checkout: str = ""  # that checkout's digest
    wiring_check: WiringCheck = field(default=WiringCheck(), repr=False, compare=False)

    @property
    def built_by(self) -> str:
        return "the built-in YOLOv3"

    def needed_proof(self) -> Proof | None:
        return self.proof

    def without_shortcut(self, objection: str) -> ModelSource:
        note = f"The checkout's ppdet built the network, since the built-in YOLOv3 {objection}."
        assert self.fallback
        return self.fallback.with_route_note(note)

    def among(self, sources: Sequence[ModelSource], images: Sequence[ImageInfo]) -> "YoloSource":
        sweep = (each for each in sources if isinstance(each, YoloSource))
        return replace(self, wiring_check=WiringCheck.of(images, sweep))

    def read_network(self, workspace: Workspace) -> Network:
        darknet = recognise(read_checkpoint(self.path, self.digest))
        network = DarknetNetwork(darknet)
        if self.unread_checkout or not darknet.naming:
            guess = _UNREAD_CHECKOUT if darknet.naming else _UNKNOWN_NAMES
            if objection := self.wiring_check.objection(self, darknet, workspace):
                raise InputError(_refusal(guess, objection))
            network.notes = (_note(guess),)
        return network


def yolo_source(weights: Weights, config: Config, truncates_size: bool = False) -> YoloSource:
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
        **weights,
        preprocessing=Preprocessing.of(config.reader),
        nms_keys=msgspec.structs.asdict(config.nms),
        decoding=YoloHeads.of(model, truncates_size),
    )


def _note(guess: _Guess) -> str:
    return (
        f"A checkpoint was taken for the usual YOLOv3-DarkNet53, though {guess.situation}. Its "
        "batch-norm statistics and its answer to mirrored images showed no other wiring, but they "
        f"cannot show every one. Is the mAP below that of your own code? {guess.mend}"
    )


def _refusal(guess: _Guess, objection: Objection) -> str:
    message = (
        f"it has the shapes of YOLOv3-DarkNet53, but {guess.situation}, and it seems to be wired "
        f"in another way: {objection.reason}. {guess.mend}"
    )
    if not objection.is_certain:
        message += (
            " If its wiring is the usual one, test it together with a later epoch, on images like "
            "those of its training, with their reader.mean and reader.std."
        )
    return message
