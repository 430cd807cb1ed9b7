"""Damaged exports must give an InputError or an answer, and never end this process.

python -m tests.engines.fuzzing COUNT [MODEL_FILE PARAMS_FILE]
"""

import json
import random
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from ppdet_eval.engines.program_engine import ProgramEngine
from ppdet_eval.errors import EvalError
from ppdet_eval.graph.program import Program
from tests.engines.programs import WithNms, export, noise, randomised, workspace

ODD_VALUES = [0, 1, -1, 2, 7, 2**31, 1e30, 0.5, True, None, "", "NHWC", [], [0], {}]


def damaged(model, params, chance):
    """One of the two files, with one thing wrong in it."""
    if chance.random() < 0.1:
        return model, with_bytes_changed(params, chance)
    if chance.random() < 0.15 or not model.startswith(b"{"):
        return with_bytes_changed(model, chance), params
    document = json.loads(model)
    holder, key = chance.choice(list(places_in(document)))
    if chance.random() < 0.15:
        del holder[key]
    else:
        holder[key] = chance.choice(ODD_VALUES)
    return json.dumps(document).encode(), params


def with_bytes_changed(data, chance):
    start = chance.randrange(len(data))
    if chance.random() < 0.2:
        return data[:start]
    count = chance.choice([1, 1, 1, 4, 64])
    return data[:start] + chance.randbytes(count) + data[start + count :]


def places_in(holder):
    for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if key not in ("OA", "#"):  # Most of a file is tags, whose damage is the easiest to see.
            yield holder, key
            if isinstance(item, dict | list):
                yield from places_in(item)


def outcome(model_file, params_file, run):
    try:
        program = Program.read(model_file, params_file, run.translate)
        shapes = {
            name: [min(size or 1, 999) for size in shape] for name, shape in program.inputs.items()
        }
        with closing(ProgramEngine(program, run)) as engine:
            engine({name: abs(noise(*shape)) for name, shape in shapes.items()})
    except EvalError as error:
        assert "\n" not in str(error)
        return str(error).rpartition(f"{model_file.parent}/")[2][:40]
    return "it ran"


def main(count, *paths):
    with tempfile.TemporaryDirectory() as folder:
        sources = list(map(Path, paths)) or export(randomised(WithNms()), folder)
        originals, outcomes = [path.read_bytes() for path in sources], Counter()
        files = [Path(folder, path.name) for path in sources]
        for seed in range(int(count)):
            for path, data in zip(files, damaged(*originals, random.Random(seed)), strict=True):
                path.write_bytes(data)
            with workspace() as run:
                outcomes[outcome(*files, run)] += 1
        sys.stdout.writelines(f"{number:5} {text}\n" for text, number in outcomes.most_common())


if __name__ == "__main__":
    main(*sys.argv[1:])
