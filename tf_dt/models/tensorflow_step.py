"""The training step on TensorFlow. It gives the same update under any `tf.distribute` strategy."""

import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_dt.errors import InputError
from tf_dt.models import step_input
from tf_dt.models.optimizer import stock
from tf_dt.ops import replicas
from tf_dt.runtime import fusion
from tf_dt.runtime.graphs import graph_function
from tf_dt.runtime.hardware import has_accelerator, on_tpu_strategy, xla_is_fastest
from tf_dt.specs import Tensor, Window


class TensorFlowStep:
    """A mixin of `WindowModel`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alone = not tf.distribute.has_strategy()

    def compile(self: Any, optimizer: Any, *, jit_compile: Any = "auto", **kwargs: Any) -> None:
        alone = self._alone
        if not alone and getattr(optimizer, "gradient_accumulation_steps", None):
            raise InputError(
                "Keras's gradient_accumulation_steps fails under a strategy. "
                "Use `model.compile(optimizer, accumulation=n)` with the whole batch."
            )
        # A TPU strategy compiles the whole step itself.
        ours_to_compile = not (kwargs.get("run_eagerly") or on_tpu_strategy())
        automatic = jit_compile == "auto"
        xla = ours_to_compile and (xla_is_fastest(self) if automatic else jit_compile)
        # XLA cannot compile what replicas tell each other, only the passes in between.
        self._compile_passes = xla and not alone and not self.compares_rows
        # Where the passes are faster without XLA, the optimizer's many small ops still fuse.
        self._compile_update = ours_to_compile and automatic and alone and not xla
        self._cpu_compiler = None
        if ours_to_compile and (xla or automatic) and not has_accelerator():
            self._cpu_compiler = "xla" if xla else "graph"
        super().compile(optimizer, jit_compile=xla and alone, **kwargs)  # type: ignore[misc]

    def train_step(self: Any, data: Any) -> dict[str, Tensor]:
        window = step_input.for_training(self, step_input.unpack(data), self.optimizer.iterations)
        loss, gradients = self._accumulate(window)
        settings = stock(self.optimizer)
        if settings.global_clipnorm or settings.clipnorm or settings.clipvalue:
            # Keras clips on each replica and then sums. With it all on one, it clips the whole.
            gradients = _gather_on_first_replica(gradients)

        def update(gradients: list[Tensor]) -> None:
            self.optimizer.apply(gradients, self.trainable_weights)
            self.after_update(self.optimizer.iterations)

        _compiled(update, self._compile_update)(gradients)
        return self._results(loss * self.replica_count())

    def test_step(self: Any, data: Any) -> dict[str, Tensor]:
        return self._results(step_input.part_loss(self, step_input.unpack(data), None, False))

    def make_train_function(self: Any, force: bool = False) -> None:
        if force or self.train_function is None:
            self.train_function = self._execution(self.train_step)

    def make_test_function(self: Any, force: bool = False) -> None:
        if force or self.test_function is None:
            self.test_function = self._execution(self.test_step)

    def replica_count(self: Any) -> int:
        return self.distribute_strategy.num_replicas_in_sync

    def _accumulate(self: Any, window: Window) -> tuple[Tensor, list[Tensor]]:
        """This replica's share of the loss and of its gradients."""
        parts = self.accumulation * self.replica_count()
        counts = None
        if self.accumulation > 1 or self._compile_passes:
            counts = step_input.counts_of_a_part(self, window, parts)

        def passes(part: Window, counts: Any) -> tuple[Tensor, list[Tensor]]:
            with tf.GradientTape() as tape, fusion.tuned_for(self._cpu_compiler):
                loss = step_input.part_loss(self, part, counts, training=True) / parts
                scaled = self.optimizer.scale_loss(loss)
            weights = self.trainable_weights
            # An embedding's sparse gradient repeats rows, which would spoil the clipped norm.
            return loss, [
                tf.zeros_like(weight) if gradient is None else tf.convert_to_tensor(gradient)
                for weight, gradient in zip(weights, tape.gradient(scaled, weights), strict=True)
            ]

        compiled = _compiled(passes, self._compile_passes)
        if self.accumulation == 1:
            return compiled(window, counts)

        def as_micro_batches(field: Tensor) -> Tensor:
            return tf.reshape(field, (self.accumulation, -1, *field.shape[1:]))

        zeros = tf.zeros(()), [tf.zeros_like(weight) for weight in self.trainable_weights]
        return tf.foldl(
            lambda sums, part: tf.nest.map_structure(tf.add, sums, compiled(part, counts)),
            tf.nest.map_structure(as_micro_batches, window),
            zeros,
            parallel_iterations=1,  # Or several micro-batches' activations would be alive at once.
        )

    def _results(self: Any, loss: Tensor) -> dict[str, Tensor]:
        self.metrics[0].update_state(loss)
        return self.get_metrics_result()

    def _execution(self: Any, step: Callable[[Window], Any]) -> Callable[[Any], dict[str, Tensor]]:
        """Runs `steps_per_execution` steps, and reads the metrics of all replicas.

        Keras's own crashes on several steps under a strategy, and on several workers' logs.
        """

        def one(window: Window) -> dict[str, Tensor]:
            self.distribute_strategy.run(step, args=(window,))
            return self.get_metrics_result()

        def silent(window: Window) -> None:
            self.distribute_strategy.run(step, args=(window,))

        if not self.run_eagerly:
            options = {"jit_compile": self.jit_compile, "reduce_retracing": True}
            one, silent = graph_function(one, **options), graph_function(silent, **options)

        @graph_function
        def several(iterator: Any, count: Tensor) -> dict[str, Tensor]:
            def advance(done: Tensor) -> list[Tensor]:
                silent(next(iterator))
                return [done + 1]

            tf.while_loop(lambda done: done < count, advance, [0], parallel_iterations=1)
            return self.get_metrics_result()

        def execute(iterator: Any) -> dict[str, Tensor]:
            count = self.steps_per_execution
            in_graph = isinstance(iterator, tf.data.Iterator | tf.distribute.DistributedIterator)
            if count > 1 and in_graph and not self.run_eagerly:
                return several(iterator, tf.constant(count))
            logs = one(next(iterator))
            for window in itertools.islice(iterator, count - 1):
                logs = one(window)
            return logs

        return execute


def _compiled(function: Callable[..., Any], wanted: bool) -> Callable[..., Any]:
    return graph_function(function, jit_compile=True) if wanted else function


def _gather_on_first_replica(gradients: list[Tensor]) -> list[Tensor]:
    if not tf.distribute.has_strategy():
        return gradients
    first = tf.cast(replicas.index() == 0, "float32")
    return [first * gradient for gradient in replicas.total(gradients)]
