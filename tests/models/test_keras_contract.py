"""What Keras promises of any model holds for ours."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_dt
from tests.batches import batches
from tests.builders import random_episodes, tiny_preset
from tf_dt import InputError
from tf_dt.layers.names import named_variables
from tf_dt.models.optimizer import named_state

NO_DROPOUT = {"dropout": 0, "embedding_dropout": 0, "attention_dropout": 0}


@pytest.fixture(scope="module")
def episodes():
    return tf_dt.load_episodes(random_episodes("discrete"))


class Line(tf_dt.WindowModel):
    """Two weights, whose gradients are known: 1 each, from a loss that is their sum."""

    groups = ()

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.first = self.add_weight((), "zeros", name="first", autocast=False)
        self.second = self.add_weight((), "zeros", name="second", autocast=False)

    def call(self, window):
        ones = keras.ops.ones_like(window["reward"])
        return {"sum": keras.ops.cast(ones * (self.first + self.second), self.compute_dtype)}

    def terms(self, window, outputs):
        return {"sum": tf_dt.Term(outputs["sum"], window["valid"])}

    def parameter_groups(self):
        return [tf_dt.ParameterGroup([self.second], *self.groups)] if self.groups else []


def line(episodes, kind=Line, **settings):
    return kind(
        episodes.spec, tf_dt.ModelConfig(width=1, **{"precision": "float32"} | settings), {}
    )


def fit(model, episodes, steps, **options):
    windows = episodes.windows(model.window_spec, 4)
    return model.fit(windows, steps_per_epoch=steps, verbose=0, **options).history


def test_sample_weights_scale_each_windows_or_steps_loss():
    model, episodes = tiny_preset("bc", "discrete", **NO_DROPOUT)
    model.compile("sgd", run_eagerly=True)
    window = next(batches(episodes, model.window_spec, 3))
    values, mask, _ = model.terms(window, model(window))["action_loss"]
    for weight in (np.float32([0, 1, 5]), np.arange(12, dtype=np.float32).reshape(3, 4)):
        expected = (values.numpy().T * weight.T).T[mask].mean()
        model.reset_metrics()
        logs = model.test_on_batch(window, sample_weight=weight, return_dict=True)
        assert (logs["loss"], logs["action_loss"]) == pytest.approx([expected] * 2)
    before = model.get_weights()
    unweighted = episodes.windows(model.window_spec, 3).map(lambda x: (x, None, tf.zeros(3)))
    model.fit(unweighted, steps_per_epoch=1, verbose=0)
    assert all(map(np.array_equal, before, model.get_weights()))
    with pytest.raises(InputError, match=r"must be \[batch\]"):
        model.test_on_batch(window, sample_weight=np.ones((3, 7)))
    with pytest.raises(InputError, match="hold their own labels"):
        model.test_on_batch(window, window["action"])


@pytest.mark.parametrize("accumulation", [1, 2])
def test_regularizers_and_added_losses_count_once(episodes, accumulation):
    class Penalised(Line):
        def call(self, window):
            self.add_loss(3 * self.second)
            return super().call(window)

    model = line(episodes, Penalised)
    model.first.assign(2.0)
    model.first.regularizer = keras.regularizers.L2(5.0)
    model.compile(keras.optimizers.SGD(1.0), accumulation=accumulation)
    assert fit(model, episodes, 1)["loss"] == pytest.approx([2 + 5 * 2**2])
    assert model.get_weights() == pytest.approx([2 - (1 + 20), -(1 + 3)])


def test_a_group_has_its_own_rate_period_and_step_count(episodes):
    model = line(episodes)
    model.groups = 0.5, 3
    model.compile(keras.optimizers.Adam(0.1))  # With a constant gradient, each step is the rate.
    fit(model, episodes, 7)
    assert model.get_weights() == pytest.approx([-0.7, -2 * 0.05], rel=1e-3)
    state = named_state(model.optimizer, named_variables(model))
    assert [int(x) for name, x in state.items() if name.endswith("iteration")] == [7, 7, 2]


def test_float16_skips_steps_that_overflow_and_lowers_the_scale(episodes):
    class Steep(Line):
        def terms(self, window, outputs):  # Each of 4 rows has a gradient of 8, before scaling.
            return {"sum": tf_dt.Term(outputs["sum"], window["valid"], 32.0)}

    model = line(episodes, Steep, precision="mixed_float16")
    model.compile(keras.optimizers.SGD(1 / 32), jit_compile=False)
    fit(model, episodes, 5)
    # 8 × 2^15, 2^14 and 2^13 are beyond float16's 65,504.
    assert model.get_weights() == pytest.approx([-2, -2]) and int(model.optimizer.iterations) == 5
    assert float(model.optimizer.scale_loss(1.0)) == 2**12


@pytest.mark.slow
def test_a_transformer_learns_in_float16_with_padded_windows():
    model, episodes = tiny_preset("dt", "discrete", precision="mixed_float16", **NO_DROPOUT)
    model.compile(tf_dt.make_optimizer(name="adamw", learning_rate=1e-2, warmup_steps=0))
    losses = fit(model, episodes, 20, epochs=3)["loss"]
    assert losses[-1] < 0.7 * losses[0]


def test_callbacks_set_the_rate_and_the_warm_up_still_applies(episodes):
    model = line(episodes)
    model.compile(tf_dt.make_optimizer(name="sgd", learning_rate=9.0, warmup_steps=3, clip_norm=0))
    fit(
        model,
        episodes,
        2,
        epochs=2,
        callbacks=[keras.callbacks.LearningRateScheduler(lambda e: e + 1.0)],
    )
    assert float(model.first) == pytest.approx(-(1 / 4 + 2 / 4) - 2 * (3 / 4 + 1))
    plateau = keras.callbacks.ReduceLROnPlateau("loss", 0.25, patience=1, min_delta=1e9)
    before = float(model.first)
    fit(model, episodes, 1, epochs=3, callbacks=[plateau])
    assert before - float(model.first) == pytest.approx(2 + 2 + 0.5)


def test_the_best_checkpoint_is_that_of_the_best_score(episodes, tmp_path):
    class Scripted(Line):
        def call(self, window):  # In its second epoch alone, it pushes the cart the right way.
            right = keras.ops.sum(window["observation"][..., 2:], axis=-1) > 0
            chosen = keras.ops.logical_and(right, keras.ops.abs(self.first + 2) < 0.5)
            logits = keras.ops.one_hot(keras.ops.cast(chosen, "int32"), 2)
            return super().call(window) | {"action_logits": logits}

    model, path = line(episodes, Scripted), tmp_path / "best.keras"
    model.compile(keras.optimizers.SGD(1.0))
    callbacks = [
        keras.callbacks.ModelCheckpoint(path, "score", save_best_only=True),
        keras.callbacks.EarlyStopping("score/CartPole-v1", patience=2, min_delta=5),
        tf_dt.LogScores(tmp_path, "CartPole-v1", episodes=1, max_steps=60),
    ]
    scores = fit(model, episodes, 1, epochs=9, callbacks=callbacks)["score"]
    assert len(scores) == 4 and np.argmax(scores) == 1
    assert float(keras.models.load_model(path).first) == -2
    with pytest.raises(InputError, match=r"needs `tf_dt\.LogScores`"):
        fit(model, episodes, 1, callbacks=callbacks[:1])


def test_how_it_was_compiled_is_saved(tmp_path):
    model, _ = tiny_preset("dqn", "atari")
    optimizer = tf_dt.make_optimizer(name="adamw", weight_decay=0.1, decay_kernels_only=True)
    model.compile(optimizer, accumulation=2, augment=tf_dt.CropRotate(pad=7))
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert (loaded.accumulation, loaded.augment.__self__.pad) == (2, 7)
    assert "bias" in loaded.optimizer.no_decay


def test_augmenting_in_the_step_moves_frames_anew_at_each_update():
    class Brightness(Line):
        def call(self, window):
            mean = keras.ops.mean(keras.ops.cast(window["observation"], "float32"), (2, 3, 4))
            return {"sum": super().call(window)["sum"] + mean}

    episodes = tf_dt.load_episodes(random_episodes("atari"))
    model = line(episodes, Brightness)
    model.compile(keras.optimizers.SGD(0.0), augment=tf_dt.CropRotate(pad=20))
    window = next(batches(episodes, model.window_spec, 4))
    first, second, plain = (
        model.reset_metrics() or step(window, return_dict=True)["sum"]
        for step in (model.train_on_batch, model.train_on_batch, model.test_on_batch)
    )
    assert plain == pytest.approx(window["observation"].mean()) and plain - 5 > first != second


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (["adam", "mse"], {}, r"compile\(loss"),
        (["adam"], {"metrics": ["accuracy"]}, r"compile\(metrics"),
        (["adam"], {"augment": tf_dt.CropRotate()}, "hold no image"),
    ],
)
def test_what_cannot_apply_is_refused_at_once(episodes, arguments, keywords, message):
    with pytest.raises(InputError, match=message):
        line(episodes).compile(*arguments, **keywords)


def test_a_presets_optimizer_and_augmentation_can_be_had():
    episodes = tf_dt.load_episodes(random_episodes("atari"))
    config = tf_dt.preset_config("multi_game_dt_quick", episodes, training={"steps": 2000})
    optimizer = config.make_optimizer()
    optimizer.iterations.assign(2000)
    assert float(optimizer.current_rate()) == pytest.approx(3e-3 * 0.02)
    assert (config.make_augmentation().pad, config.training.batch_size) == (1, 64)
