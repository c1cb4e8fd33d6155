import pickle
import sys
import types
from collections import OrderedDict

import numpy as np
import pytest

from tf_dt.errors import InputError
from tf_dt.runtime.pickles import load_arrays


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.pkl"


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_and_containers_come_back(path, protocol):
    grid = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    arrays = [grid, grid.T, grid.transpose(1, 0, 2), grid[:0], grid > 3, grid.astype(">i4")]
    plain = (np.float64(2.5), np.bool_(True), "text", b"\xff", None, {1}, OrderedDict(a=1))
    path.write_bytes(pickle.dumps({"arrays": arrays, "plain": plain}, protocol))

    loaded = load_arrays(path)

    assert loaded["plain"] == plain
    for array, expected in zip(loaded["arrays"], arrays, strict=True):
        assert type(array) is np.ndarray
        assert np.array_equal(array, expected)


def test_numpy_1_module_names(path):
    path.write_bytes(pickle.dumps(np.arange(3), 2).replace(b"numpy._core", b"numpy.core"))
    assert load_arrays(path).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("mapping", "reconstructor"),
    [
        ("FlatMapping", "jax._src.device_array.reconstruct_device_array"),
        ("FlatMap", "jax._src.array._reconstruct_array"),
    ],
)
def test_haiku_checkpoint_loads_without_haiku_or_jax(path, monkeypatch, mapping, reconstructor):
    def fake(patch, full_name):
        module, _, name = full_name.rpartition(".")
        for package in (module.partition(".")[0], module):
            patch.setitem(sys.modules, package, types.ModuleType(package))
        setattr(sys.modules[module], name, type(name, (), {"__module__": module}))
        return getattr(sys.modules[module], name)

    with monkeypatch.context() as patch:
        flat_map = fake(patch, f"haiku._src.data_structures.{mapping}")
        weight = Call(fake(patch, reconstructor), *np.eye(2).__reduce__(), {"weak_type": False})
        params = Call(flat_map, {"linear": Call(flat_map, {"w": weight})})
        path.write_bytes(pickle.dumps((params, Call(flat_map, {}))))

    params, state = load_arrays(path)

    assert state == {}
    assert params["linear"]["w"].tolist() == [[1, 0], [0, 1]]
    assert "haiku" not in sys.modules


def test_code_is_refused_and_not_run(path, tmp_path):
    path.write_bytes(pickle.dumps([Call(open, str(tmp_path / "ran"), "w")]))
    with pytest.raises(InputError, match=r"data.pkl: refused to load '_?io.open'"):
        load_arrays(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("array", [np.array([{}, 1]), np.zeros(1, [("field", object)])])
def test_object_arrays_are_refused(path, array):
    path.write_bytes(pickle.dumps(array))
    with pytest.raises(InputError, match=r"data.pkl: refused an array"):
        load_arrays(path)


def test_missing_and_truncated_files(path):
    with pytest.raises(InputError, match=r"data.pkl: No such file"):
        load_arrays(path)
    path.write_bytes(pickle.dumps(np.arange(100))[:-40])
    with pytest.raises(InputError, match=r"data.pkl: the pickle is truncated"):
        load_arrays(path)
