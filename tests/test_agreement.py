import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdet_eval.agreement import rows_agree, tensors_agree


def rows_of(count, seed=0):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 500, (count, 2))
    scores = np.linspace(0.9, 0.1, count)
    return np.column_stack([random.integers(3, size=count), scores, corners, corners + 30])


@given(st.integers(0, 200), st.integers(0, 99))
def test_order_and_rounding_do_not_matter(count, seed):
    rows, random = rows_of(count, seed), np.random.default_rng(seed)
    rounded = rows + random.uniform(-1, 1, rows.shape) * [0, 1e-5, *[0.05] * 4]
    assert rows_agree(rows, random.permutation(rounded))


@given(st.integers(1, 49), st.integers(0, 99), st.sampled_from(range(6)))
def test_among_few_rows_any_change_counts(count, seed, column):
    rows = rows_of(count, seed)
    changed = rows.copy()
    changed[seed % count, column] += 0.01 if column == 1 else 1
    for other in (changed, np.delete(rows, seed % count, 0), np.vstack([rows, rows[:1]])):
        assert not rows_agree(rows, other) and not rows_agree(other, rows)


@pytest.mark.parametrize(("lost", "agree"), [([50], True), ([50, 51, 52], False), ([0, 1], False)])
def test_among_many_rows_a_near_tie_may_go_either_way(lost, agree):
    rows = rows_of(100)
    assert rows_agree(rows, np.delete(rows, lost, 0)) == agree


def test_a_cap_may_pick_among_ties_but_ties_alone_prove_nothing():
    ours, theirs = rows_of(100), rows_of(100, seed=1)
    ours[90:, 1] = theirs[90:, 1] = 0.1
    assert rows_agree(ours, np.vstack([ours[:90], theirs[90:]]))
    ours[:, 1] = theirs[:, 1] = 1
    assert not rows_agree(ours, theirs)


def test_tensors_are_judged_by_their_largest_ordinary_number():
    theirs = np.float32([0, 10, -np.inf])
    assert tensors_agree(theirs + 0.009, theirs)
    assert not tensors_agree(theirs + 0.011, theirs)
    assert not tensors_agree(theirs[None], theirs)
