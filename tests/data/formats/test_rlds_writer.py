import dataclasses
import itertools
import json

import cv2
import numpy as np
import pytest
import tensorflow_datasets as tfds

from tf_dt.data.formats import open_source, rlds_writer, tfrecords
from tf_dt.data.formats.rlds_writer import write_rlds
from tf_dt.data.loading import load_episodes
from tf_dt.data.source import EncodedFrames, Episode
from tf_dt.envs.atari import games
from tf_dt.errors import InputError
from tf_dt.specs import ActionSpec, Task

UNBOUNDED = ActionSpec(1, discrete=False, low=(-np.inf,), high=(0.1,))
TASKS = [
    games.game_task("Pong"),
    Task("Łódź", "Hopper-v5", UNBOUNDED, clipped_rewards=True, delayed_rewards=True, jpeg=True),
]


@pytest.fixture
def episodes():
    """Every mix of task, ending and final observation, with every kind of observation."""
    random = np.random.default_rng(0)

    def episode(steps, task, terminal, extra):
        rows = steps + extra
        observation = {"arm/state": random.normal(size=(rows, 2, 3)).astype(np.float32)} | {
            f"camera_{channels}": random.integers(0, 256, (rows, 6, 8, channels), np.uint8)
            for channels in (1, 2, 3, 4)
        }
        reward = random.normal(size=steps).astype(np.float32)
        return Episode(observation, random.integers(0, 18, steps), reward, terminal, task)

    mixes = itertools.product(TASKS, [True, False], [0, 1])
    return [episode(steps, *mix) for steps, mix in enumerate(mixes, start=1)]


def test_round_trip_over_several_shards(read, assert_same, episodes, tmp_path, monkeypatch):
    monkeypatch.setattr(rlds_writer, "SHARD_BYTES", 8000)
    write_rlds(iter(episodes), tmp_path / "new/out")
    result = read(tmp_path / "new/out")
    assert 1 < len(open_source(tmp_path / "new/out")) < len(episodes)
    assert_same(result.episodes, episodes)
    assert (result.dropped, result.remarks) == (len(episodes), {})
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["out"]


def test_tfds_and_rlds_read_what_we_write(read, assert_same, episodes, tmp_path):
    rlds = pytest.importorskip("rlds")
    write_rlds(episodes, tmp_path)
    dataset = tfds.builder_from_directory(tmp_path).as_dataset("train")
    assert_same(read(dataset).episodes, episodes)

    steps = list(dataset)[1][rlds.STEPS]
    assert rlds.transformations.episode_length(steps) == 3
    total = rlds.transformations.sum_dataset(steps, lambda step: step[rlds.REWARD])
    assert total.numpy() == pytest.approx(episodes[1].reward.sum())
    (window,) = rlds.transformations.batch(steps, size=3).as_numpy_iterator()
    assert window[rlds.IS_FIRST].tolist() == [True, False, False]
    assert window[rlds.IS_LAST].tolist() == window[rlds.IS_TERMINAL].tolist() == [0, 0, 1]
    assert window[rlds.DISCOUNT].tolist() == [1, 0, 0]


def version_of(folder):
    return json.loads((folder / "metadata.json").read_text())["tf_dt_format"]


def short(observation, task=TASKS[0], **extras):
    steps = len(observation)
    return Episode(observation, np.zeros(steps, int), np.ones(steps), False, task, extras)


def test_float64_is_kept_even_if_it_comes_late(read, tmp_path):
    narrow, wide = np.float32([[0.5, 1], [2, 3]]), 1e9 + np.array([[0.1, 0.2], [0.3, 0.4]])
    write_rlds(map(short, [narrow, narrow, wide, narrow]), tmp_path)
    expected = np.array([narrow, narrow, wide, narrow]).tolist()
    assert [x.observation.tolist() for x in read(tmp_path).episodes] == expected
    dataset = tfds.builder_from_directory(tmp_path).as_dataset("train", shuffle_files=False)
    assert sorted(x.observation.tolist() for x in read(dataset).episodes) == sorted(expected)
    assert version_of(tmp_path) == 2


