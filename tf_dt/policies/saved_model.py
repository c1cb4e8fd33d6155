"""Policies as SavedModels, which run with TensorFlow alone."""

import tempfile
from pathlib import Path

import tensorflow as tf

from tf_dt.policies.card import PolicyCard
from tf_dt.policies.policy import Policy
from tf_dt.policies.signatures import flat_act, flat_initial_state, names_of


def write(policy: Policy, folder: Path) -> None:
    """Python calls its functions, on dicts. Other clients call its signatures, on named tensors."""
    root = tf.Module()
    root.weights = policy.weights
    root.act, root.initial_state = policy.act_function, policy.initial_state_function
    act = flat_act(root.act).get_concrete_function()
    start = flat_initial_state(root.initial_state, names_of(root.act))
    signatures = {
        "act": act,
        "initial_state": start,
        tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY: act,
    }
    tf.saved_model.save(root, str(folder), signatures)


def load(folder: Path, card: PolicyCard, runtime: str) -> Policy:
    with tempfile.TemporaryDirectory() as plain:
        # TensorFlow reads the path of the variables as a pattern, so `lr[0.1]` needs another name.
        (link := Path(plain, "policy")).symlink_to(folder.resolve())
        try:
            loaded = tf.saved_model.load(str(link))
        except Exception as error:  # TensorFlow's loader has no one kind of error.
            raise ValueError(str(error).replace(str(link), str(folder))) from error
    return Policy(loaded.initial_state, loaded.act, card, loaded, runtime)
