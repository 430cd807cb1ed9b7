"""Every command on large and awkward input.

python -m benchmarks.shapes [predicting | scoring | checking | updating]...
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.forward import bare_seconds
from benchmarks.timing import run_parts, seconds_of, side_by_side, tool, watched
from benchmarks.workloads import copied_data_set, save_variations, untrained
from ppdet_eval import DetectionMAP
from ppdet_eval.files import digest_of
from ppdet_eval.models.yolov3.recognition import Tensor
from sample.draw import NAMES
from tests.simulation import World
from tests.workloads import sample_tensors, write_scoring_files

SIZES = 24, 245, 2450


def predicting(scratch: Path) -> None:
    def case(
        name: str,
        tensors: dict[str, Tensor],
        images: int = 245,
        *settings: str,
        checkpoints: int = 1,
        size: tuple[int, int] | None = None,
    ) -> None:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            weights = save_variations(tensors, checkpoints, Path(folder, "weights"))
            data = copied_data_set(Path(folder), images, size)
            run = watched(tool("test", f"weights={weights}", *data, "report=false", *settings))
        bare = bare_seconds(tensors, 200) * images * checkpoints / 200
        print(f"test, {name}: {run.seconds:.1f} s, {run.gigabytes:.2f} GB; bare {bare:.1f} s")

    narrow = sample_tensors()
    case("100 checkpoints on 24 images", narrow, 24, checkpoints=100)
    case("245 images of 4000x3000", narrow, size=(4000, 3000))
    case("245 images, untrained", untrained(narrow, 7))
    eighty = ",".join([*NAMES, *map(str, range(73))])
    case("245 images, untrained, 80 classes", untrained(narrow, 80), 245, f"classes=[{eighty}]")


def scoring(scratch: Path) -> None:
    cases = {"5,000 images": (World.draw(5000), 100, 1)}
    cases["245 images, 80 classes"] = World.draw(245, 80), 100, 1
    cases["245 images, 1,000 objects in each"] = World.draw(245, objects=1000), 3000, 1
    cases["100 sets on 245 images"] = World.draw(245), 100, 100
    for number, (name, (world, per_image, sets)) in enumerate(cases.items()):
        folder = scratch / str(number)
        found = {str(k): world.detect(1.2 - k / 100, k, per_image) for k in range(sets)}
        settings = [*write_scoring_files(folder, world, found), f"output_dir={folder / 'out'}"]
        if len(world.sizes) == 5000:  # with photographs, for the size of the page
            copied_data_set(folder, 5000)
            settings += [f"dataset.images={folder / 'images'}", "dataset.size_mismatch=keep"]
        tasks = {on: tool("score", *settings, f"report={on}") for on in ("false", "true")}
        without, both = side_by_side(tasks, 3).values()
        size = (folder / "out/report.html").stat().st_size / 1e6
        print(f"score, {name}: {without:.2f} s; the report +{both - without:.2f} s, {size:.1f} MB")


def checking(scratch: Path) -> None:
    for images in (*SIZES[:2], 5000):
        folder = scratch / f"check{images}"
        settings = copied_data_set(folder, images)
        files = list((folder / "images").iterdir())
        whole, reading = side_by_side(
            {"check": tool("check", *settings), "read": partial(_read_and_hash, files)}, 3
        ).values()
        print(f"check, {images} images: {whole:.2f} s; reading alone {reading:.2f} s")


def _read_and_hash(files: list[Path]) -> list[str]:
    return [digest_of(path.read_bytes()) for path in files]


def updating(_: Path) -> None:
    for images in SIZES:
        world = World.draw(images)
        found, metric = world.detect(1.2, 0, 100), DetectionMAP(world.class_count)
        rows, seconds = np.column_stack([found.label, found.score, found.box]), 0.0
        for image in range(images):
            truth = world.truth[world.truth.image == image]
            seconds += seconds_of(
                partial(metric.update, rows[found.image == image], truth.box, truth.label)
            )
        print(
            f"DetectionMAP, {images} images: update {1e6 * seconds / images:.0f} us an image, "
            f"get_mAP {1e3 * seconds_of(metric.get_mAP):.1f} ms"
        )


if __name__ == "__main__":
    run_parts(predicting, scoring, checking, updating)
