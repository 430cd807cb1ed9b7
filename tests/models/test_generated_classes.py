import pytest

from tests.models.generated_classes import TRAITS, check, traits_of

SEEDS = range(10)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_class_gives_what_its_own_code_gives(seed, monkeypatch):
    monkeypatch.setenv("GAIN", "")
    assert check(seed)


def test_the_seeds_cover_every_kind_and_every_way_to_read_a_setting():
    traits = {trait for seed in SEEDS for trait in traits_of(seed)}
    assert {kind for kind, _ in traits} == TRAITS.keys()
    assert {("setting", name) for name in TRAITS["setting"]} <= traits
