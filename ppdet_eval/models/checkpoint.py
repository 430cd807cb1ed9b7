"""Checkpoint files to arrays. Nothing in a file can run: it can only describe arrays."""

import io
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from ppdet_eval import limits
from ppdet_eval.arrays import Array
from ppdet_eval.errors import InputError, count_of, some_of
from ppdet_eval.files import digest_of, natural_key, read_bytes

_OPTIMIZER_KEY = re.compile(
    r"_(moment\d?(_max)?|velocity|beta\d_pow_acc|mean_square|mean_grad|momentum|inf_norm)_\d+$"
)
_SAFETENSORS_TYPES = {"BF16": "<u2", "BOOL": "?", "U8": "u1", "U32": "<u4", "U64": "<u8"}
_SAFETENSORS_TYPES |= {f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)}
_SAFETENSORS_TYPES |= {f"I{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)}


def read_checkpoint(path: Path, digest: str) -> dict[str, Array]:
    """`parse_checkpoint` of a file, which must still be the one that had `digest`."""
    data = read_bytes(path, limits.CHECKPOINT_BYTES)
    with ThreadPoolExecutor(1) as thread:  # hashing takes as long as parsing, and needs no lock
        digest_now = thread.submit(digest_of, data)
        try:
            return parse_checkpoint(data)
        finally:
            if digest_now.result() != digest:
                raise InputError("it changed during the run. Run again.") from None


def is_weight(tensor: Array) -> bool:
    """False for whole numbers and lone ones, such as an epoch or a loss that was saved too."""
    return tensor.dtype.kind == "f" and tensor.ndim > 0


def require_same_keys(wanted: Collection[str], found: Collection[str]) -> None:
    differences = {"missing": set(wanted) - set(found), "extra": set(found) - set(wanted)}
    causes = [
        f"{count_of(len(keys), f'{kind} tensor')} ({some_of(sorted(keys))})"
        for kind, keys in differences.items()
        if keys
    ]
    if causes:
        raise InputError(f"it has {' and '.join(causes)}. Was it saved from another model?")


def require_shape(key: str, tensor: Array, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise InputError(
            f"its tensor {key} is {list(tensor.shape)}, and the model needs {list(shape)}. "
            "Was it saved from another model, or with another number of classes?"
        )


def require_finite_weights(tensors: dict[str, Array]) -> None:
    weights = {key: tensor for key, tensor in tensors.items() if is_weight(tensor)}
    if broken := [key for key, tensor in weights.items() if not np.isfinite(tensor).all()]:
        raise InputError(f"its weights are not finite ({some_of(broken)}): training diverged.")


def plain_array(array: Array) -> Array:
    """Fractions of any width become float32. Whole numbers keep their type."""
    if array.dtype == np.uint16:  # how Paddle stores bfloat16
        return np.asarray(array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    dtype = np.float32 if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
    with np.errstate(all="ignore"):
        return np.asarray(array, dtype, order="C")


def parse_checkpoint(data: bytes) -> dict[str, Array]:
    """The model's tensors as `plain_array` gives them, in the file's order if it has one."""
    if data[256:260] == b"TNUM":
        raise InputError(
            "it is in the early binary format of fluid.save_dygraph. Load it with the Paddle 1.x "
            "that wrote it, and save its arrays again with Paddle 1.8 or later."
        )
    is_safetensors = data[8:10] == b'{"'
    if not is_safetensors and not data.startswith(pickle.PROTO):
        raise InputError("it is not a checkpoint that paddle.save wrote.")
    try:
        arrays = _from_safetensors(data) if is_safetensors else _from_pickle(data)
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"it is truncated or damaged ({error}). Copy or save it again.") from None
    tensors = {key: plain_array(array) for key, array in arrays.items()}
    require_finite_weights(tensors)
    return tensors


def _from_safetensors(data: bytes) -> dict[str, Array]:
    views, arrays = dict(safetensors.deserialize(data)), {}
    for key in sorted(views, key=natural_key):  # the format keeps no order
        if (kind := views[key]["dtype"]) not in _SAFETENSORS_TYPES:
            raise InputError(f"its tensor {key} is of type {kind}. Save it as float32.")
        values = np.frombuffer(views[key]["data"], _SAFETENSORS_TYPES[kind])
        arrays[key] = values.reshape(views[key]["shape"])
    return arrays


def _from_pickle(data: bytes) -> dict[str, Array]:
    # The unpickler allocates whatever a length or a memo index claims, so those are vetted first.
    for step, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if step > limits.PICKLE_STEPS or ("PUT" in opcode.name and (argument or 0) > step):
            raise InputError("it holds far more objects than a checkpoint does.")
    content = _Unpickler(io.BytesIO(data), encoding="latin1").load()
    if not isinstance(content, dict):
        raise InputError("it holds no state_dict. Save model.state_dict() with paddle.save.")
    return _model_state(content)


def _model_state(content: dict[Any, Any]) -> dict[str, Array]:
    """The model's tensors, from beside or among an optimizer's and other values."""
    places = {"": content} | {k: v for k, v in content.items() if isinstance(v, dict)}
    places.pop("master_weights", None)
    arrays = {name: _arrays_in(place) for name, place in places.items()}
    states = {k: s for k, s in arrays.items() if any(a.ndim for a in s.values())}
    with_kernels = {k: s for k, s in states.items() if any(a.ndim == 4 for a in s.values())}
    states = with_kernels or states
    if not states:
        raise InputError("it holds no model weights. Is it an optimizer's state?")
    if len(states) > 1:
        raise InputError(
            f"it holds several models ({some_of(map(repr, states))}). Save the one to test alone."
        )
    return next(iter(states.values()))


def _arrays_in(place: dict[Any, Any]) -> dict[str, Array]:
    arrays = {}
    for key, value in place.items():
        if isinstance(value, tuple) and len(value) == 2:  # (Paddle's name for it, the array)
            value = value[1]
        if isinstance(value, _Array) and value.array is not None and not _OPTIMIZER_KEY.search(key):
            arrays[key] = value.array
    return arrays


class _Dtype:
    """Stands in for `numpy.dtype`, whose own pickled state could make it hold objects."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biuf][1248]", code):
            raise InputError(f"it holds an array of type {code!r}, and only numbers are loaded.")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for `numpy.ndarray`: a view of bytes that are really in the file."""

    def __init__(self, *_: object) -> None:
        self.array: Array | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        data = data.encode("latin1") if isinstance(data, str) else data  # from Python 2
        values = np.frombuffer(data, dtype.dtype)
        self.array = values.reshape(shape[::-1]).T if is_fortran else values.reshape(shape)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        home = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        match f"{home}.{name}":
            case "numpy.ndarray" | "numpy.core.multiarray._reconstruct":
                return lambda *_: _Array()
            case "numpy.core.multiarray.scalar":  # a loss or an epoch, never a weight
                return lambda *_: None
            case "numpy.dtype":
                return lambda *arguments: _Dtype(*arguments)
            case "_codecs.encode":
                return lambda text, _: text.encode("latin1")
            case "builtins.tuple":
                return lambda items: items
            case "builtins.eval":  # Paddle's eval('data', {'data': array})
                return lambda expression, names: names[expression]
            case "collections.OrderedDict":
                return lambda *items: OrderedDict(*items)
        raise InputError(
            f"it refers to {module}.{name}, and a checkpoint may hold only arrays. "
            "Nothing was run. Save model.state_dict() alone."
        )
