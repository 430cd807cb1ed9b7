import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest

from ppdet_eval.engines.lowering import RULES
from ppdet_eval.engines.program_engine import ProgramEngine
from ppdet_eval.errors import EvalError, InputError
from ppdet_eval.graph.framework import nn, paddle
from tests.engines.programs import (
    ANY_IMAGE,
    assert_close,
    eagerly,
    kinds_on_ncnn,
    noise,
    randomised,
    traced,
    traced_detector,
    workspace,
)
from tests.support import execute, python

F = nn.functional


@pytest.mark.parametrize("engine_name", ["ncnn", "paddle"])
def test_threads_give_one_threads_bits_on_images_of_many_sizes(engine_name):
    layer, program = traced_detector()
    images = [noise(1 + seed % 2, 3, 9 + seed, 40 - seed, seed=seed) for seed in range(12)]
    engine = ProgramEngine(program, workspace(engine_name))
    assert (engine.name, engine.calls_at_once) == (f"{engine_name} (cpu)", 2)
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(engine, [{"image": image} for image in images * 5]))
    for image, outputs in zip(itertools.cycle(images), together):
        np.testing.assert_equal(outputs, engine({"image": image}))
        assert_close(outputs, eagerly(layer, image))


def test_convolutions_run_on_ncnn_on_both_sides_of_an_unknown_operator():
    assert kinds_on_ncnn(traced_detector()[1]).count("conv2d") == 2


def test_other_weights_are_swapped_in():
    (_, program), (other, _), image = traced_detector(), traced_detector(1), noise(1, 3, 8, 8)
    weights = {key: tensor.numpy() for key, tensor in other.state_dict().items()}
    engine = ProgramEngine(program.with_weights(weights), workspace())
    assert_close(engine({"image": image}), eagerly(other, image))
    with pytest.raises(InputError, match=r"second.bias is \[7\], and the model needs \[6\]"):
        program.with_weights({"second.bias": noise(7)})


def looping(first, second, image):
    x, maps = first(image), []
    step = paddle.zeros([])
    while step < image.abs().mean() + 1:
        maps.append(x + step)
        step += 1
    if image.mean() > 0:
        x = -x
    return second(x), second(paddle.concat(maps))


def writing_in_place(first, second, image):
    x = first(image)
    before = second(paddle.cumsum(x, axis=1))
    x[:, 0] = 5.0
    return before, second(x), x


def returning_what_it_was_given(first, second, image):
    x = first(image)
    return image, x, second(x), x, paddle.full([2], 3.0)


def picking_samples(first, second, image):
    x = first(image)
    return second(x), second(x[image.mean([1, 2, 3]) > 0]) + second(x[:1])


@pytest.mark.parametrize(
    "function", [looping, writing_in_place, returning_what_it_was_given, picking_samples]
)
def test_programs_that_are_hard_to_cut(function):
    layers = randomised(nn.LayerList([nn.Conv2D(3, 4, 1), nn.Conv2D(4, 2, 3)]))
    first, second = layers

    def network(image):
        return function(first, second, image)

    program = traced(network, ANY_IMAGE, layers)
    assert "conv2d" in kinds_on_ncnn(program)
    engine = ProgramEngine(program, workspace(), is_proved=True)
    for shifts in ([1, -2], [1, 1], [1, -2]):
        image = noise(2, 3, 6, 5) + np.float32(shifts)[:, None, None, None]
        given = image.copy()
        assert_close(engine({"image": given}), eagerly(network, image))
        np.testing.assert_array_equal(given, image)


def test_sizes_that_do_not_fit_give_paddles_reason():
    down = randomised(nn.Conv2D(3, 3, 3, stride=2, padding=1))

    def network(image):
        return paddle.concat([F.interpolate(down(image), scale_factor=2), image], axis=1)

    engine = ProgramEngine(traced(network, ANY_IMAGE), workspace())
    assert engine({"image": noise(1, 3, 8, 8)})[0].shape == (1, 6, 8, 8)
    with pytest.raises(InputError, match=r"^Paddle cannot run it \(.*dimension.*\)\.$"):
        engine({"image": noise(1, 3, 7, 8)})
    assert engine({"image": noise(1, 3, 4, 6)})[0].shape == (1, 6, 4, 6)


