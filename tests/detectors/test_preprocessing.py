"""Preprocessing, against PaddleDetection's own operators and against worked examples."""

import json
import os
import pickle
import subprocess

import cv2
import numpy as np
import pytest

from ppdet_eval.config.schema import ReaderSettings
from ppdet_eval.detectors.preprocessing import Preprocessing
from ppdet_eval.models.ppdet.reader import EvalReader
from tests.support import noise, refusal

IMAGENET = {"NormalizeImage": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}}
UNSCALED = {"NormalizeImage": {"mean": [123, 117, 104], "std": [127.5, 57, 1], "is_scale": False}}
ONLY_SCALED = {"NormalizeImage": {"norm_type": "none"}}
PERMUTE = {"Permute": {}}
LETTERBOX = {"LetterBoxResize": {"target_size": [96, 160]}}


def resize(size, keep_ratio=False, interp=1):
    return {"Resize": {"target_size": size, "keep_ratio": keep_ratio, "interp": interp}}


def inputs_of(preprocessing, height, width):
    return preprocessing.network_inputs([preprocessing.resize(noise(size=(width, height)))])


READERS = [
    *([resize([96, 128], interp=interp), IMAGENET, PERMUTE] for interp in (0, 1, 3, 4)),
    [resize([80, 133]), UNSCALED, PERMUTE, {"PadBatch": {"pad_to_stride": 32}}],
    [resize([80, 133]), ONLY_SCALED, PERMUTE, {"PadBatch": {"pad_to_stride": -1}}],
    [resize([80, 96]), {"Pad": {"size": 96}}, IMAGENET, PERMUTE],
    [resize(96), {"Pad": {"size": 99, "fill_value": [114, 3, 0], "pad_mode": 1}}, PERMUTE],
    [resize([96, 70]), IMAGENET, {"Pad": {"size": 96, "pad_mode": 2}}, PERMUTE],
]
# Only an export gives these to our steps.
EXPORTED = [[LETTERBOX, IMAGENET, PERMUTE], [IMAGENET, resize(96), PERMUTE], [UNSCALED, PERMUTE]]
SIZES_HW = [(120, 160), (64, 129), (192, 97), (96, 96), (160, 267), (31, 200)]
THEIR_SIDE = """
import cv2, json, sys, numpy as np
from ppdet.data import transform
results = {}
for index, (steps, (height, width)) in enumerate(json.load(sys.stdin)):
    image = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    sample = {"image": image, "im_shape": np.float32([height, width])}
    sample["scale_factor"] = np.ones(2)
    for step in steps:
        for name, keys in step.items():
            (sample,) = getattr(transform, name)(**keys)([sample])
    results.update({f"{index} {key}": np.float32(value) for key, value in sample.items()})
np.savez("theirs.npz", **results)
"""


def test_inputs_equal_those_of_paddledetections_readers():
    if not (python := os.environ.get("PPDET_EVAL_TRAINER_PYTHON")):
        pytest.skip("PPDET_EVAL_TRAINER_PYTHON names no Python with paddledet")
    cases = [(steps, size) for steps in READERS + EXPORTED for size in SIZES_HW]
    subprocess.run([python, "-c", THEIR_SIDE], input=json.dumps(cases).encode(), check=True)
    theirs = np.load("theirs.npz")
    for index, (steps, size) in enumerate(cases):
        from_reader = EvalReader(steps).as_ours("rgb")
        ours = inputs_of(
            from_reader if steps in READERS else Preprocessing.from_steps(steps), *size
        )
        resizes_floats = steps[0] is IMAGENET  # which OpenCV's versions round differently
        for key, value in ours.items():
            expected, tolerance = theirs[f"{index} {key}"], 1e-6 if resizes_floats else 0
            np.testing.assert_allclose(value[0], expected, 0, tolerance, err_msg=f"{steps} {size}")


@pytest.mark.parametrize(
    ("size_hw", "scale_factor", "resized_hw"),
    [
        ((160, 201), (0.5, 0.5), (80, 100)),
        ((320, 533), (0.25, 0.25), (80, 133)),
        ((320, 536), (133 / 536,) * 2, (79, 133)),
        ((1, 532), (1, 0.25), (1, 133)),
    ],
)
def test_a_kept_ratio_is_rounded_as_the_deploy_script_does(size_hw, scale_factor, resized_hw):
    inputs = inputs_of(Preprocessing.from_steps([resize([133, 80], True), PERMUTE]), *size_hw)
    assert inputs["image"].shape == (1, 3, *resized_hw)
    assert inputs["im_shape"].tolist() == [list(resized_hw)]
    assert inputs["scale_factor"].tolist() == np.float32([scale_factor]).tolist()


