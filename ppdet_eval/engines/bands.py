"""A network's first layers, run on bands of rows so that their large maps stay in the cache."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.engines.lowering.rule import Chain, Reach
from ppdet_eval.graph.operators import Value

_STEM_STRIDE = 4  # further in, the maps are small and the bands would overlap too much
_BAND_ROWS = 64


@dataclass(frozen=True)
class Stem:
    chain_count: int
    reach: Reach  # from its one input to its one output


def find_stem(chains: Sequence[Chain], outputs: Iterable[Value]) -> Stem | None:
    """The first chains, if they shrink one image to one map at the stem's stride, row by row."""
    last_read = {value: index for index, chain in enumerate(chains) for value in chain.inputs}
    last_read |= dict.fromkeys(outputs, len(chains))
    reaches, stem = {chains[0].inputs[0]: Reach()}, None
    for index, chain in enumerate(chains):
        before = [reaches.get(value) for value in chain.inputs]
        strides = {reach and reach.stride for reach in before}
        if not chain.reach or len(strides) > 1 or not (stride := strides.pop()):
            break
        if stride >= _STEM_STRIDE and chain.is_heavy:
            break
        radius = max(reach.radius for reach in before if reach) + stride * chain.reach.radius
        reaches[chain.output] = reach = Reach(radius, stride * chain.reach.stride)
        is_alone = all(last_read[earlier.output] <= index for earlier in chains[:index])
        if is_alone and reach.stride == _STEM_STRIDE and 4 * radius <= _BAND_ROWS:
            stem = Stem(index + 1, reach)
    return stem


def in_bands(
    forward: Callable[[list[Array]], list[Array]], image: Array, reach: Reach
) -> list[Array]:
    """`forward([image])` for an image [C, H, W]. The rows near each cut are computed twice."""
    radius, stride = reach
    above, below = math.ceil(radius / stride) * stride, max(radius - stride + 1, 0)
    kept = []
    for top in range(0, image.shape[1], _BAND_ROWS):
        start = max(top - above, 0)
        (band,) = forward([image[:, start : top + _BAND_ROWS + below]])
        kept.append(band[:, (top - start) // stride :][:, : _BAND_ROWS // stride])
    return [np.concatenate(kept, axis=1)]
