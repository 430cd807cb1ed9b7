"""Scoring 5,000 images and 500,000 detections, against bare parsing and against peers.

python -m benchmarks.scoring
"""

import contextlib
import gc
import io
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import seconds_of, side_by_side, tool, watched
from ppdet_eval.metrics.precision import class_aps, coco_summary
from tests.simulation import World
from tests.workloads import write_scoring_files

PARSE_ONLY = """
import glob, json, sys, xml.etree.ElementTree as ET
json.load(open(sys.argv[1] + "/predictions/a.json"))
for path in glob.glob(sys.argv[1] + "/xmls/*.xml"): ET.parse(path)
"""
PEER_IMPORTS = {
    "hotcoco": "from hotcoco import COCO, COCOeval",
    "ultrafast-pycocotools": "from ultrafast_pycocotools import COCO, COCOeval",
}
PEER_LOAD = """
truth = COCO(folder + "/labels.json")
results = truth.loadRes(folder + "/results.json")
"""
PEER_RUN = "e = COCOeval(truth, results, 'bbox'); e.evaluate(); e.accumulate(); e.summarize()"


def prepare(folder: Path, images: int, classes: int) -> tuple[World, list[str]]:
    world = World.draw(images, classes, seed=classes)
    settings = write_scoring_files(folder, world, {"a": world.detect(1.2, 0, per_image=100)})
    return world, [*settings, f"output_dir={folder / 'out'}", "report=false"]


def against_parsing(folder: Path, settings: list[str]) -> None:
    parse = [sys.executable, "-c", PARSE_ONLY, str(folder)]
    ours, theirs = side_by_side({"score": tool("score", *settings), "parse": parse}, 9).values()
    print(f"  score {ours:.2f} s, parsing alone {theirs:.2f} s: {ours / theirs:.2f} times as long")


def in_memory(world: World, coco_folder: str) -> None:
    detections = world.detect(1.2, 0, per_image=100)

    def ours() -> tuple[float, Any]:
        start = time.perf_counter()
        matches = world.measure(detections, "coco").get_matches()
        figures = coco_summary(matches, [class_aps(matches, size) for size in range(4)])
        return time.perf_counter() - start, list(figures.values())

    def peer(imports: str) -> Callable[[], tuple[float, Any]]:
        names: dict[str, Any] = {"folder": coco_folder}
        exec(imports + PEER_LOAD, names)

        def evaluate_and_accumulate() -> tuple[float, Any]:
            evaluator = names["COCOeval"](names["truth"], names["results"], "bbox")
            seconds = seconds_of(evaluator.evaluate) + seconds_of(evaluator.accumulate)
            evaluator.summarize()
            return seconds, evaluator.stats

        return evaluate_and_accumulate

    with contextlib.redirect_stdout(io.StringIO()):
        rivals = {"ours": ours, **{name: peer(line) for name, line in PEER_IMPORTS.items()}}
        gc.freeze()
        rounds = [{name: run() for name, run in rivals.items()} for _ in range(9)]
    seconds = {name: np.median([each[name][0] for each in rounds]) for name in rivals}
    for name in PEER_IMPORTS:
        gap = np.abs(np.subtract(rounds[0][name][1], rounds[0]["ours"][1])).max()
        print(
            f"  coco in memory: {seconds['ours']:.3f} s, {name} {seconds[name]:.3f} s: "
            f"{seconds[name] / seconds['ours']:.2f} times as fast; figures differ by {gap:.0e}"
        )


def from_files(coco_folder: str) -> None:
    places = f"dataset.annotations={coco_folder}/labels.json", f"predictions={coco_folder}/results"
    rest = f"output_dir={coco_folder}/out", "report=false", "metric.protocol=coco"
    tasks = {
        name: [sys.executable, "-c", f"{line}; folder = {coco_folder!r}{PEER_LOAD}{PEER_RUN}"]
        for name, line in PEER_IMPORTS.items()
    }
    seconds = side_by_side({"ours": tool("score", *places, *rest), **tasks}, 9)
    for name in PEER_IMPORTS:
        print(
            f"  coco from files: {seconds['ours']:.2f} s, {name} {seconds[name]:.2f} s: "
            f"{seconds['ours'] / seconds[name]:.2f} times as long"
        )


def main(scratch: Path) -> None:
    # Every rival starts from compiled bytecode, as an installed package does.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
    for classes in (80, 7):
        print(f"{classes} classes")
        folder = scratch / str(classes)
        world, settings = prepare(folder, 5000, classes)
        against_parsing(folder, settings)
        seconds_of(tool("score", *settings, "export=coco", f"output_dir={folder / 'export'}"))
        in_memory(world, str(folder / "export/coco"))
        from_files(str(folder / "export/coco"))
    large = tool("score", *prepare(scratch / "large", 50_000, 7)[1])
    tiny = tool("score", *prepare(scratch / "tiny", 24, 7)[1])
    times = side_by_side({"usual": tool("score", *settings), "large": large, "tiny": tiny}, 3)
    print(
        f"Ten times the input: {times['large']:.1f} s, {times['large'] / times['usual']:.1f} times "
        f"as long, {watched(large).gigabytes:.2f} GB\n24 images: {times['tiny']:.2f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
