import dataclasses

import numpy as np
import pytest

import tf_dt
from tests.builders import counting_episodes, random_episodes
from tests.data.brute_force import assert_windows_are_true
from tf_dt.data.pipeline import in_memory
from tf_dt.data.pipeline.batching import Draws
from tf_dt.data.pipeline.rows import RowFormat
from tf_dt.training.online.ring import Ring


def ring_and_windows(episodes, spec, capacity, size):
    ring = Ring(RowFormat(tf_dt.load_episodes(episodes).spec, spec), capacity)
    return ring, ring.windows(Draws((0,), size, range(size), 1), None, 0).as_numpy_iterator()


def test_a_full_ring_forgets_its_oldest_steps():
    spec = tf_dt.WindowSpec(1, history=1, future=2)
    originals = counting_episodes([*np.random.default_rng(0).integers(1, 30, 20), 150])
    originals = [dataclasses.replace(episode, terminal=False) for episode in originals]
    ring, windows = ring_and_windows(originals, spec, 100, 3000)
    for stop in range(3, 22, 3):
        ring.add(originals[stop - 3 : stop])
        window = next(windows)
        assert_windows_are_true({key: x[:100] for key, x in window.items()}, originals, spec)
        held = np.unique(window["observation"][window["valid"]], axis=0)
        newest = np.concatenate([episode.observation for episode in originals[:stop]])[-100:]
        assert len(held) >= len(newest) - 1  # A last step may have lost its history.
        np.testing.assert_array_equal(held, newest[-len(held) :])


@pytest.mark.parametrize("most_uncompressed", [0, 2**30])
def test_frames_come_back_whether_compressed_or_not(monkeypatch, most_uncompressed):
    monkeypatch.setattr(in_memory, "MOST_UNCOMPRESSED", most_uncompressed)
    originals = random_episodes("atari", [9, 12])
    ring, windows = ring_and_windows(originals, tf_dt.WindowSpec(1), 12, 20)
    for episode in originals:
        ring.add([episode])
    window = next(windows)
    np.testing.assert_array_equal(
        window["observation"], originals[1].observation[window["timestep"]]
    )
