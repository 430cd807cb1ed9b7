"""Generated exports of every kind of ending, against the same network run as dygraph."""

import pickle
from contextlib import contextmanager

import numpy as np
import pytest

from ppdet_eval.config.schema import NmsSettings, config_from
from ppdet_eval.detectors.decoding import decode_detr, decode_picodet, final_rows, without_padding
from ppdet_eval.detectors.network import ProgramNetwork
from ppdet_eval.detectors.network_detector import NetworkDetector
from ppdet_eval.detectors.nms import multiclass_nms
from ppdet_eval.detectors.preprocessing import Preprocessing
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.graph.framework import paddle
from ppdet_eval.graph.program import Program
from tests.models.tiny_export import OWN_NMS, STEPS, TinyDetector, save_tiny_export
from tests.support import noise, refusal
from tests.workloads import source_at

IMAGE = noise(size=(100, 80))


def source_of(path, settings=(), classes=None):
    return pickle.loads(pickle.dumps(source_at(path, config_from(dict(settings)), classes)))


@contextmanager
def loaded(source):
    with Workspace(None, "paddle", 1) as workspace:
        yield source.load(workspace)


def detect(path, settings=(), classes=None, image=IMAGE):
    source = source_of(path, settings, classes)
    with loaded(source) as detector:
        return detector.detect([source.preprocessing.resize(image)])[0]


def dygraph(ending, steps=STEPS):
    preprocessing = Preprocessing.from_steps(steps)
    inputs = preprocessing.network_inputs([preprocessing.resize(IMAGE)])
    tensors = [paddle.to_tensor(inputs[name]) for name in ("image", "scale_factor")]
    return [output.numpy() for output in TinyDetector(0, 2, ending)(*tensors)]


def after_our_nms(**settings):
    boxes, scores = dygraph("boxes")
    return multiclass_nms(boxes[0], scores[0], NmsSettings(**settings)).rows


def assert_same(rows, expected):
    assert len(expected)
    np.testing.assert_allclose(rows, expected, atol=1e-4)


@pytest.mark.parametrize("ending", ["nms", "background", "matrix nms", "nms and masks", "rows"])
def test_an_export_gives_its_own_rows(ending):
    rows, capped_by = detect(save_tiny_export("model", ending=ending))
    assert_same(rows, dygraph(ending)[0])
    assert capped_by == (() if ending == "rows" else ("nms.keep_top_k=20",))


@pytest.mark.parametrize("ending", ["boxes", "unscaled boxes", "joined"])
def test_an_export_without_nms_gets_ours_in_the_images_pixels(ending):
    path = save_tiny_export("model", ending=ending)
    assert_same(detect(path).rows, after_our_nms())
    assert_same(detect(path, {"nms.nms_threshold": 0.1}).rows, after_our_nms(nms_threshold=0.1))
    with loaded(source_of(path)) as detector:
        assert "nms.nms_threshold=0.45" in detector.notes[0]


def test_the_nms_that_picodet_records_is_used():
    recorded = {"name": "MultiClassNMS", "score_threshold": 0.6, "nms_threshold": 0.5}
    path = save_tiny_export("model", ending="unscaled boxes", NMS=recorded)
    expected = after_our_nms(score_threshold=0.6, nms_threshold=0.5, normalized=True)
    assert_same(detect(path).rows, expected)


@pytest.mark.parametrize("ending", ["nms", "nms and masks"])
@pytest.mark.parametrize(
    "change",
    [
        {"score_threshold": 0.9},
        {"nms_threshold": 0.1},
        {"nms_top_k": 3},
        {"keep_top_k": -1},
        {"normalized": False, "multi_label": True, "keep_top_k": 100},
    ],
)
def test_a_key_that_is_set_replaces_the_exports_own(ending, change):
    settings = {f"nms.{key}": value for key, value in change.items()}
    rows = detect(save_tiny_export("model", ending=ending), settings).rows
    assert_same(rows, after_our_nms(**OWN_NMS | change))
    assert rows.shape != after_our_nms(**OWN_NMS).shape


