import re

import numpy as np
import pytest

import tf_dt
from tests.data.logs import log

PIXELS = np.random.default_rng(0).integers(256, size=(24, 6, 32, 32), dtype=np.uint8)


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"actions": np.arange(24) % 2 * 2 + 1}, "2 of 4 actions unused, .*: 0, 2"),
        ({"actions": np.arange(24.0) % 2}, "all actions are whole numbers"),
        ({"observations": PIXELS / 7}, "read as 6,144 numbers, not as an image"),
        ({"observations": {"store_id": np.arange(24)}}, "store_id=discrete"),
        ({"observations": {"action_mask": np.eye(24, 3)}}, "action_mask forbids: 24"),
        ({"observations": {"my_action_mask": np.eye(24, 3)}}, "only a part called action_mask"),
    ],
)
def test_what_is_probably_misread_is_reported(changes, finding):
    (found,) = tf_dt.audit(tf_dt.load_episodes(log(**changes))).summary["suspicious"]
    assert re.search(finding, found)


def test_offset_features_are_not_taken_for_constants_or_duplicates():
    observations = log(24, 1)["observations"].astype(float) + 1e9
    arrays = log(24, 1, observations=observations, rewards=np.ones(24))
    assert tf_dt.audit(tf_dt.load_episodes(arrays)).summary["suspicious"] == []


def test_parts_of_the_observation_that_are_left_out_are_listed():
    parts = {"state": np.ones((24, 2)), "goal": np.ones(24), "mission": ["go"] * 24}
    episodes = tf_dt.load_episodes(log(observations=parts), observation_keys=["state"])
    assert tf_dt.audit(episodes).summary["unused"] == ["observation/goal", "observation/mission"]
