"""An environment of any spaces, its logs, and the smallest models of them."""

import gymnasium
import numpy as np
from keras import tree

import tf_dt
from tf_dt.envs.gym import GymEnvironments
from tf_dt.evaluation.behaviours import FunctionActor
from tf_dt.evaluation.rollout import record_episodes

VECTOR = gymnasium.spaces.Box(-1, 1, (3,))


class Sampled(gymnasium.Env):
    """Five random observations. It fails on an action outside its space, and keeps the others."""

    def __init__(self, observation_space=VECTOR, action_space=None):
        self.observation_space = observation_space
        self.action_space = gymnasium.spaces.Discrete(2) if action_space is None else action_space
        self.taken = []

    def reset(self, seed=None, options=None):
        self.left = 5
        self.observation_space.seed(seed)
        self.action_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.taken.append(action)
        self.left -= 1
        return self.observation_space.sample(), 1.0, self.left == 0, False, {}


def logs(environment, episodes=6):
    actor = FunctionActor(lambda *_: environment.action_space.sample())
    return list(record_episodes(actor, GymEnvironments([environment], None, 50), range(episodes)))


def arrays(observations=None, actions=None, rows=40):
    """Flat arrays in episodes of 10 steps."""
    normal = np.random.default_rng(0).normal(size=(rows, 3)).astype(np.float32)
    return {
        "observations": normal if observations is None else observations,
        "actions": np.arange(rows) % 2 if actions is None else actions,
        "rewards": np.ones(rows),
        "terminals": np.arange(rows) % 10 == 9,
    }


def small(episodes, preset="bc", **settings):
    sizes = {"width": 16, "layers": 1, "context": 2} if preset in ("bc", "dt") else {}
    return tf_dt.from_preset(preset, episodes, **sizes | settings)


def first_step(policy, observation, **entries):
    count = len(tree.flatten(observation)[0])
    state = policy.initial_state(count) | entries
    return policy.act(state, observation, np.zeros(count, np.float32), np.ones(count, bool))


def steps_of(episodes, spec=None, **options):
    """One batch of windows, in NumPy."""
    windows = episodes.windows(spec or tf_dt.WindowSpec(1), 256, **options)
    return next(windows.as_numpy_iterator())


def converted(episodes, folder):
    tf_dt.write_rlds(episodes, folder / "rlds")
    return tf_dt.load_episodes(folder / "rlds")
