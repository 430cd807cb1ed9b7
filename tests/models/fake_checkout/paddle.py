"""As much of Paddle as the bridge touches, in NumPy. It starts quickly, and cannot export."""

import os
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np


class Tensor:
    def __init__(self, value):
        self.set_value(value)

    def set_value(self, value):
        self._value, self.shape = np.asarray(value), np.shape(value)

    def numpy(self):
        return self._value


class Layer:
    def eval(self):
        pass

    def sublayers(self, include_self=False):
        return [self] if include_self else []


def is_compiled_with_cuda():
    return "FAKE_GPU" in os.environ


def _save(*_, **__):
    if "FAKE_CRASH_IN_EXPORT" in os.environ:
        os._exit(139)
    raise TypeError("this Paddle exports nothing")


to_tensor, no_grad, set_device = Tensor, nullcontext, str
nn, jit = SimpleNamespace(Layer=Layer), SimpleNamespace(save=_save)
static = SimpleNamespace(InputSpec=lambda shape, name: shape)
device = SimpleNamespace(cuda=SimpleNamespace(device_count=lambda: 1))
