import dataclasses
import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import tf_dt
from tests.batches import batches
from tests.builders import counting_episodes, random_episodes
from tf_dt import InputError, WindowSpec
from tf_dt.data.pool import Span, StepPool, step_bytes
from tf_dt.data.source import EncodedFrames, encode_png
from tf_dt.data.windows import raising_input_errors

K = 4
LENGTHS = [1, K - 1, K, K + 1, 30]


def assert_windows_are_true(window, originals, clip):
    for row in range(len(window["valid"])):
        valid = window["valid"][row]
        numbers, steps = window["observation"][row, valid].astype(int).T
        assert len(set(numbers)) == 1
        assert (np.diff(steps) == 1).all()
        episode = originals[numbers[0]]
        rewards = [min(1, max(-1, r)) if clip else r for r in episode.reward]
        expected = {
            "action": episode.action[steps],
            "reward": [rewards[t] for t in steps],
            "return_to_go": [sum(rewards[t:]) for t in steps],
            "timestep": steps,
            "discount": [not (episode.terminal and t == len(episode) - 1) for t in steps],
        }
        for key, values in expected.items():
            np.testing.assert_array_equal(window[key][row, valid], values, key)
            assert not window[key][row, ~valid].any()
        assert valid[0] or steps[0] == 0
        assert valid[-1] or steps[-1] == len(episode) - 1


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("history", [0, 2])
def test_windows_hold_one_episode_and_brute_force_returns(clip, history):
    originals = counting_episodes(LENGTHS)
    window = next(batches(tf_dt.load_episodes(originals), WindowSpec(K, history, clip), 300))
    assert window["valid"][:, history:].any(axis=1).all()
    assert_windows_are_true(window, originals, clip)


def test_every_step_is_equally_likely_at_every_position():
    window = next(batches(tf_dt.load_episodes(counting_episodes(LENGTHS)), WindowSpec(K), 120_000))
    for position in range(K):
        seen = window["observation"][window["valid"][:, position], position]
        counts = np.unique(seen, axis=0, return_counts=True)[1]
        assert len(counts) == sum(LENGTHS)
        np.testing.assert_allclose(counts, counts.mean(), rtol=0.1)


def test_the_dataset_is_seeded_and_resumes_in_place():
    episodes = tf_dt.load_episodes(random_episodes("atari"))

    def frames(**options):
        dataset = episodes.windows(WindowSpec(2), 3, tf_dt.CropRotate(), **options)
        return np.array([window["observation"] for window in dataset.take(4)])

    first = frames(seed=1)
    assert first.dtype == np.uint8
    np.testing.assert_array_equal(first, frames(seed=1))
    np.testing.assert_array_equal(first[2:], frames(seed=1, start=2)[:2])
    assert (first != frames(seed=2)).any()
    plain = next(batches(episodes, WindowSpec(2), 3, seed=1))["observation"]
    assert (first[0] != plain).any()


@pytest.mark.parametrize("memory_budget", [2**30, 60_000])
def test_a_mix_is_sampled_by_its_weights(memory_budget):
    small = tf_dt.load_episodes(counting_episodes([100] * 5, "small"))
    large = tf_dt.load_episodes(counting_episodes([100] * 50, "large", first=5))

    def share_of_small(episodes):
        windows = itertools.islice(batches(episodes, WindowSpec(K), 500, 0, 0, memory_budget), 60)
        return np.mean([(w["observation"][w["valid"]][:, 0] < 5).mean() for w in windows])

    assert share_of_small(tf_dt.mix([small, large])) == pytest.approx(1 / 11, abs=0.02)
    assert share_of_small(tf_dt.mix([small, large], [3, 1])) == pytest.approx(0.75, abs=0.03)
    assert share_of_small(tf_dt.mix([small, large]).balance_tasks()) == pytest.approx(0.5, abs=0.03)


@pytest.fixture(scope="module")
def large():
    """Twenty shards, each of one game, ten times the budget."""
    originals = counting_episodes(np.random.default_rng(0).integers(1, 600, 200))
    shards = [originals[i : i + 10] for i in range(0, 200, 10)]
    episodes = tf_dt.load_episodes(*shards)
    return originals, episodes, episodes.steps * step_bytes(episodes.spec) // 10


