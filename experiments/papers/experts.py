"""Other people's expert policies, as functions from an observation and a generator to an action."""

import numpy as np


def hopper(path, noise):
    """The policy of Berkeley's CS 285, from its weights in `Hopper.npz`."""
    weights = dict(np.load(path))
    mean, deviation = weights["obs_mean"].ravel(), weights["obs_std"].ravel() + 1e-6
    return with_noise(lambda seen: network(weights, (seen - mean) / deviation, np.tanh), noise)


def halfcheetah(path, noise):
    """The policy of the Stable-Baselines3 zoo, from its weights in `HalfCheetah_expert.npz`."""
    weights = dict(np.load(path))
    return with_noise(lambda seen: np.tanh(network(weights, seen, lambda x: x.clip(0))), noise)


def network(weights, hidden, activation):
    for layer in "01":
        hidden = activation(hidden @ weights[f"W{layer}"] + weights[f"b{layer}"].ravel())
    return hidden @ weights["W2"] + weights["b2"].ravel()


def with_noise(policy, noise):
    """A little noise shows a model how the expert recovers from small errors."""
    return lambda seen, random: np.clip(random.normal(policy(seen), noise), -1, 1)
