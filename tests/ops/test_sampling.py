import numpy as np
import pytest
import scipy.special
import scipy.stats

from tf_dt.ops import losses, random, sampling


@pytest.mark.parametrize(
    ("size", "percentile", "kept"), [(18, 85, 3), (120, 85, 18), (18, 50, 9), (121, 85, 18)]
)
def test_the_cut_keeps_logits_strictly_above_the_percentile(size, percentile, kept):
    logits = np.random.default_rng(0).normal(size=(5, size)).astype(np.float32)
    survives = np.asarray(sampling.percentile_cut(logits, percentile)) > sampling.EXCLUDED
    np.testing.assert_array_equal(
        survives, logits > np.percentile(logits, percentile, 1, keepdims=True)
    )
    assert (survives.sum(axis=1) == kept).all()


def test_the_best_logit_always_survives():
    assert not np.asarray(sampling.percentile_cut(np.zeros((1, 6), np.float32), 85)).any()
    assert np.asarray(sampling.percentile_cut(np.float32([[1, 3, 2]]), 100))[0, 1] == 3


def test_the_expert_bias_is_algorithm_ones_ramp():
    biased = sampling.expert_bias(np.zeros((1, 121), np.float32), kappa=10)
    np.testing.assert_allclose(biased[0], 10 * (np.arange(-20, 101) + 20) / 120, atol=1e-5)


@pytest.mark.parametrize(("temperature", "best_of"), [(1, 1), (2, 1), (1 / 0.75, 4)])
def test_draws_follow_the_softmax_and_best_of_n_its_maximum(temperature, best_of):
    logits = np.float32([1, sampling.EXCLUDED, 0.5, -1, sampling.EXCLUDED])
    uniform, _ = random.next_uniform(np.arange(40_000, dtype=np.int32))
    drawn = sampling.draw(np.tile(logits, (40_000, 1)), uniform, temperature, best_of)
    expected = np.diff(np.cumsum(scipy.special.softmax(logits / temperature)) ** best_of, prepend=0)
    counts = np.bincount(drawn, minlength=5)
    np.testing.assert_allclose(counts / 40_000, expected, atol=0.01)
    assert counts[1] == counts[4] == 0


def test_successive_numbers_are_uniform_and_unrelated():
    first, seed = random.next_uniform(np.arange(20_000, dtype=np.int32))
    second, _ = random.next_uniform(seed)
    assert scipy.stats.kstest(np.asarray(second), "uniform").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


def test_losses_by_hand():
    logits, label = np.log(np.float32([[1, 3], [1, 3]])), np.int32([1, 0])
    np.testing.assert_allclose(losses.cross_entropy(logits, label), np.log([4 / 3, 4]), 1e-6)
    assert np.asarray(losses.accuracy(logits, label)).tolist() == [1, 0]
    assert float(losses.squared_error(np.float32([1, 2]), np.float32([0, 5]))) == 5
