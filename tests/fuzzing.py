"""Damaged files for each of our readers, which must give a result or an `InputError`.

The full run: python -m tests.fuzzing 100000
"""

import json
import os
import pickle
import random
import re
import sys
import tempfile
import warnings
from collections import Counter

import safetensors.numpy

from ppdet_eval import DetectionMAP, InputError, Progress
from ppdet_eval.config import load_config
from ppdet_eval.data.dataset import load_dataset
from ppdet_eval.data.saved import SavedPredictions
from ppdet_eval.models.checkpoint import parse_checkpoint
from ppdet_eval.models.yolov3.recognition import recognise
from tests.support import LABELS, ROOT, SAVED, tiny_tensors, write, write_image, write_json, xml

TOKENS = [
    *b"nan inf -1 0 1e999 1e-999 1e11 99999999999999999999 null true 2001-13-45".split(),
    *b"[] {} [ ] { } < > \" ' , : ; - ? | ! # % \\ / ..".split(),
    *b"&a *a \\ud800 !!set !!binary !!int <<: &#0; <![CDATA[".split(),
    *(b"\0", b"\n", b"\r", b"\t", b" ", b"", b"\xff\xfe", b"\xef\xbb\xbf", "猫²".encode()),
    *(b'<?xml version="1.0" encoding="utf-7"?>', b"<object/>", b"9" * 5000, b"_BASE_: "),
]
XML = xml(("cat", 10, 10, 50, 50), ("dog", 60, 20, 90, 70, 1))
COCO_LABELS = {
    "images": [{"id": 1, "file_name": "a.1.jpg", "width": 100, "height": 80}, {"id": "a.2"}],
    "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    "annotations": [
        {"image_id": 1, "category_id": 1, "bbox": [9, 9, 40, 40], "area": 9, "iscrowd": 0}
    ],
}
COCO_RESULTS = [{"image_id": "a.1", "category_id": 1, "bbox": [9, 9, 40, 40], "score": 0.5}] * 2
NUMBERED_RESULTS = [result | {"image_id": 1} for result in COCO_RESULTS]
BATCHES = {"bbox": [[[9, 9, 40, 40]], []], "score": [[0.5], []], "label": [[1.0], []]}
SHAPES = [
    {"label": "cat", "points": [[9, 9], [40, 40]], "shape_type": kind, "difficult": False}
    for kind in ("rectangle", "circle", "line")
]
LABELME = {"shapes": SHAPES, "imageWidth": 100, "imageHeight": 80}
YOLO = "0 0.3 0.3 0.4 0.5\n1 0.1 0.1 0.5 0.1 0.5 0.5\n"
TENSORS = tiny_tensors(narrowing=32)
FEW = {key: TENSORS[key] for key in list(TENSORS)[:3]}


def scored(predictions="saved.json", labels="xmls", images=None):
    for protocol in ("integral", "coco"):
        metric = DetectionMAP(2, protocol=protocol)
        metric.update_from_files(predictions, labels, ["cat", "dog"], images)
        assert 0 <= (metric.get_scores().mAP or 0) <= 1


def listed(key, path="list.txt"):
    load_dataset(load_config(None, LABELS | {key: path}))


def scored_by_list(predictions):
    config = load_config(None, LABELS | {"dataset.list": "both.txt"})
    SavedPredictions([predictions], load_dataset(config), config, Progress()).notes("bbox")


def loaded(data):
    recognise(TENSORS | parse_checkpoint(data))


# The file, its clean content, and what reads it.
TARGETS = [
    ("other/a.1.xml", XML, lambda _: scored(labels="other")),
    ("labels.json", json.dumps(COCO_LABELS), lambda _: scored(labels="labels.json")),
    ("list.txt", "a.1  1\nimages/a.2.jpg xmls/a.2.xml\n", lambda _: listed("dataset.list")),
    ("list.txt", "cat\ndog\n", lambda _: listed("classes")),
    ("list.txt", "# a:b:c:d\nbackground:0,0,0::\ncat:1,2,3::\ndog:::", lambda _: listed("classes")),
    (
        "names.yaml",
        "nc: 2\nnames:\n  0: cat\n  1: 'dog'",
        lambda _: listed("classes", "names.yaml"),
    ),
    ("yolo/a.1.txt", YOLO, lambda _: scored(labels="yolo", images="images")),
    ("labelme/a.1.json", json.dumps(LABELME), lambda _: scored(labels="labelme")),
    ("named/a.1.txt", "cat 0.9 1 1 50 50\ndog 0.5 2 2 9 9", lambda _: scored("named")),
    ("centred/a.1.txt", "0 0.3 0.3 0.4 0.4 0.9\n1 .5 .5 .1 .1 1", lambda _: scored("centred")),
    ("bbox.json", json.dumps(BATCHES), lambda _: scored_by_list("bbox.json")),
    ("bbox.json", json.dumps(NUMBERED_RESULTS), lambda _: scored_by_list("bbox.json")),
    (
        "found.json",
        json.dumps(COCO_LABELS | {"annotations": NUMBERED_RESULTS}),
        lambda _: scored("found.json"),
    ),
    ("found.json", json.dumps(SAVED), lambda _: scored("found.json")),
    ("found.json", json.dumps(COCO_RESULTS), lambda _: scored("found.json")),
    (
        "cat.txt",
        "id,score,x1,y1,x2,y2\na.1,0.9,1,1,50,50\na.2 1 2 3 4 5",
        lambda _: scored("cat.txt"),
    ),
    (
        "my.yml",
        (ROOT / "configs/yolov3_paddledetection.yml").read_text(),
        lambda _: load_config("my.yml"),
    ),
    (
        "my.yml",
        "model: {factory: 'a:b', args: {a: &a [1], b: *a}, anchor_masks: [[0]]}",
        lambda _: load_config("my.yml"),
    ),
    ("model", pickle.dumps(FEW, 2), loaded),
    ("model", pickle.dumps({"model": FEW, "epoch": 1}, 4), loaded),
    ("model", safetensors.numpy.save(FEW), loaded),
]


def damaged(data, chance):
    for _ in range(chance.choice([1, 1, 2, 4])):
        words = [match.span() for match in re.finditer(rb"[\w.]+", data)] or [(0, 0)]
        at = chance.randrange(len(data) + 1)
        start, end = chance.choice([chance.choice(words), (at, at), (at, at + 1), (at, at + 30)])
        word = data[slice(*chance.choice(words))]
        new = chance.choice([chance.choice(TOKENS), chance.randbytes(1), word, data[start:end] * 2])
        data = data[:start] + new + (data[end:] if chance.random() < 0.95 else b"")
    return data


def fuzz(seeds):
    """Counts the results and the refusals. It works in the current folder."""
    write("xmls/a.1.xml", XML), write("xmls/a.2.xml", XML), write_json("saved.json", SAVED)
    write_image("images/a.1.jpg"), write("both.txt", "a.1\na.2")
    endings = Counter()
    for seed in seeds:
        path, clean, read = TARGETS[seed % len(TARGETS)]
        data = damaged(clean if isinstance(clean, bytes) else clean.encode(), random.Random(seed))
        write(path, data)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                read(data)
            endings["result"] += 1
        except InputError:
            endings["refusal"] += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}, {path}: {data[:2000]!r}") from error
    return endings


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.stdout.write(f"{dict(fuzz(range(int(sys.argv[1]))))}\n")
        os.chdir(ROOT)  # so that the folder can be removed
