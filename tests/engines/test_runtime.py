"""Accelerators, as far as mocks can stand for them."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from ppdet_eval.engines.runtime import local_runtime, paddle_device
from ppdet_eval.graph import framework
from tests.support import execute, python, write

FAKE_PADDLE = """
from collections import defaultdict
from functools import partial
from types import SimpleNamespace
flags = defaultdict(lambda: "theirs")
nn, set_flags, get_flags = None, flags.update, lambda name: {name: flags[name]}
switches = {}
for name in ("cudnn_switch", "cublas_switch"):
    switches["get_" + name] = partial(flags.__getitem__, name)
    switches["set_" + name] = partial(flags.__setitem__, name)
base = SimpleNamespace(core=SimpleNamespace(**switches))
"""
WITH_EXACT_ARITHMETIC = """
sys.path.insert(0, "fake")
import os
from ppdet_eval.graph.framework import exact_arithmetic, paddle
with exact_arithmetic:
    with exact_arithmetic:  # as another thread would
        pass
    print(*(f"{name}={value}" for name, value in paddle.flags.items()))
print(set(paddle.flags.values()), os.environ.get("NVIDIA_TF32_OVERRIDE"))
"""


def test_tf32_is_off_and_cudnn_deterministic_only_while_we_compute(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    write("fake/paddle.py", FAKE_PADDLE)
    during, after = execute(python(WITH_EXACT_ARITHMETIC)).out.splitlines()
    assert set(during.split()) >= {
        "FLAGS_cudnn_deterministic=True",
        "FLAGS_cudnn_allow_tf32=False",
        "FLAGS_cublas_allow_tf32=False",
        "cudnn_switch=False",
        "cublas_switch=False",
    }
    assert after == "{'theirs'} None"


@pytest.mark.parametrize("device", ["gpu", "xpu", "npu"])
def test_the_runtime_holds_the_device_that_paddle_uses(monkeypatch, device):
    on_cpu = local_runtime("paddle")
    monkeypatch.setattr(framework, "paddle", SimpleNamespace(get_device=lambda: f"{device}:0"))
    found = local_runtime("auto")
    assert (found.engine, found.device) == ("paddle", device)
    assert found.key != on_cpu.key
    assert local_runtime("ncnn").device == "cpu"


def test_the_cpu_build_is_asked_only_if_it_has_a_plug_in(monkeypatch):
    monkeypatch.setattr(framework, "paddle", SimpleNamespace(get_device=lambda: "npu:0"))
    monkeypatch.delitem(sys.modules, "paddle")
    assert paddle_device() == "cpu"
    write("plugins/paddle_custom_device/__init__.py", "")
    monkeypatch.syspath_prepend(Path("plugins").resolve())
    assert paddle_device() == "npu"
