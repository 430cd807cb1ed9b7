from dataclasses import replace

import numpy as np
import pytest

from ppdet_eval.analysis.resampling import resample
from ppdet_eval.boxes import Detections, GroundTruth
from ppdet_eval.metrics.precision import class_aps
from ppdet_eval.metrics.protocols import PROTOCOLS
from tests.simulation import World


def repeated(boxes, images):
    parts = [boxes[boxes.image == image] for image in images]
    return type(boxes).join([replace(p, image=np.full(len(p), at)) for at, p in enumerate(parts)])


def aps_of(world, found, protocol):
    return class_aps(world.measure(found, protocol).get_matches()).mean(axis=1)


@pytest.mark.parametrize("protocol", ["11point", "voc07", "voc12", "coco"])
def test_weights_equal_scoring_the_repeated_images(protocol):
    world = World.draw(12, classes=6, objects=2)
    world.truth.difficult[::7] = True
    found = world.detect(1, seed=0)
    weights = np.random.default_rng(0).poisson(1, (12, 20))
    matches = world.measure(found, protocol).get_matches()
    quick = resample(matches, np.arange(12), weights.astype(np.float32))
    for times, aps in zip(weights.T, quick.aps, strict=True):
        images = np.repeat(np.arange(12), times)
        drawn = replace(world, truth=repeated(world.truth, images), sizes=world.sizes[images])
        np.testing.assert_allclose(aps, aps_of(drawn, repeated(found, images), protocol), atol=1e-6)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_long_ranking_is_exact_on_the_whole_and_close_on_halves(protocol):
    world = World.draw(200, classes=2)
    found, is_drawn = world.detect(0.5, seed=0), np.random.default_rng(0).random((200, 16)) < 0.5
    is_drawn[:, 0] = True
    matches = world.measure(found, protocol).get_matches()
    quick = resample(matches, np.arange(200), is_drawn.astype(np.float32)).aps
    halves = map(np.flatnonzero, is_drawn.T)
    slow = np.array([aps_of(world.on_images(h), found.on_images(h), protocol) for h in halves])
    np.testing.assert_allclose(quick[0], slow[0], atol=1e-6)
    assert np.sqrt(np.mean((quick - slow) ** 2)) < 0.15 * slow.std(axis=0).mean()


def test_under_integral_the_copies_of_a_hit_are_one_step():
    """As with sample weights in scikit-learn: no copy of a detection outranks another."""
    world = World.draw(2, classes=1, objects=0)
    box = np.array([[0.0, 0, 9, 9]])
    world = replace(
        world, truth=GroundTruth.from_boxes(np.array([1]), np.array([0]), box, np.array([False]))
    )
    found = Detections.from_images([np.array([[0, score, 0, 0, 9, 9]]) for score in (0.9, 0.5)])
    weights = np.array([[1, 1, 0, 2, 0.25], [1, 3, 2, 0, 0.25]], np.float32)
    aps = resample(world.measure(found).get_matches(), np.arange(2), weights).aps
    np.testing.assert_array_equal(aps[:, 0], [1 / 2, 3 / 4, 1, np.nan, 1 / 2])
