"""Any detector on overlapping tiles of an image, and how their boxes become one set."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, cast

import numpy as np

from ppdet_eval.arrays import Bools, Floats, Ints, run_slices
from ppdet_eval.boxes import intersection_area, iou_table
from ppdet_eval.config.schema import SliceSettings
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.detectors.base import Detector, ImageDetections, ModelSource, Proof, VariantDetector
from ppdet_eval.detectors.preprocessing import ResizedImage
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError
from ppdet_eval.files import digest_of

_MOST_TILES = 10_000  # of one image
_MARGIN = 0.02  # these two are shares of a tile's side
_EDGE = 0.015  # a box that ends this near to a tile's edge is taken to be cut by it
_SAME_OBJECT = 0.5  # IoU


@dataclass(frozen=True, kw_only=True)
class SlicedSource(ModelSource):
    tile_source: ModelSource = field(repr=False)
    tile_hw: tuple[int, int]
    overlap: float

    def load(self, workspace: Workspace) -> Detector:
        return SlicedDetector(self, self.tile_source.load(workspace))

    @property
    def built_by(self) -> str:
        return self.tile_source.built_by

    @property
    def may_be_stored(self) -> bool:
        return self.tile_source.may_be_stored

    def needed_proof(self) -> Proof | None:
        if not (proof := self.tile_source.needed_proof()):
            return None
        return proof._replace(
            shortcut=replace(self, tile_source=proof.shortcut),
            their_code=replace(self, tile_source=proof.their_code),
            scope=self._with_tiling(proof.scope),
        )

    def without_shortcut(self, objection: str) -> ModelSource:
        slower = self.tile_source.without_shortcut(objection)
        return replace(self, tile_source=slower, route_notes=slower.route_notes)

    @property
    def fingerprint(self) -> str:
        return self._with_tiling(self.tile_source.fingerprint)

    @property
    def network_key(self) -> str:
        return self._with_tiling(self.tile_source.network_key)

    def among(self, sources: Sequence[ModelSource], images: Sequence[ImageInfo]) -> ModelSource:
        unsliced = [getattr(each, "tile_source", each) for each in sources]
        return replace(self, tile_source=self.tile_source.among(unsliced, images))

    def settings(self) -> dict[str, Any]:
        return self.tile_source.settings()

    def _with_tiling(self, key: str) -> str:
        return digest_of(f"{key}/{self.tile_hw}/{self.overlap}".encode())


def sliced(source: ModelSource, settings: SliceSettings) -> SlicedSource:
    assert settings.size
    return SlicedSource(
        path=source.path,
        digest=source.digest,
        route_notes=source.route_notes,
        tile_source=source,
        tile_hw=settings.size,
        overlap=settings.overlap,
    )


class SlicedDetector(VariantDetector):
    """The threads share one image's tiles. Only those being worked on are held in memory."""

    _source: SlicedSource

    def __init__(self, source: SlicedSource, tile_detector: Detector) -> None:
        self._source, self._tile_detector = source, tile_detector
        self.notes = tile_detector.notes
        self._threads = ThreadPoolExecutor(tile_detector.calls_at_once)

    def detect_variants(
        self, images: Sequence[ResizedImage], variants: Sequence[ModelSource]
    ) -> list[list[ImageDetections]]:
        tile_sources = [cast(SlicedSource, variant).tile_source for variant in variants]
        by_image = [self._detect_image(image, tile_sources) for image in images]
        self.engine_name = self._tile_detector.engine_name
        return [list(of_variant) for of_variant in zip(*by_image, strict=True)]

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._tile_detector.close()

    def _detect_image(
        self, image: ResizedImage, tile_sources: list[ModelSource]
    ) -> list[ImageDetections]:
        tiles = tile_boxes(image.original_hw, self._source.tile_hw, self._source.overlap)
        resize, batch_size = tile_sources[0].preprocessing.resize, self._tile_detector.batch_size

        def detect_batch(start: int) -> list[list[ImageDetections]]:
            batch = [
                resize(image.pixels[top:bottom, left:right])
                for left, top, right, bottom in tiles[start : start + batch_size].tolist()
            ]
            return self._tile_detector.detect_variants(batch, tile_sources)

        by_batch = self._threads.map(detect_batch, range(0, len(tiles), batch_size))
        return [_merged(list(chain(*batches)), tiles) for batches in zip(*by_batch, strict=True)]


def _merged(by_tile: list[ImageDetections], tiles: Ints) -> ImageDetections:
    capped_by = sorted({limit for found in by_tile for limit in found.capped_by})
    return ImageDetections(merge_tiles([found.rows for found in by_tile], tiles), tuple(capped_by))


def tile_boxes(image_hw: tuple[int, int], tile_hw: tuple[int, int], overlap: float) -> Ints:
    """[tiles, 4]: left, top, right and bottom in pixels, row by row. The last two are exclusive."""
    rows, columns = (_spans(*sides, overlap) for sides in zip(image_hw, tile_hw, strict=True))
    if len(rows) * len(columns) > _MOST_TILES:
        raise InputError(
            f"slice.size cuts an image of {image_hw[1]}x{image_hw[0]} into "
            f"{len(rows) * len(columns):,} tiles, past the limit of {_MOST_TILES:,}. Use larger "
            "tiles, or a smaller slice.overlap."
        )
    return np.array([(left, top, right, bottom) for top, bottom in rows for left, right in columns])


def _spans(length: int, tile: int, overlap: float) -> list[tuple[int, int]]:
    """The fewest tiles that overlap by at least this share, spread evenly from end to end."""
    if length <= tile:
        return [(0, length)]
    count = math.ceil((length - tile) / (tile * (1 - overlap))) + 1
    return [
        (start, start + tile) for start in np.linspace(0, length - tile, count).round().astype(int)
    ]


