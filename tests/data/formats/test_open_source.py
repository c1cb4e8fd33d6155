"""Finding data from a path, and what is said when there is none."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tf_dt.data.formats import open_source
from tf_dt.errors import InputError


@pytest.fixture
def files(arrays, save_hdf5, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(arrays))
    return [save_hdf5("a.hdf5", arrays), tmp_path / "a.npz", tmp_path / "a.pkl"]


def test_files_that_are_passed_over_are_named(files, tmp_path, caplog):
    (tmp_path / "more_logs.csv").write_text("reward")
    assert len(open_source(tmp_path)) == 3
    assert "no format that tf_dt reads: more_logs.csv" in caplog.text


def test_folders_and_globs_open_in_numeric_order(arrays, save_hdf5, tmp_path):
    paths = [str(save_hdf5(f"runs/part_{number}.hdf5", arrays)) for number in (2, 10)]
    save_hdf5("runs/.partial/part_3.hdf5", arrays)
    (tmp_path / "runs/LICENSE").write_text("MIT")
    for source in (tmp_path, tmp_path / "runs/*"):
        assert [shard.files for shard in open_source(source)] == [(path,) for path in paths]


def test_named_files_are_recognised_by_content(read, files):
    for path in files:
        assert len(read(path.rename(path.with_suffix(".data"))).episodes) == 4


def test_truncated_files_are_named_once(read, files):
    for path in files:
        path.write_bytes(path.read_bytes()[:700])
        with pytest.raises(InputError, match="truncated") as error:
            read(path)
        assert str(error.value).startswith(f"{path}: ")
        assert str(error.value).count(str(path)) == 1


@pytest.mark.parametrize("name", ["no/such/file.hdf5", "/no/*.npz", "my_data/run_1", "typo", ""])
def test_missing_path(name):
    with pytest.raises(InputError, match="does not exist"):
        open_source(name)


def test_what_is_not_data(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for source in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(InputError, match="no data that tf_dt recognises"):
            open_source(source)
    with pytest.raises(InputError, match="from a float"):
        open_source(1.5)


def test_options_that_do_not_apply_are_refused(read, files):
    with pytest.raises(InputError, match="only TFDS data sets have splits"):
        open_source(files[0], split="val")
    with pytest.raises(InputError, match="one array, with no keys"):
        read(files[0], observation_keys=["state"])


def test_arrays_are_read_without_tensorflow(files):
    script = (
        "import sys; from tf_dt.data.formats import open_source\n"
        "assert all(list(shard.read()) for shard in open_source(sys.argv[1]))\n"
        "assert not {'tensorflow', 'tensorflow_datasets', 'minari', 'rlds'} & set(sys.modules)"
    )
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", script, files[0].parent], check=True, cwd=root)


def test_what_a_run_wrote_is_data_only_when_named(arrays, tmp_path, monkeypatch):
    for name in ("a", "run/data/b", "run/experience/c", "run/checkpoints/1"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(tmp_path / name, **arrays)
    (tmp_path / "config.json").write_text('{"robot": "arm"}')
    (tmp_path / "run/config.json").write_text('{"data_fingerprint": ""}')
    (tmp_path / "run/data/loop").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)

    def found(source):
        return "".join(Path(shard.name).stem for shard in open_source(source))

    assert found(".") == found(tmp_path) == "ab"
    (tmp_path / "run/data/loop").unlink()
    assert found("*") == found("**/*.npz") == found("**") == "ab"
    assert found("run/experience") == found("*/experience/*") == "c"


def test_only_tfrecords_are_read_from_remote_paths(files, tmp_path):
    for source in (files[0], tmp_path, tmp_path / "*.npz"):
        with pytest.raises(InputError, match="only RLDS and RL Unplugged are read from remote"):
            open_source(f"file://{source}")
    with pytest.raises(InputError, match="does not exist"):
        open_source(f"file://{tmp_path}/missing")
