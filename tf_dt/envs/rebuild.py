"""Makes a Gymnasium environment from stored options, importing nothing that they name."""

import contextlib
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tf_dt.envs import arguments
from tf_dt.envs.options import EnvironmentOptions, WrapperOptions, class_name
from tf_dt.envs.wrappers import DelayedReward
from tf_dt.errors import InputError

LARGEST_WRAPPER_SIZE = 1024
"""For what a wrapper counts: stacked or skipped frames, pixels, bins."""

_FROM_PLAIN_VALUES = (
    *("AddRenderObservation", "AtariPreprocessing", "ClipAction", "ClipReward", "DelayObservation"),
    *("DiscretizeAction", "DiscretizeObservation", "FilterObservation", "FlattenObservation"),
    *("FrameStackObservation", "GrayscaleObservation", "MaxAndSkipObservation", "RepeatAction"),
    *("RescaleAction", "RescaleObservation", "ReshapeObservation", "ResizeObservation"),
    *("StickyAction", "TimeAwareObservation", "TimeLimit"),
)
_RUNNING_AVERAGES = ("NormalizeObservation", "NormalizeReward")
_UNLIMITED = (
    "TimeLimit",
    "ClipReward",
    "RescaleAction",
    "RescaleObservation",
    "ReshapeObservation",
)


def rebuild(registered: EnvSpec, options: EnvironmentOptions) -> gymnasium.Env:
    """The environment that `options` describe, or a refusal with the reason."""
    options = options.beyond(registered)
    try:
        if options.class_name:
            raise InputError(
                f"it was a {options.class_name}, but that id now makes a "
                f"{class_name(registered.entry_point)}"
            )
        environment = make_registered(
            registered, max_episode_steps=options.max_episode_steps, **_restored(options.kwargs)
        )
        for name, value in options.attributes.items():
            if name not in _numbers(environment) or not _is_number(value):
                raise InputError(f"its '{name}' was changed after it was made, and is not a number")
            setattr(environment.unwrapped, name, value)
        for wrapper in _still_to_apply(environment, options):
            environment = _wrapper_class(wrapper.name)(environment, **_wrapper_kwargs(wrapper))
    except Exception as error:  # An environment may raise anything at an argument that it rejects.
        if options == EnvironmentOptions():
            raise
        raise InputError(
            f"The data's environment {registered.id} cannot be rebuilt: "
            f"{str(error).rstrip('.')}. Make it yourself and pass it to `tf_dt.evaluate`, or "
            "register it under an id of your own and name that."
        ) from None
    return environment


def make_registered(registered: EnvSpec, **kwargs: Any) -> gymnasium.Env:
    # Given a spec, `make` insists that it lists the wrappers that an entry point adds by itself.
    name = registered.id if gymnasium.registry.get(registered.id) is registered else registered
    try:
        return gymnasium.make(name, disable_env_checker=True, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(f"{registered.id} needs a package that is missing: {error}") from None
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"{registered.id} cannot be made: {error}") from None


def assigned_attributes(environment: gymnasium.Env) -> dict[str, Any]:
    """What was changed in one of Gymnasium's own environments after it was made.

    Assignment is the only way to change CartPole's physics, or a MuJoCo model's. Other packages'
    environments may be costly or unsafe to make a second time for comparison.
    """
    bare = environment.unwrapped
    if bare.spec is None or not str(bare.spec.entry_point).startswith("gymnasium.envs."):
        return {}
    with contextlib.closing(gymnasium.make(bare.spec, render_mode=None)) as new:
        usual = _numbers(new)
        changed = {x: n for x, n in _numbers(bare).items() if x in usual and n != usual[x]}
        model, usual_model = (vars(x).get("model") for x in (bare, new.unwrapped))
        if pickle.dumps(model) != pickle.dumps(usual_model):
            changed["model"] = model
    return {name: arguments.stored(name, value) for name, value in changed.items()}


def _numbers(environment: gymnasium.Env) -> dict[str, Any]:
    return {name: x for name, x in vars(environment.unwrapped).items() if _is_number(x)}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def _still_to_apply(
    environment: gymnasium.Env, options: EnvironmentOptions
) -> tuple[WrapperOptions, ...]:
    """A registration may bring wrappers of its own, which are trusted as the id is."""
    if options.wrappers is None:
        return ()
    present = EnvironmentOptions.of_environment(environment).wrappers or ()
    if list(map(str, present)) != list(map(str, options.wrappers[: len(present)])):
        raise InputError(f"its id now brings other wrappers, {', '.join(map(str, present))}")
    return options.wrappers[len(present) :]


def _wrapper_class(name: str) -> Callable[..., gymnasium.Env]:
    if name == "tf_dt:DelayedReward":
        return DelayedReward
    if name in _FROM_PLAIN_VALUES:
        return getattr(gymnasium.wrappers, name)
    if name in _RUNNING_AVERAGES:
        raise InputError(f"the running averages of its wrapper {name} were not stored")
    raise InputError(f"its wrapper {name} is not one of Gymnasium's that plain values describe")


def _wrapper_kwargs(wrapper: WrapperOptions) -> dict[str, Any]:
    kwargs = _restored(wrapper.kwargs)
    for name, value in kwargs.items():
        if isinstance(value, list):  # Gymnasium's own JSON makes lists of tuples.
            kwargs[name] = value = tuple(value)
        numbers = np.asarray(value)
        is_size = wrapper.name not in _UNLIMITED and numbers.dtype.kind in "iu"
        if is_size and (numbers > LARGEST_WRAPPER_SIZE).any():
            raise InputError(f"{name} in {wrapper} is above the limit of {LARGEST_WRAPPER_SIZE:,}")
    return kwargs


def _restored(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    restored = {}
    for name, value in kwargs.items():
        try:
            restored[name] = arguments.restored(name, value)
        except arguments.WithheldError:
            raise InputError(
                f"its argument '{name}' is not a plain value, or could name a file or code"
            ) from None
    if restored.get("render_mode", "rgb_array") != "rgb_array":
        raise InputError("it would open a window")
    return restored
