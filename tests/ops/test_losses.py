"""Every expected number here is worked out in the comment beside it."""

import math

import numpy as np
import pytest
from keras import ops

from tf_dt.ops import losses

SUPPORT = np.float32([-2, 0, 2, 4])


def test_projection_shares_mass_between_neighbours_and_keeps_it_at_the_ends():
    positions, mass = np.float32([[0.5, 2, 9, -7]]), np.float32([[0.4, 0.3, 0.2, 0.1]])
    # 0.5 lies a quarter of the way from 0 to 2: 0.3 and 0.1. 2 is on an atom. 9 and -7 are clipped.
    np.testing.assert_allclose(losses.project(positions, mass, SUPPORT), [[0.1, 0.3, 0.4, 0.2]])


def test_categorical_td_shifts_and_shrinks_the_next_distribution():
    predicted = np.log(np.float32([[0.1, 0.2, 0.3, 0.4]] * 2))
    following = np.float32([[-99, 0, -99, 0]] * 2)  # Half at 0 and half at 4.
    found = losses.categorical_td(
        predicted, np.float32([1, 1]), np.float32([0.5, 0]), following, SUPPORT
    )
    # 1 + 0.5 × {0, 4} = {1, 3}, which gives ¼, ½, ¼ on 0, 2, 4. At a terminal all is at 1: ½, ½.
    log = math.log
    expected = [-(log(0.2) / 4 + log(0.3) / 2 + log(0.4) / 4), -(log(0.2) + log(0.3)) / 2]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_huber():
    np.testing.assert_allclose(losses.huber(np.float32([0.5, -3])), [0.125, 2.5])


def test_the_sampled_conservative_gap():
    q, density = np.log(np.float32([[2, 6]])), np.log(np.float32([[0.5, 0.25]]))
    # The integral of exp Q is estimated as (2 / 0.5 + 6 / 0.25) / 2 = 14.
    found = losses.sampled_conservative_gap(np.float32([1]), q, density)
    np.testing.assert_allclose(found, [math.log(14) - 1], rtol=1e-6)


def test_info_nce_leaves_out_unusable_keys():
    queries, keys = np.float32([[1, 0], [0, 2]]), np.float32([[1, 0], [1, 1], [50, 50]])
    logits = losses.contrast(queries, keys, np.array([True, True, False]))
    # The scores are [1, 1] and [0, 2].
    found = ops.convert_to_numpy(losses.cross_entropy(logits, np.array([0, 1])))
    assert found == pytest.approx([math.log(2), math.log(1 + math.exp(-2))], rel=1e-5)
