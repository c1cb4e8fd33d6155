"""Inputs that are modelled on faults which users of other tools reported."""

import runpy

import numpy as np
import pytest

import tf_dt
from tests.spaces.tools import first_step, small

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

PLAIN = "float32[4]", "2 discrete actions"
# Episodes, those that terminated, steps, the sum of rewards, and what the audit must say.
RIGHT = {
    "minari_env_kwargs": (10, 10, 60, 10),
    "minari_env_time_limit": (4, 0, 80, -312.1),
    "minari_blackjack": (30, 30, 43, -12),
    "d3rlpy_idle_first_episode": (5, 5, 50, 50, "1 continuous"),
    "antmaze_terminal_runs": (5, 3, 500, 120),
    "trajectories_with_done_runs": (4, 4, 120, 20),
    "sb3_dones_include_timeouts": (5, 0, 100, 100),
    "ends_in_episode_id": (5, 1, 100, 100),
    "ends_in_episode_terminals": (5, 1, 100, 100),
    "one_file_an_episode": (10, 10, 200, 900, "top 10% from 180"),
    "taxi_state_ids": (500, 500, 6390, 4110, "categories"),
    "minari_mission_text": (4, 4, 40, 40, "mission: text"),
    "minari_hybrid_action": (4, 4, 40, 40, "gear: 0 to 3"),
    "discrete_actions_as_floats": (5, 5, 100, 100, "all actions are whole numbers"),
    "float_frames": (2, 2, 10, 10, "uint8[40, 40, 3]"),
    "stacked_channels_first": (2, 2, 10, 10, "uint8[40, 40, 12]"),
    "stacked_rgb_frames": (2, 2, 10, 10, "uint8[40, 40, 12]"),
    "action_mask": (5, 5, 100, 100),
    "minari_endless_environment": (4, 0, 120, -120),
    "minari_atari_raw": (2, 0, 20, 0, "uint8[210, 160, 3]", " 4 discrete actions"),
    "minari_atari_preprocessed": (2, 0, 20, 0, "18 discrete actions"),
    "sb3_one_environment": (5, 5, 100, 100, *PLAIN),
    "csv_log": (5, 5, 100, 100, *PLAIN),
    "parquet_log": (5, 5, 100, 100, *PLAIN),
    "rllib_json": (5, 5, 100, 100, *PLAIN),
    "lerobot_folder": (3, 0, 30, 0, "float32[4]", "2 continuous actions"),
    "robomimic_groups": (4, 4, 120, 20),
    "episode_starts": (5, 0, 100, 100, *PLAIN),
    "no_rewards": (5, 5, 100, 0, "read as demonstrations"),
    "sb3_four_environments": (4, 4, 100, 100, *PLAIN),
    "minari_multi_discrete": (4, 4, 40, 40, "[0 to 2, 0 to 1]"),
    "minari_discrete_from_minus_one": (4, 4, 40, 40, "actions of -1 to 1"),
}


@pytest.fixture
def written(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    cases = runpy.run_path(str(shared / "cases/inputs.py"))

    def write(name):
        cases[name](tmp_path / name)
        return next(tmp_path.glob(f"{name}*"))

    return write


@pytest.mark.parametrize("name", RIGHT)
def test_counts_and_spaces(name, written):
    audit = tf_dt.audit(tf_dt.load_episodes(written(name)))
    counts = [audit.summary[x] for x in ("episodes", "terminal_episodes", "steps", "reward_sum")]
    assert counts == pytest.approx(RIGHT[name][:4], abs=0.05)
    assert len(audit.summary["tasks"]) == 1
    for words in RIGHT[name][4:]:
        assert words in str(audit)


def test_a_recipe_of_blackjack_plays_cards(written, tmp_path):
    tf_dt.collect(written("blackjack_recipe"), tmp_path / "hands", 1)
    episodes = tf_dt.load_episodes(tmp_path / "hands")
    assert (len(episodes), len(episodes.spec.observation), episodes.spec.action.size) == (3, 3, 2)


@pytest.mark.release
@pytest.mark.parametrize(
    ("name", "options", "played", "longest"),
    [
        ("minari_env_time_limit", {}, "Pendulum-v1", 20),
        ("minari_blackjack", {}, "Blackjack-v1", None),
        ("minari_endless_environment", {}, "CliffWalking-v1", 30),
        ("minari_atari_raw", {"max_steps": 5}, "ALE/Breakout-v5", 5),
        ("minari_atari_preprocessed", {"max_steps": 5}, "Breakout", 5),
        ("sb3_one_environment", {"environments": "CartPole-v1"}, "CartPole-v1", None),
    ],
)
def test_the_right_environment_is_played(name, options, played, longest, written):
    policy = tf_dt.make_policy(small(tf_dt.load_episodes(written(name))))
    score = tf_dt.evaluate(policy, episodes=2, **options).games[played]
    assert len(score.returns) == 2 and longest in (None, max(score.lengths))


@pytest.mark.release
def test_a_clone_crosses_the_lake_that_is_not_slippery(written):
    episodes = tf_dt.load_episodes(written("minari_env_kwargs"))
    model = small(episodes)
    model.compile("adam")
    model.fit(episodes.windows(model.window_spec, 64), steps_per_epoch=600, verbose=0)
    (score,) = tf_dt.evaluate(tf_dt.make_policy(model), episodes=20).games.values()
    assert np.mean(score.returns) == 1


@pytest.mark.release
def test_the_commonest_action_is_never_played_when_it_is_masked(written):
    model = small(tf_dt.load_episodes(written("action_mask")))
    policy = tf_dt.make_policy(model, action_temperature=1)
    seen = {"observation": np.zeros((500, 4)), "action_mask": np.tile([0, 1], (500, 1))}
    assert np.all(first_step(policy, seen)["action"] == 1)
