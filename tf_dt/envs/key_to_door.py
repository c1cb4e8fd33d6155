"""Key-to-Door: a reward at the end of an episode depends on an action at its start."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

SIDE = 6
CELLS = SIDE * SIDE

KEY_ROOM, EMPTY_ROOM, DOOR_ROOM = range(3)
PHASE_STEPS = (12, 4, 12)
"""The time in each room. Opposite corners are 10 moves apart, so every episode can be won.

These sizes let random play win 3.1% of episodes, the rate in the Decision Transformer paper.
"""

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
"""The change of (row, column) for each action: up, right, down, left."""


class KeyToDoor(gymnasium.Env):
    """Three rooms in turn: one with a key, an empty one, and one with a door.

    Stepping on the key picks it up. Stepping on the door ends the episode, with a reward of 1 if
    the key was picked up. The first two rooms always last their full time, and nothing in the last
    two shows whether the key is held, so only memory connects the reward to its cause.

    An observation joins three one-hot vectors: the agent's cell, the cell of the key or door (all
    zero when the room has neither), and the room. Cells are numbered row by row.

    Args:
        relative: In place of the two cells, show the rows and columns from the agent to the item.
    """

    _agent: int
    _item: int | None

    def __init__(self, relative: bool = False) -> None:
        self._relative = relative
        low, high, size = (1 - SIDE, SIDE - 1, 2) if relative else (0, 1, 2 * CELLS)
        shape = (size + len(PHASE_STEPS),)
        self.observation_space = gymnasium.spaces.Box(low, high, shape, np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        self._has_key = False
        self._enter(KEY_ROOM)
        return self._observe(), {}

    def step(self, action: int) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(MOVES):
            raise ValueError(f"Received action {action}. Use 0 to 3: up, right, down, left.")
        self._agent = _move(self._agent, action)
        self._steps_left -= 1
        on_item = self._agent == self._item
        out_of_time = self._steps_left == 0

        if self._room == DOOR_ROOM:
            # The time limit is part of the task, so it terminates rather than truncates.
            reward = float(on_item and self._has_key)
            return self._observe(), reward, on_item or out_of_time, False, {}

        if on_item:
            self._has_key, self._item = True, None
        if out_of_time:
            self._enter(self._room + 1)
        return self._observe(), 0.0, False, False, {}

    def _enter(self, room: int) -> None:
        # The agent is placed afresh, or its position could tell a later room about the key.
        agent, item = self.np_random.choice(CELLS, size=2, replace=False)
        self._room = room
        self._steps_left = PHASE_STEPS[room]
        self._agent = int(agent)
        self._item = None if room == EMPTY_ROOM else int(item)

    def _observe(self) -> NDArray[np.float32]:
        if self._relative:
            item = self._agent if self._item is None else self._item
            where = np.subtract(divmod(item, SIDE), divmod(self._agent, SIDE))
        else:
            where = np.concatenate([np.arange(CELLS) == cell for cell in (self._agent, self._item)])
        return np.append(where, np.arange(len(PHASE_STEPS)) == self._room).astype(np.float32)


def _move(cell: int, action: int) -> int:
    """The cell that `action` leads to. Walking into a wall stays put."""
    row, column = divmod(cell, SIDE)
    down, right = MOVES[action]
    if 0 <= row + down < SIDE and 0 <= column + right < SIDE:
        return cell + down * SIDE + right
    return cell
