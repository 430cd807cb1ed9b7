import pickle
from pathlib import Path

import pytest

from ppdet_eval.errors import EvalError
from ppdet_eval.models.yolov3 import network
from ppdet_eval.models.yolov3.network import DarknetNetwork
from ppdet_eval.models.yolov3.recognition import recognise
from tests.engines.programs import assert_close, noise, workspace
from tests.support import execute, python, tiny_tensors

INPUTS = {"image": noise(2, 3, 64, 96)}


def heads_of(tensors, run):
    with run:
        return DarknetNetwork(recognise(tensors)).start(run)(INPUTS)


def test_ncnn_computes_what_the_dygraph_layer_does():
    # It is wide enough for Winograd, and to be loaded in several parts.
    tensors = tiny_tensors(depths=(2, 1, 3, 1, 2), narrowing=2)
    assert_close(*(heads_of(tensors, workspace(name)) for name in ("ncnn", "paddle")))


def test_the_parity_check_catches_an_engine_that_is_off(monkeypatch):
    monkeypatch.setattr(network, "LEAKY_SLOPE", 0.11)
    with pytest.raises(EvalError, match="ncnn does not compute what Paddle does"):
        heads_of(tiny_tensors(), workspace())


def test_a_later_run_needs_no_paddle():
    heads_of(tiny_tensors(), workspace(cache_dir=Path("cache")))
    Path("network").write_bytes(pickle.dumps(DarknetNetwork(recognise(tiny_tensors(seed=5)))))
    code = """
import pathlib, pickle, subprocess, numpy
from ppdet_eval.engines.workspace import Workspace
run = Workspace(pathlib.Path("cache"), "ncnn", 2)
sys.modules["paddle"] = None
network = pickle.load(open("network", "rb"))
subprocess.Popen = None
print(len(network.start(run)({"image": numpy.ones((1, 3, 32, 32), "float32")})))
"""
    assert execute(python(code)).out == "3\n"
