"""Batches of windows, from memory or streamed, as NumPy arrays or a `tf.data.Dataset`."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from optree import tree_map

from tf_dt.data.augment import CropRotate
from tf_dt.data.drawing_ahead import drawing, exiting
from tf_dt.data.episodes import Episodes
from tf_dt.data.pool import Span, StepPool, step_bytes
from tf_dt.data.streaming import Stream
from tf_dt.errors import InputError
from tf_dt.runtime.allocator import keep_freed_memory
from tf_dt.runtime.progress import progress
from tf_dt.specs import DataSpec, Window, WindowSpec, blank_window, map_observation

if TYPE_CHECKING:
    import tensorflow as tf

CHUNK_BYTES, MOST_IN_A_CHUNK = 2**23, 50
"""Handing an array from Python to tf.data costs more than a small batch, so several go at once."""

MOST_UNPACKED = 2**30
"""Bytes of decoded steps. Above this, the memory that packing saves is worth its time."""

_SAMPLING, _STREAMING, _AUGMENTING = range(3)  # Independent streams of one seed.


def draw_batch(pool: StepPool, batch_size: int, seed: int, number: int) -> Window:
    return pool.sample(batch_size, np.random.default_rng([seed, _SAMPLING, number]))


def window_batches(
    episodes: Episodes,
    spec: WindowSpec,
    batch_size: int,
    seed: int,
    start: int,
    memory_budget: int,
    worker: int = 0,
    workers: int = 1,
) -> Callable[[], Iterator[Window]]:
    """Loads or checks the data now, and returns a function that starts the endless batches."""
    if batch_size < 1:
        raise InputError(f"The batch size must be at least 1, got {batch_size}.")
    if spec.clip_rewards and any(task.delayed_rewards for task in episodes.spec.tasks):
        raise InputError("This model clips rewards, which would cut each delayed return to ±1.")

    if _fits(episodes, memory_budget):
        packed = not _fits(episodes, MOST_UNPACKED)
        everything = StepPool(episodes.spec, spec, episodes.steps + len(episodes), packed)
        loading = progress("Loading", "episode", episodes, leave=False)
        for episode, weight in zip(loading, episodes.table["weight"], strict=True):
            everything.add(Span.whole(episode, spec, weight))
        return lambda: (draw_batch(everything, batch_size, seed, i) for i in itertools.count(start))

    stream = Stream(episodes, spec, memory_budget, (seed, _STREAMING), worker, workers)

    def streamed() -> Iterator[Window]:
        for pool, numbers in stream.pools(batch_size, start):
            for number in numbers:
                yield draw_batch(pool, batch_size, seed, number * workers + worker)
            del pool

    return streamed


def window_dataset(
    episodes: Episodes,
    spec: WindowSpec,
    batch_size: int,
    augment: CropRotate | None,
    seed: int,
    start: int,
    memory_budget: int,
    worker: int = 0,
    workers: int = 1,
) -> "tf.data.Dataset":
    """See `Episodes.windows`."""
    import tensorflow as tf

    if _fits(episodes, memory_budget):  # All draw the batch of one device, and take their rows.
        worker, workers = 0, 1
    # A worker with batches of its own uses a part of one in each step.
    start = -(-start // workers)
    batches = window_batches(
        episodes, spec, batch_size, seed, start, memory_budget, worker, workers
    )
    batch_bytes = batch_size * spec.length * step_bytes(episodes.spec)
    chunk = min(MOST_IN_A_CHUNK, max(1, CHUNK_BYTES // batch_bytes))
    dataset = as_dataset(batches, episodes.spec, spec, batch_size, chunk)
    dataset = augmented(dataset, augment, seed, start * workers + worker, workers)
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = (
        policies.OFF if workers > 1 else policies.DATA
    )
    return dataset.prefetch(2 * chunk).with_options(options)


def as_dataset(
    batches: Callable[[], Iterator[Window]],
    data: DataSpec,
    spec: WindowSpec,
    batch_size: int,
    chunk: int,
) -> "tf.data.Dataset":
    """Endless `batches`, which are drawn `chunk` at a time."""
    import tensorflow as tf

    def chunks() -> Iterator[Window]:
        keep_freed_memory()  # TensorFlow has just undone it, as it does for a generator.
        source = batches()
        while not exiting.is_set():
            with drawing():
                stacked = tree_map(
                    lambda *fields: np.stack(fields) if chunk > 1 else fields[0][None],
                    *itertools.islice(source, chunk),
                )
            yield stacked

    signature = tree_map(
        lambda field: tf.TensorSpec((chunk, batch_size, *field.shape[1:]), field.dtype),
        blank_window(data, 1, spec.length),
    )
    dataset = tf.data.Dataset.from_generator(chunks, output_signature=signature).unbatch()
    # There is nothing to tune, and closing an iterator can wait a minute for the tuner to wake.
    options = tf.data.Options()
    options.autotune.enabled = False
    return _endless(dataset).with_options(options)


def _endless(dataset: "tf.data.Dataset") -> "tf.data.Dataset":
    import tensorflow as tf

    return dataset.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))


def augmented(
    dataset: "tf.data.Dataset", augment: CropRotate | None, seed: int, start: int, stride: int = 1
) -> "tf.data.Dataset":
    """Augments the images of batches that are numbered `start`, `start + stride`, …."""
    import tensorflow as tf

    if augment is None:
        return dataset

    @drawing()
    def augment_frames(frames: np.ndarray, index: int) -> np.ndarray:
        return augment(frames, np.random.default_rng([seed, _AUGMENTING, start + index * stride]))

    def augment_window(index: tf.Tensor, window: Window) -> Window:
        def each(part: tf.Tensor) -> tf.Tensor:
            if part.dtype != tf.uint8:
                return part
            frames = tf.numpy_function(augment_frames, [part, index], tf.uint8, stateful=False)
            return tf.ensure_shape(frames, part.shape)

        return window | {"observation": map_observation(each, window["observation"])}

    mapped = dataset.enumerate().map(augment_window, num_parallel_calls=4)
    return _endless(mapped) if dataset.cardinality() == tf.data.INFINITE_CARDINALITY else mapped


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


def _fits(episodes: Episodes, memory_budget: int) -> bool:
    return episodes.steps * step_bytes(episodes.spec) <= memory_budget