def test_the_score_threshold_holds_after_matrix_nms():
    path = save_tiny_export("model", ending="matrix nms")
    rows = detect(path, {"nms.score_threshold": 0.05, "nms.keep_top_k": -1}).rows
    assert 0.05 < rows[:, 1].min() < 0.3


def test_keys_apply_to_rows_that_no_nms_made():
    path = save_tiny_export("model", ending="rows")
    best = detect(path, {"nms.keep_top_k": 5})
    assert_same(np.sort(best.rows[:, 1]), np.sort(dygraph("rows")[0][:, 1])[-5:])
    assert best.capped_by == ("nms.keep_top_k=5",)
    expected = after_our_nms(nms_threshold=0.2, multi_label=False, score_threshold=0)
    assert_same(detect(path, {"nms.nms_threshold": 0.2}).rows, expected)


@pytest.mark.parametrize(
    ("ending", "key", "value"),
    [
        ("nms", "nms.conf_threshold", 0.1),
        ("matrix nms", "nms.nms_threshold", 0.5),
        ("nms and masks", "nms.multi_label", False),
        ("rows", "nms.multi_label", False),
    ],
)
def test_a_key_that_cannot_be_honoured_is_refused(ending, key, value):
    message = refusal(detect, save_tiny_export("model", ending=ending), {key: value})
    assert message.startswith(f"{key} is set, but")


def test_the_conf_threshold_reaches_a_yolo_head():
    path = save_tiny_export("model", ending="yolo")
    low, high = ({"nms.conf_threshold": value, "nms.keep_top_k": -1} for value in (0, 0.8))
    assert len(detect(path, low).rows) > len(detect(path, high).rows) > 0
    assert source_of(path, low).network_key != source_of(path, high).network_key


@pytest.mark.parametrize(("ending", "shares"), [("nms", True), ("matrix nms", False)])
def test_variants_equal_separate_runs(ending, shares):
    path = save_tiny_export("model", ending=ending)
    settings = [{"nms.keep_top_k": top_k} for top_k in (3, 7)]
    first, second = variants = [source_of(path, each) for each in settings]
    assert first.fingerprint != second.fingerprint
    assert (first.network_key == second.network_key) == shares
    with loaded(first) as detector:
        together = detector.detect_variants([first.preprocessing.resize(IMAGE)], variants)
    for (found,), each in zip(together, settings, strict=True):
        assert_same(found.rows, detect(path, each).rows)


@pytest.mark.parametrize("ending", ["nms", "matrix nms", "rows"])
def test_a_batch_gives_what_its_images_give_alone(ending):
    class InThrees(ProgramNetwork):  # as on a GPU
        def start(self, workspace):
            engine = super().start(workspace)
            engine.batch_size = 3
            return engine

        def before_nms(self):
            return None

    path = save_tiny_export("model", ending=ending)
    source, images = source_of(path), [IMAGE, noise(1, (50, 90))]
    network = InThrees(Program.read(path / "model.json", path / "model.pdiparams", None))
    with Workspace(None, "paddle", 1) as workspace:
        detector = NetworkDetector(source, network, workspace)
        assert detector.batch_size == 3
        together = detector.detect(list(map(source.preprocessing.resize, images)))
    for found, image in zip(together, images, strict=True):
        assert_same(found.rows, detect(path, image=image).rows)


@pytest.mark.parametrize("ending", ["boxes", "unscaled boxes"])
def test_a_letterbox_is_taken_off_the_boxes(ending):
    steps = [{"type": "LetterBoxResize", "target_size": 64}, *STEPS[1:]]
    boxes, scores = dygraph("unscaled boxes", steps)
    expected = multiclass_nms((boxes[0] - [0, 6, 0, 6]) / 0.64, scores[0], NmsSettings())
    path = save_tiny_export("model", ending=ending, Preprocess=steps)
    assert_same(detect(path).rows, expected.rows)


