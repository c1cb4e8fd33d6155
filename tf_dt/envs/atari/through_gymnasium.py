"""Atari games that someone made with `gymnasium.make`, and so under settings of their own."""

import dataclasses

import ale_py
import gymnasium

from tf_dt.envs.atari import emulator, games
from tf_dt.envs.options import NO_TIME_LIMIT, EnvironmentOptions
from tf_dt.envs.references import Reference, published_reference
from tf_dt.specs import Task

_USUAL_GAME = {"mode": None, "difficulty": None, "continuous": False, "sound_obs": False}
_USUAL_FRAMES = {
    "frame_skip": emulator.FRAME_SKIP,
    "screen_size": 84,
    "grayscale_obs": True,
    "scale_obs": False,
    "terminal_on_life_loss": False,
}


def standard_task(name: str, options: EnvironmentOptions) -> Task | None:
    """The game's own task, if these options give the frames that all Atari models share."""
    game, kwargs, wrappers = games.game_named(name), options.kwargs, options.wrappers or ()
    if game is None or [wrapper.name for wrapper in wrappers] != ["AtariPreprocessing"]:
        return None
    frames = wrappers[0].kwargs
    usual = _USUAL_GAME | _USUAL_FRAMES | {"frameskip": 1, "game": games.ROMS[game]}
    if any((kwargs | frames).get(key, value) != value for key, value in usual.items()):
        return None
    protocol = {
        "noop_max": frames.get("noop_max", 30),
        "sticky_actions": kwargs.get("repeat_action_probability", 0.25),
    }
    limits = options.max_episode_steps, kwargs.get("max_num_frames_per_episode")
    steps = [-(-x // emulator.FRAME_SKIP) for x in limits if x and x != NO_TIME_LIMIT]
    if steps and min(steps) < emulator.MAX_STEPS:
        protocol["max_steps"] = min(steps)
    stored = EnvironmentOptions(protocol=protocol).to_json()
    return dataclasses.replace(games.game_task(game), environment_options=stored)


def limits_frames(bare: gymnasium.Env) -> bool:
    """Whether this is a game that the emulator itself truncates."""
    return isinstance(bare, ale_py.AtariEnv) and bare.ale.getInt("max_num_frames_per_episode") > 0


def human_reference(bare: gymnasium.Env) -> Reference | None:
    kwargs = bare.spec.kwargs if bare.spec and isinstance(bare, ale_py.AtariEnv) else {}
    if kwargs.get("mode") or kwargs.get("difficulty"):
        return None
    return published_reference("human", game_of(bare) or "")


def game_of(bare: gymnasium.Env) -> str | None:
    """The title of a game that was made from its id."""
    rom = bare.spec.kwargs.get("game") if bare.spec and isinstance(bare, ale_py.AtariEnv) else None
    return next((title for title, name in games.ROMS.items() if name == rom), None)
