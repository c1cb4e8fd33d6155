"""Atari on ale-py, preprocessed as in Dopamine: grey, 4 frames a step, last two pooled, 84×84.

The preprocessing is ale-py's in a batch of games, and Gymnasium's in a single one.
"""

from typing import Any

import ale_py
import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from tf_dt.envs.atari import games
from tf_dt.envs.base import Environments, RolloutSettings
from tf_dt.envs.references import published_reference

FRAME_SKIP = 4
MAX_STEPS = 27_000


class AtariEnvironments(Environments):
    """Copies of a game on the emulator's own thread pool."""

    def __init__(self, game: str, count: int, protocol: RolloutSettings) -> None:
        self.count, self.task, self.observation = count, games.game_task(game), games.FRAME
        self._noop_max = protocol.noop_max
        self._max_steps = _max_steps(protocol)
        self._steps = np.zeros(count, int)
        self.description, self.reference = _describe(protocol), published_reference("human", game)
        self._games = AtariVectorEnv(
            games.ROMS[game],
            count,
            stack_num=1,
            frameskip=FRAME_SKIP,
            full_action_space=True,
            repeat_action_probability=protocol.sticky_actions,
            noop_max=protocol.noop_max and protocol.noop_max + 1,  # Its bound is exclusive.
            max_num_frames_per_episode=2**31 - 1,
            # Both are on by default, and both change the score.
            reward_clipping=False,
            use_fire_reset=False,
        )
        self._games.reset(seed=0)  # A partial reset needs a full one before it.

    def reset(self, chosen: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self._steps[chosen] = 0
        seeds = seeds % 2**31
        while True:
            frames, info = self._games.reset(seed=seeds[chosen], options={"reset_mask": chosen})
            # The emulator may draw no no-ops at all. Those copies draw again, from another seed.
            chosen = chosen & (info["episode_frame_number"] == 0)
            if not (self._noop_max and chosen.any()):
                return frames[:, 0, :, :, None]
            seeds = (seeds + 2**30 + 1) % 2**31

    def step(self, action: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        frames, reward, terminated, truncated, _ = self._games.step(action)
        self._steps += 1
        return (
            frames[:, 0, :, :, None],
            reward,
            terminated,
            truncated | (self._steps >= self._max_steps),
        )


class GameWithRam(Environments):
    """One copy that shows the same pixels, and also the RAM that the pool hides."""

    count, observation = 1, games.FRAME

    def __init__(self, game: str, protocol: RolloutSettings) -> None:
        self.task, self._max_steps = games.game_task(game), _max_steps(protocol)
        self.description = _describe(protocol)
        self._console = _Console(
            games.ROMS[game], frameskip=1, repeat_action_probability=protocol.sticky_actions
        )
        self._game = gymnasium.wrappers.AtariPreprocessing(
            self._console, protocol.noop_max, FRAME_SKIP, grayscale_newaxis=True
        )

    def ram(self) -> np.ndarray:
        return self._console.ale.getRAM().astype(int)

    def reset(self, chosen: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self._steps_left = self._max_steps
        return self._game.reset(seed=int(seeds[0]))[0][None]

    def step(self, action: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        frame, reward, *_ = self._game.step(int(action[0]))
        self._steps_left -= 1
        terminated, truncated = self._console.ale.game_over(), not self._steps_left
        return frame[None], np.array([reward]), np.array([terminated]), np.array([truncated])


class _Console(ale_py.AtariEnv):
    """Takes the 18 actions, and leaves the screen to `AtariPreprocessing`.

    It never reports an end, at which that wrapper would show the previous step's frame again.
    """

    def seed_game(self, seed: int | None = None) -> tuple[int, int]:
        seed = (seed or 0) % 2**31
        self.ale.setInt("random_seed", seed)
        return seed, seed

    def step(self, action: Any) -> Any:
        return None, self.ale.act(action), False, False, {}


def _max_steps(protocol: RolloutSettings) -> int:
    return min(protocol.max_steps or MAX_STEPS, MAX_STEPS)


def _describe(protocol: RolloutSettings) -> str:
    noops = f"1 to {protocol.noop_max} no-ops" if protocol.noop_max else "no no-ops"
    return (
        f"ale-py {ale_py.__version__}, frame skip {FRAME_SKIP}, "
        f"sticky actions {protocol.sticky_actions:g}, {noops}, all lives, "
        f"at most {_max_steps(protocol):,} steps, unclipped rewards"
    )
