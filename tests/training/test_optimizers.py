import keras
import numpy as np
import pytest

import tf_dt
from tests.builders import tiny_model
from tf_dt.models.optimizer import stock


def rates(optimizer, *steps):
    found = []
    for step in steps:
        optimizer.iterations.assign(step)
        found.append(float(optimizer.current_rate()))
    return found


def test_the_default_is_the_papers_lamb():
    optimizer = tf_dt.make_optimizer()
    assert (
        isinstance(stock(optimizer), keras.optimizers.Lamb)
        and stock(optimizer).global_clipnorm == 1
    )
    assert rates(optimizer, 2000, 4000, 10**7) == pytest.approx([1.5e-4, 3e-4, 3e-4], rel=1e-3)


def test_a_short_run_shortens_the_warm_up_and_decays_to_its_end():
    optimizer = tf_dt.make_optimizer(steps=100, learning_rate=1.0, final_rate=0.1)
    assert rates(optimizer, 10, 55, 100) == pytest.approx([1, 0.55, 0.1])


def test_muon_evens_out_the_step_of_a_dense_kernel_but_not_of_an_embedding():
    layer = keras.layers.Layer()
    kernel, table = (layer.add_weight((8, 8), "zeros", name=name) for name in ("kernel", "table"))
    gradient = np.diag([1.0] * 4 + [0.1] * 4).astype(np.float32) + 0.01
    optimizer = tf_dt.make_optimizer(name="muon", learning_rate=1.0, warmup_steps=0)
    optimizer.apply([keras.ops.convert_to_tensor(gradient)] * 2, [kernel, table])
    sizes = np.linalg.svd(kernel.numpy(), compute_uv=False)
    np.testing.assert_allclose(sizes, 0.2 * 8**0.5, rtol=0.35)
    np.testing.assert_allclose(table.numpy(), -1, atol=1e-3)


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_decay_can_spare_all_but_kernels(name):
    model, _ = tiny_model("dt_atari")
    optimizer = tf_dt.make_optimizer(
        name=name, weight_decay=0.1, warmup_steps=0, decay_kernels_only=True
    )
    before = [weight.numpy() for weight in model.trainable_weights]
    optimizer.apply([keras.ops.zeros_like(w) for w in before], model.trainable_weights)
    assert {
        w.name
        for w, old in zip(model.trainable_weights, before, strict=True)
        if (w.numpy() != old).any()
    } == {"kernel"}


def test_an_update_computes_its_schedule_once_however_many_weights_decay():
    optimizer, steps = tf_dt.make_optimizer(name="sgd", learning_rate=0.5, weight_decay=0.5), []
    optimizer.schedule = lambda step: steps.append(int(step)) or 0.5
    weights = [keras.Variable(1.0) for _ in range(3)]
    optimizer.build(weights)
    steps.clear()
    optimizer.apply([keras.ops.zeros(())] * 3, weights)
    assert steps == [0]
    assert [float(weight) for weight in weights] == [0.875] * 3


def test_building_again_changes_nothing():
    weights, optimizer = [keras.Variable(np.zeros(2, np.float32))], tf_dt.make_optimizer()
    optimizer.build(weights)
    count = len(optimizer.variables)
    optimizer.build(weights)
    optimizer.apply([keras.ops.ones(2)], weights)
    assert (len(optimizer.variables), optimizer.iterations.numpy()) == (count, 1)
