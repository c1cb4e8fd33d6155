"""A grid maze with one reward at a far goal, for testing whether a method joins up short logs."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from tf_dt.envs.key_to_door import MOVES

LAYOUT = (
    "S..#...",
    ".#.#.#.",
    ".#...#.",
    ".###.#.",
    "...#.#.",
    "##.#.#.",
    "...#.#G",
)
TIME_LIMIT = 50

_MARKS = {(row, column): x for row, line in enumerate(LAYOUT) for column, x in enumerate(line)}
CELLS = tuple(cell for cell, mark in _MARKS.items() if mark != "#")
START, GOAL = (next(cell for cell in CELLS if _MARKS[cell] == mark) for mark in "SG")


class Maze(gymnasium.Env):
    """Reaching the goal earns 1 and ends the episode. An observation is the row and the column.

    Args:
        anywhere: Start at a random cell in place of the start, as recorded walks do.
    """

    def __init__(self, anywhere: bool = False) -> None:
        self._starts = [cell for cell in CELLS if cell != GOAL] if anywhere else [START]
        self.observation_space = gymnasium.spaces.Box(0, len(LAYOUT) - 1, (2,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = self._starts[self.np_random.integers(len(self._starts))]
        return np.array(self._cell, np.float32), {}

    def step(self, action: int) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(MOVES):
            raise ValueError(f"Received action {action}. Use 0 to 3: up, right, down, left.")
        self._cell = moved(self._cell, action)
        arrived = self._cell == GOAL
        return np.array(self._cell, np.float32), float(arrived), arrived, False, {}


def moved(cell: tuple[int, int], action: int) -> tuple[int, int]:
    """The cell that `action` leads to. Walking into a wall stays put."""
    down, right = MOVES[action]
    reached = cell[0] + down, cell[1] + right
    return reached if reached in CELLS else cell


def distances() -> dict[tuple[int, int], int]:
    """The fewest moves from each cell to the goal."""
    found, frontier = {GOAL: 0}, [GOAL]
    for cell in frontier:
        for neighbour in {moved(cell, action) for action in range(len(MOVES))} - found.keys():
            found[neighbour] = found[cell] + 1
            frontier.append(neighbour)
    return found


def optimum() -> float:
    """The best expected return."""
    return float(distances()[START] <= TIME_LIMIT)
