import gymnasium
import keras
import numpy as np
import pytest
from optree import tree_map

import tf_dt
from tests.batches import batches
from tests.builders import random_episodes
from tf_dt import InputError
from tf_dt.algorithms.trajectory_transformer.tokens import Quantiles
from tf_dt.policies.actor import window_of

SMALL = {"width": 16, "layers": 2, "context": 3, "bins": 6, "precision": "float32"}


def model_of(episodes, **settings):
    keras.utils.set_random_seed(0)
    return tf_dt.from_preset("trajectory_transformer", episodes, **SMALL | settings)


def test_bins_hold_equal_shares_and_few_values_come_back_exactly():
    many, few = np.random.default_rng(0).exponential(size=4000), np.float32([-3, 0.25, 0.25, 9])
    layer = Quantiles(2, 8)
    layer.adapt([many, few], [8, 8])
    tokens = np.asarray(layer(np.float32([many, np.resize(few, 4000)]).T))
    assert np.bincount(tokens[:, 0]).tolist() == [500] * 8
    np.testing.assert_array_equal(layer.centres.numpy()[1, tokens[:4, 1]], few)
    assert (layer.exclusions.numpy()[1] == 0).tolist() == [True] * 3 + [False] * 5
    assert np.asarray(layer(np.float32([[-1e9, 8], [1e9, 1e9]]))).tolist() == [[0, 2], [7, 2]]


def test_a_token_depends_on_all_before_it_but_never_on_a_return():
    episodes = tf_dt.load_episodes(random_episodes("continuous"))
    model = model_of(episodes)
    batch = next(batches(episodes, model.window_spec, 32))
    window = tree_map(lambda field: field[batch["valid"].all(axis=1)][:1], batch)

    def moved(key, index):
        changed = tree_map(np.copy, window)
        changed[key][index] = 1e3 if changed[key][index] < np.median(batch[key]) else -1e3
        gap = np.abs(model(changed)["token_logits"] - model(window)["token_logits"])
        return np.flatnonzero(gap.max(axis=-1).ravel()).tolist()

    # A step has 4 states, 2 actions, a return, a reward and a terminal.
    assert moved("observation", (0, 1, 2)) == list(range(9 + 3, 27))
    assert moved("action", (0, 1, 0)) == list(range(9 + 5, 27))
    assert moved("return_to_go", (0, 0)) == []


def test_decoding_over_the_cache_gives_the_full_passes_tokens():
    episodes = tf_dt.load_episodes(random_episodes("continuous"))
    model, random = model_of(episodes), np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(weight.name == "gamma", 0.4, weight.shape))
    greedy = {"horizon": 2, "beam_width": 1, "expansions": 1, "action_temperature": 0}
    policy, episode = tf_dt.make_policy(model, **greedy), next(iter(episodes))
    state = policy.initial_state(1)
    for t in range(4):
        state = policy.act(state, episode.observation[[t]], episode.reward[[t - 1]], [t == 0])
        window = tree_map(np.array, window_of(state))
        window["action"][:, -1] = state["action"]
        likeliest = np.argmax(model(window)["token_logits"][0, -1, 4:6], axis=-1)
        np.testing.assert_array_equal(
            model.quantiles.centres.numpy()[[4, 5], likeliest], state["action"][0]
        )


class Detour(gymnasium.Env):
    """Action 0 pays 1 and ends. Action 1 pays nothing, but leads on to where action 1 pays 10.

    There, action 0 costs 30, so under random actions the detour looks worse.
    """

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.there = False
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = [[1.0, 0.0], [-30.0, 10.0]][self.there][action]
        ended, self.there = self.there or action == 0, True
        return np.ones(1, np.float32), reward, bool(ended), False, {}


@pytest.mark.slow
def test_a_plan_finds_what_one_step_cannot_and_the_forecast_is_true(tmp_path):
    episodes = tf_dt.load_episodes(list(tf_dt.record(lambda _, r: r.integers(2), Detour, 400)))
    model = model_of(episodes, context=2, layers=1, inference={"horizon": 2})
    model.compile(tf_dt.make_optimizer(400, name="adamw", learning_rate=1e-2, final_rate=0.1))
    model.fit(episodes.windows(model.window_spec, 64), steps_per_epoch=400, verbose=0)
    tf_dt.export(tf_dt.make_policy(model), tmp_path / "policy")
    planning, myopic = tf_dt.load_policy(tmp_path / "policy"), tf_dt.make_policy(model, horizon=1)
    for policy, expected in [(planning, 10), (myopic, 1)]:
        (game,) = tf_dt.evaluate(policy, Detour, 8).games.values()
        assert game.returns == [expected] * 8

    masked = planning.initial_state(8) | {"action_mask": np.tile([True, False], (8, 1))}
    assert not np.any(planning.act(masked, np.zeros((8, 1)), [0] * 8, [True] * 8)["action"])

    forecast = tf_dt.predict_trajectory(model, max(episodes, key=len), steps=1)
    assert forecast.predicted.tolist() == forecast.true.tolist() == [[0], [1]]
    forecast.plot(tmp_path / "forecast.png")
    assert (tmp_path / "forecast.png").read_bytes().startswith(b"\x89PNG")


def test_what_it_cannot_do_is_refused():
    with pytest.raises(InputError, match="reads no images"):
        model_of(tf_dt.load_episodes(random_episodes("dict")))
    episodes = tf_dt.load_episodes(random_episodes("discrete"))
    with pytest.raises(InputError, match="horizon of 4 steps does not fit"):
        model_of(episodes, inference={"horizon": 4})

    class Changed(tf_dt.TrajectoryModel):
        def call(self, window):
            return super().call(window)

    with pytest.raises(InputError, match="would ignore your `call`"):
        tf_dt.make_policy(model_of(episodes, model_class=Changed))
