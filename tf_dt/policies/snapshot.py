"""A copy of a model's weights, on which that very model can run."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf

from tf_dt.layers.names import named_layers, named_variables


class Snapshot(tf.Module):
    """Rebuilding the model from its config would lose whatever a user has changed in it."""

    def __init__(self, model: keras.Model, precision: str) -> None:
        super().__init__()
        self.precision = precision
        weights = [x for x in named_variables(model).values() if x.name != "seed_generator_state"]
        self.copies = [tf.Variable(weight.numpy(), trainable=False) for weight in weights]
        # Behind a function, so that a SavedModel does not take the model along.
        self._source = lambda: (model, weights)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Code that is traced within this block reads the copies, in the snapshot's precision."""
        model, weights = self._source()
        trained, wanted = model.dtype_policy, keras.dtype_policies.get(self.precision)
        # Layers with a policy of their own, such as float32 heads, keep it.
        layers = [x for x in named_layers(model).values() if x.dtype_policy is trained]
        try:
            for layer in layers:
                layer.dtype_policy = wanted
            with keras.StatelessScope(zip(weights, self.copies, strict=True)):
                yield
        finally:
            for layer in layers:
                layer.dtype_policy = trained

    def catch_up(self) -> None:
        """Takes the model's present weights."""
        for copy, weight in zip(self.copies, self._source()[1], strict=True):
            copy.assign(weight)
