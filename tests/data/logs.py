"""Small logs in flat arrays."""

import numpy as np


def log(episodes=4, length=6, seed=0, **changes):
    """Episodes of one length that all terminate. A change of None removes that array."""
    random, step = np.random.default_rng(seed), np.tile(np.arange(length), episodes)
    arrays = {
        "observations": random.standard_normal((len(step), 3), np.float32),
        "actions": random.integers(3, size=len(step)),
        "rewards": random.random(len(step), np.float32),
        "terminals": step == length - 1,
    }
    return {key: array for key, array in (arrays | changes).items() if array is not None}


def on(rows, count=24):
    """A flag that is set on these rows."""
    return np.isin(np.arange(count), rows)


def shares(episodes, labels):
    """How often the episodes of each label are sampled."""
    mass = np.bincount(labels, episodes.table["weight"] * episodes.table["steps"])
    return mass / mass.sum()
