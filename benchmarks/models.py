"""Exported models on our engine, beside dygraph, oneDNN and ONNX Runtime at equal threads.

python -m benchmarks.models FOLDER PEER_PYTHON

Each subfolder of FOLDER holds one of PaddleDetection's models with 7 classes: `config.yml`,
`weights.pdparams`, its Paddle 2 export in `export/`, and `onnx/model.onnx`. PEER_PYTHON has
Paddle 2.6 and can import `ppdet`.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

from benchmarks.timing import seconds_of, side_by_side, tool, watched
from benchmarks.workloads import copied_data_set
from ppdet_eval.arrays import Array
from ppdet_eval.config.schema import Config
from ppdet_eval.engines.workspace import Workspace
from tests.workloads import source_at

MODELS = ("yolov3_darknet53", "yolov3_mobilenet_v1", "ppyoloe_plus_s", "picodet_s", "rtdetr_r18")
PHOTO_WH = (1280, 1280)  # as in the insect data set
PEERS = Path(__file__).with_name("model_peers.py")


@contextmanager
def peer(python: str, kind: str, model: Path, inputs: Path) -> Iterator[Callable[[int], None]]:
    """A function that runs the model once, on so many threads."""
    command, pipe = [python, str(PEERS), kind, str(model), str(inputs)], subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) as process,
    ):

        def wait() -> None:
            if not (process.stdout and process.stdout.readline()):
                log.seek(0)
                raise RuntimeError(f"{kind} failed on {model}:\n{log.read()}")

        def run(threads: int) -> None:
            print(threads, file=process.stdin, flush=True)
            wait()

        wait()
        yield run


def onnx_runtime(model: Path, inputs: dict[str, Array], threads: int) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # it is another's turn
    session = onnxruntime.InferenceSession(model / "onnx/model.onnx", options)
    return partial(session.run, None, {x.name: inputs[x.name] for x in session.get_inputs()})


def seconds_per_image(model: Path, photo: Path, python: str, threads: int) -> dict[str, float]:
    """From a resized image to its rows. Only our time includes the image's normalisation."""
    export = model / "export"
    source = source_at(export, Config())
    image = source.preprocessing.resize(np.asarray(Image.open(photo)))
    inputs = source.preprocessing.network_inputs([image])
    np.savez(inputs_file := photo.parent.parent / "inputs.npz", allow_pickle=False, **inputs)

    start = time.perf_counter()
    with peer(python, "dygraph", model, inputs_file) as dygraph:
        times = {"dygraph's start": time.perf_counter() - start}
        times["dygraph's default"] = min(seconds_of(partial(dygraph, 1)) for _ in range(2))
        times["dygraph"] = (
            seconds_of(partial(dygraph, threads)) if threads > 1 else times["dygraph's default"]
        )
    with ExitStack() as stack:
        detector = stack.enter_context(closing(source.load(Workspace(None, "ncnn", threads))))
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        tasks: dict[str, Callable[[], object]] = {
            "ours": lambda: list(pool.map(detector.detect, [[image]] * threads)),
            "oneDNN": partial(
                stack.enter_context(peer(python, "onednn", model, inputs_file)), threads
            ),
            "ONNX Runtime": onnx_runtime(model, inputs, threads),
        }
        round_seconds = sum(side_by_side(tasks, 3).values())  # these rounds warm them up
        times |= side_by_side(tasks, max(round(4 / round_seconds), 5))
    return times | {"ours": times["ours"] / threads}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("peer_python")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--threads", type=int, default=1, help="for each runtime's passes")
    parser.add_argument("--images", type=int, default=245, help="for the whole command, or 0")
    arguments = parser.parse_args()
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            model = (arguments.folder / name).resolve()
            settings = copied_data_set(Path(folder), max(arguments.images, 1), PHOTO_WH)
            photo = min(Path(folder, "images").iterdir())
            times = seconds_per_image(model, photo, arguments.peer_python, arguments.threads)
            rivals = ("ours", "dygraph", "oneDNN", "ONNX Runtime")
            lead = min(times["oneDNN"], times["ONNX Runtime"]) / times["ours"]
            print(f"{name}, seconds an image:", ", ".join(f"{x} {times[x]:.3f}" for x in rivals))
            print(
                f"  {lead:.2f} times as fast as the faster of oneDNN and ONNX Runtime", flush=True
            )
            if arguments.images:
                run = watched(tool("test", f"weights={model / 'export'}", *settings))
                dygraph = times["dygraph's start"] + arguments.images * times["dygraph's default"]
                print(
                    f"  whole first run: {run.seconds:.1f} s and {run.gigabytes:.2f} GB, "
                    f"{dygraph / run.seconds:.1f} times as fast as dygraph's {dygraph:.0f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