def test_streamed_windows_are_true_well_mixed_and_even(large):
    originals, episodes, budget = large
    stream = batches(episodes, WindowSpec(K, 1), 64, memory_budget=budget)
    first = next(stream)
    assert_windows_are_true(first, originals, clip=False)
    assert len({int(e) for e in first["observation"][first["valid"]][:, 0]}) >= 15

    by_shard, by_third = Counter(), Counter()
    for window in itertools.islice(stream, 6000):
        number, step = window["observation"][window["valid"][:, -1], -1].astype(int).T
        by_shard.update((number // 10).tolist())
        by_third.update((3 * step // episodes.table["steps"][number]).tolist())
    due = episodes.table["steps"].reshape(20, 10).sum(axis=1) / episodes.steps
    np.testing.assert_allclose([by_shard[i] / by_shard.total() for i in range(20)], due, rtol=0.3)
    np.testing.assert_allclose([n / by_third.total() for n in by_third.values()], 1 / 3, rtol=0.1)


def test_streaming_stays_within_its_budget():
    episodes = tf_dt.load_episodes(random_episodes("atari", [300] * 20))
    budget = 10_000_000
    tracemalloc.start()
    try:
        for _ in itertools.islice(batches(episodes, WindowSpec(K), 8, memory_budget=budget), 600):
            pass
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert budget / 2 < peak < budget * 1.1


@pytest.mark.parametrize("start", [1, 50, 777])
def test_a_resumed_stream_continues_where_it_was(large, start):
    _, episodes, budget = large
    mixed = tf_dt.mix(
        [episodes, tf_dt.load_episodes(counting_episodes([90] * 9, "b", 200))], [2, 1]
    )
    unbroken = batches(mixed, WindowSpec(K), 64, 0, 0, budget)
    resumed = batches(mixed, WindowSpec(K), 64, 0, start, budget)
    for old, new in zip(itertools.islice(unbroken, start, start + 150), resumed, strict=False):
        np.testing.assert_array_equal(new["observation"], old["observation"])


def test_each_worker_streams_its_own_shards(large):
    _, episodes, budget = large

    def seen(worker):
        windows = episodes.windows(WindowSpec(1), 256, memory_budget=budget, worker=(worker, 2))
        return {
            int(e) for window in windows.take(600) for e in window["observation"][:, 0, 0].numpy()
        }

    first, second = seen(0), seen(1)
    assert max(first) < min(second) and len(first | second) > 190


def test_streamed_futures_reach_across_spans(large):
    originals, episodes, budget = large
    spec = WindowSpec(1, history=2, future=3)
    for window in itertools.islice(batches(episodes, spec, 64, memory_budget=budget), 0, 200, 40):
        number, step = window["observation"][:, 2].astype(int).T
        rows = np.array([len(originals[e]) + originals[e].terminal for e in number])
        steps = step[:, None] + np.arange(-2, 4)
        inside = (steps >= 0) & (steps < rows[:, None])
        np.testing.assert_array_equal(window["valid"], inside)
        np.testing.assert_array_equal(window["timestep"], steps * inside)


def test_a_full_pool_forgets_its_oldest_episodes():
    random, spec = np.random.default_rng(0), WindowSpec(2, 1)
    originals = counting_episodes([*random.integers(1, 30, 60), 150])
    pool = StepPool(tf_dt.load_episodes(originals).spec, spec, 100)
    for number, episode in enumerate(originals[:-1]):
        pool.add(Span.whole(episode, spec))
        window = pool.sample(100, random)
        assert_windows_are_true(window, originals, clip=False)
        window = pool.sample(3000, random)
        held = np.unique(window["observation"][window["valid"]][:, 0]).astype(int)
        assert held.tolist() == list(range(held[0], number + 1))
        assert held[0] == 0 or sum(len(originals[e]) for e in held) > 100 - 2 * 30
    pool.add(Span.whole(originals[-1], spec))  # It is longer than the pool.
    window = pool.sample(3000, random)
    assert set(window["timestep"][window["valid"]]) == set(range(50, 150))


def test_a_budget_too_small_to_mix_is_refused(large):
    with pytest.raises(InputError, match=r"too small.*at least"):
        large[1].windows(WindowSpec(K), 4, memory_budget=1000)


@pytest.mark.parametrize("memory_budget", [2**30, 10_000_000])
def test_a_frame_that_does_not_decode_is_blamed_on_its_file(tmp_path, memory_budget):
    (episode,) = random_episodes("atari", [1500])
    frames = EncodedFrames([encode_png(episode.observation[0])] + [b"junk"] * 1499, (84, 84, 1))
    tf_dt.write_rlds([dataclasses.replace(episode, observation=frames)], tmp_path / "data")
    episodes = tf_dt.load_episodes(tmp_path / "data")
    with pytest.raises(InputError, match=r"tfrecord.*not a readable PNG"), raising_input_errors():
        next(iter(episodes.windows(WindowSpec(K), 2, memory_budget=memory_budget)))


def test_packed_frames_give_the_same_windows_in_far_less_memory(monkeypatch):
    originals = random_episodes("atari", lengths=(300, 5, 200))
    for episode in originals:
        episode.observation[:, 2:] = 0
    episodes, spec = tf_dt.load_episodes(originals), tf_dt.WindowSpec(4, history=1)
    plain = next(batches(episodes, spec, 64))
    monkeypatch.setattr("tf_dt.data.windows.MOST_UNPACKED", 1000)
    tracemalloc.start()
    packed = batches(episodes, spec, 64)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    np.testing.assert_equal(next(packed), plain)
    assert held < 505 * 84 * 84 / 5
