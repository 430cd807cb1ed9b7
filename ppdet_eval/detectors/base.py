"""All that the rest of the package knows of a model: a source that loads a detector."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from typing_extensions import Self

from ppdet_eval.arrays import Floats
from ppdet_eval.detectors.preprocessing import Preprocessing, ResizedImage
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.files import digest_of

if TYPE_CHECKING:
    from ppdet_eval.data.images import ImageInfo


class ImageDetections(NamedTuple):
    rows: Floats  # [N, 6]: class, score, xmin, ymin, xmax, ymax, in the image's own pixels
    capped_by: tuple[str, ...] = ()  # the limits that cut rows off, such as "nms.keep_top_k=100"


class Detector(ABC):
    """A loaded model: images in, rows of class, score and box out."""

    engine_name: str = "python (cpu)"  # it is read after each call
    calls_at_once: int = 1  # how many threads should call it at the same time
    batch_size: int = 1  # the most images in one call
    notes: tuple[str, ...] = ()  # what a user should know about how it runs

    @abstractmethod
    def detect(self, images: Sequence[ResizedImage]) -> list[ImageDetections]:
        """One answer for each image, which its source's `preprocessing` has resized."""

    def detect_variants(
        self, images: Sequence[ResizedImage], variants: Sequence["ModelSource"]
    ) -> list[list[ImageDetections]]:
        """`detect` for each of the sources that share this one's `network_key`, in one pass."""
        return [self.detect(images)] * len(variants)

    def close(self) -> None:  # noqa: B027
        """Ends any process that it has started."""


class VariantDetector(Detector):
    """A detector that shares its forward pass among variants. `detect` is the case of one."""

    _source: "ModelSource"

    def detect(self, images: Sequence[ResizedImage]) -> list[ImageDetections]:
        return self.detect_variants(images, [self._source])[0]

    @abstractmethod
    def detect_variants(
        self, images: Sequence[ResizedImage], variants: Sequence["ModelSource"]
    ) -> list[list[ImageDetections]]: ...


class Alternative(NamedTuple):
    """A usual other way to have trained or to run a model, which advice may try."""

    cause: str  # a sentence for the case that it scores better
    settings: dict[str, object]  # by dotted key


class Proof(NamedTuple):
    """Two sources that must give the same detections before a shortcut's figure counts."""

    shortcut: "ModelSource"  # without any setting that the user's code cannot follow
    their_code: "ModelSource"
    subject: str  # the same for all sources that one objection rules out
    scope: str  # the same for all sources that one pass speaks for


@dataclass(frozen=True, kw_only=True)
class ModelSource(ABC):
    """A model that is not loaded yet. It is small, can be pickled, and imports no Paddle.

    A subclass adds a field for each setting that shapes its predictions. Their reprs make up its
    fingerprint, so declare a field that does not shape them with `repr=False`.
    """

    path: Path  # the file or the folder, which gives the model its name
    digest: str  # of the model's bytes
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    route_notes: tuple[str, ...] = field(default=(), repr=False)  # on how it came to run this way

    @abstractmethod
    def load(self, workspace: Workspace) -> Detector:
        """Raises `InputError` if the model cannot be tested."""

    @property
    def built_by(self) -> str:
        """The first half of a result's `route`. The engine's name is the second."""
        return type(self).__name__

    @property
    def may_be_stored(self) -> bool:
        """False if its fingerprint does not cover all that shapes its predictions."""
        return True

    def needed_proof(self) -> Proof | None:
        """None unless this source is a shortcut past the user's own code."""
        return None

    def without_shortcut(self, objection: str) -> "ModelSource":
        """What runs if the proof fails. `objection` is the end of a sentence on the shortcut."""
        raise NotImplementedError

    def with_route_note(self, note: str) -> Self:
        return replace(self, route_notes=(*self.route_notes, note))

    @cached_property
    def fingerprint(self) -> str:
        """The same for two sources only if they predict the same, wherever their files lie."""
        return digest_of(repr(replace(self, path=Path())).encode(errors="backslashreplace"))

    @property
    def network_key(self) -> str:
        """The same for sources that differ only after the network, and so share a forward pass."""
        return self.fingerprint

    def among(
        self, sources: Sequence["ModelSource"], images: Sequence["ImageInfo"]
    ) -> "ModelSource":
        """The same source and fingerprint, told what else is being run, for a check in `load`."""
        return self

    def settings(self) -> dict[str, Any]:
        """The model, reader and nms keys that it runs with, whoever set them, by dotted key."""
        return {}

    def alternatives(self) -> Iterator[Alternative]:
        """Other settings that are worth a try when the mAP is poor, the likeliest first."""
        return iter(())
