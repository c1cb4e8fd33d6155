"""The largest data that is read. Sizes are checked as declared, before memory is spent on them."""

import math
from dataclasses import dataclass

from tf_dt.errors import InputError


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    advice: str

    def check(self, found: int) -> None:
        if found > self.most:
            raise InputError(
                f"has {found:,} {self.unit}, and the limit is {self.most:,}. {self.advice}"
            )


EPISODES = Limit(20_000_000, "episodes", "Use a part of the data.")
FILE_STEPS = Limit(500_000_000, "steps in one file", "Divide it into several files.")
EPISODE_STEPS = Limit(50_000_000, "steps in one episode", "Mark where its episodes end.")
EPISODE_BYTES = Limit(16 << 30, "bytes in one episode", "Mark where its episodes end.")
STEP_VALUES = Limit(1 << 25, "values in one step of an array", "Make the observations smaller.")
LOADED_BYTES = Limit(
    32 << 30, "bytes that must be in memory at once", "Divide it into several files, or use HDF5."
)
DISCRETE_ACTIONS = 65_536

_ALWAYS_PLAUSIBLE_BYTES = 256 << 20
_MOST_COMPRESSION = 10_000  # Gzip reaches about 1,000 on zeros.


def check_declared(declared_bytes: int, stored_bytes: int) -> None:
    """Refuses a small file that claims to hold huge arrays."""
    if declared_bytes > max(_ALWAYS_PLAUSIBLE_BYTES, _MOST_COMPRESSION * stored_bytes):
        raise InputError(
            f"declares {declared_bytes:,} bytes of arrays but stores {stored_bytes:,}, and the "
            f"limit is {_MOST_COMPRESSION:,} times what is stored. It is damaged, or its arrays "
            "were never filled."
        )


def check_shape(shape: tuple[int, ...]) -> None:
    """Of an array with a row for each step."""
    FILE_STEPS.check(shape[0])
    STEP_VALUES.check(math.prod(shape[1:]))
