import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
from optree import tree_map

import tf_dt
from tests.batches import batches
from tests.builders import MODELS, TINY, random_episodes, tiny_model
from tf_dt import InputError


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    """A model, and one window without padding."""
    model, episodes = tiny_model(request.param)
    batch = next(batches(episodes, model.window_spec, 64))
    return model, tree_map(lambda field: field[batch["valid"].all(axis=1)][:1], batch)


def changed(window, key, step):
    window = copy.deepcopy(window)
    for field in keras.tree.flatten(window[key]):
        if field.dtype == np.uint8:
            field[:, step] = ~field[:, step]
        else:  # Another class, or a number of the other sign.
            field[:, step] = (
                field[:, step] == 0
                if field.dtype == np.int32
                else np.where(field[:, step] > 0, -3, 3)
            )
    return window


def moved(model, window, key, step):
    """For each output, the steps at which it responds to a change of `key` at `step`."""
    before, after = model(window), model(changed(window, key, model.window_spec.history + step))
    return {
        name: np.flatnonzero(
            np.abs(before[name] - after[name]).reshape(4, -1).max(axis=1) > 1e-6
        ).tolist()
        for name in before
    }


def test_no_output_depends_on_a_later_token_or_its_own_label(case):
    model, window = case
    order = list(model.layout.slots)
    for slot, key in [
        ("observation",) * 2,
        ("return", "return_to_go"),
        ("action",) * 2,
        ("reward",) * 2,
    ]:
        for name, steps in moved(model, window, key, step=2).items():
            predicted = name.removesuffix("_logits")
            comes_first = slot in order and order.index(slot) < order.index(predicted)
            assert min(steps, default=4) >= (2 if comes_first else 3), (key, name)


def test_the_action_depends_on_the_return_and_on_present_and_past_observations(case):
    model, window = case
    name = "action_logits" if model.data.action.discrete else "action"
    assert moved(model, window, "observation", step=1)[name] == [1, 2, 3]
    assert 0 in moved(model, window, "return_to_go", step=0)[name]
    assert (
        2 in moved(model, window, "return_to_go", step=2)[name]
    ) != model.config.single_return_token
    assert bool(moved(model, window, "action", step=1)[name]) != model.config.hide_past_actions


def test_outputs_loss_and_gradients_ignore_the_content_and_side_of_padding(case):
    model, window = case
    length, history = model.window_spec.length, model.window_spec.history
    start = tree_map(lambda field: field[:, :2], window) | {"timestep": np.int32([[0, 1]])}

    def padded(before, filler):
        def pad(field):
            value = filler if field.dtype == np.float32 else (field.dtype != bool) * bool(filler)
            edges = [(0, 0), (before, length - 2 - before)] + [(0, 0)] * (field.ndim - 2)
            return np.pad(field, edges, constant_values=value)

        batch = tree_map(pad, start)
        with tf.GradientTape() as tape:
            outputs = model(batch)
            loss = model.compute_loss(batch, y_pred=outputs)
        gradients = [tf.convert_to_tensor(g) for g in tape.gradient(loss, model.trainable_weights)]
        return [loss, *gradients, *(x[:, before - history :][:, :2] for x in outputs.values())]

    expected = padded(length - 2, 0.0)
    assert np.isfinite(expected[0])
    for other in (padded(length - 2, np.nan), padded(history, 3.0)):
        for a, b in zip(expected, other, strict=True):
            np.testing.assert_allclose(a, b, atol=2e-4, rtol=1e-3)


def test_the_critic_never_sees_a_return():
    model, episodes = tiny_model("critic")
    window = next(batches(episodes, model.window_spec, 8))
    other = window | {"return_to_go": window["return_to_go"] + 5}
    np.testing.assert_array_equal(model(window)["return"], model(other)["return"])


