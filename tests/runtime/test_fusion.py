"""The hints for a CPU change no result."""

import numpy as np
import pytest
import tensorflow as tf

from tests.batches import batches
from tests.builders import tiny_model
from tf_dt.runtime import fusion


@pytest.mark.parametrize(("name", "compiler"), [("conv", "graph"), ("continuous", "xla")])
def test_the_loss_and_gradients_are_those_without_hints(name, compiler):
    model, episodes = tiny_model(name, dropout=0.2, attention_dropout=0.2)
    window = next(batches(episodes, model.window_spec, 3))
    seeds = [(state, state.numpy()) for state in model.non_trainable_variables]

    def results(compiler):
        for state, value in seeds:
            state.assign(value)
        with tf.GradientTape() as tape, fusion.tuned_for(compiler):
            loss = model.compute_loss(window, y_pred=model(window, training=True))
        return [loss, *map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_weights))]

    for hinted, plain in zip(results(compiler), results(None), strict=True):
        np.testing.assert_allclose(hinted, plain, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("columns", [2, 9])
def test_a_products_gradient_whichever_side_is_copied(columns):
    random = np.random.default_rng(0)
    left, right, upstream = (
        tf.constant(random.normal(size=(2, *shape)), tf.float32)
        for shape in [(3, 5), (5, columns), (3, columns)]
    )
    with tf.GradientTape() as tape, fusion.tuned_for("xla"):
        tape.watch(right)
        product = fusion.matmul(left, right)
    expected = np.einsum("bmk,bmn->bkn", left, upstream)
    np.testing.assert_allclose(tape.gradient(product, right, upstream), expected, atol=1e-5)