def test_a_reader_that_keeps_the_ratio_is_left_to_their_code():
    assert EvalReader([resize(96, True), PERMUTE]).as_ours("rgb") is None


@pytest.mark.parametrize("channel_order", ["rgb", "bgr"])
def test_the_readers_settings_give_exactly_rounded_pixels(channel_order):
    reader = ReaderSettings(size=(64, 96), interpolation="cubic", channel_order=channel_order)
    pixels = cv2.resize(noise(size=(131, 77)), (96, 64), interpolation=cv2.INTER_CUBIC)
    pixels = pixels[..., ::-1] if channel_order == "bgr" else pixels
    expected = np.float32((pixels / 255 - reader.mean) / reader.std).transpose(2, 0, 1)
    preprocessing = pickle.loads(pickle.dumps(Preprocessing.of(reader)))
    np.testing.assert_array_equal(inputs_of(preprocessing, 77, 131)["image"][0], expected)


@pytest.mark.parametrize(
    ("steps", "offset_yx"),
    [
        ([LETTERBOX], (8, 0)),
        ([LETTERBOX, {"Pad": {"size": 200, "pad_mode": 1}}], (60, 20)),
        ([resize(160, True), {"Pad": {"size": 160}}], (0, 0)),
    ],
)
def test_the_offset_is_where_the_image_begins(steps, offset_yx):
    preprocessing = Preprocessing.from_steps([*steps, PERMUTE])
    image = preprocessing.resize(np.full((40, 80, 3), 255, np.uint8))
    is_image = preprocessing.network_inputs([image])["image"][0, 0] == 255
    assert preprocessing.offset_yx(image) == tuple(np.argwhere(is_image)[0]) == offset_yx


def test_settings_replace_the_models_own():
    padded = Preprocessing.from_steps([resize(96, True), {"Pad": {"size": 96}}, UNSCALED, PERMUTE])
    assert padded.with_settings({"batch_size": 2, "workers": 0}) == padded
    settings = {"size": (64, 64), "interpolation": "area", "mean": (0, 0, 0)}
    changed = padded.with_settings(settings | {"channel_order": "bgr"})
    pixels = cv2.resize(noise(size=(128, 64)), (64, 32), interpolation=cv2.INTER_AREA)
    expected = np.pad(pixels[..., ::-1], ((0, 32), (0, 0), (0, 0)), constant_values=114)
    image = inputs_of(changed, 64, 128)["image"][0].transpose(1, 2, 0)
    np.testing.assert_allclose(image, expected / [127.5, 57, 1], rtol=1e-6)


@pytest.mark.parametrize("key", ["size", "interpolation", "mean", "std"])
def test_a_setting_that_no_step_takes_is_refused(key):
    bare = Preprocessing.from_steps([PERMUTE])
    assert f"reader.{key} is set" in refusal(bare.with_settings, {key: None})


def test_other_settings_leave_out_those_in_use():
    def keys_and_values(*steps):
        return [other for _, other in Preprocessing.from_steps([*steps, PERMUTE]).other_settings()]

    assert keys_and_values() == [{"reader.channel_order": "bgr"}]
    assert [other["reader.mean"][0] for other in keys_and_values(IMAGENET)[1:]] == [0, 0.5]
    assert [other["reader.mean"][0] for other in keys_and_values(ONLY_SCALED)[1:]] == [0.485, 0.5]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"type": "WarpAffine", "keep_res": True}, PERMUTE], "'WarpAffine' is not supported"),
        ([{"type": "Resize", "target_size": 5000}, PERMUTE], "<= 4096"),
        ([{"type": "Resize", "target_size": 64, "max_size": 9}, PERMUTE], "max_size"),
        ([{"NormalizeImage": {"std": [1, 0, 1]}}, PERMUTE], "NormalizeImage step"),
        ([resize(64), LETTERBOX, PERMUTE], "LetterBoxResize step after a Resize"),
        ([resize(64)], "no Permute"),
        (["Resize"], "must have a type"),
        (None, "list of steps"),
    ],
)
def test_other_steps_are_refused_by_name(steps, words):
    assert words in refusal(Preprocessing.from_steps, steps)


def test_a_pad_that_is_too_small_is_named():
    steps = [resize([64, 96], True), {"Pad": {"size": [64, 96]}}, PERMUTE]
    assert "cannot hold" in refusal(inputs_of, Preprocessing.from_steps(steps), 90, 60)
