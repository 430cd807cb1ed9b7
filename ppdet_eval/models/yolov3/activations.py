"""Whether a checkpoint was trained with our wiring, which its tensors alone do not show.

Each batch norm has stored the mean and the variance of what it was given in training. A layer that
gets other inputs here is far from them. As in training, each layer is normalised by what it really
sees. A gap then stays with the layer that causes it, and early epochs fit almost as well as late.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ppdet_eval.models.yolov3.recognition import Darknet, Tensor
from ppdet_eval.models.yolov3.wiring import (
    BATCH_NORM_EPSILON,
    IMAGE,
    LEAKY_SLOPE,
    Add,
    Conv,
    UpsampleConcat,
)

# Trained checkpoints stay below 0.2 in every layer, and a misplaced layer has 0.5 or more.
_SMALL_GAP, _LARGE_GAP = 0.15, 0.45
_STANDS_OUT = 2  # times the median gap, which rises where images are unlike those of training
_CLEARLY_BETTER = 0.8  # as a ratio of two gaps
_PADDLES_SLOPE = 0.01  # the default of nn.LeakyReLU, which also stands for a plain ReLU
_COLOUR_LAYERS = 4  # the first ones show the images' colours more than any wiring


class Misfit(NamedTuple):
    reason: str
    is_certain: bool  # otherwise too little training may be the cause


class _LayerGap(NamedTuple):
    conv: Conv
    gap: float
    # With the halves of its input exchanged: only for a concatenation, or after a large gap.
    exchanged_gap: float | None


def misfit_of_statistics(darknet: Darknet, samples: Iterable[Tensor]) -> Misfit | None:
    """Judges by the sample that is most like the images of training. Each is [N, 3, H, W].

    A reason names layers as the file does.
    """
    with np.errstate(all="ignore"):
        tried = []
        for images in samples:
            tried.append((list(_fits(darknet, images, LEAKY_SLOPE))[_COLOUR_LAYERS:], images))
            if _usual_gap(tried[-1][0]) < _SMALL_GAP:
                break
        fits, images = min(tried, key=lambda pair: _usual_gap(pair[0]))
        if misfit := _of_single_layers(darknet, fits):
            return misfit
        others = list(_fits(darknet, images, _PADDLES_SLOPE))[_COLOUR_LAYERS:]
        ratios = np.divide([fit.gap for fit in others], [fit.gap for fit in fits])
    if np.median(ratios) < _CLEARLY_BETTER:
        reason = f"its layers fit a ReLU, or a leaky one of slope {_PADDLES_SLOPE}, and not of 0.1"
        return Misfit(reason, is_certain=True)
    return None


def _of_single_layers(darknet: Darknet, fits: list[_LayerGap]) -> Misfit | None:
    concatenations = {node.name for node in darknet.nodes if isinstance(node, UpsampleConcat)}
    usual = _usual_gap(fits)
    for conv, gap, exchanged_gap in fits:
        if conv.source in concatenations and (exchanged_gap or np.inf) < gap * _CLEARLY_BETTER:
            reason = (
                f"{darknet.name_in_file(conv)} seems to take the backbone's features first and "
                "the upsampled ones second, which is the opposite of the usual order"
            )
            return Misfit(reason, is_certain=True)
    for conv, gap, exchanged_gap in fits:
        is_as_bad_as_chance = exchanged_gap is not None and gap > exchanged_gap * _CLEARLY_BETTER
        stands_out = gap > _STANDS_OUT * usual or usual > _LARGE_GAP
        if not np.isfinite(gap) or (gap > _LARGE_GAP and is_as_bad_as_chance and stands_out):
            reason = (
                f"what reaches {darknet.name_in_file(conv)} is far from what its batch norm saw "
                f"in training (a gap of {gap:.2f}, where up to {_LARGE_GAP} is usual)"
            )
            return Misfit(reason, is_certain=False)
    return None


def _usual_gap(fits: list[_LayerGap]) -> float:
    return float(np.median([fit.gap for fit in fits]))


def _fits(darknet: Darknet, images: Tensor, slope: float) -> Iterator[_LayerGap]:
    last_reader = {source: node for node in darknet.nodes for source in node.sources}
    live = {IMAGE: images.transpose(0, 2, 3, 1)}  # channels last
    upsampled_widths = {}
    for node in darknet.nodes:
        x, *other = (live.pop(s) if last_reader[s] is node else live[s] for s in node.sources)
        match node:
            case Add():
                live[node.name] = x + other[0]
            case UpsampleConcat():
                live[node.name] = np.concatenate([x.repeat(2, 1).repeat(2, 2), *other], axis=-1)
                upsampled_widths[node.name] = x.shape[-1]
            case Conv() if not node.is_output:
                kernel, scale, offset, *stored = (darknet.tensors[k] for k in node.tensor_keys())
                y = _convolve(x, kernel, node.stride)
                mean, variance = _moments(y)
                gap, exchanged_gap = _gap(mean, variance, *stored), None
                if gap > _LARGE_GAP or node.source in upsampled_widths:
                    split = upsampled_widths.get(node.source, x.shape[-1] // 2)
                    exchanged = _convolve(np.roll(x, -split, axis=-1), kernel, node.stride)
                    exchanged_gap = _gap(*_moments(exchanged), *stored)
                yield _LayerGap(node, gap, exchanged_gap)
                y -= mean
                y *= scale / np.sqrt(variance + np.float32(BATCH_NORM_EPSILON))
                y += offset
                live[node.name] = np.maximum(y, y * np.float32(slope), out=y)


def _gap(mean: Tensor, variance: Tensor, stored_mean: Tensor, stored_variance: Tensor) -> float:
    """The means' distance in standard deviations, plus half the log ratio of the variances."""
    variance, stored_variance = variance + BATCH_NORM_EPSILON, stored_variance + BATCH_NORM_EPSILON
    distance = np.abs(mean - stored_mean) / np.sqrt(stored_variance)
    return float(np.mean(distance + np.abs(np.log(variance / stored_variance)) / 2))


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of each channel. Rows are summed first, which keeps the digits."""
    mean = x.mean(axis=2).mean(axis=(0, 1))
    return mean, np.square(x - mean).mean(axis=2).mean(axis=(0, 1))


def _convolve(x: Tensor, kernel: Tensor, stride: int) -> Tensor:
    """`x` is [N, H, W, in] and `kernel` [out, in, k, k]. The result is [N, H, W, out] / stride."""
    width, _, side, _ = kernel.shape
    padded = np.pad(x, [(0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)]) if side > 1 else x
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), axis=(1, 2))
    windows = windows[:, ::stride, ::stride].transpose(0, 1, 2, 4, 5, 3)
    weights = kernel.transpose(0, 2, 3, 1).reshape(width, -1)
    products = windows.reshape(-1, weights.shape[1]) @ weights.T
    return products.reshape(*windows.shape[:3], width)