@pytest.mark.parametrize(("options", "version"), [(None, 1), ('{"is_slippery": false}', 2)])
def test_the_version_rises_only_for_what_older_readers_get_wrong(read, tmp_path, options, version):
    task = Task("Lake", environment_options=options, reference_scores=(0.0, 1.0))
    write_rlds([short(np.ones((2, 1), np.float32), task, cost=np.ones(2))], tmp_path)
    assert (version_of(tmp_path), read(tmp_path).episodes[0].task) == (version, task)


def test_extras_come_back_when_asked_for(read, tmp_path):
    extras = {"a/cost": np.float32([1.5, 2]), "mask": np.eye(2, dtype=bool), "n": np.int32([-1, 7])}
    write_rlds([short(np.ones((2, 1)), **extras)] * 2, tmp_path / "out")
    assert read(tmp_path / "out").unused == set(extras)
    found = read(tmp_path / "out", fields=list(extras)).episodes[1].extras
    for name, column in extras.items():
        np.testing.assert_array_equal(found[name], column, strict=True)
    with pytest.raises(InputError, match="'is_last'"):
        write_rlds([short(np.ones((2, 1)), is_last=np.ones(2))], tmp_path / "other")


def test_an_episode_beyond_a_records_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tfrecords, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(InputError, match="Cut it into shorter episodes"):
        write_rlds([short(np.ones((100, 3)))], tmp_path)


@pytest.mark.parametrize("room", [100, 20_000])
def test_a_full_disk_gives_a_message_and_leaves_nothing(episodes, tmp_path, full_disk, room):
    with full_disk(room), pytest.raises(InputError, match="Make room on the disk"):
        write_rlds(episodes, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_url_is_written_and_its_index_spares_the_scan(episodes, tmp_path, monkeypatch):
    url = (tmp_path / "lr[0.1]").as_uri().replace("%5B", "[").replace("%5D", "]")
    write_rlds(episodes[:4], url)
    monkeypatch.setattr(tfrecords, "read", lambda *_: pytest.fail("scanned the shards"))
    assert load_episodes(url).steps == 1 + 2 + 3 + 4


def test_encoded_frames_are_copied(read, tmp_path):
    jpeg = cv2.imencode(".jpg", np.full((84, 84), 7, np.uint8))[1].tobytes()
    frames = EncodedFrames([jpeg] * 2, (84, 84, 1))
    write_rlds([Episode(frames, np.zeros(2, np.int32), np.ones(2), True, TASKS[0])], tmp_path)
    assert read(tmp_path).episodes[0].observation == frames


def test_existing_data_is_refused_before_any_episode_is_made(tmp_path):
    (tmp_path / "precious").touch()
    for out in (tmp_path, tmp_path / "precious"):
        with pytest.raises(InputError, match="already exists"):
            write_rlds(map(pytest.fail, ["consumed"]), out)


def test_failed_writes_leave_nothing(episodes, tmp_path):
    def interrupted():
        yield from episodes
        raise KeyboardInterrupt

    other = dataclasses.replace(episodes[0], observation=np.ones((1, 5)))
    with pytest.raises(KeyboardInterrupt):
        write_rlds(interrupted(), tmp_path / "out")
    with pytest.raises(InputError, match="no episodes"):
        write_rlds([], tmp_path / "out")
    with pytest.raises(
        InputError, match=r"has observation float32\[5\], but the first has no observation"
    ):
        write_rlds([*episodes, other], tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_newer_format_is_refused(episodes, tmp_path):
    write_rlds(episodes, tmp_path)
    metadata = tmp_path / "metadata.json"
    metadata.write_text(metadata.read_text().replace("1", "4"))
    with pytest.raises(InputError, match=r"format version 4.*Upgrade"):
        open_source(tmp_path)
