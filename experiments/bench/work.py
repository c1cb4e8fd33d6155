"""Our side of each row, through the interfaces that users call. Each is `seconds(repeats)`."""

import contextlib
import functools
import importlib
import tempfile
import time

import gymnasium
import numpy as np
from timing import timed

import tf_dt

ADAM = {"name": "adamw", "warmup_steps": 0}

# As the command line does. Release 0.3.0 has no such module, and sets the allocator by itself.
with contextlib.suppress(ModuleNotFoundError):
    importlib.import_module("tf_dt.runtime.allocator").keep_freed_memory()


def compiled(preset, data, batch, optimizer=ADAM, **settings):
    """A model, and its windows. Frames are augmented."""
    episodes = tf_dt.load_episodes(data)
    model = tf_dt.from_preset(preset, episodes, **settings)
    model.compile(tf_dt.make_optimizer(**optimizer))
    frames = getattr(episodes.spec.observation, "is_image", False)
    return model, episodes.windows(model.window_spec, batch, tf_dt.CropRotate() if frames else None)


def fitting(model, windows):
    return timed(lambda repeats: model.fit(windows, steps_per_epoch=repeats, verbose=0))


def training(*arguments, **settings):
    return fitting(*compiled(*arguments, **settings))


def saved_policy(preset, data, int8=False, **settings):
    """A SavedModel as `load_policy` runs it or, with `int8`, a LiteRT export."""
    model = tf_dt.from_preset(preset, tf_dt.load_episodes(data), **settings)
    with tempfile.TemporaryDirectory() as folder:
        options = {"format": "litert", "int8": True} if int8 else {}
        tf_dt.export(tf_dt.make_policy(model), folder, **options)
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
    return timed(lambda repeats: tf_dt.evaluate(policy, hopper, repeats, batch_size=episodes))


def windows(data, budget, batch=64, pool=300):
    """Of 4 steps, with augmented frames. `pool` is about how many batches a stream holds ready."""
    episodes, spec = tf_dt.load_episodes(data), tf_dt.WindowSpec(steps=4)
    dataset = episodes.windows(spec, batch, tf_dt.CropRotate(), memory_budget=budget)
    return reading(dataset, lead_in=2 * pool)


def steps_of(data):
    return tf_dt.load_episodes(data).steps


def reading(dataset, lead_in=20):
    """One iterator for all turns.

    Its buffers fill between turns. So `lead_in` batches empty them before the clock starts, and
    they are left to fill before the other side's turn.
    """
    batches = iter(dataset)
    read = timed(lambda repeats: all(next(batches) is not None for _ in range(repeats)))

    def seconds(repeats):
        read(lead_in)
        taken, busy = read(repeats), True
        while busy:
            before = time.process_time()
            time.sleep(0.05)
            busy = time.process_time() - before > 0.01
        return taken

    return seconds
