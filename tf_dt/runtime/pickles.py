"""Reads pickles of arrays without running their code.

Every name that a pickle asks for is answered from a fixed table, so nothing is imported. Even
NumPy's own constructors are replaced, because they would build object arrays from raw pointers.
"""

import math
import os
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tf_dt.errors import InputError

_SMALL_FILE_BYTES = 1 << 20
_ITEM_BYTES = 64  # About what a copy of a container's item takes.
_MOST_REPETITION = 1000


def load_arrays(path: str | os.PathLike[str], most_bytes: float = math.inf) -> Any:
    """Unpickles NumPy arrays and scalars in plain containers, and refuses anything else.

    Haiku's mappings come back as dicts and JAX's arrays as NumPy arrays. A buffer of
    Stable-Baselines3 comes back as a dict of its attributes.

    Args:
        most_bytes: The limit on the content, in which an object counts each time that it occurs.
    """
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            _check_memo(file, size)
            content, expanded = _plain(_Unpickler(file, encoding="latin1").load(), {})
        limit = min(most_bytes, _MOST_REPETITION * max(size, _SMALL_FILE_BYTES))
        if expanded > limit:
            raise InputError(
                f"repeats its objects up to {expanded:,} bytes, and its limit is {limit:,}."
            )
        return content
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


class _Attributes(dict[str, Any]):
    """Stands in for an object of which only the attributes matter."""

    def __init__(self, *_: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {})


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
_ONLY_ATTRIBUTES = re.compile(
    r"stable_baselines3\.common\.buffers\.\w+Buffer|gym(nasium)?\.spaces\.\w+\.[A-Z]\w+"
    r"|torch\.device|numpy\.random\.(_pickle\.\w+_ctor|_pcg64\.PCG64|bit_generator\.\w*SeedSequence)"
)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known_as = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if _ONLY_ATTRIBUTES.fullmatch(f"{known_as}.{name}"):
            return _Attributes
        if (stand_in := _STAND_INS.get(f"{known_as}.{name}")) is None:
            raise InputError(
                f"refused to load '{module}.{name}', because a pickle can run code. "
                "Only NumPy arrays in dicts, lists and tuples are read."
            )
        return stand_in


def _check_memo(file: BinaryIO, size: int) -> None:
    """The unpickler makes a table as long as any number that the file gives an object.

    From protocol 4 on objects have no such numbers, so large files are spared this slow pass.
    """
    if size < _SMALL_FILE_BYTES or file.read(2) not in (b"\x80\x04", b"\x80\x05"):
        file.seek(0)
        for operation, number, _ in pickletools.genops(file):
            if operation.name.endswith("PUT") and int(number or 0) > size:
                raise ValueError(f"it numbers an object {number}")
    file.seek(0)


def _plain(value: Any, seen: dict[int, tuple[Any, int]]) -> tuple[Any, int]:
    """`value` with the stand-ins replaced by what they stand for, and its bytes if copied out."""
    if isinstance(value, _Array):
        return np.asarray(value), value.nbytes
    if isinstance(value, _DType):
        return value.dtype, 0
    if not isinstance(value, dict | list | tuple):
        return value, 0
    if id(value) not in seen:
        pairs = [
            _plain(item, seen) for item in (value.values() if isinstance(value, dict) else value)
        ]
        items = [item for item, _ in pairs]
        plain = (
            dict(zip(value, items, strict=True)) if isinstance(value, dict) else type(value)(items)
        )
        seen[id(value)] = plain, sum([size + _ITEM_BYTES for _, size in pairs])
    return seen[id(value)]
