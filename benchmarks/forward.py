"""The built-in network's full-size forward pass on each CPU engine.

python -m benchmarks.forward
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from loky import cpu_count

from benchmarks.timing import seconds_of, side_by_side
from ppdet_eval.engines.base import Engine
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.models.yolov3.network import DarknetNetwork
from ppdet_eval.models.yolov3.recognition import Tensor, recognise
from tests.workloads import sample_tensors, widened

CORES: int = cpu_count()
INPUTS = {"image": np.random.default_rng(0).standard_normal((1, 3, 608, 608), np.float32)}


def started(tensors: dict[str, Tensor], engine_name: str) -> Engine:
    """Past its parity check."""
    engine = DarknetNetwork(recognise(tensors)).start(Workspace(None, engine_name, CORES))
    engine(INPUTS)
    return engine


def run(engine: Engine, images: int) -> None:
    with ThreadPoolExecutor(engine.calls_at_once) as threads:
        for _ in threads.map(engine, [INPUTS] * images):
            pass


def bare_seconds(tensors: dict[str, Tensor], images: int) -> float:
    """The forward passes alone, on a model that is loaded and warm."""
    engine = started(tensors, "ncnn")
    run(engine, 2 * CORES)
    return seconds_of(lambda: run(engine, images))


def main() -> None:
    tensors, images = widened(sample_tensors()), 2 * CORES
    tasks = {name: partial(run, started(tensors, name), images) for name in ("ncnn", "paddle")}
    times = side_by_side(tasks, 3)
    for name, seconds in times.items():
        print(f"{name}: {seconds / images:.3f} s an image, {seconds / times['ncnn']:.2f}")


if __name__ == "__main__":
    main()
