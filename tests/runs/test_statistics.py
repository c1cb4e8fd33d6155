"""The expected figures are from rliable 1.2.0, with 2,000 to 10,000 resamples."""

import functools

import numpy as np
import pytest

from tf_dt.runs.reports import statistics

OURS = np.array([[1, 7, 30], [2, 9, 24], [4, 4, 41], [3, 12, 33], [8, 6, 28], [5, 10, 90]], float)
THEIRS = np.array([[2, 3, 35], [0, 9, 20], [4, 5, 22], [1, 8, 26]], float)
PROFILE = functools.partial(statistics.profile, thresholds=np.array([4.0, 9.0, 30.0]))


@pytest.mark.parametrize(
    ("statistic", "scores", "value", "low", "high"),
    [
        (statistics.iqm, [OURS], 11.3, 9.7, 13.1),
        (statistics.mean, [OURS], 17.61111, 13.056, 24.5),
        (statistics.median, [OURS], 8.0, 5.833, 10.167),
        (statistics.improvement, [OURS, THEIRS], 0.75, 0.5415, 0.9097),
        (
            PROFILE,
            [OURS],
            [0.722222, 0.444444, 0.166667],
            [0.556, 0.333, 0.056],
            [0.889, 0.556, 0.278],
        ),
    ],
)
def test_values_and_stratified_intervals_are_rliables(statistic, scores, value, low, high):
    found = statistics.estimate(statistic, *scores)
    np.testing.assert_allclose(found.value, value, rtol=1e-5)
    np.testing.assert_allclose(found[1:], [low, high], atol=0.05 * np.subtract(high, low).max())


def test_one_seed_has_no_interval():
    assert statistics.estimate(statistics.improvement, OURS, THEIRS[:1])[1:] == (None, None)


def test_a_band_resamples_whole_curves():
    band = statistics.mean_curve(np.array([[0.0, 10.0], [2.0, 10.0]]))
    np.testing.assert_array_equal(band, [[1, 10], [0, 10], [2, 10]])
