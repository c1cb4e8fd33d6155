import dataclasses
import itertools

import numpy as np
import pytest
import tensorflow as tf
from optree import tree_map

import tf_dt
from tests.batches import batches
from tests.builders import counting_episodes, random_episodes
from tests.data.brute_force import assert_windows_are_true, operations_of
from tf_dt import InputError, WindowSpec
from tf_dt.data.pipeline import in_memory
from tf_dt.data.source import EncodedFrames, encode_png
from tf_dt.specs import ComputedField, Task, blank_fields, window_fields

K = 4
LENGTHS = [1, K - 1, K, K + 1, 30]


@pytest.fixture(scope="module")
def frames():
    return tf_dt.load_episodes(random_episodes("atari"))


@pytest.mark.parametrize(
    "spec",
    [
        WindowSpec(K),
        WindowSpec(K, history=2, clip_rewards=True),
        WindowSpec(K, return_discount=0.9),
        WindowSpec(1, history=2, future=3),
    ],
)
def test_windows_hold_one_episode_and_brute_force_returns(spec, monkeypatch):
    monkeypatch.setattr(in_memory, "BLOCK_BYTES", 300)  # Several episodes, or a part of one
    originals = counting_episodes(LENGTHS * 2)
    for at, episode in list(enumerate(originals))[5:]:
        observation = np.append(episode.observation, [[at, len(episode)]], 0).astype(np.float32)
        originals[at] = dataclasses.replace(episode, observation=observation)
    window = next(batches(tf_dt.load_episodes(originals), spec, 500))
    assert_windows_are_true(window, originals, spec)


def test_every_step_is_equally_likely_at_every_position():
    window = next(batches(tf_dt.load_episodes(counting_episodes(LENGTHS)), WindowSpec(K), 120_000))
    for position in range(K):
        seen = window["observation"][window["valid"][:, position], position]
        counts = np.unique(seen, axis=0, return_counts=True)[1]
        assert len(counts) == sum(LENGTHS)
        np.testing.assert_allclose(counts, counts.mean(), rtol=0.1)


def test_the_dataset_is_seeded_and_resumes_in_place(frames):
    def drawn(augment=True, **options):
        dataset = batches(
            frames, WindowSpec(2), 8, augment=tf_dt.CropRotate() if augment else None, **options
        )
        return np.array([window["observation"] for window in itertools.islice(dataset, 24)])

    first = drawn(seed=1)
    assert first.dtype == np.uint8
    assert len({batch.tobytes() for batch in first}) == 24
    np.testing.assert_array_equal(first[13:], drawn(seed=1, start=13)[:11])
    assert (first != drawn(seed=2)).any() and (first != drawn(augment=False, seed=1)).any()
    parts = [drawn(seed=1, worker=(worker, 2)) for worker in range(2)]
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), first)


def test_each_pass_draws_new_batches_and_the_seed_repeats_them():
    episodes = tf_dt.load_episodes(counting_episodes([500]))

    def passes():
        dataset = episodes.windows(WindowSpec(2), 8).take(5)
        return [window["timestep"].numpy().tobytes() for _ in range(3) for window in dataset]

    first = passes()
    assert len(set(first)) == 15 and first == passes()


def test_the_graph_has_no_python_function(frames):
    operations = operations_of(frames.windows(WindowSpec(2), 3, tf_dt.CropRotate()))
    assert "StatelessRandomUniformV2" in operations
    assert not [name for name in operations if "PyFunc" in name or "Generator" in name]


def test_the_model_numbers_the_tasks_and_gives_the_offsets():
    originals = counting_episodes([5], "a") + counting_episodes([5], "b", 1)
    large = [
        dataclasses.replace(e, observation=e.observation + np.float64(1e12)) for e in originals
    ]
    episodes = tf_dt.load_episodes(large)
    models = dataclasses.replace(
        episodes.spec, tasks=(Task("b"), Task("c")), offsets={"observation": (1e12, 1e12)}
    )
    window = next(batches(episodes, WindowSpec(1, data=models), 100))
    assert window["observation"].dtype == np.float32
    np.testing.assert_array_equal(window["observation"][..., 1], window["timestep"])
    np.testing.assert_array_equal(window["task"], np.where(window["observation"][..., 0], 0, 2))


def test_a_data_set_and_a_model_add_fields():
    originals = [
        dataclasses.replace(episode, extras={"cost": 2 * episode.observation})
        for episode in counting_episodes(LENGTHS)
    ]
    left = ComputedField("left", lambda e: tf.reverse(e["timestep"], [0]), dtype="int32")
    spent = ComputedField("spent", lambda e: tf.cumsum(e["cost"]), shape=(2,))
    episodes, spec = tf_dt.load_episodes(originals), WindowSpec(K, fields=(left, spent))
    window = next(batches(episodes, spec, 200))
    kinds = [window, blank_fields(window_fields(episodes.spec, spec), 200, K)]
    assert tree_map(lambda x: (x.shape, x.dtype), kinds[0]) == tree_map(
        lambda x: (x.shape, x.dtype), kinds[1]
    )
    number, step = np.moveaxis(window["observation"].astype(int), -1, 0)
    np.testing.assert_array_equal(window["cost"], 2 * window["observation"])
    np.testing.assert_array_equal(
        window["left"], (np.take(LENGTHS, number) - 1 - step) * window["valid"]
    )
    np.testing.assert_array_equal(window["spent"][..., 1], step * (step + 1))
    with pytest.raises(InputError, match=r"'spent' is declared with rows of \(\)"):
        episodes.windows(WindowSpec(K, fields=(dataclasses.replace(spent, shape=()),)), 2)


def test_compressed_frames_give_the_same_windows_from_a_far_smaller_graph(monkeypatch):
    originals = random_episodes("dict", lengths=(300, 5, 200))
    for episode in originals:
        episode.observation["camera"][:, 2:] = 0
    episodes, spec = tf_dt.load_episodes(originals), WindowSpec(1, history=1, future=2)
    plain = next(batches(episodes, spec, 64))
    monkeypatch.setattr(in_memory, "MOST_UNCOMPRESSED", 1000)
    np.testing.assert_equal(next(batches(episodes, spec, 64)), plain)
    graph = tf.raw_ops.DatasetToGraphV2(
        input_dataset=tf.data.experimental.to_variant(episodes.windows(spec, 64))
    )
    assert len(graph.numpy()) < 505 * 40 * 48 / 4


def test_a_frame_that_does_not_decode_is_blamed_on_its_file(tmp_path):
    (episode,) = random_episodes("atari", [300])
    frames = EncodedFrames([encode_png(0 * episode.observation[0])] * 300, (84, 84, 1))
    frames.encoded[100] = b"junk"  # Indexing decodes only a few.
    tf_dt.write_rlds([dataclasses.replace(episode, observation=frames)], tmp_path / "data")
    with pytest.raises(InputError, match=r"tfrecord.*not a readable PNG"):
        tf_dt.load_episodes(tmp_path / "data").windows(WindowSpec(K), 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "at least 1"),
        ({"seed": -1}, "must not be negative"),
        ({"start": -1}, "must not be negative"),
        ({"worker": (2, 2)}, "an index and a count"),
        ({"worker": (0, 3)}, "does not divide among 3"),
        ({"memory_budget": 1000}, r"too small.*at least"),
    ],
)
def test_bad_arguments_are_refused(frames, arguments, message):
    with pytest.raises(InputError, match=message):
        frames.windows(WindowSpec(K), **{"batch_size": 4} | arguments)
