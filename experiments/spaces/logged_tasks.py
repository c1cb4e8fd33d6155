"""Small tasks for each kind of space, with the behaviour that logs them."""

import functools

import gymnasium
import numpy as np
from gymnasium import spaces


class Chase(gymnasium.Env):
    """A point has 10 steps to get near a goal. Each step costs the distance that is left."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.gap, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return self.gap.astype(np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.gap, self.steps = self.gap - self.move(action), self.steps + 1
        return self.gap.astype(np.float32), -np.abs(self.gap).sum(), self.steps == 10, False, {}


class ChaseByButtons(Chase):
    """Each axis goes back, stays or goes on, and a third choice sets the speed."""

    action_space = spaces.MultiDiscrete([3, 3, 2], start=[-1, -1, 0])

    def move(self, action):
        return action[:2] * [0.1, 0.3][action[2]]

    @staticmethod
    def expert(gap):
        fast = int(np.abs(gap).max() > 0.2)
        return np.append(np.clip(np.round(gap / [0.1, 0.3][fast]), -1, 1), fast).astype(int)


class ChaseByLever(Chase):
    """A gear chooses the axis, and a continuous throttle how far to go along it."""

    action_space = spaces.Dict(gear=spaces.Discrete(2, start=1), throttle=spaces.Box(-0.5, 0.5))

    def move(self, action):
        return np.eye(2)[action["gear"] - 1] * action["throttle"]

    @staticmethod
    def expert(gap):
        axis = int(np.abs(gap).argmax())
        return {"gear": axis + 1, "throttle": gap[axis : axis + 1].clip(-0.5, 0.5)}


class Shelves(gymnasium.Env):
    """Shelf `i` pays `i`, and only three of eight are open at a step. It counts trespasses."""

    observation_space = spaces.Dict(left=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(8))
    action_space = spaces.Discrete(8)
    illegal = played = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 20
        return self.observe(), {}

    def step(self, action):
        Shelves.played += 1
        Shelves.illegal += int(not self.mask[action])
        self.left -= 1
        return self.observe(), float(action), self.left == 0, False, {}

    def observe(self):
        self.mask = (self.np_random.permutation(8) < 3).astype(np.int8)
        return {"left": np.float32([self.left / 20]), "action_mask": self.mask}


def any_open_shelf(observation, random):
    return random.choice(np.flatnonzero(observation["action_mask"]))


def erratic(kind, share):
    """The expert of a chase, which takes a random action at this share of its steps."""

    def behave(gap, random):
        if random.random() >= share:
            return kind.expert(gap)
        kind.action_space.seed(int(random.integers(2**31)))
        return kind.action_space.sample()

    return behave


TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi-"))


@functools.cache
def _taxi_values():
    moves = gymnasium.make(TAXI).unwrapped.P
    table = np.array([[moves[state][action][0] for action in range(6)] for state in range(500)])
    values = np.zeros((500, 6))
    for _ in range(40):
        values = (
            table[..., 2] + 0.95 * (1 - table[..., 3]) * values.max(1)[table[..., 1].astype(int)]
        )
    return values


def taxi_expert(state, random):
    return _taxi_values()[int(state)].argmax()


def go_to_door():
    """Four doors of different colours. The mission names the one to stop at."""
    return gymnasium.make("minigrid:MiniGrid-GoToDoor-5x5-v0")


def door_expert(observation, random):
    """It sees only what the model sees, and turns until the door is in view."""
    from minigrid.core.actions import Actions
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

    kinds, colours, _ = np.moveaxis(observation["image"], -1, 0)
    colour = COLOR_TO_IDX[str(observation["mission"]).split()[-2]]
    for x, y in np.argwhere((kinds == OBJECT_TO_IDX["door"]) & (colours == colour)):
        right, ahead = x - 3, 6 - y
        if abs(right) + ahead == 1:
            return Actions.done
        if ahead and kinds[3, 5] == OBJECT_TO_IDX["empty"]:
            return Actions.forward
        return Actions.right if right > 0 else Actions.left
    return Actions.left
