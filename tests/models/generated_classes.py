"""A seeded family of users' classes, each held against a plain dygraph loop over its own code.

python -m tests.models.generated_classes COUNT
"""

import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

import ppdet_eval
from tests.support import execute, python, read_json, write, xml
from tests.workloads import save_checkpoint

IMAGES = 8
TEMPLATE = """
import os
import numpy as np
import paddle
from paddle import nn
import settings.values

MEAN = paddle.to_tensor([0.1, 0.0, -0.1]).reshape([1, 3, 1, 1])
CALLS = [0]
FROM_FILE = float(open("gain.txt").read())

class Body(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2D(3, 8, 4, 4), nn.Conv2D(8, 6, 4, 4)
        self.cache, self.calls, self.gain = {{}}, 0, 1.0

    def forward(self, image):
        cells = self.second(nn.functional.leaky_relu(self.first(image))) * self.gain
        {in_body}
        return cells

class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body, self.grid, self.previous, self.seen = Body(), None, None, []
        self.register_buffer("total", paddle.zeros([1]), persistable=False)

    def forward(self, image):
        {on_image}
        cells = nn.functional.sigmoid(self.body(image)).flatten(2)[0].T
        corners, scores = cells[:, :2] * 40, cells[:, 4:]
        {on_cells}
        label, best = scores.argmax(1, keepdim=True).astype("float32"), scores.max(1, keepdim=True)
        rows = paddle.concat([label, best, corners, corners + 8 + cells[:, 2:4] * 16], 1)
        rows = rows[paddle.nonzero(best[:, 0] > 0.6)[:, 0]]
        {on_rows}
        return rows
"""
# By kind, and then by name: the place in the template, and the lines that go there.
TRAITS = {
    "branch": {
        "on many rows": ("on_rows", "if rows.shape[0] > 5: rows = rows[:5]"),
        "on an odd count": ("on_rows", "if rows.shape[0] % 2: rows = rows[1:]"),
        "on len": ("on_rows", "if len(rows): rows = rows[: len(rows) // 2 + 1]"),
        "on a value": ("in_body", "if cells.mean() > 0: cells = cells * 1.1"),
        "loop over rows": (
            "on_rows",
            "kept = [row for row in rows]",
            "if kept: rows = paddle.stack(kept[::2])",
        ),
        "error is caught": (
            "on_rows",
            "try: rows = rows[:3] if rows.shape[0] > 9 else rows",
            "except Exception: pass",
        ),
    },
    "early return": {
        "padding": ("on_rows", "if rows.shape[0] < 3: return paddle.full([1, 6], -1.0)"),
        "nothing": ("on_rows", "if rows.shape == [0, 6]: return []"),
        "dark image": ("on_image", "if float(image.mean()) < -0.5: return None"),
    },
    "cached grid": {
        "attribute": (
            "on_cells",
            "if self.grid is None: self.grid = paddle.arange(16.0)[:, None]",
            "corners = corners + self.grid",
        ),
        "by shape": (
            "in_body",
            "key = tuple(cells.shape)",
            "if key not in self.cache: self.cache[key] = self.second.bias.sum() * paddle.ones(key)",
            "cells = cells + self.cache[key]",
        ),
    },
    "captured tensor": {
        "operator": ("on_image", "image = image - MEAN"),
        "function": ("on_image", "image = paddle.subtract(image, MEAN)"),
        "from NumPy": ("on_cells", "corners = corners + paddle.to_tensor(np.float32([1, 2]))"),
    },
    "state": {
        "counter": ("in_body", "self.calls += 1", "if self.calls == 5: cells = cells * 1.2"),
        "last image": (
            "on_cells",
            "last, self.previous = self.previous, scores",
            "if last is not None: scores = 0.9 * scores + 0.1 * last",
        ),
        "global counter": ("on_cells", "CALLS[0] += 1", "if CALLS[0] == 4: corners = corners + 3"),
        "history": ("on_cells", "self.seen.append(1)", "if len(self.seen) == 6: corners += 3"),
        "buffer": ("on_cells", "self.total = self.total + 1", "corners = corners + self.total"),
        "set by the parent": (
            "on_image",
            "self.body.gain = 1.2 if float(image.std()) < 0.5 else 1.0",
        ),
        "in place": ("on_cells", "self.total.add_(scores.mean())", "corners += self.total"),
        "only written": ("on_cells", "self.latest = scores"),
    },
    "setting": {
        "submodule": ("on_cells", "scores = scores * settings.values.GAIN"),
        "file": ("on_cells", "scores = scores * FROM_FILE"),
        "file in forward": ("in_body", "cells = cells * float(open('gain.txt').read())"),
        "environment": ("on_cells", "scores = scores * float(os.environ['GAIN'])"),
    },
}
PLAIN_LOOP = """
import json, pickle, warnings
warnings.simplefilter("ignore")
sys.dont_write_bytecode = True
sys.path.insert(0, ".")
import numpy as np, paddle
from PIL import Image
from generated import Net
net, found = Net(), []
net.set_state_dict(pickle.load(open("weights.pdparams", "rb")))
net.eval()
for number in range(int(sys.argv[1])):
    pixels = (np.array(Image.open(f"data/{number}.png")) / 255 - 0.5) / 0.25
    rows = net(paddle.to_tensor(np.float32(pixels).transpose(2, 0, 1)[None]))
    rows = [] if rows is None else np.reshape(np.array(rows), (-1, 6)).tolist()
    found.append([str(number), [row for row in rows if row[0] >= 0]])
json.dump(found, open("plain.json", "w"))
"""
LABELS = {
    "classes": ["cat", "dog"],
    "dataset.annotations": "data",
    "metric.iou_threshold": 0.1,
    "report": False,
}
MODEL = {
    "weights": "weights",
    "model.factory": "generated:Net",
    "dataset.images": "data",
    "reader": {"size": 64, "mean": [0.5] * 3, "std": [0.25] * 3, "workers": 0},
}


