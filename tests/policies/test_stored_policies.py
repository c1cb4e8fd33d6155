import shutil

import numpy as np
import pytest

import tf_dt
from tests.builders import tiny_preset
from tf_dt import InputError
from tf_dt.policies.model_file import load_model
from tf_dt.policies.stored import StoredPolicy, find_policies, find_policy
from tf_dt.training.checkpoints import SaveCheckpoints


def test_a_folder_means_its_finished_runs_or_a_checkpoint_of_each(stored_run, tmp_path, caplog):
    done, begun = (str(stored_run(f"study/{name}/seed=0")) for name in "ab")
    (tmp_path / "study/b/seed=0/model.keras").unlink()
    assert find_policies(tmp_path / "study", done) == [StoredPolicy(done, done)]
    assert f"{begun} is left out" in caplog.text
    assert find_policies(f"{tmp_path}/study/@last") == [
        StoredPolicy(f"{run}@last", run, "last") for run in (done, begun)
    ]
    assert find_policy(f"{done}/checkpoints/0000000003.npz").checkpoint == "3"
    assert find_policy(f"{done}/policy").run is None
    assert find_policy(stored_run("a@best")).checkpoint is None
    for name, message in [
        (f"{done}@best", "It has 3, 6, last. `tf-dt train --keep-best`"),
        (f"{done}@4", "no checkpoint '4'"),
        (f"{tmp_path}/study@6", "holds 2 runs"),
        (tmp_path / "study/b", "no finished run"),
        (tmp_path / "absent@best", "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            find_policy(name)


def test_an_earlier_releases_checkpoints_load(stored_run):
    run = stored_run()
    final, last, earlier = (load_model(f"{run}{end}").get_weights() for end in ("", "@6", "@3"))
    assert all(map(np.array_equal, final, last)) and not all(map(np.array_equal, final, earlier))


def test_a_checkpoint_loads_without_its_run_and_takes_inference_settings(tmp_path):
    model, _ = tiny_preset("bc", "discrete")
    model.compile("adam")
    saver = SaveCheckpoints(str(tmp_path / "run/checkpoints"), 1)
    saver.set_model(model)
    saver.step = 7
    saver.fire({})
    alone = shutil.copy(tmp_path / "run/checkpoints/0000000007.npz", tmp_path / "alone.npz")
    assert all(map(np.array_equal, load_model(alone).get_weights(), model.get_weights()))
    policy = tf_dt.load_policy(tmp_path / "run@7", action_temperature=0.5)
    assert policy.card.inference["action_temperature"] == 0.5

    np.savez(tmp_path / "data.npz", rewards=[1])
    with pytest.raises(InputError, match="not a checkpoint"):
        load_model(tmp_path / "data.npz")


def test_an_exported_policy_refuses_inference_settings(stored_run):
    with pytest.raises(InputError, match="are fixed"):
        tf_dt.load_policy(stored_run() / "policy", action_temperature=0.5)
