import json
import random
import re
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from ppdet_eval.engines.planning import plan
from ppdet_eval.engines.program_engine import ProgramEngine
from ppdet_eval.errors import InputError
from ppdet_eval.graph.conversion import format_version
from ppdet_eval.graph.framework import paddle
from ppdet_eval.graph.program import Program
from tests.engines.fuzzing import damaged
from tests.engines.programs import (
    ANY_IMAGE,
    TinyDetector,
    WithNms,
    assert_close,
    eagerly,
    export,
    noise,
    randomised,
    traced,
    workspace,
)

IMAGE = noise(1, 3, 16, 16)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    paths = export(randomised(WithNms()), tmp_path_factory.mktemp("export"))
    return [path.read_bytes() for path in paths]


def read(model, params, name="model.json"):
    Path(name).write_bytes(model)
    Path("model.pdiparams").write_bytes(params)
    return read_files(Path(name), Path("model.pdiparams"))


def read_files(model_file, params_file):
    with workspace() as run:
        return Program.read(model_file, params_file, run.translate)


def operators_of(document):
    return document["program"]["regions"][0]["blocks"][0]["ops"]


def run(program, engine_name="ncnn", **inputs):
    with closing(ProgramEngine(program, workspace(engine_name))) as engine:
        return engine(inputs or {"image": IMAGE})


def test_an_export_gives_its_layers_outputs(saved):
    program = read(*saved)
    assert program.inputs == {"image": (None, 3, 16, 16)}
    assert_close(run(program), eagerly(randomised(WithNms()), IMAGE))
    assert psutil.Process().children() == []


def test_paddle_2_and_paddle_3_exports_agree(shared):
    inputs = {"image": noise(1, 3, 320, 416) / 4, "scale_factor": np.ones((1, 2), np.float32)}
    outputs = []
    for name, engine_name in (("paddle2/model.pdmodel", "ncnn"), ("paddle3/model.json", "paddle")):
        path = shared / "real/ppyoloe/exported" / name
        program, _ = read_files(path, path.with_suffix(".pdiparams")).before_nms()
        try:
            outputs.append(run(program, engine_name, **inputs))
        except InputError as error:
            assert program.graph.header["version"] > format_version()
            assert "exported by a newer Paddle" in str(error)
            return
    assert_close(*outputs)


def test_the_nms_is_cut_off_or_changed():
    program = traced(randomised(WithNms()), ANY_IMAGE)
    network, attributes = program.before_nms()
    assert (attributes["keep_top_k"], attributes["nms_threshold"]) == (20, 0.5)
    assert_close(run(network), eagerly(randomised(TinyDetector()), IMAGE))
    assert len(run(program)[0]) > 2
    changes = {"keep_top_k": 2, "score_threshold": 0}
    assert len(run(program.with_attributes(program.nms.kind, changes))[0]) == 2
    assert network.before_nms() is None


def test_an_nms_before_a_rescale_is_not_cut_off():
    layer = randomised(WithNms())
    program = traced(lambda image: layer(image)[0] * 2, ANY_IMAGE, layer)
    assert program.before_nms() is None
    assert program.nms.attributes["keep_top_k"] == 20


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "kind",
    [
        "1.save_combine",
        "1.load_combine",
        "1.read_file",
        "1.print",
        "1.send_v2",
        "1.pylayer",
        "3.relu",
    ],
)
def test_operators_that_do_more_than_compute_are_refused(saved, kind, is_nested):
    document, entry = json.loads(saved[0]), {"#": kind, "A": [], "I": [], "O": []}
    if is_nested:
        entry = {**entry, "#": "1.if", "regions": [{"blocks": [{"ops": [entry]}]}]}
    operators_of(document).append(entry)
    name = re.escape(kind.removeprefix("1."))
    with pytest.raises(InputError, match=rf"^model.json: .* only compute \({name}\)"):
        read(json.dumps(document).encode(), saved[1])


def test_a_quantised_program_is_refused_by_name(saved):
    model = saved[0].replace(b'"1.relu"', b'"1.dequantize_linear"')
    with pytest.raises(InputError, match=r"quantised model \(dequantize_linear\)"):
        read(model, saved[1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: data + data, "more tensors"),
        (lambda data: b"\1" + data[1:], "damaged, or belongs to another model"),
        (lambda data: data[:-4] + b"\xff" * 4, "holds NaN"),
    ],
)
def test_a_damaged_params_file_is_named(saved, damage, message):
    with pytest.raises(InputError, match=f"^model.pdiparams: .*{message}"):
        read(saved[0], damage(saved[1]))


def test_a_damaged_pdmodel_is_named(saved, capfd):
    with pytest.raises(InputError, match=r"^model.pdmodel: [^\n]*$"):
        read(b"\x0a\x05hello", saved[1], "model.pdmodel")
    assert capfd.readouterr() == ("", "")


def test_a_program_that_crashes_paddle_is_an_input_error(saved, capfd):
    document = json.loads(saved[0])
    next(entry for entry in operators_of(document) if entry["#"] == "1.cumsum")["I"][0]["%"] = 0
    with pytest.raises(InputError, match=r"^Paddle (crashed|cannot run)[^\n]*$"):
        run(read(json.dumps(document).encode(), saved[1]))
    assert capfd.readouterr() == ("", "")


def test_damaged_files_are_refused_or_planned(saved):
    """`python -m tests.engines.fuzzing` also runs them."""
    planned = 0
    for seed in range(400):
        with suppress(InputError):
            program = read(*damaged(*saved, random.Random(seed)))
            program.before_nms()
            plan(program.graph, program.weights)
            planned += 1
    assert 40 < planned < 360


def test_a_real_tensor_may_stand_on_either_side_of_a_symbolic_one():
    ones = paddle.ones([3, 1, 1])
    program = traced(lambda image: (ones - image, image - ones), ANY_IMAGE)
    assert_close(run(program), [1 - IMAGE, IMAGE - 1])
    assert (paddle.ones([1]) - 3).item() == -2


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda image: image.numpy(), "numpy"),
        (lambda image: [image, "text"], "returns str"),
        (lambda image: paddle.static.Print(image), "print"),
    ],
)
def test_what_cannot_be_traced_gives_one_line(function, reason):
    with pytest.raises(InputError, match=f"^[^\n]*{reason}[^\n]*$"):
        traced(function, ANY_IMAGE)
    assert paddle.in_dynamic_mode()
