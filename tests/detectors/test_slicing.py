import tracemalloc
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import ppdet_eval
from ppdet_eval.config import load_config
from ppdet_eval.config.schema import SliceSettings
from ppdet_eval.data.dataset import load_dataset
from ppdet_eval.detectors.preprocessing import ResizedImage
from ppdet_eval.detectors.tiling import merge_tiles, sliced, tile_boxes
from ppdet_eval.engines.workspace import Workspace
from tests.support import SPOTS, bright_spots, read_json, refusal, sweep, write_spots
from tests.workloads import write_mosaics

overlaps = st.sampled_from([0, 0.1, 0.25, 0.5, 0.9])


@given(st.tuples(st.integers(1, 300), st.integers(1, 300)), st.integers(32, 200), overlaps)
def test_tiles_cover_the_image_and_overlap_as_asked(image_hw, side, overlap):
    tiles, covered = tile_boxes(image_hw, (side, side + 7), overlap), np.zeros(image_hw, bool)
    for left, top, right, bottom in tiles:
        covered[top:bottom, left:right] = True
        assert (bottom - top, right - left) == (min(side, image_hw[0]), min(side + 7, image_hw[1]))
    assert covered.all()
    assert (np.diff(np.unique(tiles[:, 1])) <= side * (1 - overlap) + 1).all()


def detector_on_tiles(tile_hw, overlap):
    return sliced(bright_spots("spots"), SliceSettings(tile_hw, overlap)).load(Workspace())


@st.composite
def spans(draw):
    start = draw(st.integers(0, 290))
    return start, draw(st.integers(start + 8, 299))


@given(spans(), spans(), st.sampled_from([0.1, 0.25, 0.5]), st.sampled_from([(80, 100), (48, 64)]))
def test_an_object_of_any_size_in_any_place_is_found_once_and_whole(across, down, overlap, tile_hw):
    pixels = np.zeros((300, 300, 3), np.uint8)
    pixels[down[0] : down[1] + 1, across[0] : across[1] + 1] = 255
    (found,) = detector_on_tiles(tile_hw, overlap).detect([ResizedImage(pixels, (300, 300))])
    assert found.rows[:, 2:].tolist() == [[across[0], down[0], across[1], down[1]]]


def test_neighbours_and_other_classes_are_not_merged():
    tiles = tile_boxes((100, 175), (100, 100), 0.25)
    left = np.array([[0, 0.9, 80, 10, 95, 25], [1, 0.8, 80, 10, 95, 25], [0, 0.7, 80, 30, 95, 45]])
    right = left - np.array([0, 0.1, 75, 0, 75, 0])
    assert merge_tiles([left, right], tiles).tolist() == left[[0, 2, 1]].tolist()
    assert merge_tiles([left[:0], right[:0]], tiles).shape == (0, 6)


def test_memory_does_not_grow_with_the_tile_count():
    image, peaks = ResizedImage(np.zeros((2000, 2000, 3), np.uint8), (2000, 2000)), []
    for overlap in (0, 0.75):  # 16 tiles, and 169
        detector = detector_on_tiles((500, 500), overlap)
        tracemalloc.start()
        detector.detect([image])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 500 * 500 * 3


def test_test_and_infer_decode_each_photograph_once(monkeypatch):
    import cv2

    write_spots("a", [(5, 5, 20, 20), (30, 40, 280, 190)], size=(300, 200))
    decoded, imdecode = [], cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda *given: decoded.append(1) or imdecode(*given))
    settings = SPOTS | {"weights": bright_spots("spots"), "slice.size": 64}
    assert (ppdet_eval.test(**settings).mAP, len(decoded)) == (1, 1)
    assert (ppdet_eval.infer(**settings).detections, len(decoded)) == (2, 2)


def test_one_tile_changes_nothing_and_the_caps_apply_to_each(run):
    def rows(settings):
        sweep({"weights": "run/epoch_1", "nms.keep_top_k": 3, **settings})
        return read_json("output/infer.json")[0][1]

    assert rows({"slice.size": 100}) == rows({})
    assert len(rows({"slice.size": 32})) > 3


def test_too_many_tiles_are_refused():
    write_spots("a", [(5, 5, 20, 20)], size=(400, 400))
    settings = {"weights": bright_spots("spots"), "slice": {"size": 32, "overlap": 0.9}}
    assert "13,689 tiles, past the limit" in refusal(ppdet_eval.test, **SPOTS | settings)


def test_mosaics_of_bccd(bccd):
    config = bccd.pop("config")
    settings = bccd | {"weights": bccd["weights"] / "epoch_100"}
    settings |= write_mosaics(load_dataset(load_config(config, settings), True), Path("mosaics"))
    assert settings["slice.size"] == [480, 640]
    assert ppdet_eval.test(config, **settings).mAP >= 0.87

    whole = settings | {"slice.size": None}
    evaluation = ppdet_eval.test(config, **whole)
    assert (evaluation.mAP < 0.01, evaluation.better_class_order) == (True, None)
    for notes in (evaluation.notes, ppdet_eval.check(config, **whole).notes):
        assert any("too small" in note and "slice.size=" in note for note in notes)
