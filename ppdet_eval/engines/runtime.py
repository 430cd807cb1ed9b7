"""The software and the hardware that compute. This file imports no Paddle on a CPU build."""

import os
import platform
import sys
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import msgspec

from ppdet_eval.files import digest_of
from ppdet_eval.machine import thread_count

_PACKAGE = Path(__file__).parent.parent
_PROCESSOR_FIELDS = ("vendor_id", "model name", "flags", "Features", "CPU part")
_LIBRARIES = ("numpy", "ncnn", "onnxruntime")
_FAMILIES = ("paddlepaddle", "paddle_custom", "opencv")  # each comes in builds of several names


class Runtime(msgspec.Struct, frozen=True):
    """Any of these can move the last digit of a score, so `key` is part of the store's key."""

    engine: str  # paddle or ncnn
    device: str  # cpu, or Paddle's name for an accelerator: gpu, xpu, npu
    threads: int
    batch_size: int
    versions: dict[str, str]
    code_digest: str

    @property
    def key(self) -> str:
        """Leaves out what cannot change a result on this engine and device."""
        is_cpu = self.device == "cpu"
        threads = self.threads if is_cpu and self.engine == "paddle" else 0
        essence = msgspec.structs.replace(
            self, threads=threads, batch_size=0 if is_cpu else self.batch_size
        )
        return digest_of(msgspec.json.encode(essence))


def local_runtime(
    engine: str = "auto", threads: int | str = "auto", batch_size: int = 1
) -> Runtime:
    """This process's runtime under the settings of the same names."""
    device = "cpu" if engine == "ncnn" else paddle_device()
    if engine == "auto":
        engine = "ncnn" if device == "cpu" else "paddle"
    return Runtime(engine, device, thread_count(threads), batch_size, _versions(), code_digest())


def paddle_device() -> str:
    """The kind of device that Paddle computes on. Its CPU build is not imported to ask."""
    if "paddle" not in sys.modules and _has_only_the_cpu_build():
        return "cpu"
    from ppdet_eval.graph.framework import paddle

    return str(paddle.get_device()).partition(":")[0]


def _has_only_the_cpu_build() -> bool:
    """The CPU build also drives an NPU and the like, through a plug-in in one of two places."""
    builds = [name for name in _versions() if name.startswith("paddle")]
    has_plug_in = os.environ.get("CUSTOM_DEVICE_ROOT") or find_spec("paddle_custom_device")
    return builds == ["paddlepaddle"] and not has_plug_in


def gpu_count() -> int:
    if paddle_device() != "gpu":
        return 0
    from ppdet_eval.graph.framework import paddle

    return int(paddle.device.cuda.device_count())


@cache
def code_digest(package: Path = _PACKAGE) -> str:
    """Of every source file, so that no move of code can take it out of the store's key."""
    return digest_of(*(path.read_bytes() for path in sorted(package.rglob("*.py"))))


@cache
def processor() -> str:
    """Its model and instruction sets, by which ncnn chooses its kernels."""
    try:
        first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return f"{platform.node()} {platform.machine()} {platform.processor()}"
    return "\n".join(line for line in first_core.splitlines() if line.startswith(_PROCESSOR_FIELDS))


@cache
def _versions() -> dict[str, str]:
    # Names come from the folders, since reading every distribution's metadata is slow.
    folders = (folder for place in sys.path for folder in Path(place).glob("*.dist-info"))
    names = {folder.name.partition("-")[0].lower() for folder in folders}
    wanted = sorted(name for name in names if name in _LIBRARIES or name.startswith(_FAMILIES))
    return {name.replace("_", "-"): metadata.version(name) for name in wanted}
