"""The index in the cache, beside the data, and from worker processes."""

import shutil

import numpy as np
import pytest

import tf_dt
from tests.data.logs import log
from tf_dt import InputError
from tf_dt.data.indexing import index_file, scanning, stored_index


@pytest.fixture
def scanned(monkeypatch, tmp_path):
    """The names of the shards that this process indexes."""
    names, index_shard = [], scanning.index_shard
    monkeypatch.setattr(scanning, "index_shard", lambda x: names.append(x.name) or index_shard(x))
    monkeypatch.setenv("TF_DT_CACHE", str(tmp_path / "cache"))
    return names


def everything(episodes):
    summary = tf_dt.audit(episodes).summary
    moments = [x.tolist() for x in episodes.mean_and_deviation("observation")]
    return episodes.spec, episodes.table.tobytes(), episodes.reward_range, summary, moments


def test_the_cache_serves_until_the_file_changes_or_it_is_damaged(tmp_path, scanned):
    path = tmp_path / "data.npz"
    np.savez(path, **log(cost=np.ones(24), note=np.ones(2)))
    first, second = (everything(tf_dt.load_episodes(path, fields=["cost"])) for _ in range(2))
    assert first == second and len(scanned) == 1
    (cached,) = (tmp_path / "cache").glob("*.index")
    cached.write_bytes(cached.read_bytes()[:-40])
    assert everything(tf_dt.load_episodes(path, fields=["cost"])) == first
    assert tf_dt.load_episodes(path).spec.extras == {}
    np.savez(path, **log(rewards=np.full(24, 2.0)))
    assert tf_dt.load_episodes(path).returns().tolist() == [12] * 4


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    for name, seed in [("a", 0), ("b", 1)]:
        tf_dt.write_rlds(tf_dt.load_episodes(log(seed=seed)), folder / name)
    return folder


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_written_data_is_never_scanned_wherever_it_is_copied(written, tmp_path, scanned, scheme):
    copy = shutil.copytree(written, tmp_path / "copy")
    stored = everything(tf_dt.load_episodes(f"{scheme}{copy}"))
    assert scanned == []
    (copy / "b" / stored_index.FILE_NAME).unlink()
    for _ in range(2):
        assert everything(tf_dt.load_episodes(f"{scheme}{copy}/*")) == stored
        assert len(scanned) == 1


def test_a_stored_index_of_other_shards_or_another_version_is_not_used(
    written, tmp_path, scanned, monkeypatch
):
    copy = shutil.copytree(written / "a", tmp_path / "copy")
    (shard,) = (written / "b").glob("*.tfrecord*")
    assert shard.stat().st_size == (copy / shard.name).stat().st_size
    shutil.copy(shard, copy)
    assert tf_dt.load_episodes(copy).fingerprint == tf_dt.load_episodes(written / "b").fingerprint
    assert len(tf_dt.load_episodes(written / "a", split="train[:2]")) == 2
    scanned.clear()
    monkeypatch.setattr(index_file, "VERSION", index_file.VERSION + 1)
    assert len(tf_dt.load_episodes(written / "a")) == 4 and len(scanned) == 1


def test_converted_frames_are_duplicates_of_their_source(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(24, 8, 8, 3), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", **log(observations=frames))
    tf_dt.write_rlds(tf_dt.load_episodes(tmp_path), tmp_path / "rlds")
    (finding,) = tf_dt.audit(tf_dt.load_episodes(tmp_path)).summary["suspicious"]
    assert finding.startswith("4 of 8 episodes are duplicates")


@pytest.mark.slow
def test_workers_give_the_same_index_and_the_same_errors(tmp_path, scanned, monkeypatch):
    for seed in range(5):
        np.savez(tmp_path / f"{seed}.npz", **log(seed=seed))
    source = str(tmp_path / "*.npz")
    alone = everything(tf_dt.load_episodes(source))
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.undo()
    monkeypatch.setattr(scanning, "SECONDS_ALONE", 0)
    monkeypatch.setattr(scanning.joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(scanning, "index_shard", None)  # Only workers have it.
    assert everything(tf_dt.load_episodes(source)) == alone
    np.savez(tmp_path / "3.npz", **log(actions=None))
    with pytest.raises(InputError, match=r"3\.npz: 'actions' is missing"):
        tf_dt.load_episodes(source)
