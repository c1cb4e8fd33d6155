import dataclasses
import itertools

import cv2
import numpy as np
import pytest
import tensorflow as tf

import tf_dt
from tests.batches import batches
from tests.builders import counting_episodes, random_episodes
from tests.data.brute_force import assert_windows_are_true, operations_of
from tf_dt import InputError, WindowSpec
from tf_dt.data.formats import rlds_writer
from tf_dt.data.pipeline.lanes import SPANS_AHEAD, Lanes
from tf_dt.data.pipeline.rows import RowFormat
from tf_dt.data.pipeline.windows import decoded_bytes, raising_input_errors
from tf_dt.data.source import EncodedFrames, encode_png
from tf_dt.specs import SMALLEST_FRAME_SIDE, ComputedField

K = 4


def written(episodes, folder, shard_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rlds_writer, "SHARD_BYTES", shard_bytes)
        tf_dt.write_rlds(episodes, folder / "data")
    return tf_dt.load_episodes(folder / "data")


def streamed(episodes, spec, size, share=0.25, **options):
    budget = int(share * decoded_bytes(episodes, spec))
    return batches(episodes, spec, size, memory_budget=budget, **options)


def origins(stream, count):
    """The episode and step at the last position of `count` batches."""
    seen = [w["observation"][w["valid"][:, -1], -1] for w in itertools.islice(stream, count)]
    return np.concatenate(seen).astype(int).T


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    originals = counting_episodes(np.random.default_rng(0).integers(1, 600, 200))
    for at, episode in list(enumerate(originals))[::3]:
        observation = np.append(episode.observation, [[at, len(episode)]], 0).astype(np.float32)
        originals[at] = dataclasses.replace(episode, observation=observation)
    return originals, written(originals, tmp_path_factory.mktemp("large"), 50_000)


@pytest.mark.parametrize(
    "spec", [WindowSpec(K, 1, clip_rewards=True, return_discount=0.9), WindowSpec(1, 2, future=3)]
)
def test_streamed_windows_are_true_and_well_mixed(large, spec):
    originals, episodes = large
    window = next(streamed(episodes, spec, 1000))
    assert_windows_are_true(window, originals, spec)
    assert len(set(window["observation"][:64, spec.history, 0])) >= 25


