"""Atari on ale-py, preprocessed as in Dopamine: grey, 4 frames a step, last two pooled, 84×84."""

from typing import Any

import ale_py
import cv2
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from tf_dt.envs.atari import games
from tf_dt.envs.base import Environments, RolloutSettings

FRAME_SKIP = 4
MAX_STEPS = 27_000


class AtariEnvironments(Environments):
    """Copies of a game on the emulator's own thread pool."""

    def __init__(self, game: str, count: int, protocol: RolloutSettings) -> None:
        self.count, self.task, self.observation = count, games.game_task(game), games.FRAME
        self._noop_max = protocol.noop_max
        self._max_steps = protocol.max_steps or MAX_STEPS
        self._steps = np.zeros(count, int)
        self.description = _describe(protocol)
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


class OpenGame(Environments):
    """One copy that shows the same pixels, with its `emulator` in reach: the pool hides its RAM."""

    count, observation = 1, games.FRAME

    def __init__(self, game: str, protocol: RolloutSettings) -> None:
        self.task, self._protocol = games.game_task(game), protocol
        self.description = _describe(protocol)

    def reset(self, chosen: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        protocol, seed = self._protocol, int(seeds[0])
        self.emulator = games.load_emulator(self.task.name, protocol.sticky_actions, seed)
        self.emulator.reset_game()
        self._steps_left = protocol.max_steps or MAX_STEPS
        if protocol.noop_max:
            for _ in range(np.random.default_rng(seed).integers(1, protocol.noop_max + 1)):
                self.emulator.act(0)
        return _shrink(self.emulator.getScreenGrayscale())

    def step(self, action: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        emulator, button = self.emulator, int(action[0])
        reward = sum(emulator.act(button) for _ in range(FRAME_SKIP - 1))
        before = emulator.getScreenGrayscale()
        reward += emulator.act(button)
        self._steps_left -= 1
        frame = _shrink(np.maximum(before, emulator.getScreenGrayscale()))
        return (
            frame,
            np.array([reward]),
            np.array([emulator.game_over()]),
            np.array([not self._steps_left]),
        )


def _shrink(screen: np.ndarray) -> np.ndarray:
    return cv2.resize(screen, games.FRAME.shape[:2], interpolation=cv2.INTER_AREA)[None, ..., None]


def _describe(protocol: RolloutSettings) -> str:
    noops = f"1 to {protocol.noop_max} no-ops" if protocol.noop_max else "no no-ops"
    return (
        f"ale-py {ale_py.__version__}, frame skip {FRAME_SKIP}, "
        f"sticky actions {protocol.sticky_actions:g}, {noops}, all lives, "
        f"at most {protocol.max_steps or MAX_STEPS:,} steps, unclipped rewards"
    )