def test_the_loss_is_the_mean_over_valid_steps():
    model, episodes = tiny_model("discrete")
    window = next(batches(episodes, model.window_spec, 32))
    valid, outputs = window["valid"], model(window)
    assert not valid.all()
    expected = keras.losses.sparse_categorical_crossentropy(
        window["action"][valid], np.asarray(outputs["action_logits"])[valid], True
    )
    np.testing.assert_allclose(model.compute_loss(window, y_pred=outputs), np.mean(expected), 1e-5)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        pytest.param("patches", "float32", marks=pytest.mark.release),
        pytest.param("conv_grid", "mixed_bfloat16", marks=pytest.mark.slow),
        pytest.param("dict", "float32", marks=pytest.mark.release),
        ("critic", "mixed_bfloat16"),
    ],
)
def test_fit_validate_save_and_load(name, precision, tmp_path):
    keras.utils.set_random_seed(0)
    model, episodes = tiny_model(name, precision=precision)
    model.compile(tf_dt.make_optimizer(learning_rate=1e-2, warmup_steps=2))
    windows = episodes.windows(
        model.window_spec, 8, tf_dt.CropRotate() if model.reads_images else None
    )
    history = model.fit(
        windows, epochs=3, steps_per_epoch=10, validation_data=windows.take(2), verbose=0
    ).history
    assert history["val_loss"][-1] < history["val_loss"][0]
    assert "val_action_loss" in history

    model.save(tmp_path / "model.keras")
    loaded, window = keras.models.load_model(tmp_path / "model.keras"), next(iter(windows))
    assert (loaded.data, loaded.config, loaded.returns) == (model.data, model.config, model.returns)
    assert int(loaded.optimizer.iterations) == 30
    tree_map(np.testing.assert_array_equal, loaded(window), model(window))


def test_the_dt_preset_sizes_itself_from_the_data():
    episodes = tf_dt.load_episodes(random_episodes("continuous"))
    model = tf_dt.from_preset("dt", episodes, **TINY)
    assert (model.config.context, model.config.timesteps) == (12, 12)
    assert model.config.return_scale == np.abs(episodes.returns()).max() / 2
    np.testing.assert_allclose(model.observation_tokens.tokenizers[0].mean, 5, atol=1.5)
    model.fields["action"].head.bias.assign([50, -50])
    window = next(batches(episodes, model.window_spec, 1))
    action, space = np.asarray(model(window)["action"])[window["valid"]][0], episodes.spec.action
    np.testing.assert_allclose(action, [space.high[0], space.low[1]], 1e-5)


def test_mistakes_are_named():
    model, episodes = tiny_model("patches")
    window = next(batches(episodes, model.window_spec, 1))
    model.compile()
    for mistake, message in [
        (
            lambda: model({"observation": window["observation"]}),
            "lacks return_to_go, action, reward",
        ),
        (lambda: model(window | {"observation": window["observation"] / 255}), "must be uint8"),
        (
            lambda: model(window | {"reward": window["reward"][..., None]}),
            r"reward of shape \[batch, time\]",
        ),
        (lambda: model.fit(episodes.windows(model.window_spec, 1)), "Pass `steps_per_epoch`"),
        (
            lambda: tf_dt.from_preset("multi_game_dt_10", episodes),
            "Did you mean 'multi_game_dt_10m'",
        ),
        (lambda: tf_dt.from_preset("dt", episodes, widht=8), "Did you mean 'width'"),
        (lambda: tf_dt.from_preset("dt", episodes, heads=7), "not a multiple of heads"),
        (
            lambda: tf_dt.from_preset(
                "multi_game_dt_small", tf_dt.load_episodes(random_episodes("dict"))
            ),
            r"reads uint8\[84, 84, 1\] frames",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()


@pytest.mark.release
@pytest.mark.parametrize(
    ("size", "parameters"), [("10m", 12_955_278), ("40m", 43_045_774), ("200m", 197_638_542)]
)
def test_the_paper_sizes_have_the_released_counts_and_train(size, parameters):
    episodes = tf_dt.load_episodes(random_episodes("atari"))
    model = tf_dt.from_preset(f"multi_game_dt_{size}", episodes, return_range=(-20, 99))
    assert model.count_params() == parameters
    model.compile(tf_dt.make_optimizer(warmup_steps=0))
    before = model.transformer.blocks[0].query.kernel.numpy()
    history = model.fit(episodes.windows(model.window_spec, 2), steps_per_epoch=1, verbose=0)
    assert np.isfinite(history.history["loss"][0])
    assert (model.transformer.blocks[0].query.kernel.numpy() != before).any()