@pytest.mark.slow
def test_every_selected_step_is_equally_likely(large):
    keep = np.arange(200) % 5 > 0
    number, step = origins(streamed(large[1].where(keep), WindowSpec(K), 5000), 150)
    lengths = large[1].table["steps"]
    counts = np.bincount(number, minlength=200)
    assert not counts[~keep].any()
    for groups in (np.arange(200) // 20, lengths // 150):
        due = np.bincount(groups, lengths * keep) / (lengths * keep).sum()
        np.testing.assert_allclose(np.bincount(groups, counts) / len(number), due, rtol=0.12)
    thirds = np.bincount(3 * step // lengths[number]) / len(number)
    np.testing.assert_allclose(thirds, 1 / 3, rtol=0.05)


@pytest.mark.parametrize("share", [1, 0.25])
def test_every_batch_of_a_mix_follows_its_weights(large, share):
    small = tf_dt.load_episodes(counting_episodes([100] * 5, "small", first=200))
    stream = streamed(tf_dt.mix([small, large[1]], [3, 1]), WindowSpec(K), 5000, share)
    for window in itertools.islice(stream, 10):
        number = window["observation"][window["valid"]][:, 0]
        assert (number >= 200).mean() == pytest.approx(0.75, abs=0.03)
        assert set(number) >= set(range(200, 205))
        np.testing.assert_array_equal(window["task"][window["valid"]], number < 200)


@pytest.mark.slow
def test_a_resumed_stream_continues_where_it_was(large):
    def drawn(start, count):
        stream = streamed(large[1], WindowSpec(K), 1000, 0.1, start=start)
        return [window["observation"] for window in itertools.islice(stream, count)]

    unbroken = drawn(0, 220)
    for start in (11, 151):
        np.testing.assert_array_equal(drawn(start, 60), unbroken[start : start + 60])
    assert len(drawn(10**12, 1)) == 1  # It reads nothing that came before.


@pytest.mark.slow
def test_passes_and_workers_draw_their_own_rows(large):
    windows = [
        large[1].windows(WindowSpec(K), 16, memory_budget=300_000, worker=(worker, 2))
        for worker in range(2)
    ]
    drawn = [next(iter(each))["observation"].numpy() for each in [*windows, windows[0]]]
    assert drawn[0].shape == (8, K, 2) and len({x.tobytes() for x in drawn}) == 3


def test_delayed_rewards_and_added_fields_hold_in_the_graph(large):
    originals, episodes = large
    total = ComputedField("total", lambda e: 0 * e["reward"] + tf.reduce_sum(e["reward"]))
    spec = WindowSpec(K, fields=(total,))
    window = next(streamed(episodes.delay_rewards(), spec, 500))
    delayed = [
        dataclasses.replace(e, reward=np.append(0 * e.reward[1:], e.reward.sum()))
        for e in originals
    ]
    assert_windows_are_true(window, delayed, spec)
    np.testing.assert_array_equal(window["total"], window["return_to_go"])


@pytest.mark.parametrize("budget", [None, 2**30])
def test_episodes_that_fit_come_whole_and_steps_stay_equally_likely(budget, tmp_path):
    lengths = np.random.default_rng(0).permutation([2, 4, 9] * 100)
    episodes = written(counting_episodes(lengths), tmp_path, 20_000)
    number = ComputedField("number", lambda e: e["episode"], dtype="int32")
    spec = WindowSpec(K, future=1, fields=(number,), whole_episodes=True)
    drawn = itertools.islice(batches(episodes, spec, 500, memory_budget=budget or 50_000), 20)
    window = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *drawn)
    episode, valid = window["observation"][..., 0].max(1).astype(int), window["valid"]
    length = np.take(lengths, episode)

    # Even episodes terminate, and so have a closing row.
    rows = np.arange(K + 1) < (length + (episode % 2 == 0))[:, None]
    np.testing.assert_array_equal(valid[length <= K], rows[length <= K])
    steps = (valid & (window["timestep"] < length[:, None]))[:, :K].sum(1)
    shares = np.bincount(length, steps)[[2, 4, 9]] / steps.sum()
    np.testing.assert_allclose(shares, np.array([2, 4, 9]) / 15, atol=0.03)
    pairs = set(zip(episode, window["number"].max(1), strict=True))
    assert len(pairs) == len(set(episode)) == len({number for _, number in pairs})


def test_an_added_field_that_fails_is_named(large):
    ratio = ComputedField("ratio", lambda e: tf.debugging.check_numerics(e["reward"] / 0, "ratio"))
    with pytest.raises(InputError, match="fields failed: ratio"), raising_input_errors():
        next(streamed(large[1], WindowSpec(K, fields=(ratio,)), 500))


@pytest.mark.slow
def test_other_formats_are_converted_once_with_all_that_they_hold(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_DT_CACHE", str(tmp_path))
    originals = counting_episodes([300] * 20)

    def window_of(shift):
        shifted = [
            dataclasses.replace(
                e, observation=e.observation + np.float64(1e12), extras={"cost": e.reward + shift}
            )
            for e in originals
        ]
        episodes = tf_dt.load_episodes(shifted)
        models = dataclasses.replace(episodes.spec, offsets={"observation": (1e12, 1e12)})
        return next(streamed(episodes, WindowSpec(1, data=models), 200))

    window = window_of(1)
    assert_windows_are_true(window, originals, WindowSpec(1))
    np.testing.assert_array_equal(window["cost"], window["reward"] + 1)
    np.testing.assert_array_equal(window_of(2)["cost"], window["reward"] + 2)
    monkeypatch.setattr(rlds_writer, "write_rlds", None)
    np.testing.assert_equal(window_of(1), window)
    assert len(list((tmp_path / "converted").iterdir())) == 2


@pytest.mark.slow
def test_frames_stream_as_they_load_in_a_graph_without_python(tmp_path):
    random, originals = np.random.default_rng(0), counting_episodes([50, 333, 7, 210] * 3)
    for at, episode in enumerate(originals):
        colour = random.integers(256, size=(len(episode), 10, 12, 3), dtype=np.uint8)
        jpeg = EncodedFrames([cv2.imencode(".jpg", x)[1].tobytes() for x in colour], (10, 12, 3))
        parts = {"png": colour, "jpeg": jpeg, "raw": colour[..., :2], "where": episode.observation}
        originals[at] = dataclasses.replace(episode, observation=parts)
    episodes, spec = written(originals, tmp_path, 100_000), WindowSpec(K)
    window = next(streamed(episodes, spec, 200, 0.9))
    seen, valid = window["observation"], window["valid"]
    for key in ("png", "jpeg", "raw"):
        frames = [np.asarray(episode.observation[key]) for episode in originals]
        expected = [frames[e][t] for e, t in seen["where"][valid].astype(int)]
        np.testing.assert_array_equal(seen[key][valid], expected)
        assert not seen[key][~valid].any()

    chosen = tf_dt.load_episodes(tmp_path / "data", observation_keys=["png"])
    budget = decoded_bytes(chosen, spec) - 1
    augmented = chosen.windows(spec, 4, tf_dt.CropRotate(), memory_budget=budget)
    assert list(next(iter(augmented))["observation"]) == ["png"]
    operations = operations_of(augmented)
    assert {"DecodeJpeg", "ParseExampleV2"} <= operations
    assert not [name for name in operations if "PyFunc" in name or "Generator" in name]


def test_files_of_png_and_of_raw_frames_stream_together(tmp_path):
    originals = random_episodes("atari", [600])
    encoded = written(originals, tmp_path, 2**30)
    (shard,) = encoded.shards

    def raw(record):
        parsed = shard.records.parse(record)
        return parsed | {
            "observation": tf.fill((tf.size(parsed["reward"]), 84, 84, 1), np.uint8(7))
        }

    records = dataclasses.replace(shard.records, parse=raw, layout="raw")
    other = dataclasses.replace(encoded, shards=(dataclasses.replace(shard, records=records),))
    window = next(streamed(tf_dt.mix([encoded, other], [1, 1.1]), WindowSpec(1), 100, 0.99))
    from_raw = (window["observation"] == 7).all(axis=(1, 2, 3, 4))
    assert 30 < from_raw.sum() < 70
    expected = originals[0].observation[window["timestep"]]
    np.testing.assert_array_equal(window["observation"][~from_raw], expected[~from_raw])


def test_real_shards_stream_beside_our_own(shared, tmp_path):
    raw = tf_dt.load_episodes(shared / "data/rl_unplugged/Asterix/run_1-00000-of-00001")
    episodes = tf_dt.mix([raw, written(random_episodes("atari", [200]), tmp_path, 2**30)])
    steps = {
        (task, t, e.action[t], e.reward[t], frame.tobytes())
        for e in episodes
        for task in [episodes.task_names.index(e.task.name)]
        for t, frame in enumerate(np.asarray(e.observation[: len(e)]))
    }
    window = next(streamed(episodes, WindowSpec(1), 200, 0.9))
    columns = [window[key][:, 0] for key in ("task", "timestep", "action", "reward")]
    assert set(zip(*columns, map(np.ndarray.tobytes, window["observation"]), strict=True)) <= steps
    assert set(columns[0]) == {0, 1}


@pytest.mark.parametrize("damage", ["frame", "bit", "cut", "gone", "replaced"])
def test_damage_met_while_streaming_is_blamed_on_its_file(tmp_path, damage):
    shape = SMALLEST_FRAME_SIDE, SMALLEST_FRAME_SIDE, 1  # Indexing would decode smaller ones.
    blank = encode_png(np.zeros(shape, np.uint8))
    originals = [
        dataclasses.replace(episode, observation=EncodedFrames([blank] * 300, shape))
        for episode in counting_episodes([300] * 6)
    ]
    if damage == "frame":
        originals[3].observation.encoded[100] = b"junk"
    episodes = written(originals, tmp_path, 40_000)
    first, path, _ = sorted((tmp_path / "data").glob("*.tfrecord*"))
    data = path.read_bytes()
    if damage == "gone":
        path.unlink()
    elif damage != "frame":
        flipped = data[:-99] + bytes([data[-99] ^ 1]) + data[-98:]
        path.write_bytes({"bit": flipped, "cut": data[:-9], "replaced": first.read_bytes()}[damage])
    with pytest.raises(InputError, match=f"cannot be read.*{path.name}$"), raising_input_errors():
        list(itertools.islice(streamed(episodes, WindowSpec(K), 500, 0.9), 200))


@pytest.mark.parametrize("budget", [10**7, 10**8, 2**32])
@pytest.mark.parametrize(("tasks", "length"), [(1, 2 * 10**6), (41, 3000), (1000, 3)])
def test_the_pools_and_what_is_read_ahead_fit_the_budget(tasks, length, budget):
    episodes = tf_dt.load_episodes(random_episodes("atari"))
    table = np.repeat(episodes.table[:1], 5000)
    table["steps"], table["shard"], table["task"] = length, np.arange(5000) // 5, 0
    table["task"] = table["shard"] % tasks
    form = RowFormat(episodes.spec, WindowSpec(K))
    lanes = Lanes.plan(table, form, budget)
    held = len(lanes) * (3 * lanes.spans + SPANS_AHEAD) * lanes.span_rows * form.step_bytes
    assert budget / 2 < held <= budget
    assert lanes.stretches[:, 1].sum() == pytest.approx(lanes.mass[-1])


def test_one_long_episode_is_read_once_for_all_of_its_spans():
    episodes = tf_dt.load_episodes(counting_episodes([5]))
    table = episodes.table.copy()
    table["steps"] = 2 * 10**6
    lanes = Lanes.plan(table, RowFormat(episodes.spec, WindowSpec(20)), 2 * 10**7)
    assert len(lanes) == 1
    assert lanes.pools * lanes.spans * lanes.span_size == pytest.approx(2 * 10**6, rel=0.1)
