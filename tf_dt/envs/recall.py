"""A task that needs memory: see a cue, wait, and then repeat it."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike, NDArray

CUES, LONGEST_WAIT = 4, 12


class Recall(gymnasium.Env):
    """The question comes 1 to `LONGEST_WAIT` steps after the cue, and the right answer earns 1.

    A context of K steps holds the cue in (K - 1) / `LONGEST_WAIT` of the episodes, so that is the
    share in which a policy that was taught no other way to remember can do better than guess.
    """

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0.0, 1.0, (CUES + 1,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(CUES)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        self._cue = int(self.np_random.integers(CUES))
        self._wait = int(self.np_random.integers(1, LONGEST_WAIT + 1))
        return _showing(self._cue), {}

    def step(self, action: int) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        answered, self._wait = self._wait == 0, self._wait - 1
        reward = float(answered and action == self._cue)
        return _showing(CUES if self._wait == 0 else None), reward, answered, False, {}


def _showing(sign: int | None) -> NDArray[np.float32]:
    return (np.arange(CUES + 1) == sign).astype(np.float32)


def optimum(context: ArrayLike = LONGEST_WAIT + 1) -> Any:
    """The best expected return of a policy that sees `context` steps."""
    seen = np.minimum((np.asarray(context) - 1) / LONGEST_WAIT, 1)
    return seen + (1 - seen) / CUES
