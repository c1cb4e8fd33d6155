import keras
import numpy as np
import pytest

from tf_dt.layers.dropout import Dropout
from tf_dt.layers.heads import return_bucket, reward_class
from tf_dt.layers.tokenizers import ConvTokenizer


def test_dropout_drops_its_rate_independently_and_only_in_training():
    layer, ones = Dropout(0.25), np.ones((400, 500), np.float32)
    first, second = (np.asarray(layer(ones, training=True)) for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.005)
    for a, b in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01
    np.testing.assert_array_equal(layer(ones), ones)


def test_the_folded_convolution_is_the_nature_cnns_first():
    frames = np.random.default_rng(0).integers(256, size=(1, 1, 84, 84, 1), dtype=np.uint8)
    tokenizer = ConvTokenizer((5, 4, 4), grid=1, width=8, stack=1, differences=False)
    tokenizer(frames)
    first = tokenizer.convolutions[0]
    kernel = (
        first.kernel.numpy().reshape(2, 2, 4, 4, 5).transpose(0, 2, 1, 3, 4).reshape(8, 8, 1, 5)
    )
    expected = keras.ops.relu(keras.ops.conv(frames[0] / np.float32(255), kernel, strides=4))
    np.testing.assert_allclose(first(tokenizer.stacked_patches(frames, 4, 4)), expected, atol=1e-5)


def test_returns_clamp_and_rewards_keep_their_sign():
    returns = np.float32([-99, -20, 0, 100, 1e9])
    assert np.asarray(return_bucket(returns, -20, 100)).tolist() == [0, 0, 20, 120, 120]
    assert np.asarray(reward_class(np.float32([0, 0.1, 7, -2]))).tolist() == [0, 1, 1, 3]
