"""Batches of windows, from memory or streamed, as NumPy arrays or a `tf.data.Dataset`."""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from optree import tree_map

from tf_dt.data.augment import CropRotate
from tf_dt.data.episodes import Episodes
from tf_dt.data.pool import Span, StepPool, step_bytes
from tf_dt.data.streaming import pool_capacity, stream_pools
from tf_dt.errors import InputError
from tf_dt.progress import progress
from tf_dt.specs import Window, WindowSpec, blank_window, map_observation

if TYPE_CHECKING:
    import tensorflow as tf

USES_OF_A_STREAMED_STEP = 4
"""How often, on average, a step is trained on before its pool is replaced."""

_SAMPLING, _STREAMING, _AUGMENTING = range(3)  # Independent streams of one seed.


def window_batches(
    episodes: Episodes, spec: WindowSpec, batch_size: int, seed: int, start: int, memory_budget: int
) -> Callable[[], Iterator[Window]]:
    """Loads or checks the data now, and returns a function that starts the endless batches."""
    if batch_size < 1:
        raise InputError(f"The batch size must be at least 1, got {batch_size}.")
    if spec.clip_rewards and any(task.delayed_rewards for task in episodes.spec.tasks):
        raise InputError("This model clips rewards, which would cut each delayed return to ±1.")

    def draws() -> Iterator[np.random.Generator]:
        return (np.random.default_rng([seed, _SAMPLING, i]) for i in itertools.count(start))

    if episodes.steps * step_bytes(episodes.spec) <= memory_budget:
        everything = StepPool(episodes.spec, spec, episodes.steps)
        loading = progress("Loading", "episode", episodes, leave=False)
        for episode, weight in zip(loading, episodes.table["weight"], strict=True):
            everything.add(Span.whole(episode, spec, weight))
        return lambda: (everything.sample(batch_size, random) for random in draws())

    def streamed() -> Iterator[Window]:
        randoms = draws()
        order = np.random.default_rng([seed, _STREAMING, start])
        for pool in stream_pools(episodes, spec, memory_budget, order):
            windows = USES_OF_A_STREAMED_STEP * pool.window_count / spec.steps
            for random in itertools.islice(randoms, math.ceil(windows / batch_size)):
                yield pool.sample(batch_size, random)
            del pool

    pool_capacity(episodes, spec, memory_budget)
    return streamed


def window_dataset(
    episodes: Episodes,
    spec: WindowSpec,
    batch_size: int,
    augment: CropRotate | None,
    seed: int,
    start: int,
    memory_budget: int,
) -> "tf.data.Dataset":
    """See `Episodes.windows`."""
    import tensorflow as tf

    batches = window_batches(episodes, spec, batch_size, seed, start, memory_budget)
    signature = tree_map(
        lambda field: tf.TensorSpec((batch_size, *field.shape[1:]), field.dtype),
        blank_window(episodes.spec, 1, spec.length),
    )
    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
    if augment is not None:

        def augment_frames(frames: np.ndarray, number: int) -> np.ndarray:
            return augment(frames, np.random.default_rng([seed, _AUGMENTING, number]))

        def augment_window(number: tf.Tensor, window: Window) -> Window:
            def each(part: tf.Tensor) -> tf.Tensor:
                if part.dtype != tf.uint8:
                    return part
                frames = tf.numpy_function(augment_frames, [part, number], tf.uint8, stateful=False)
                return tf.ensure_shape(frames, part.shape)

            return window | {"observation": map_observation(each, window["observation"])}

        dataset = dataset.enumerate(start).map(augment_window, num_parallel_calls=4)
    endless = tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY)
    return dataset.apply(endless).prefetch(2)


@contextlib.contextmanager
def raising_input_errors() -> Iterator[None]:
    """Unwraps an `InputError` that was raised while streaming, inside TensorFlow's own error."""
    import tensorflow as tf

    try:
        yield
    except tf.errors.OpError as error:
        if found := re.search(r"InputError: (.+)", error.message):
            raise InputError(found[1]) from error
        raise