def merge_tiles(rows_of_tiles: list[Floats], tiles: Ints) -> Floats:
    """Rows [N, 6] in each tile's pixels to one set in the image's, by class and descending score.

    Each box is kept in the tile that owns its centre. If the tile's edge cuts it, it is completed
    from the next tile. Of two boxes that different tiles give for one object, the better stays.
    """
    tile = np.repeat(np.arange(len(tiles)), [len(rows) for rows in rows_of_tiles])
    rows = np.concatenate([np.reshape(rows, (-1, 6)) for rows in rows_of_tiles], dtype=float)
    rows[:, 2:] += np.tile(tiles[tile, :2], 2)
    is_owned = _is_owned(rows[:, 2:], tile, tiles)
    completed = _completed(rows, tile, tiles)
    is_completed = (completed != rows[:, 2:]).any(axis=1)
    rows[:, 2:] = completed
    rows, tile, is_completed = rows[is_owned], tile[is_owned], is_completed[is_owned]
    rows = rows[~_is_duplicate(rows, tile, is_completed)]
    return rows[np.lexsort((-rows[:, 1], rows[:, 0]))]


def _is_owned(boxes: Floats, tile: Ints, tiles: Ints) -> Bools:
    """Two tiles share their overlap down its middle, with a margin for a centre that wavers."""
    is_owned = np.ones(len(boxes), bool)
    for axis in (0, 1):
        starts, place = np.unique(tiles[:, axis], return_inverse=True)
        length = tiles[0, axis + 2] - tiles[0, axis]
        seams = np.r_[-np.inf, (starts[1:] + starts[:-1] + length) / 2, np.inf]
        centre, margin = boxes[:, axis::2].mean(axis=1), _MARGIN * length
        is_owned &= centre >= seams[place[tile]] - margin
        is_owned &= centre <= seams[place[tile] + 1] + margin
    return is_owned


def _completed(rows: Floats, tile: Ints, tiles: Ints) -> Floats:
    """The boxes [N, 4], each grown by its continuations beyond the edges that cut it."""
    boxes, members = rows[:, 2:].copy(), _rows_of_each(tile, len(tiles))
    columns = len(np.unique(tiles[:, 0]))
    links = []
    for here, edges in enumerate(tiles):
        own = members[here]
        reach = np.maximum(_EDGE * np.tile(edges[2:] - edges[:2], 2), 2)  # pixels
        is_cut = (boxes[own] - edges) * [1, 1, -1, -1] <= reach
        is_inner = (edges > 0) & (edges < np.tile(tiles[-1, 2:], 2))
        for side, step in enumerate((-1, -columns, 1, columns)):
            if is_inner[side] and is_cut[:, side].any():
                overlap = _intersection(edges, tiles[here + step])
                links.append(
                    _continuations(rows, own[is_cut[:, side]], members[here + step], overlap)
                )
    cut, continuation = np.concatenate([np.empty((2, 0), int), *links], axis=1)
    while True:  # an object may span several tiles
        before = boxes.copy()
        np.minimum.at(boxes[:, :2], cut, boxes[continuation, :2])
        np.maximum.at(boxes[:, 2:], cut, boxes[continuation, 2:])
        if np.array_equal(boxes, before):
            return boxes


def _continuations(rows: Floats, cut: Ints, beyond: Ints, overlap: Ints) -> Ints:
    """[2, links]: rows of `cut`, and the rows of `beyond` that look the same within `overlap`."""
    if not len(beyond):
        return np.empty((2, 0), int)
    low, high = np.tile(overlap[:2], 2), np.tile(overlap[2:], 2)
    agreement = iou_table(rows[cut, 2:].clip(low, high), rows[beyond, 2:].clip(low, high), 1)
    agreement[(agreement < _SAME_OBJECT) | (rows[cut, :1] != rows[beyond, 0])] = 0
    best = (agreement * rows[beyond, 1]).argmax(axis=1)
    return np.stack([cut, beyond[best]])[:, agreement.any(axis=1)]


def _is_duplicate(rows: Floats, tile: Ints, is_completed: Bools) -> Bools:
    """Greedy NMS between tiles. Within one, the detector's own rule has already decided."""
    members = [own for own in _rows_of_each(tile, 0) if len(own)]
    reaches = np.array([[*rows[own, 2:4].min(0), *rows[own, 4:].max(0)] for own in members])
    rank = np.argsort(np.argsort(-rows[:, 1], kind="stable"))
    clashes = [np.empty((2, 0), int)]
    for own, reach in zip(members, reaches, strict=True):
        near = np.flatnonzero(intersection_area(reaches, reach, 1))
        others = np.concatenate([members[index] for index in near])
        others = others[intersection_area(rows[others, 2:], reach, 1) > 0]
        at, other_at = np.nonzero(iou_table(rows[own, 2:], rows[others, 2:], 0) > _SAME_OBJECT)
        first, second = own[at], others[other_at]
        is_new = (tile[first] != tile[second]) | is_completed[first] | is_completed[second]
        is_rival = is_new & (rows[first, 0] == rows[second, 0]) & (rank[first] < rank[second])
        clashes.append(np.stack([first, second])[:, is_rival])
    better, worse = np.concatenate(clashes, axis=1)
    is_duplicate = np.zeros(len(rows), bool)
    for index in np.argsort(rank[better], kind="stable").tolist():
        is_duplicate[worse[index]] |= not is_duplicate[better[index]]
    return is_duplicate


def _rows_of_each(tile: Ints, tile_count: int) -> list[Ints]:
    parts = run_slices(np.bincount(tile, minlength=tile_count))
    return [np.arange(part.start, part.stop) for part in parts]


def _intersection(a: Ints, b: Ints) -> Ints:
    return np.concatenate([np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:])])
