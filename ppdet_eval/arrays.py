"""Array types, and the sorting and grouping that columns of boxes need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


def stable_order(keys: Ints) -> Ints:
    """`argsort(keys, kind="stable")` for keys from 0 up.

    Each key carries its index in its low bits, which lets NumPy use its much faster vector sort.
    """
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 63:
        return np.argsort(keys, kind="stable")
    packed = np.left_shift(keys, index_bits, dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << index_bits) - 1
    return packed


def descending_order(values: Floats) -> Ints:
    """Indices from the highest value to the lowest. Equal values keep their order."""
    with np.errstate(over="ignore"):
        bits = (values.astype(np.float32) + np.float32(0)).view(np.int32)  # adding 0 turns -0 to 0
    # Flipping the bits of the non-negative floats makes all of them descend as unsigned integers.
    rough = stable_order((bits ^ (~(bits >> 31) & 0x7FFFFFFF)).view(np.uint32))
    # Only values that float32 cannot tell apart are still out of place, so this pass is short.
    ordered = values[rough]
    if (ordered[1:] <= ordered[:-1]).all():
        return rough
    return rough[np.argsort(-ordered, kind="stable")]


def starts_run(keys: Ints | Floats) -> Bools:
    """True where a key differs from the one before it, and for the first."""
    starts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return starts


def place_in_run(keys: Ints) -> Ints:
    """0, 1, 2, ... along each run of equal keys."""
    index = np.arange(len(keys))
    return index - np.maximum.accumulate(index * starts_run(keys))


def distinct_values(keys: Ints) -> tuple[list[int], Ints]:
    """The sorted distinct `keys`, and the index of each key among them."""
    if len(keys) and int(keys.max()) - (lowest := int(keys.min())) < len(keys):
        steps = keys - lowest  # in so narrow a range, counting beats sorting
        is_present = np.bincount(steps) > 0
        return (np.flatnonzero(is_present) + lowest).tolist(), (np.cumsum(is_present) - 1)[steps]
    values, index = np.unique(keys, return_inverse=True)
    return values.tolist(), index


def run_slices(counts: Ints) -> list[slice]:
    """The slices of consecutive runs with these lengths."""
    ends = np.cumsum(counts).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
