"""What windows of `counting_episodes` must hold, worked out step by step."""

import numpy as np
import tensorflow as tf


def assert_windows_are_true(window, originals, spec):
    predicted = slice(spec.history, spec.history + spec.steps)
    assert window["valid"][:, predicted].any(axis=1).all()
    for row, valid in enumerate(window["valid"]):
        at = valid.argmax()
        number, step = window["observation"][row, at].astype(int)
        expected = [
            _step(originals[number], step + column - at, spec, future=column >= predicted.stop)
            for column in range(spec.length)
        ]
        for key in expected[0]:
            values = [each[key] for each in expected]
            np.testing.assert_allclose(window[key][row], values, 1e-6, 1e-9, err_msg=key)


def _step(episode, t, spec, future):
    rewards = np.clip(episode.reward, -1, 1) if spec.clip_rewards else episode.reward
    observed = 0 <= t < len(episode.observation)
    blank = dict.fromkeys(["action", "reward", "return_to_go", "discount", "timestep", "valid"], 0)
    blank["observation"] = [0, 0]
    if t == len(episode) and future and (observed or episode.terminal):
        seen = {"observation": episode.observation[t]} if observed else {}
        return blank | seen | {"timestep": t, "valid": True}
    if not 0 <= t < len(episode):
        return blank
    later = rewards[t:].astype(float)
    return {
        "action": episode.action[t],
        "reward": rewards[t],
        "return_to_go": later @ spec.return_discount ** np.arange(len(later)),
        "discount": not (episode.terminal and t == len(episode) - 1),
        "timestep": t,
        "valid": True,
        "observation": episode.observation[t],
    }


def operations_of(dataset):
    """The name of every operation in the serialised graph, with those of its functions."""
    variant = tf.data.experimental.to_variant(dataset)
    graph = tf.compat.v1.GraphDef.FromString(
        tf.raw_ops.DatasetToGraphV2(input_dataset=variant).numpy()
    )
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    return {node.op for node in nodes}
