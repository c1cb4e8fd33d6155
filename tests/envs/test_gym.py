import gymnasium
import numpy as np
from gymnasium import spaces

import tf_dt
from tests.builders import TINY


class Nested(gymnasium.Env):
    observation_space = spaces.Dict(
        arm=spaces.Dict(angle=spaces.Box(0, 9, (2,))),
        cells=spaces.Box(0, 255, (5, 5, 3), np.uint8),
        goal=spaces.Text(9),
        pair=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 255, (40, 40), np.uint8)]),
    )
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action.sum()), False, False, {}


def test_nested_observations_go_from_recording_to_play():
    recorded = list(tf_dt.record(lambda *_: np.full(2, 5.0), Nested, 2, max_steps=3))
    assert set(recorded[0].observation) == {"arm/angle", "cells", "pair/0", "pair/1"}
    assert recorded[0].observation["pair/1"].shape == (4, 40, 40, 1)
    assert recorded[0].reward.tolist() == [2, 2, 2], (
        "actions are clipped to the environment's bounds"
    )
    for keys in (None, ["arm/angle"]):
        model = tf_dt.from_preset(
            "dt", tf_dt.load_episodes(recorded, observation_keys=keys), **TINY
        )
        assert tf_dt.evaluate(tf_dt.make_policy(model), Nested, 2, max_steps=3).games[
            "Nested"
        ].lengths == [3, 3]


def test_delayed_reward_pays_all_at_a_time_out_and_starts_afresh():
    environment = tf_dt.DelayedReward(gymnasium.make("CartPole-v1", max_episode_steps=3))
    for _ in range(2):
        environment.reset(seed=0)
        assert [environment.step(0)[1] for _ in range(3)] == [0, 0, 3]
