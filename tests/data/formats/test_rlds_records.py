"""What a tf.data graph reads from `Shard.records` is what `Shard.read` yields."""

import gzip

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from tf_dt.data.formats import open_source
from tf_dt.data.formats.assembly import make_episode
from tf_dt.data.source import Episode, encode_png
from tf_dt.errors import InputError
from tf_dt.specs import observation_items


def assert_graph_agrees(source, **options):
    compared = 0
    for shard in open_source(source, **options):
        dataset = tf.data.TFRecordDataset(shard.records.path, shard.records.compression)
        parsed = list(dataset.map(shard.records.parse).as_numpy_iterator())
        for episode in (item for item in shard.read() if isinstance(item, Episode)):
            rows = parsed[episode.record]
            got = observation_items(rows.pop("observation")) | rows.pop("extras") | rows
            wanted = observation_items(episode.observation) | episode.extras
            wanted |= {"action": episode.action, "reward": episode.reward}
            assert set(got) == set(wanted)
            for key, part in wanted.items():
                column = np.array(part.encoded, object) if hasattr(part, "encoded") else part
                if column.dtype.kind == "U":
                    column = np.char.encode(column).astype(object)
                np.testing.assert_array_equal(got[key][: len(part)], column, strict=True)
            compared += 1
    assert compared


@pytest.mark.parametrize("name", ["rl_unplugged/Asterix", "rlds_bridge"])
def test_real_files(name, shared):
    assert_graph_agrees(shared / "data" / name)


def test_shapes_keys_extras_and_slices(save_tfds, tmp_path):
    random = np.random.default_rng(0)
    forms = {
        "observation/grey": ((32, 32), np.uint8),
        "observation/planes": ((3, 5, 6), np.uint8),
        "observation/count": ((), np.int64),
        "observation/other": ((2,), np.float32),
        "action/grip": ((), np.int32),
        "action/arm": ((2, 2), np.float32),
        "reward": ((1,), np.float64),
        "goal": ((2,), np.int64),
    }
    step = {key: tfds.features.Tensor(shape=shape, dtype=x) for key, (shape, x) in forms.items()}
    step["goal"] = tfds.features.Sequence(np.int64, length=2)
    episodes = [
        {key: random.integers(0, 99, (rows, *shape)).astype(x) for key, (shape, x) in forms.items()}
        for rows in (2, 3, 4)
    ]
    features = {"steps": tfds.features.Dataset(step)}
    folder = save_tfds(tmp_path / "a", "a", features, train=[{"steps": x} for x in episodes])
    options = {"observation_keys": ["grey", "planes", "count"], "fields": ["goal"]}
    assert_graph_agrees(folder, split="train[1:]", **options)

    (shard,) = open_source(folder, **options)
    first = next(item for item in shard.read() if isinstance(item, Episode))
    expected = make_episode(
        {key: episodes[0][f"observation/{key}"] for key in options["observation_keys"]},
        {key: episodes[0][f"action/{key}"] for key in ("grip", "arm")},
        *(episodes[0]["reward"], False, first.task),
    )
    np.testing.assert_equal(first.observation, expected.observation)
    np.testing.assert_equal(first.action, expected.action)


@pytest.fixture
def raw_shard(tmp_path):
    example = tf.train.Example()
    stored = example.features.feature
    stored["observations"].bytes_list.value.append(encode_png(np.zeros((84, 84, 1), np.uint8)))
    stored["actions"].int64_list.value.append(3)
    for key in ("clipped_rewards", "discounts", "episode_return"):
        stored[key].float_list.value.append(1)
    path = tmp_path / "Breakout_run_1-00000-of-00001"
    with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
        for _ in range(2):
            writer.write(example.SerializeToString())
    return path


def test_raw_atari_at_a_url(read, raw_shard):
    assert_graph_agrees(raw_shard.as_uri())
    result = read(raw_shard.as_uri())
    assert (result.episodes[1].action.tolist(), result.unused) == ([4], {"episode_return"})


def test_raw_atari_cut_at_any_byte_is_refused(read, raw_shard):
    whole = raw_shard.read_bytes()
    records = gzip.decompress(whole)
    inside = [gzip.compress(records[:-cut]) for cut in (1, 4, 5, len(records) // 2 - 3)]
    for content in [whole[:cut] for cut in range(len(whole))] + inside:
        raw_shard.write_bytes(content)
        with pytest.raises(InputError, match="truncated"):
            read(raw_shard)


def test_a_record_that_declares_a_huge_length_is_refused(read, raw_shard):
    raw_shard.write_bytes(gzip.compress((1 << 40).to_bytes(8, "little") + bytes(20)))
    with pytest.raises(InputError, match="declares 1,099,511,627,776 bytes"):
        read(raw_shard)
