from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from ppdet_eval.analysis.race import race
from tests.analysis.data_set_kinds import KINDS, Scenario, find_by_chance
from tests.analysis.trials import TOLERANCE, sweep_a_run, sweep_specialists
from tests.simulation import World


def run_race(scenario, sets, tolerance=0.0, failing=()):
    """The dropped ones, and the images of each round."""
    rounds = []

    def match_on(names, images):
        rounds.append(images)
        return ((name, scenario.match(sets[name], images)) for name in names if name not in failing)

    return race(list(sets), scenario.truth, scenario.groups, match_on, 0, tolerance), rounds


def test_the_race_saves_work_and_keeps_the_winner():
    exact, tolerant = sweep_a_run("balanced", 30, 1000, seed=0)
    assert (exact.mAP_lost, tolerant.mAP_lost <= TOLERANCE) == (0, True)
    assert tolerant.share_of_passes < 0.3
    assert tolerant.share_of_passes < exact.share_of_passes < 0.5


def test_the_winner_on_crowded_images_is_kept():
    assert [sweep_specialists(seed)[0].mAP_lost for seed in range(15)] == [0] * 15


def test_the_images_of_a_rare_class_come_first():
    world = World.draw(200, classes=2)
    is_rare = world.truth.image < 3
    truth = replace(world.truth, label=np.where(is_rare, 2, world.truth.label))
    world = replace(world, truth=truth, class_count=3)
    sets = {
        "good on the rare": find_by_chance(world, np.where(is_rare, 1, 0.6), seed=0),
        "good on the common": find_by_chance(world, np.where(is_rare, 0, 0.9), seed=0),
    }
    dropped, rounds = run_race(Scenario(world), sets)
    assert list(dropped) == ["good on the common"]
    assert rounds[0][:3].tolist() == [0, 1, 2]


def test_rounds_grow_and_keep_copies_together():
    scenario = KINDS["with copies"](seed=0)
    found = scenario.world.detect(1, seed=0)
    dropped, rounds = run_race(scenario, {"a": found, "its twin": found})
    assert (dropped, len(rounds[0])) == ({}, 3 * 24)
    for earlier, later in pairwise(rounds):
        assert set(earlier) < set(later)
        assert set(np.bincount(scenario.groups[later])) == {0, 3}


@pytest.mark.parametrize("failing", [["a"], ["a", "b", "c"]])
def test_a_checkpoint_that_fails_is_not_called_dropped(failing):
    scenario = KINDS["balanced"](seed=0, images=60)
    found = scenario.world.detect(2, seed=0)
    dropped, _ = run_race(scenario, {"a": found, "b": found, "c": found[:0]}, failing=failing)
    assert dropped == ({} if "c" in failing else {"c": 24})


def test_a_tolerance_always_leaves_one():
    scenario = KINDS["balanced"](seed=0, images=60)
    found = scenario.world.detect(1, seed=0)
    assert run_race(scenario, {"a": found, "b": found}, tolerance=0.5)[0] == {"b": 24}
