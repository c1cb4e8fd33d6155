"""A task whose best episodes are luck: each round offers a sure gain or a bad gamble."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

ROUNDS = 5
TAKE, GAMBLE = range(2)
SURE_GAIN, WIN, LOSS, CHANCE = 1.0, 5.0, -1.0, 0.2


class Gambling(gymnasium.Env):
    """Action 0 earns 1. Action 1 earns 5 one time in five, and otherwise costs 1.

    Random play earns 3 on average, and never gambling earns 5. Any higher return comes from
    gambling. An observation is the round, as a one-hot vector.
    """

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0.0, 1.0, (ROUNDS,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        self._round = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        if action not in (TAKE, GAMBLE):
            raise ValueError(f"Received action {action}. Use 0 for the sure gain or 1 to gamble.")
        outcome = WIN if self.np_random.random() < CHANCE else LOSS
        self._round += 1
        reward = outcome if action == GAMBLE else SURE_GAIN
        return self._observe(), reward, self._round == ROUNDS, False, {}

    def _observe(self) -> NDArray[np.float32]:
        return (np.arange(ROUNDS) == self._round).astype(np.float32)


def optimum() -> float:
    """The best expected return."""
    return ROUNDS * max(SURE_GAIN, CHANCE * WIN + (1 - CHANCE) * LOSS)
