"""Endless batches of windows, from memory or streamed, as a graph with no Python in it."""

import contextlib
import re
from collections.abc import Iterator

import tensorflow as tf

from tf_dt.data.pipeline import in_memory
from tf_dt.data.pipeline.augment import CropRotate
from tf_dt.data.pipeline.batching import Draws, chunk_size, numbered
from tf_dt.data.pipeline.rows import IndexedEpisodes, RowFormat, without_autograph
from tf_dt.data.pipeline.spans import DAMAGED
from tf_dt.data.pipeline.streaming import streamed_chunks
from tf_dt.errors import InputError
from tf_dt.runtime import passes
from tf_dt.runtime.progress import progress
from tf_dt.specs import WindowSpec


def window_dataset(
    episodes: IndexedEpisodes,
    spec: WindowSpec,
    batch_size: int,
    augment: CropRotate | None,
    seed: int,
    start: int,
    memory_budget: int,
    worker: int = 0,
    workers: int = 1,
) -> tf.data.Dataset:
    """See `Episodes.windows`."""
    _check(episodes, spec, batch_size, seed, start, worker, workers)
    form, share = RowFormat(episodes.spec, spec), batch_size // workers
    chunk = chunk_size(form, batch_size)
    with tf.device("CPU:0"):
        pass_numbers = passes.numbers(start)
        if decoded_bytes(episodes, spec) <= memory_budget:
            draws = Draws((seed,), batch_size, range(worker * share, (worker + 1) * share), chunk)
            chunks = _loaded_chunks(episodes, form, draws, augment, pass_numbers, start // chunk)
        else:
            draws = Draws((seed, worker, workers), share, range(share), chunk)
            chunks = streamed_chunks(
                episodes, form, draws, augment, pass_numbers, start // chunk, memory_budget
            )
        options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
        options.experimental_distribute.auto_shard_policy = (
            policies.OFF if workers > 1 else policies.DATA
        )
        return draws.batches(chunks.prefetch(2), start).with_options(options)


def decoded_bytes(episodes: IndexedEpisodes, spec: WindowSpec) -> int:
    """The least memory budget under which the episodes are loaded, and not streamed."""
    return int(episodes.table["steps"].sum()) * RowFormat(episodes.spec, spec).step_bytes


@contextlib.contextmanager
def raising_input_errors() -> Iterator[None]:
    """Turns TensorFlow's error for a shard that is found damaged while streaming into our own."""
    try:
        yield
    except tf.errors.OpError as error:
        if found := re.search(rf"\[({re.escape(DAMAGED)})\] \[(.*)\]", error.message):
            raise InputError(f"{found[1]} {found[2]}") from error
        raise


def _loaded_chunks(
    episodes: IndexedEpisodes,
    form: RowFormat,
    draws: Draws,
    augment: CropRotate | None,
    pass_numbers: tf.data.Dataset,
    first: int,
) -> tf.data.Dataset:
    table = episodes.table
    tasks = form.task_numbers([task.name for task in episodes.index.tasks])[table["task"]]
    compress = decoded_bytes(episodes, form.spec) > in_memory.MOST_UNCOMPRESSED
    with progress("Loading", "episode", episodes, leave=False) as loading:
        pool = in_memory.load_pool(loading, table, tasks, form, compress)
    chunk = without_autograph(lambda *numbers: draws.chunk_of(pool, form, augment, *numbers))
    return numbered(pass_numbers, first).map(chunk, tf.data.AUTOTUNE, deterministic=True)


def _check(
    episodes: IndexedEpisodes,
    spec: WindowSpec,
    batch_size: int,
    seed: int,
    start: int,
    worker: int,
    workers: int,
) -> None:
    if batch_size < 1:
        raise InputError(f"The batch size must be at least 1, got {batch_size}.")
    if min(seed, start) < 0:
        raise InputError(f"`seed` and `start` must not be negative, got {seed} and {start}.")
    if not 0 <= worker < workers:
        raise InputError(f"`worker` is an index and a count above it, got {worker, workers}.")
    if batch_size % workers:
        raise InputError(f"A batch of {batch_size} does not divide among {workers} workers.")
    if spec.clip_rewards and any(task.delayed_rewards for task in episodes.spec.tasks):
        raise InputError("This model clips rewards, which would cut each delayed return to ±1.")
