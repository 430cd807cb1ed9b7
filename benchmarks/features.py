"""Each feature by command and by API, on tiny, usual and ten-times-usual input.

python -m benchmarks.features [predicting | scoring]... [EXPORTED_MODEL]...

The model is the narrow sample checkpoint at half its input size, so that all else shows. Its mAP is
poor at that size, so the rows for `test` on whole images include the search for advice.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import ppdet_eval
from benchmarks.label_formats import write_other_formats
from benchmarks.timing import run_parts, seconds_of, tool
from benchmarks.workloads import copied_data_set
from tests.simulation import World
from tests.student_model import student_model
from tests.workloads import SAMPLE_CHECKPOINT, sample_tensors, save_checkpoint, write_scoring_files

Settings = dict[str, Any]
SIZES = 24, 245, 2450


def as_settings(options: list[str]) -> Settings:
    settings: Settings = dict(option.split("=", 1) for option in options)
    if settings["classes"].startswith("["):
        settings["classes"] = settings["classes"].strip("[]").split(",")
    return settings


def report(name: str, command: str, by_size: list[Settings], changes: Settings) -> None:
    """Prints the seconds of the whole command, and of the same call in this warm process."""
    cells = []
    for common in by_size:
        settings = common | changes
        options = [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]
        call = partial(getattr(ppdet_eval, command), **settings)
        if common is by_size[0]:
            call()  # for the imports, and for what is remembered from one run to the next
        cells.append(f"{seconds_of(tool(command, *options)):.2f} / {seconds_of(call):.2f}")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def predicting(scratch: Path) -> None:
    common: Settings = {
        "weights": SAMPLE_CHECKPOINT,
        "report": False,
        "store": False,
        "overwrite": True,
    }
    common["output_dir"] = scratch / "output"
    data = [as_settings(copied_data_set(scratch / str(count), count)) | common for count in SIZES]
    half: Settings = {"reader.size": 320}
    state = student_model(sample_tensors()).state_dict()
    own = save_checkpoint({key: value.numpy() for key, value in state.items()}, scratch / "own")
    factory = {"model.factory": "tests.student_model:StudentYolo", "model.args": {"stem": 4}}
    report("`test`", "test", data, half)
    report(
        "`vary`, three NMS thresholds",
        "test",
        data,
        half | {"vary": {"nms.nms_threshold": [0.3, 0.5, 0.7]}},
    )
    report("`slice.size`, four tiles an image", "test", data, half | {"slice.size": 800})
    report("A class of your own", "test", data, half | factory | {"weights": own})
    report("Its checkpoint without the class", "test", data, {"weights": own} | half)
    report("`infer`", "infer", data, half)
    report("`infer` with `draw=false`", "infer", data, half | {"draw": False})
    for export in filter(os.path.exists, sys.argv[1:]):
        changes = {"weights": export, "classes": None, "draw": False}
        report(f"`infer` with `draw=false`, {Path(export).name}", "infer", data, changes)


def scoring(scratch: Path) -> None:
    data = []
    for count in SIZES:
        world, folder = World.draw(count, seed=count), scratch / str(count)
        sets = {
            name: world.detect(skill, count + int(skill), 100)
            for name, skill in (("a", 1), ("b", 2))
        }
        common: Settings = {
            "predictions": folder / "predictions/a.json",
            "output_dir": folder / "output",
        }
        common |= {"report": False}
        data.append(as_settings(write_scoring_files(folder, world, sets)) | common)
        write_other_formats(folder, world, sets["a"])

    def within(key: str, place: str) -> list[Settings]:
        return [each | {key: each["output_dir"].with_name(place)} for each in data]

    report("`score`", "score", data, {})
    report("With the report", "score", data, {"report": True})
    report("With `metric.min_recall`", "score", data, {"metric.min_recall": 0.9})
    gated = [each | {"baseline": each["predictions"].with_name("b.json")} for each in data]
    report("With a baseline and a gate", "score", gated, {"gate.max_drop": 1})
    report("The same with the report", "score", gated, {"gate.max_drop": 1, "report": True})
    report("labelme labels", "score", within("dataset.annotations", "labelme"), {})
    yolo = [
        each | {"dataset.images": each["dataset.annotations"]}
        for each in within("dataset.annotations", "yolo")
    ]
    report("YOLO labels", "score", yolo, {})
    report("One text file of predictions an image", "score", within("predictions", "per_image"), {})


if __name__ == "__main__":
    print(f"| Seconds by command / by API | {' | '.join(f'{count:,} images' for count in SIZES)} |")
    run_parts(scoring, predicting)
