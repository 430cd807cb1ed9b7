import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ppdet_eval.arrays import descending_order, stable_order


@given(st.lists(st.integers(0, 3) | st.integers(0, 2**63 - 1)))
def test_stable_order(keys):
    assert stable_order(np.array(keys, int)).tolist() == sorted(
        range(len(keys)), key=keys.__getitem__
    )


@given(st.lists(st.floats(allow_nan=False) | st.sampled_from([0.0, -0.0, 0.5, 0.5 + 1e-12])))
def test_descending_order(values):
    expected = sorted(range(len(values)), key=lambda index: -values[index])
    assert descending_order(np.array(values, float)).tolist() == expected
