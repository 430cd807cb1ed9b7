"""`test` on 245 large images against bare and plain forward passes, its memory and its start-up.

python -m benchmarks.inference [full_size | memory | narrow]...
"""

import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.forward import CORES, bare_seconds
from benchmarks.timing import run_parts, seconds_of, side_by_side, tool, watched
from benchmarks.workloads import drawn_data_set, save_variations
from tests.workloads import ROOT, SAMPLE_CHECKPOINT, sample_tensors, save_checkpoint, widened

IMAGES, ROUNDS = 245, 3
AFRESH = "report=false", "store=false"


def baseline_seconds(checkpoint: Path, folder: Path, threads: int) -> float:
    """Timed on four images, and scaled to all."""
    paths = map(str, sorted(folder.iterdir())[:5])
    command = [sys.executable, "-m", "benchmarks.baseline", str(checkpoint), str(threads), *paths]
    done = subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    return IMAGES * float(done.stdout.split()[-1])


def full_size(scratch: Path) -> None:
    """The first round includes the parity check, and the later ones remember it."""
    tensors = widened(sample_tensors())
    wide = save_checkpoint(tensors, scratch / "wide.pdparams")
    command = tool("test", f"weights={wide}", *drawn_data_set(scratch, IMAGES), *AFRESH)
    rounds = []
    for _ in range(ROUNDS):
        # Half of the bare passes go before and half after, so that drift cancels.
        bare, run = bare_seconds(tensors, IMAGES // 2), watched(command)
        bare += bare_seconds(tensors, IMAGES - IMAGES // 2)
        plain, equal = (baseline_seconds(wide, scratch / "images", count) for count in (0, CORES))
        rounds.append([run.seconds, run.seconds / bare, plain / run.seconds, equal / run.seconds])
        print(f"  {[round(each, 2) for each in rounds[-1]]}, {run.gigabytes:.2f} GB", flush=True)
    print(
        "test takes {:.1f} s, {:.2f} times its bare passes. It is {:.1f} times as fast as the "
        "baseline, and {:.1f} times at equal threads.".format(
            *map(statistics.median, zip(*rounds, strict=True))
        )
    )


def memory(scratch: Path) -> None:
    """The peak of all processes together, each time in a new output folder."""
    tensors, data = widened(sample_tensors()), drawn_data_set(scratch, 16)
    for checkpoints, threads in ((1, 2), (1, 4), (4, 2)):
        weights = save_variations(tensors, checkpoints, scratch / f"weights{checkpoints}")
        settings = f"weights={weights}", f"threads={threads}", "reader.workers=2"
        output = f"output_dir={scratch / f'{checkpoints}-{threads}'}"
        run = watched(tool("test", *data, *settings, *AFRESH, output))
        print(f"{checkpoints} full-size, on {threads} threads: {run.gigabytes:.2f} GB")


def narrow(scratch: Path) -> None:
    """With the sample's checkpoint, whose pass is so short that all else shows."""
    tensors, weights = sample_tensors(), f"weights={SAMPLE_CHECKPOINT}"
    few = tool("test", weights, *drawn_data_set(scratch / "few", 24), *AFRESH)
    first = seconds_of(few)
    rounds = [(seconds_of(few), bare_seconds(tensors, 24)) for _ in range(7)]
    whole, bare = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"24 images: {first:.2f} s at first, and then {whole:.2f} s, of which {whole - bare:.2f} s "
        "is not the bare passes"
    )
    data = *drawn_data_set(scratch / "many", IMAGES), weights, *AFRESH
    tasks = {name: tool(name, *data, f"output_dir={scratch / name}") for name in ("test", "infer")}
    test, infer = side_by_side(tasks, 5).values()
    print(f"{IMAGES} images: test {test:.1f} s, infer {infer:.1f} s: {infer / test:.2f} times")


if __name__ == "__main__":
    run_parts(full_size, memory, narrow)
