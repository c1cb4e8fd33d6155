import dataclasses

import numpy as np
import pytest

import tf_dt
from tests.builders import counting_episodes, random_episodes
from tf_dt import InputError
from tf_dt.specs import ActionSpec, Task


def scored(task, returns, steps=10):
    """Episodes with these returns."""
    return [
        dataclasses.replace(episode, reward=np.float32([total] + [0] * (steps - 1)))
        for episode, total in zip(
            counting_episodes([steps] * len(returns), task), returns, strict=True
        )
    ]


@pytest.fixture
def games():
    return tf_dt.load_episodes(scored("high", range(100, 120)) + scored("low", range(10)))


def test_the_top_fraction_is_taken_from_each_game(games):
    assert [e.reward.sum() for e in games.top_fraction(0.1)] == [118, 119, 9]


def test_the_top_fraction_of_steps_keeps_whole_episodes_while_they_fit():
    episodes = tf_dt.load_episodes(scored("a", [9], steps=30) + scored("a", range(7)))
    assert episodes.top_fraction(0.45, of="steps").returns().tolist() == [9, 6]
    assert episodes.top_fraction(0.01, of="steps").returns().tolist() == [9]


def test_a_uniform_fraction_is_seeded_and_per_game(games):
    assert [len(part) for part in games.uniform_fraction(0.2).by_task().values()] == [4, 2]
    assert games.uniform_fraction(0.2, 1).fingerprint == games.uniform_fraction(0.2, 1).fingerprint
    assert games.uniform_fraction(0.2, 1).fingerprint != games.uniform_fraction(0.2, 2).fingerprint


def test_the_validation_split_shares_no_episode(games):
    training, validation = games.split(0.2)
    assert sorted([*training.returns(), *validation.returns()]) == sorted(games.returns())
    assert (len(validation), validation.task_names) == (6, ["high", "low"])
    with pytest.raises(InputError, match="no episode of one to train on"):
        tf_dt.load_episodes(scored("one", [1])).split(0.5)


def test_delayed_rewards_arrive_on_the_last_step():
    originals = counting_episodes([5, 1])
    for delayed, original in zip(
        tf_dt.load_episodes(originals).delay_rewards(), originals, strict=True
    ):
        assert delayed.reward.tolist() == [0] * (len(original) - 1) + [original.reward.sum()]
        assert delayed.task.delayed_rewards


def test_statistics_equal_numpys_over_all_sources():
    originals = random_episodes("continuous", [3, 50, 7])
    episodes = tf_dt.load_episodes(originals[:1], originals[1:])
    rows = np.concatenate([episode.observation for episode in originals])
    np.testing.assert_allclose(
        episodes.mean_and_deviation("observation"), [rows.mean(0), rows.std(0)], 1e-5
    )
    actions = np.concatenate([episode.action for episode in originals])
    assert episodes.spec.action.high == tuple(actions.max(axis=0))


def arrays(**changes):
    fields = {"observations": np.arange(12.0).reshape(6, 2), "actions": np.arange(6) % 2}
    return fields | {"rewards": np.ones(6), "terminals": np.arange(6) % 3 == 2} | changes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [0, 0, 0, 0, np.nan, 0]}, "episode 1, step 1: reward is NaN or infinite"),
        ({"observations": np.full((6, 2), np.inf)}, "episode 0, step 0: observation is NaN"),
        ({"actions": [0, 1, -1, 0, 0, 0]}, "episode 0, step 2: action -1 is outside"),
    ],
)
def test_faults_name_the_file_and_the_step(tmp_path, changes, message):
    np.savez(tmp_path / "bad.npz", **arrays(**changes))
    with pytest.raises(InputError, match=f"bad.npz: {message}"):
        tf_dt.load_episodes(tmp_path / "bad.npz")
    report = tf_dt.audit(tf_dt.load_episodes(tmp_path / "bad.npz", allow_faults=True))
    assert message in str(report)


def test_sources_that_disagree_are_refused():
    with pytest.raises(InputError, match=r"float32\[4\], but the data before it has float32\[2\]"):
        tf_dt.load_episodes(counting_episodes([3]), random_episodes("discrete"))
    first, second = counting_episodes([3, 3])
    declared = [
        dataclasses.replace(e, task=Task(f"t{n}", action=ActionSpec(n, True)))
        for e, n in [(first, 3), (second, 5)]
    ]
    with pytest.raises(InputError, match="do not share an action space"):
        tf_dt.load_episodes(declared)


def test_a_source_that_changes_between_passes_is_refused():
    originals = counting_episodes([3, 4])
    episodes = tf_dt.load_episodes(originals)
    originals.reverse()
    with pytest.raises(InputError, match="changed since it was indexed"):
        list(episodes)


def test_the_audit_counts_and_lists_what_is_suspicious(games):
    report = tf_dt.audit(games)
    assert [report.summary[key] for key in ("episodes", "steps", "reward_sum")] == [30, 300, 2235]
    assert "<- top 10% from 118" in str(report)
    assert report.summary["suspicious"] == []

    task = Task("flat", action=ActionSpec(2, False, low=(-1, -1), high=(1, 1)))
    dull = dataclasses.replace(random_episodes("continuous")[0], task=task, reward=np.zeros(9))
    dull.observation[:, 2] = 7
    text = str(tf_dt.audit(tf_dt.load_episodes([dull])))
    for finding in ["out of bounds", "constant in 1 of 4 features: 2", "flat has no reward"]:
        assert finding in text
