"""One part of a plan, run by ncnn in float32."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import ncnn
import numpy as np

from ppdet_eval.arrays import Array
from ppdet_eval.engines.bands import in_bands
from ppdet_eval.engines.lowering.rule import Layer, Sizes, require
from ppdet_eval.engines.planning import Part
from ppdet_eval.errors import EvalError

_MAGIC = 7767517
_CACHED_FLOATS = 3_000_000  # a smaller map gains nothing from bands
_OPTIONS: dict[str, object] = {
    **dict.fromkeys(("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic"), False),
    **dict.fromkeys(("use_bf16_packed", "use_bf16_storage", "use_vulkan_compute"), False),
}


class _Line(NamedTuple):
    layer: Layer
    inputs: list[str]
    outputs: list[str]


class NcnnResources:
    """What the stages of a network share: the cores of a call, and a memory pool for each call.

    One core for each image is the fastest, and gives the same bits on any number of cores.
    """

    def __init__(self, cores: int = 1) -> None:
        self.cores = cores
        self._idle: list[ncnn.PoolAllocator] = []

    @contextmanager
    def borrowed_pool(self) -> Iterator[ncnn.PoolAllocator]:
        try:
            pool = self._idle.pop()
        except IndexError:
            pool = ncnn.PoolAllocator()
        try:
            yield pool
        finally:
            self._idle.append(pool)


class NcnnStage:
    """Calls from several threads run at once."""

    def __init__(self, part: Part, resources: NcnnResources) -> None:
        self._resources = resources
        self._inputs, self._outputs, self._reach = part.inputs, part.outputs, part.reach
        # The chains themselves would keep the original weights alive.
        self._size_rules = [
            (chain.inputs, chain.output, chain.output_sizes) for chain in part.chains
        ]
        self._largest: dict[tuple[Sizes, ...], int] = {}
        lines = list(_with_splits(list(_lines(part))))
        self._net = ncnn.Net()
        self._loading_pool = ncnn.PoolAllocator()  # or the net makes one that it never empties
        self._net.opt.workspace_allocator = self._loading_pool
        for name, value in (_OPTIONS | {"num_threads": resources.cores}).items():
            setattr(self._net.opt, name, value)
        self._net.load_param_mem(_param_text(lines))
        self._net.load_model_mem(_weight_bytes(lines))  # it copies them
        self._loading_pool.clear()

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        """Raises `Unsupported` if the arrays' sizes do not fit together."""
        shapes = tuple(array.shape for array in arrays)
        if shapes not in self._largest:
            self._largest[shapes] = self._largest_map(shapes)
        if arrays[0].ndim == 2:
            return self._forward(arrays)
        if self._reach and self._largest[shapes] > _CACHED_FLOATS:
            samples = [in_bands(self._forward, image, self._reach) for image in arrays[0]]
        else:
            samples = [self._forward(sample) for sample in zip(*arrays, strict=True)]
        if len(samples) == 1:
            return [array[None] for array in samples[0]]
        return [np.stack(outputs) for outputs in zip(*samples, strict=True)]

    def _largest_map(self, shapes: tuple[Sizes, ...]) -> int:
        """In floats. Working it out checks the sizes of every chain's inputs."""
        require(all(min(shape) > 0 for shape in shapes))
        samples = shapes
        if len(shapes[0]) > 2:
            require(len({shape[0] for shape in shapes}) == 1)
            samples = tuple(shape[1:] for shape in shapes)
        sizes = dict(zip(self._inputs, samples, strict=True))
        for inputs, output, rule in self._size_rules:
            sizes[output] = rule(*(sizes[value] for value in inputs))
        return max(map(math.prod, sizes.values()))

    def _forward(self, arrays: Sequence[Array]) -> list[Array]:
        with self._resources.borrowed_pool() as pool, self._net.create_extractor() as extractor:
            extractor.set_blob_allocator(pool)
            extractor.set_workspace_allocator(None)  # pooled, it would take twice the memory
            for value, array in zip(self._inputs, arrays, strict=True):
                array = np.ascontiguousarray(array, np.float32)
                extractor.input(f"v{value}", ncnn.Mat(array).clone(pool))
            return [_extract(extractor, f"out{value}") for value in self._outputs]


def _extract(extractor: ncnn.Extractor, name: str) -> Array:
    status, output = extractor.extract(name)
    if status:
        raise EvalError(f"ncnn failed with status {status}. Is memory short?")
    return np.array(output)  # a copy, since the pool gets its block back


def _lines(part: Part) -> Iterator[_Line]:
    for value in part.inputs:
        yield _Line(Layer("Input"), [], [f"v{value}"])
    for chain in part.chains:
        name, sources = f"v{chain.output}", [f"v{value}" for value in chain.inputs]
        if chain.constant:
            sources.append(f"{name}.constant")
            yield _Line(chain.constant, [], sources[-1:])
        for remaining, layer in zip(reversed(range(len(chain.layers))), chain.layers, strict=True):
            result = [f"{name}.{remaining}" if remaining else name]
            yield _Line(layer, sources, result)
            sources = result
    for value in part.outputs:
        yield _Line(Layer("Noop"), [f"v{value}"], [f"out{value}"])


def _with_splits(lines: Sequence[_Line]) -> Iterator[_Line]:
    """ncnn lets a blob have one reader, so each further one gets a copy of the reference."""
    readers = Counter(name for line in lines for name in line.inputs)
    copies: dict[str, list[str]] = {}
    for layer, inputs, (output,) in lines:
        own_inputs = [copies[name].pop() if name in copies else name for name in inputs]
        yield _Line(layer, own_inputs, [output])
        if readers[output] > 1:
            copies[output] = [f"{output}#{number}" for number in range(readers[output])]
            yield _Line(Layer("Split"), [output], [*copies[output]])


def _param_text(lines: Sequence[_Line]) -> str:
    rows = [str(_MAGIC), f"{len(lines)} {sum(len(line.outputs) for line in lines)}"]
    for number, (layer, inputs, outputs) in enumerate(lines):
        parameters = [_parameter_text(*pair) for pair in layer.parameters.items()]
        start = f"{layer.kind} layer{number} {len(inputs)} {len(outputs)}"
        rows.append(" ".join([start, *inputs, *outputs, *parameters]))
    return "\n".join([*rows, ""])


def _parameter_text(number: int, content: float) -> str:
    return f"{number}={content:.8e}" if isinstance(content, float) else f"{number}={content}"


def _weight_bytes(lines: Sequence[_Line]) -> bytearray:
    data = bytearray()
    with np.errstate(all="ignore"):  # weights that overflow give what they give on Paddle
        for line in lines:
            for part in line.layer.weights():
                data += np.ascontiguousarray(part, np.float32).data
    return data
