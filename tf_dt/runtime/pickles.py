"""Reads pickles of arrays without running their code.

Every name that a pickle asks for is answered from a fixed table, so nothing is imported. Even
NumPy's own constructors are replaced, because they would build object arrays from raw pointers.
"""

import os
import pickle
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tf_dt.errors import InputError


def load_arrays(path: str | os.PathLike[str]) -> Any:
    """Unpickles NumPy arrays and scalars in plain containers, and refuses anything else.

    Haiku's mappings come back as dicts and JAX's arrays as NumPy arrays.
    """
    try:
        with Path(path).open("rb") as file:
            return _plain(_Unpickler(file, encoding="latin1").load())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{path}: the pickle is truncated or corrupt ({error})") from error


class _DType:
    """Stands in for `np.dtype`, and takes only the byte order from the pickled state."""

    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufcSU":
            raise InputError(
                f"refused an array of dtype '{self.dtype}'. Save arrays of numbers instead."
            )

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    """An array that is still being unpickled, whose state holds a `_DType`."""

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, fortran_order, data = state
        super().__setstate__((version, shape, dtype.dtype, fortran_order, data))


def _empty_array(*_: Any) -> _Array:
    return _Array(0)


def _array_from_buffer(data: bytes, dtype: _DType, shape: Any, order: Any, axes: Any = None) -> Any:
    flat = np.frombuffer(data, dtype.dtype).view(_Array)
    if order == "K":
        return flat.reshape(shape).transpose(axes)
    return flat.reshape(shape, order=order)


def _scalar(dtype: _DType, data: bytes | str) -> np.generic:
    return np.frombuffer(_bytes(data) if isinstance(data, str) else data, dtype.dtype)[0]


def _jax_array(_rebuild: Any, _arguments: Any, state: Any, _abstract_value: Any) -> _Array:
    array = _empty_array()
    array.__setstate__(state)
    return array


def _bytes(text: str = "", _encoding: str = "latin1") -> bytes:
    """Protocols before 3 spell bytes as Latin-1 text."""
    return text.encode("latin1")


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _DType,
    "numpy.ndarray": _empty_array,
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array_from_buffer,
    "jax._src.array._reconstruct_array": _jax_array,
    "jax._src.device_array.reconstruct_device_array": _jax_array,
    "haiku._src.data_structures.FlatMap": dict,
    "haiku._src.data_structures.FlatMapping": dict,
    "haiku._src.data_structures.frozendict": dict,
    "collections.OrderedDict": OrderedDict,
    "builtins.bytes": _bytes,
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "_codecs.encode": _bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known_as = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if (stand_in := _STAND_INS.get(f"{known_as}.{name}")) is None:
            raise InputError(
                f"refused to load '{module}.{name}', because a pickle can run code. "
                "Only NumPy arrays in dicts, lists and tuples are read."
            )
        return stand_in


def _plain(value: Any) -> Any:
    """`value` with the stand-ins replaced by what they stand for."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, _DType):
        return value.dtype
    return np.asarray(value) if isinstance(value, _Array) else value
