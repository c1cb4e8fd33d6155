"""What is too large is refused before memory is spent on it, and what is below is quick."""

import dataclasses
import gzip
import io
import pickle
import time
import zipfile

import h5py
import numpy as np
import pytest

import tf_dt
from tests.data.logs import log
from tf_dt import InputError
from tf_dt.data import limits


def header_only(shape):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def test_hdf5_arrays_that_were_never_filled(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for key in log():
            file.create_dataset(key, (10**12,), "f4", chunks=(1000,))
    with pytest.raises(InputError, match=r"huge\.h5: declares 16,000,000,000,000 bytes"):
        tf_dt.load_episodes(tmp_path / "huge.h5")


@pytest.mark.parametrize("count", [10**6, 10**12])
def test_d3rlpy_episodes_that_are_only_declared(tmp_path, count):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file["num_episodes"] = count
    with pytest.raises(InputError, match=f"{count:,} episodes"):
        tf_dt.load_episodes(tmp_path / "huge.h5")


def test_an_npz_header_beyond_its_data(tmp_path):
    np.savez(tmp_path / "huge.npz", **log(observations=None))
    with zipfile.ZipFile(tmp_path / "huge.npz", "a") as archive:
        archive.writestr("observations.npy", header_only((10**11, 3)))
    with pytest.raises(InputError, match=r"observations\.npy declares 1,200,000,000,000 bytes"):
        tf_dt.load_episodes(tmp_path / "huge.npz")


def test_a_dqn_replay_header_beyond_its_data(tmp_path):
    (folder := tmp_path / "Pong").mkdir()
    stores = [f"$store$_{key}" for key in ("observation", "action", "reward", "terminal")]
    for name in [*stores, "add_count"]:
        (folder / f"{name}_ckpt.0.gz").write_bytes(gzip.compress(header_only((10**8, 84, 84))))
    with pytest.raises(InputError, match="declares"):
        tf_dt.load_episodes(folder)


def test_pickles_that_unfold_or_number_their_objects_wildly(tmp_path):
    nest = {"x": np.zeros(6)}
    for _ in range(60):
        nest = {"left": nest, "right": nest}
    (tmp_path / "nest.pkl").write_bytes(pickle.dumps([log(1, observations=nest)]))
    with pytest.raises(InputError, match="repeats its objects"):
        tf_dt.load_episodes(tmp_path / "nest.pkl")
    (tmp_path / "memo.pkl").write_bytes(b"\x80\x02]r" + (10**7).to_bytes(4, "little") + b".")
    with pytest.raises(InputError, match="corrupt"):
        tf_dt.load_episodes(tmp_path / "memo.pkl")


@pytest.mark.parametrize(
    ("name", "found"),
    [("EPISODES", 4), ("EPISODE_STEPS", 6), ("FILE_STEPS", 24), ("STEP_VALUES", 3)],
)
def test_a_limit_admits_its_own_value_and_no_more(monkeypatch, name, found):
    limit = getattr(limits, name)
    monkeypatch.setattr(limits, name, dataclasses.replace(limit, most=found))
    assert len(tf_dt.load_episodes(log())) == 4
    monkeypatch.setattr(limits, name, dataclasses.replace(limit, most=found - 1))
    with pytest.raises(InputError, match=f"has {found} {limit.unit}, and the limit is {found - 1}"):
        tf_dt.load_episodes(log())


@pytest.mark.slow
def test_a_million_short_episodes_are_indexed_and_audited_quickly(tmp_path):
    np.savez(tmp_path / "many.npz", **log(1_000_000, 3))
    start = time.process_time()
    episodes = tf_dt.load_episodes(tmp_path / "many.npz")
    summary = tf_dt.audit(episodes).summary
    assert (summary["episodes"], summary["suspicious"]) == (1_000_000, [])
    assert time.process_time() - start < 20
