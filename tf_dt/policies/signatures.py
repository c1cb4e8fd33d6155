"""A policy's two functions over flat, named tensors, as clients in any language call them."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from tf_dt.runtime.graphs import graph_function
from tf_dt.specs import State, from_observation_items, observation_items


class Names(NamedTuple):
    """The identifier of each entry of the state, and of each of `act`'s other inputs."""

    state: dict[str, str]
    inputs: dict[str, str]


def act_specs(act_function: Any) -> tuple[dict[str, tf.TensorSpec], dict[str, tf.TensorSpec]]:
    """Those of the state, and those of the other inputs."""
    state, observation, reward, is_first = act_function.input_signature
    others = observation_items(observation) | {"reward": reward, "is_first": is_first}
    return dict(sorted(state.items())), others


def names_of(act_function: Any) -> Names:
    state, others = act_specs(act_function)
    names = _identifiers([*(key.replace("/", "__", 1) for key in others), *state])
    return Names(
        dict(zip(state, names[len(others) :], strict=True)), dict(zip(others, names, strict=False))
    )


def flat_act(act_function: Any, call: Callable[..., State] | None = None, prefix: str = "") -> Any:
    """`act` with a keyword for each tensor. It returns the state under the names that it takes.

    Args:
        call: Stands in for `act_function`, and takes the same arguments.
        prefix: Of the outputs' names, for a format in which they cannot be the inputs'.
    """
    (state, others), names = act_specs(act_function), names_of(act_function)

    def act(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        *parts, reward, is_first = tensors[len(state) :]
        observation = from_observation_items(dict(zip(others, parts, strict=False)))
        given = dict(zip(state, tensors, strict=False))
        result = (call or act_function)(given, observation, reward, is_first)
        return {prefix + name: result[key] for key, name in names.state.items()}

    pairs = zip(
        [*state.values(), *others.values()],
        [*names.state.values(), *names.inputs.values()],
        strict=True,
    )
    return graph_function(act, *(tf.TensorSpec(x.shape, x.dtype, name) for x, name in pairs))


def flat_initial_state(call: Callable[..., State], names: Names, prefix: str = "") -> Any:
    def initial_state(batch_size: tf.Tensor, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        state = call(batch_size, seed)
        return {prefix + name: state[key] for key, name in names.state.items()}

    specs = (tf.TensorSpec((), tf.int32, name) for name in ("batch_size", "seed"))
    return graph_function(initial_state, *specs)


def _identifiers(keys: Iterable[str]) -> list[str]:
    """Keys that differ only in punctuation, case or letters outside ASCII are numbered."""
    names: dict[str, str] = {}
    for key in keys:
        name = plain = re.sub(r"\W", "_", key, flags=re.ASCII)
        number = 1
        while name.lower() in names:
            name = f"{plain}_{(number := number + 1)}"
        names[name.lower()] = name
    return list(names.values())
