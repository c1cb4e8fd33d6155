"""Plays a policy in an ordinary Gymnasium loop, one observation at a time."""

import warnings
from collections.abc import Mapping
from typing import Any

import ale_py
import gymnasium
import numpy as np

from tf_dt.envs.atari import games
from tf_dt.envs.atari.emulator import FRAME_SKIP
from tf_dt.envs.atari.through_gymnasium import game_of
from tf_dt.envs.base import RolloutSettings
from tf_dt.envs.gym import GymEnvironments
from tf_dt.envs.registry import make_environments
from tf_dt.errors import InputError
from tf_dt.policies.card import PolicyCard
from tf_dt.policies.policy import Policy
from tf_dt.policies.screens import as_frames
from tf_dt.runtime.graphs import graph_function


class Agent:
    """Keeps a policy's state, and speaks the environment's own observations and actions.

    Make it before the episode begins: it resets the environment once, to see that the two fit.

    Args:
        target_return: As for `evaluate`.
    """

    def __init__(
        self, policy: Policy, environment: gymnasium.Env, target_return: float | None = None
    ) -> None:
        if not isinstance(environment, gymnasium.Env):
            raise InputError(f"Expected one `gymnasium.Env`, got a {type(environment).__name__}.")
        is_game = isinstance(environment.unwrapped, ale_py.AtariEnv)
        kind = _Game if is_game and policy.card.data.action.names else _Environment
        self._policy, self._side = policy, kind(policy.card, environment, target_return)
        self.state = policy.initial_state(1)
        for key, value in self._side.settings.items():
            if key in self.state:
                old = np.asarray(self.state[key])
                self.state[key] = np.full(old.shape, value, old.dtype)
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Call it whenever the environment is reset. `seed` restarts the policy's random draws."""
        self._is_first, self._reward = True, 0.0
        if seed is not None:
            self.state["seed"] = np.array([seed % 2**31], np.int32)

    def act(
        self, observation: Any, reward: float = 0.0, info: Mapping[str, Any] | None = None
    ) -> Any:
        """The action for what `reset` or `step` returned. `info` may hold an `action_mask`."""
        self._reward += float(reward)
        rows = self._side.observe(observation, info or {}, self._is_first)
        if rows is not None:
            reward_rows, is_first = np.array([self._reward], np.float32), np.array([self._is_first])
            self.state = self._policy.act(self.state, rows, reward_rows, is_first)
            self._is_first, self._reward = False, 0.0
        return self._side.own_action(self.state["action"])


class _Environment:
    """Any environment, as `evaluate` would present it."""

    def __init__(self, card: PolicyCard, environment: gymnasium.Env, target: float | None) -> None:
        generator = environment.unwrapped.np_random
        copies = make_environments(environment, 1, RolloutSettings())
        environment.unwrapped.np_random = generator  # Or every unseeded episode would follow 0.
        assert isinstance(copies, GymEnvironments)
        self.settings = card.settings_for(copies, target)
        copies.serve(card.data)
        self._copies = copies

    def observe(self, observation: Any, info: Mapping[str, Any], is_first: bool) -> Any:
        return self._copies.presented(observation, info)

    def own_action(self, action: Any) -> Any:
        space = self._copies.task.action
        assert space is not None
        return self._copies.own_actions(space.encode(action))[0]


class _Game:
    """An Atari game, as raw screens or under `AtariPreprocessing`, with either action set."""

    def __init__(self, card: PolicyCard, environment: gymnasium.Env, target: float | None) -> None:
        bare: Any = environment.unwrapped
        if (game := game_of(bare)) is None:
            raise InputError("Make the game with `gymnasium.make`, which says what game it is.")
        if card.game not in (None, game):
            raise InputError(f"This policy was exported for {card.game}, and cannot play {game}.")
        task, shape = games.game_task(game), environment.observation_space.shape
        is_frame = shape in (games.FRAME.shape, games.FRAME.shape[:2]) and not card.game
        is_bytes = environment.observation_space.dtype == np.uint8
        if not (is_bytes and (is_frame or shape == games.rgb_screen(game))):
            raise InputError(
                f"This policy takes {game}'s RGB screens"
                + ", or the frames of `AtariPreprocessing`" * (not card.game)
                + f", but the environment has {environment.observation_space}."
            )
        if not isinstance(environment.action_space, gymnasium.spaces.Discrete):
            raise InputError("This policy takes discrete actions, but the game is continuous.")
        self.settings = card.settings_for_task(task, target)
        shared = task.legal_actions if card.game else range(games.ACTIONS.size)
        own = bare.get_action_meanings()
        names = [games.ACTIONS.names[action] for action in shared]
        self._actions = {at: own.index(name) for at, name in enumerate(names) if name in own}
        self._emulator, self._is_frame = bare.ale, is_frame
        self._prepare = (lambda screens: screens) if card.game else graph_function(as_frames)

    def observe(self, observation: Any, info: Mapping[str, Any], is_first: bool) -> Any:
        """None while the last action is to be held."""
        if self._is_frame:
            return np.reshape(observation, (1, *games.FRAME.shape))
        frame, screen = self._emulator.getEpisodeFrameNumber(), np.array(observation)
        if is_first:
            self._decided, self._last = frame - FRAME_SKIP, (frame - 1, screen)
        (seen, previous), self._last = self._last, (frame, screen)
        if not 0 < (waited := frame - self._decided) <= FRAME_SKIP:
            raise InputError(
                f"The policy acts every {FRAME_SKIP} frames, but the game has moved by {waited}. "
                "Make it with frameskip=1, and call the agent's `reset` with the game's."
            )
        if waited < FRAME_SKIP:
            return None
        if seen != frame - 1:
            warnings.warn(
                "This game skips frames, so the policy cannot take the brighter of the last two "
                "as its data did, and may score less. Make the game with frameskip=1.",
                stacklevel=3,
            )
            previous = screen
        self._decided = frame
        return self._prepare(np.stack([previous, screen])[None])

    def own_action(self, action: Any) -> int:
        return self._actions.get(int(np.asarray(action)[0]), 0)