def traits_of(seed):
    """The first seeds go through the kinds in turn. Each adds a setting, and perhaps more."""
    chance, kinds = random.Random(seed), [kind for kind in TRAITS if kind != "setting"]
    turn, kind = divmod(seed, len(kinds))
    chosen = {kinds[kind]: turn, "setting": seed}
    for other in chance.sample(kinds, chance.choice([0, 0, 1, 2])):
        chosen.setdefault(other, chance.randrange(99))
    return [(kind, [*TRAITS[kind]][pick % len(TRAITS[kind])]) for kind, pick in chosen.items()]


def write_class(traits):
    lines = {place: ["pass"] for place in ("in_body", "on_image", "on_cells", "on_rows")}
    for kind, name in traits:
        place, *code = TRAITS[kind][name]
        lines[place] += code
    indented = {place: "\n        ".join(code) for place, code in lines.items()}
    write("generated.py", TEMPLATE.format(**indented))


def write_data(seed):
    chance = np.random.default_rng(seed)
    for number in range(IMAGES):
        contrast, level = chance.uniform(0.1, 1), chance.uniform(60, 160)
        pixels = (level + contrast * chance.normal(0, 90, (64, 64, 3))).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(write(f"data/{number}.png", b""))
        corners = chance.integers(5, 30, (2, 2))
        objects = [(name, *at, *at + 16) for name, at in zip(["cat", "dog"], corners, strict=True)]
        write(f"data/{number}.xml", xml(*objects, size=(64, 64)))
    shapes = {"first.weight": (8, 3, 4, 4), "second.weight": (6, 8, 4, 4)}
    shapes |= {"first.bias": (8,), "second.bias": (6,)}
    weights = {f"body.{key}": chance.normal(0, 0.1, shape) for key, shape in shapes.items()}
    save_checkpoint(
        {key: np.float32(each) for key, each in weights.items()}, Path("weights.pdparams")
    )


def set_gain(gain):
    write("settings/values.py", f"GAIN = {gain}")
    write("gain.txt", str(gain))
    os.environ["GAIN"] = str(gain)


def check(seed):
    """Runs in the current folder, before and after an edit. Returns the route that was taken."""
    write_class(traits_of(seed))
    write_data(seed)
    seen = []
    for gain in (1.0, 0.9):
        set_gain(gain)
        evaluation = ppdet_eval.test(**LABELS | MODEL)
        assert execute(python(PLAIN_LOOP, str(IMAGES))).status == 0
        plain = read_json("plain.json")
        for (_, ours), (_, theirs) in zip(read_json("output/infer.json"), plain, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-3)
        expected = ppdet_eval.score(**LABELS, predictions="plain.json").mAP
        assert abs(evaluation.mAP - expected) < 1e-9
        route = evaluation.best_result.route
        assert route.startswith("a trace") != any("is slower" in note for note in evaluation.notes)
        seen.append(plain)
    assert seen[0] != seen[1]
    return route


if __name__ == "__main__":
    routes = Counter()
    for seed in range(int(sys.argv[1])):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            routes[route := check(seed)] += 1
            sys.stdout.write(f"{seed} {traits_of(seed)}: {route}\n")
    sys.stdout.write(f"{routes}\n")
