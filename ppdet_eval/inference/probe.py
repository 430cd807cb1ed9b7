"""Before ncnn is trusted with an architecture, it must agree with the dygraph model."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np

from ppdet_eval.config.schema import ModelSettings
from ppdet_eval.errors import EvalError, InputError
from ppdet_eval.inference.job import Checkpoint
from ppdet_eval.inference.workers import Workers
from ppdet_eval.model.checkpoint import parse_checkpoint
from ppdet_eval.model.network import Tensor

Engine = Callable[[Tensor], list[Tensor]]
_TOLERANCE = 1e-3  # of a head's largest value; float16 would miss it


@contextmanager
def dygraph_probe(checkpoint: Checkpoint) -> Iterator[Callable[[Engine], None]]:
    """Gives a function that checks an engine.

    Paddle runs in a process of its own meanwhile, and takes its memory along when it ends.
    """
    with ThreadPoolExecutor(1) as thread, closing(Workers(1, "Paddle")) as worker:
        reference = thread.submit(worker.call, _dygraph_heads, checkpoint)

        def check(engine: Engine) -> None:
            heads = engine(_probe_image())
            require_finite(reference.result())
            for ours, theirs in zip(heads, reference.result(), strict=True):
                if not np.abs(ours - theirs).max() <= _TOLERANCE * np.abs(theirs).max():
                    raise EvalError(
                        f"On this machine ncnn does not compute what Paddle does for "
                        f"{checkpoint.path}. Set engine=paddle."
                    )

        yield check


def require_finite(heads: list[Tensor]) -> None:
    if not all(np.isfinite(head).all() for head in heads):
        raise InputError("its outputs are not finite: training diverged.")


def _probe_image() -> Tensor:
    return np.random.default_rng(0).standard_normal((1, 3, 32, 64), np.float32)


def _dygraph_heads(checkpoint: Checkpoint) -> list[Tensor]:
    from ppdet_eval.inference.paddle_engine import PaddleEngine
    from ppdet_eval.model.framework import paddle

    paddle.set_device("cpu")
    return PaddleEngine(parse_checkpoint(checkpoint.read()), ModelSettings(), 1)(_probe_image())