def test_reader_keys_replace_the_exports_own():
    path = save_tiny_export("model")
    larger = [STEPS[0] | {"target_size": [96, 128]}, *STEPS[1:]]
    assert_same(detect(path, {"reader.size": [96, 128]}).rows, dygraph("nms", larger)[0])
    swapped = detect(path, {"reader.channel_order": "bgr"}, image=IMAGE[..., ::-1].copy())
    assert_same(swapped.rows, dygraph("nms")[0])
    assert source_of(path).settings()["reader.size"] == (64, 64)
    assert next(source_of(path).alternatives()).settings == {"reader.channel_order": "bgr"}
    message = refusal(detect, save_tiny_export("fixed", side=64), {"reader.size": [96, 96]})
    assert "exported for an image of [-1, 3, 64, 64]" in message


def test_classes_are_matched_by_name_or_else_by_place():
    path = save_tiny_export("model")
    labels = detect(path).rows[:, 0]
    assert set(labels) == {0, 1}
    assert_same(detect(path, classes=["dog", "cat"]).rows[:, 0], 1 - labels)
    assert_same(detect(path, classes=["Katze", "Hund"]).rows[:, 0], labels)
    assert_same(detect(path, classes=["Hund", "cat"]).rows[:, 0], 1 - labels)
    assert_same(detect(path, classes=["Dog", "CAT"]).rows[:, 0], 1 - labels)
    assert source_of(path, classes=["Dog", "CAT"]).route_notes == ()
    assert source_of(path, classes=["Hund", "cat"]).route_notes[0].endswith(": dog as Hund.")
    twice = save_tiny_export("twice", label_list=["cat", "cat"])
    assert_same(detect(twice, classes=["cat (parent)", "cat"]).rows[:, 0], labels)
    assert "lists 2 classes (cat, dog), and the run has 1" in refusal(detect, path, (), ["cat"])


@pytest.mark.parametrize(
    ("ending", "labels", "words"),
    [
        ("nms", ["cat", "dog", "cow"], "scores 2 classes, but 3 are named"),
        ("rows", ["cat"], "predicts class 1"),
        ("sums", ["cat", "dog"], "neither rows"),
    ],
)
def test_outputs_that_do_not_fit_are_refused(ending, labels, words):
    assert words in refusal(detect, save_tiny_export("model", ending=ending, label_list=labels))


def test_a_last_class_for_the_background_needs_no_name():
    path = save_tiny_export("model", ending="background", label_list=["cat"])
    assert_same(detect(path).rows, dygraph("background")[0])


def test_rows_are_divided_by_their_counts_and_lose_their_padding():
    rows = np.float32([[1, 0.5, 1, 2, 3, 4], [-1, 0.9, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1]])
    tables = final_rows([np.int32([2, 0, 1]), rows], 3)
    assert [without_padding(table, 2).tolist() for table in tables] == [[rows[0].tolist()], [], []]
    assert final_rows([np.float32([[-1]]), np.int32([0])], 1)[0].shape == (0, 6)
    assert final_rows([np.zeros((5, 10), np.float32), np.int32([5])], 1) is None  # rotated boxes
    assert "not finite" in refusal(without_padding, np.float32([[0, np.nan, 1, 1, 2, 2]]), 2)


def test_picodets_distances_are_decoded():
    logits = np.full((1, 6, 4, 8), -99, np.float32)
    logits[:, :, range(4), [0, 1, 2, 3]] = 0
    logits[:, :, 0, 1] = 0  # halfway between 0 and 1 stride
    scores = np.random.default_rng(0).random((1, 6, 3))
    boxes, by_class = decode_picodet([scores, logits.reshape(1, 6, 32)], [8], (16, 20))
    np.testing.assert_allclose(boxes[0, 5], [20 - 4, 12 - 8, 20 + 16, 12 + 24])
    assert by_class[0].tolist() == scores[0].T.tolist()


def test_detrs_queries_are_decoded():
    outputs = [np.float32([[[0.5, 0.25, 0.2, 0.5]]]), np.log([[[3, 1, 4]]])]
    boxes, scores = decode_detr(outputs, 3, np.float32([[100, 200]]))
    np.testing.assert_allclose(boxes[0], [[80, 0, 120, 50]])
    np.testing.assert_allclose(scores.ravel(), [3 / 4, 1 / 2, 4 / 5])
    np.testing.assert_allclose(decode_detr(outputs, 2, np.ones((1, 2)))[1].ravel(), [3 / 8, 0])
