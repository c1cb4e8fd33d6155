"""An Atari policy for one game, on the emulator's own screens and in the game's own actions."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.envs.atari import games
from tf_dt.errors import InputError
from tf_dt.policies.policy import Policy
from tf_dt.policies.signatures import act_specs
from tf_dt.runtime.graphs import graph_function
from tf_dt.specs import State, Tensor

_HALF = 0.5 + 2e-4
"""So that a mean of exactly one half, which is common, rounds up on any runtime."""


def for_game(policy: Policy, game: str) -> Policy:
    """A policy whose `act` takes RGB screens, and whose `action` indexes the game's minimal set.

    The observation is `[batch, 2, height, 160, 3]`: the last two screens of the four frames for
    which each action is held. The initial state has the game's task, actions and target return.
    """
    card, task = policy.card, games.game_task(games.game_named(game) or game)
    if card.data.observation != games.FRAME or card.data.action.names != games.ACTIONS.names:
        raise InputError(f"This policy was not trained on Atari frames, so it cannot play {game}.")
    if card.game or policy.weights is None:
        raise InputError("This policy's inputs are already fixed. Start from its run instead.")
    settings, shared = card.settings_for_task(task), np.array(task.legal_actions, np.int32)
    own = np.zeros(games.ACTIONS.size, np.int32)
    own[shared] = np.arange(len(shared))

    def initial_state(batch_size: Tensor, seed: Tensor) -> State:
        state = dict(policy.initial_state_function(batch_size, seed))
        for key in settings.keys() & state.keys():
            row = np.array(settings[key], state[key].dtype.name)[None]
            state[key] = tf.gather(row, tf.zeros([batch_size], tf.int32))
        return state

    def act(state: State, observation: Tensor, reward: Tensor, is_first: Tensor) -> State:
        state = state | {"action": tf.gather(shared, state["action"])}
        state = dict(policy.act_function(state, as_frames(observation), reward, is_first))
        return state | {"action": tf.gather(own, state["action"])}

    state, others = act_specs(policy.act_function)
    screens = tf.TensorSpec((None, 2, *games.rgb_screen(task.name)), tf.uint8, "observation")
    return dataclasses.replace(
        policy,
        initial_state_function=graph_function(initial_state, *[tf.TensorSpec((), tf.int32)] * 2),
        act_function=graph_function(act, state, screens, others["reward"], others["is_first"]),
        card=dataclasses.replace(card, game=task.name),
    )


def as_frames(screens: Tensor) -> Tensor:
    """The emulator's grey, the brighter of two screens, and the mean over each pixel's area."""
    # Sums of whole numbers are exact, and so round alike on any runtime.
    weights = np.round(np.array(games.LUMINANCE, np.float32) * 10_000)
    grey = tf.reduce_sum(tf.cast(screens, tf.float32) * weights, axis=-1)
    frames = tf.floor((tf.reduce_max(grey, axis=1) + 5000.5) / 10_000)
    for axis in (1, 2):
        places, shares = _area_taps(frames.shape[axis], games.FRAME.shape[axis - 1])
        shares = shares[..., None] if axis == 1 else shares
        frames = tf.reduce_sum(tf.gather(frames, places, axis=axis) * shares, axis=axis + 1)
    return tf.cast(tf.floor(frames + _HALF)[..., None], tf.uint8)


def _area_taps(source: int, target: int) -> tuple[Any, Any]:
    """For each new pixel, the old ones that it covers and their shares. Both are `[target, taps]`.

    A product with a matrix would do the same, but int8 weights would round that matrix.
    """
    edges = np.arange(target + 1) * source / target
    places = edges[:-1, None].astype(np.int32) + np.arange(-(-source // target) + 1, dtype=np.int32)
    covered = np.minimum(places + 1, edges[1:, None]) - np.maximum(places, edges[:-1, None])
    shares = np.maximum(covered, 0) * target / source
    return np.minimum(places, source - 1), shares.astype(np.float32)
