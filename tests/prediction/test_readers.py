import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from ppdet_eval import EvalError
from ppdet_eval.workers import Workers, in_order
from tests.support import sweep, write_image


@pytest.mark.parametrize("engine", ["paddle", "ncnn"])
def test_batches_and_workers_change_nothing(run, engine):
    for number in range(9):
        write_image(f"more/{number}.png", number, size=(50 + number, 90))
    outputs = set()
    for count in (0, 3):
        counts = {"reader.workers": count, "reader.batch_size": count + 1}
        counts["threads"] = count + 1 if engine == "ncnn" else 1
        sweep({"engine": engine, "store": False, "dataset.backgrounds": "more", **counts})
        outputs.add(Path("output/infer.json").read_bytes())
    assert len(outputs) == 1
    assert psutil.Process().children() == []


def test_a_dead_worker_is_an_error():
    with closing(Workers(1, "reader")) as workers, pytest.raises(EvalError, match="process died"):
        workers.call(os._exit, 9)


def test_reading_ahead_is_ordered_and_bounded():
    items = iter(range(100))
    with ThreadPoolExecutor(4) as threads:
        results = in_order(threads, str, items, ahead=5)
        assert [next(results), next(results)] == ["0", "1"]
    assert next(items) == 7
