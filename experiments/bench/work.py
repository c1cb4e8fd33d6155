"""Our side of each row, through the interfaces that users call. Each is `seconds(repeats)`."""

import functools
import tempfile

import gymnasium
import numpy as np
from timing import timed

import tf_dt

ADAM = {"name": "adamw", "warmup_steps": 0}


def compiled(preset, data, batch, optimizer=ADAM, **settings):
    """A model, and its windows. Frames are augmented."""
    episodes = tf_dt.load_episodes(data)
    model = tf_dt.from_preset(preset, episodes, **settings)
    model.compile(tf_dt.make_optimizer(**optimizer))
    augment = tf_dt.CropRotate() if model.encoders()[0].image_keys else None
    return model, episodes.windows(model.window_spec, batch, augment)


def fitting(model, windows):
    return timed(lambda repeats: model.fit(windows, steps_per_epoch=repeats, verbose=0))


def training(*arguments, **settings):
    return fitting(*compiled(*arguments, **settings))


def saved_policy(preset, data, **settings):
    model = tf_dt.from_preset(preset, tf_dt.load_episodes(data), **settings)
    with tempfile.TemporaryDirectory() as folder:
        tf_dt.export(tf_dt.make_policy(model), folder)
        return tf_dt.load_policy(folder)


def acting(policy, batch):
    frames = np.random.default_rng(0).integers(256, size=(batch, 84, 84, 1), dtype=np.uint8)

    def run(repeats):
        state = policy.initial_state(batch)
        for _ in range(repeats):
            state = policy.act(state, frames, np.zeros(batch, np.float32), np.zeros(batch, bool))
            state["action"].numpy()

    return timed(run)


def evaluation(policy, episodes, steps):
    """This Hopper plays on when it falls, so that both sides simulate the same steps."""
    hopper = functools.partial(gymnasium.make, "Hopper-v5", steps, terminate_when_unhealthy=False)
    return timed(
        lambda repeats: tf_dt.evaluate(policy, hopper, repeats * episodes, batch_size=episodes)
    )


def reading(dataset):
    """One iterator for all turns, whose buffers are then as full at the end as at the start."""
    batches = iter(dataset)
    return timed(lambda repeats: all(next(batches) is not None for _ in range(repeats)))
