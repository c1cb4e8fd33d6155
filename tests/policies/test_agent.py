import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tf_dt
from tests.builders import tiny_model
from tests.spaces.tools import Sampled, logs, small
from tf_dt import InputError


def play(agent, environment, seed, steps=10**6):
    (observation, info), reward, actions = environment.reset(seed=seed), 0.0, []
    agent.reset(seed)
    for _ in range(steps):
        actions.append(agent.act(observation, reward, info))
        observation, reward, terminated, truncated, info = environment.step(actions[-1])
        if terminated or truncated:
            break
    return actions


def test_it_plays_the_episodes_of_a_rollout_in_the_environments_own_forms():
    action = spaces.Dict(gear=spaces.Discrete(4, start=1), arm=spaces.Box(-2, 2, (2,)))
    environment = Sampled(spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (2,))), action)
    policy = tf_dt.make_policy(small(tf_dt.load_episodes(logs(environment)), "dt"))
    assert policy.runtime == "litert"
    environment.taken = []
    tf_dt.evaluate(policy, environment, 2, seed=7, target_return=5)
    expected, agent = list(environment.taken), tf_dt.Agent(policy, environment, target_return=5)
    np.testing.assert_equal(play(agent, environment, 7) + play(agent, environment, 8), expected)
    with pytest.raises(InputError, match="but the model was trained on"):
        tf_dt.Agent(policy, gymnasium.make("CartPole-v1"))


@pytest.mark.slow
def test_it_plays_a_game_from_raw_screens_as_from_the_usual_frames():
    model, _ = tiny_model("conv", layers=1)
    policy = tf_dt.make_policy(model, action_percentile=0, action_temperature=50)

    def game(**options):
        return gymnasium.make("ALE/Breakout-v5", repeat_action_probability=0, **options)

    usual = gymnasium.wrappers.AtariPreprocessing(game(frameskip=1, full_action_space=True), 0)
    raw = game(frameskip=1)
    first, second = tf_dt.Agent(policy, usual), tf_dt.Agent(policy, raw)
    expected, found = play(first, usual, 3, 30), play(second, raw, 3, 117)
    assert set(expected) == {0, 1, 3, 4}
    assert [[0, 1, 3, 4][action] for action in found] == np.repeat(expected, 4)[:117].tolist()
    frames = [agent.state["window/observation"].astype(int) for agent in (first, second)]
    assert np.abs(np.subtract(*frames)).max() <= 1

    with pytest.warns(UserWarning, match="frameskip=1"):
        play(tf_dt.Agent(policy, skipping := game()), skipping, 0, 2)
    with pytest.raises(InputError, match="has moved by 5"):
        play(tf_dt.Agent(policy, skipping := game(frameskip=5)), skipping, 0, 2)
    with pytest.raises(InputError, match="RGB screens"):
        tf_dt.Agent(policy, game(obs_type="ram"))
