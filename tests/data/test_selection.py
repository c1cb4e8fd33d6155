"""Shares and duplicates through selections and splits."""

import numpy as np
import pytest

import tf_dt
from tests.data.logs import log, shares
from tf_dt import InputError
from tf_dt.runs.data_settings import DataSettings

SELECTIONS = {
    "uniform": lambda episodes: episodes.uniform_fraction(0.01),
    "top": lambda episodes: episodes.top_fraction(0.1),
    "training": lambda episodes: episodes.split(0.3)[0],
    "validation": lambda episodes: episodes.split(0.02)[1],
    "where": lambda episodes: episodes.where(np.arange(len(episodes)) >= 150),
    "mixed again": lambda episodes: tf_dt.mix([episodes]).uniform_fraction(0.2),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_the_shares_of_a_mix_hold_through_a_selection(name):
    large, small = (tf_dt.load_episodes(x) for x in (log(200), log(5, 3, seed=1)))
    selected = SELECTIONS[name](tf_dt.mix([large, small], [1, 3]))
    assert shares(selected, selected.table["shard"]) == pytest.approx([0.25, 0.75])
    assert selected.table["weight"].max() == 1


def test_without_weights_every_selected_step_is_equally_likely():
    mixed = tf_dt.mix([tf_dt.load_episodes(x) for x in (log(200), [log(1, seed=1)] * 2)])
    assert set(mixed.uniform_fraction(0.05).table["weight"]) == {1}


@pytest.mark.parametrize("settings", [{"weights": (1, 1)}, {"balance_tasks": True}])
def test_a_run_samples_its_sources_as_asked_after_selecting(tmp_path, settings):
    np.savez(tmp_path / "large.npz", **log(400))
    np.savez(tmp_path / "small.npz", **log(30, seed=1))
    sources = [str(tmp_path / f"{name}.npz") for name in ("large", "small")]
    data = DataSettings(sources=sources, uniform_fraction=0.1, validation_fraction=0.1, **settings)
    for part in data.load():
        assert part.task_names == ["large", "small"]
        assert shares(part, part.table["task"]) == pytest.approx([0.5, 0.5])


def test_copies_are_reported_and_never_on_both_sides():
    precise = log(20, observations=np.random.default_rng(5).normal(size=(120, 3)))
    rounded = precise | {"observations": precise["observations"].astype(np.float32)}
    as_other_task = [{key: x[:6] for key, x in precise.items()}, log(1, seed=7), log(1, seed=8)]
    episodes = tf_dt.mix([tf_dt.load_episodes(x) for x in (precise, rounded, as_other_task)])
    (finding,) = [x for x in tf_dt.audit(episodes).summary["suspicious"] if "duplicates" in x]
    assert finding.startswith("21 of 43 episodes")
    for seed in range(10):
        training, validation = (
            {e.observation.astype(np.float32).tobytes() for e in part}
            for part in episodes.split(0.2, seed)
        )
        assert len(validation) >= 4 and not training & validation


def test_an_episode_with_very_many_copies_stays_in_training():
    episodes = tf_dt.load_episodes([log(1)] * 50 + [log(1, seed=seed) for seed in (1, 2)])
    assert {len(episodes.split(0.1, seed)[1]) for seed in range(10)} == {2}
    with pytest.raises(InputError, match="two episodes that differ"):
        tf_dt.load_episodes([log(1)] * 5).split(0.2)
