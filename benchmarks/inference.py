"""`test` with a full-size checkpoint on 245 large images, against bare and plain forward passes.

python -m benchmarks.inference
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.forward import CORES, bare_seconds
from benchmarks.timing import tool, watched
from benchmarks.workloads import (
    ROOT,
    drawn_data_set,
    sample_tensors,
    save_checkpoint,
    save_variations,
    widened,
)

IMAGES, ROUNDS = 245, 3


def baseline_seconds(checkpoint: Path, folder: Path, threads: int) -> float:
    """Timed on four images, and scaled to all."""
    paths = map(str, sorted(folder.iterdir())[:5])
    command = [sys.executable, "-m", "benchmarks.baseline", str(checkpoint), str(threads), *paths]
    done = subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    return IMAGES * float(done.stdout.split()[-1])


def main(scratch: Path) -> None:
    tensors = widened(sample_tensors())
    wide = save_checkpoint(tensors, scratch / "wide.pdparams")
    settings = *drawn_data_set(scratch, IMAGES), "report=false", "store=false"
    command = tool("test", f"weights={wide}", *settings)
    rounds = []
    for _ in range(ROUNDS):
        # Half of the bare passes go before and half after, so that drift cancels.
        bare, run = bare_seconds(tensors, IMAGES // 2), watched(command)
        bare += bare_seconds(tensors, IMAGES - IMAGES // 2)
        plain = [baseline_seconds(wide, scratch / "images", count) for count in (0, CORES)]
        rounds.append([run.seconds, bare, run.seconds / bare, *np.divide(plain, run.seconds)])
        print(f"  {np.round(rounds[-1], 2)}, {run.gigabytes:.2f} GB, {run.last_line}", flush=True)
    print(
        "test {:.1f} s, bare passes {:.1f} s: {:.2f} times. {:.1f} times as fast as the baseline, "
        "and {:.1f} times at equal threads.".format(
            *map(statistics.median, zip(*rounds, strict=True))
        )
    )

    few = scratch / "few.txt"
    few.write_text("\n".join(path.stem for path in sorted((scratch / "images").iterdir())[:12]))
    for count in (2, 8):
        sweep = save_variations(tensors, count, scratch / "sweep")
        run = watched(tool("test", f"weights={sweep}", f"dataset.list={few}", *settings))
        print(f"{count} full-size checkpoints on 12 images: {run.gigabytes:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
