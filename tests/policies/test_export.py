import shutil

import numpy as np
import pytest
import tensorflow as tf

import tf_dt
from tf_dt import InputError
from tf_dt.policies.export import export_stored
from tf_dt.policies.exported import CARD


def actions(policy):
    seen = np.random.default_rng(0).normal(size=(32, 4)).astype(np.float32)
    return policy.act(policy.initial_state(32), seen, np.zeros(32), np.ones(32, bool))["action"]


def test_a_runs_saved_model_runs_only_when_it_is_named(stored_run, monkeypatch):
    run = stored_run("lr[0.1] é*?")
    expected = actions(tf_dt.load_policy(run / "policy"))
    monkeypatch.setattr(tf.saved_model, "load", lambda *_: pytest.fail("Ran a run's program"))
    shutil.copytree(run / "policy", run, dirs_exist_ok=True)  # A run that is also a SavedModel.
    np.testing.assert_array_equal(actions(tf_dt.load_policy(run)), expected)
    (run / "model.keras").unlink()
    with pytest.raises(InputError, match="if you trust it"):
        tf_dt.load_policy(run)


def test_a_full_disk_or_a_flipped_bit_gives_a_message(stored_run, tmp_path, full_disk):
    run, out = stored_run(), tmp_path / "out[1]/policy"
    with pytest.raises(InputError, match="Make room"), full_disk(20_000):
        export_stored(run, out)
    assert not list(out.parent.iterdir())

    export_stored(run, out)
    for file in (out / "saved_model.pb", out / CARD, out / "variables/variables.index"):
        sound = file.read_bytes()
        flipped = bytearray(sound)
        flipped[len(sound) // 2] ^= 1
        file.write_bytes(flipped)
        with pytest.raises(InputError, match="is damaged"):
            tf_dt.load_policy(out)
        file.write_bytes(sound)
    assert tf_dt.load_policy(out).card.data.action.size == 2
