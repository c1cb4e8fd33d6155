"""An HDF5 file reads nothing outside its folder."""

import h5py
import numpy as np
import pytest

import tf_dt
from tests.data.logs import log
from tf_dt.errors import InputError


def external_link(file, name):
    file["observations"] = h5py.ExternalLink(name, "observations")


def virtual(file, name):
    layout = h5py.VirtualLayout((24, 3), np.float32)
    layout[:] = h5py.VirtualSource(name, "observations", (24, 3))
    file.create_virtual_dataset("observations", layout)


@pytest.fixture
def linking(save_hdf5):
    def linking(link, name, path="data/main.h5"):
        path = save_hdf5(path, log(observations=None))
        with h5py.File(path, "a") as file:
            link(file, name)
        return path

    return linking


@pytest.mark.parametrize("link", [external_link, virtual])
def test_a_linked_file_is_read_and_its_changes_are_noticed(linking, save_hdf5, link):
    path = linking(link, "part.h5")
    for scale in (1, 100):
        observations = log()["observations"] * scale
        save_hdf5("data/part.h5", {"observations": observations})
        _, deviation = tf_dt.load_episodes(path).mean_and_deviation("observation")
        np.testing.assert_allclose(deviation, observations.std(axis=0), 1e-5)


@pytest.mark.parametrize("link", [external_link, virtual])
def test_links_that_leave_the_folder_are_refused(linking, save_hdf5, tmp_path, monkeypatch, link):
    private = save_hdf5("private.h5", log())
    linking(link, "../private.h5", "data/middle.h5")
    (tmp_path / "data/alias.h5").symlink_to(private)
    for name in ("../private.h5", str(private), "middle.h5", "alias.h5"):
        with pytest.raises(InputError, match="outside its folder"):
            tf_dt.load_episodes(linking(link, name))
    monkeypatch.chdir(tmp_path)  # HDF5 itself would look here next.
    with pytest.raises(InputError, match=r"private\.h5, which does not exist"):
        tf_dt.load_episodes(linking(link, "private.h5"))


def test_external_storage_is_refused(linking, tmp_path):
    (tmp_path / "notes.txt").write_bytes(bytes(72))

    def stored_outside(file, name):
        file.create_dataset("observations", (24, 3), "u1", external=[(name, 0, 72)])

    with pytest.raises(InputError, match="'observations', whose external storage"):
        tf_dt.load_episodes(linking(stored_outside, str(tmp_path / "notes.txt")))
