"""Each fails if a new TensorFlow or Keras no longer has the private name that we rely on."""

import keras
import numpy as np
import tensorflow as tf

from tf_dt.runtime import private_api


def test_keras_asks_the_method_that_we_replace_to_build():
    class Model(keras.Model):
        def call(self, inputs):
            return inputs

    private_api.skip_symbolic_build(Model)
    (name,) = [key for key, value in vars(Model).items() if "skip_symbolic_build" in repr(value)]
    model, calls = Model(), []
    setattr(Model, name, lambda *_, **__: calls.append(1))
    model.compile(loss="mse", run_eagerly=True)
    model.evaluate(np.zeros((1, 1)), np.zeros((1, 1)), verbose=0)
    assert calls


def test_exclusions_from_decay_are_copied():
    weights = [keras.Variable(1.0, name=name) for name in ("kernel", "bias", "other")]
    source, target = (keras.optimizers.SGD(0.5, weight_decay=1.0) for _ in range(2))
    source.exclude_from_weight_decay(weights[2:], ["bias"])
    private_api.copy_decay_exclusions(source, target)
    target.apply([tf.zeros(())] * 3, weights)
    assert list(map(float, weights)) == [0.5, 1, 1]


def test_a_flat_call_gives_the_structured_result():
    factor = tf.Variable(3.0)
    function = tf.function(lambda x: {"y": factor * x["a"]}).get_concrete_function(
        {"a": tf.ones(())}
    )
    assert float(private_api.call_flat(function, [tf.constant(2.0)])["y"]) == 6


def test_a_call_leads_to_the_graph_that_it_calls():
    inner = tf.function(lambda x: tf.sin(x))
    graph = tf.function(lambda: inner(tf.ones(()))).get_concrete_function().graph
    (call,) = [op for op in graph.get_operations() if op.type == "PartitionedCall"]
    assert "Sin" in [op.type for op in private_api.called_graph(call, "f").get_operations()]