@pytest.fixture
def wrong_relu(monkeypatch):
    return lambda: monkeypatch.setitem(RULES, "relu", RULES["sigmoid"])


def test_the_parity_check_catches_an_engine_that_is_off_even_on_a_blank_image(wrong_relu):
    wrong_relu()
    engine = ProgramEngine(traced_detector()[1], workspace(cache_dir=Path("cache")))
    for _ in range(2):
        with pytest.raises(EvalError, match="ncnn does not compute what Paddle does"):
            engine({"image": np.zeros((1, 3, 8, 8), np.float32)})
    assert not list(Path("cache").glob("*"))


def test_a_pass_holds_for_one_architecture_processor_set_of_versions_and_code(monkeypatch):
    def is_checked_again(program, **changes):
        with workspace(cache_dir=Path("cache")) as run:
            run.runtime = msgspec.structs.replace(run.runtime, **changes)
            ProgramEngine(program, run)
            return bool(psutil.Process().children())

    program = traced_detector()[1]
    ProgramEngine(program, workspace(cache_dir=Path("cache")))({"image": noise(1, 3, 8, 8)})
    assert not is_checked_again(traced_detector(seed=1)[1])
    assert is_checked_again(program.with_outputs(program.graph.outputs[:1]))
    assert is_checked_again(program, versions={"ncnn": "0"})
    assert is_checked_again(program, code_digest="other")
    monkeypatch.setattr("ppdet_eval.engines.program_engine.processor", lambda: "another")
    assert is_checked_again(program)


def test_the_engine_is_named_after_what_ran():
    pool = nn.MaxPool2D(5, ceil_mode=True)  # ncnn would read past an image that is smaller
    program = traced(pool, ANY_IMAGE)
    checked, unchecked = (ProgramEngine(program, workspace()) for _ in range(2))
    checked({"image": noise(1, 3, 9, 9)})
    assert checked.name == "ncnn (cpu)"
    for engine in (checked, unchecked):
        assert_close(engine({"image": noise(1, 3, 4, 4)}), eagerly(pool, noise(1, 3, 4, 4)))
    assert (checked.name, unchecked.name) == ("ncnn (cpu), paddle (cpu)", "paddle (cpu)")


def test_diverged_weights_are_not_blamed_on_ncnn():
    program = traced_detector()[1].with_weights({"first.0.bias": np.full(8, np.nan, np.float32)})
    with pytest.raises(InputError, match="training diverged"):
        ProgramEngine(program, workspace(cache_dir=Path("cache")))({"image": noise(1, 3, 8, 8)})


def test_it_runs_whichever_mode_the_caller_is_in():
    (layer, program), image = traced_detector(), noise(1, 3, 8, 8)
    paddle.enable_static()
    try:
        with closing(ProgramEngine(program, workspace())) as engine:
            outputs = engine({"image": image})
        assert not paddle.in_dynamic_mode()
        assert paddle.static.default_main_program().global_block().ops == []
    finally:
        paddle.disable_static()
    assert_close(outputs, eagerly(layer, image))


@pytest.mark.parametrize("first", ["pass", "import paddle"])
def test_paddle_prints_nothing_and_leaves_sigterm_to_the_caller(first):
    Path("program").write_bytes(pickle.dumps(traced_detector()[1]))
    code = f"""
import pickle, signal, warnings, numpy
warnings.filterwarnings("ignore", "No ccache")
{first}
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
from ppdet_eval.engines.program_engine import ProgramEngine
from ppdet_eval.engines.workspace import Workspace
engine = ProgramEngine(pickle.load(open("program", "rb")), Workspace())
engine({{"image": numpy.ones((1, 3, 8, 8), "float32")}})
signal.raise_signal(signal.SIGTERM)
"""
    assert tuple(execute(python(code))) == (0, "handled\n", "")
