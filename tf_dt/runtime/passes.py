"""Which pass over a data set of windows an iterator makes.

A batch is a function of the seed, the pass number and the batch number. A data set counts its own
iterators, so each of them draws new batches. `fit` and `evaluate` choose the pass instead. They
cannot look inside a data set that the user has mapped or cut, so the number is kept in a variable,
which the graph reads when an iterator makes its first batch.
"""

import concurrent.futures
import contextlib
import contextvars
import weakref
from collections.abc import Callable, Iterator

import tensorflow as tf

PASSES_A_STEP = 2**20
"""Training that begins at one step has this many passes to itself, for `.take(n).repeat()`."""


class _Counter:
    """`state` holds the number of the next pass, and what each pass adds to that."""

    def __init__(self, start: int) -> None:
        self.start, self.trained_on = start, False
        # Another thread is outside any strategy's scope, which would mirror the variable.
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            self.state = thread.submit(self._new_state).result()

    @staticmethod
    def _new_state() -> tf.Variable:
        with tf.device("CPU:0"):
            return tf.Variable([0, 1], dtype=tf.int64, trainable=False)

    def advance(self) -> tf.Tensor:
        number, stride = tf.unstack(self.state.read_value())
        self.state.assign([number + stride, stride])
        return number

    @contextlib.contextmanager
    def set_to(self, number: int, stride: int) -> Iterator[None]:
        old_number, old_stride = self.state.numpy()
        self.state.assign([number, stride])
        try:
            yield
        finally:
            if (reached := self.state.numpy()[0]) != number:
                self.trained_on, old_number = True, max(old_number, reached)
            self.state.assign([old_number, old_stride])


_counters: "weakref.WeakKeyDictionary[tf.data.Dataset, _Counter]" = weakref.WeakKeyDictionary()
_numbering = contextvars.ContextVar[Callable[[], tf.Tensor] | None]("numbering", default=None)


def numbers(start: int) -> tf.data.Dataset:
    """A data set of one element, the pass number, for windows that begin at batch `start`."""
    one = tf.data.Dataset.range(1)
    if number := _numbering.get():
        return one.map(tf.autograph.experimental.do_not_convert(lambda _: number()))
    counter = _Counter(start)
    dataset = one.map(tf.autograph.experimental.do_not_convert(lambda _: counter.advance()))
    _counters[dataset] = counter
    return dataset


@contextlib.contextmanager
def training_from(step: int) -> Iterator[None]:
    """Iterators that start in this block draw batches that belong to `step`, and to no other.

    Windows that were made with `start=step` resume the first pass, so they repeat an unbroken run.
    """
    with contextlib.ExitStack() as stack:
        for counter in list(_counters.values()):
            resumes = step == counter.start and not counter.trained_on
            stack.enter_context(counter.set_to(0 if resumes else step * PASSES_A_STEP, 1))
        yield


@contextlib.contextmanager
def repeating_the_first() -> Iterator[None]:
    """Iterators that start in this block all draw the batches of the first pass."""
    with contextlib.ExitStack() as stack:
        for counter in list(_counters.values()):
            stack.enter_context(counter.set_to(0, 0))
        yield


@contextlib.contextmanager
def numbered_by(number: Callable[[], tf.Tensor]) -> Iterator[None]:
    """Windows that are made in this block get their pass from `number`, and hold no variable.

    That is for a graph that runs in another process, where `fit` cannot reach a variable.
    """
    token = _numbering.set(number)
    try:
        yield
    finally:
        _numbering.reset(token)


def first() -> tf.Tensor:
    return tf.constant(0, tf.int64)


def random() -> tf.Tensor:
    """Differs in every process that runs the graph. `tf.random` would obey the global seed."""
    low, high = tf.constant(0, tf.int64), tf.constant(2**62, tf.int64)
    return tf.raw_ops.RandomUniformInt(shape=tf.zeros(0, tf.int32), minval=low, maxval=high)
