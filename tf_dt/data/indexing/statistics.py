"""The statistics of each feature of an array, which add up over the parts of a data set."""

from dataclasses import dataclass

import numpy as np

_ROUNDING_NOISE = 4 * np.finfo(np.float64).eps
_BEARABLE_ERROR = 0.01  # Of a feature's deviation.


@dataclass(frozen=True)
class Moments:
    """Count, mean, variance and range of each feature of some rows, in float64.

    Attributes:
        float32_error: The most that a cast to float32 changes a value.
        fraction: The furthest that a value is from a whole number.
    """

    count: int
    mean: np.ndarray
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray
    float32_error: np.ndarray
    fraction: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Moments":
        """`rows` is float64 `[rows, features]`."""
        shifted = rows - rows[0]  # A large offset then costs no precision.
        spread = rows[0] + shifted.mean(0), shifted.var(0), rows.min(0), rows.max(0)
        errors = (np.abs(rows - near).max(0) for near in (rows.astype(np.float32), rows.round()))
        return cls(len(rows), *spread, *errors)

    def __add__(self, other: "Moments") -> "Moments":
        share = other.count / (self.count + other.count)
        shift = other.mean - self.mean
        within = self.variance * (1 - share) + other.variance * share
        return Moments(
            count=self.count + other.count,
            mean=self.mean + share * shift,
            variance=within + share * (1 - share) * shift**2,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            float32_error=np.maximum(self.float32_error, other.float32_error),
            fraction=np.maximum(self.fraction, other.fraction),
        )

    @property
    def constant(self) -> np.ndarray:
        return self.high - self.low <= _ROUNDING_NOISE * np.abs(self.high)

    @property
    def deviation(self) -> np.ndarray:
        """Exactly 0 for a constant feature, and only for one."""
        return np.where(self.constant, 0.0, np.sqrt(self.variance))

    @property
    def offsets(self) -> np.ndarray:
        """The middle of each feature whose variation float32 would round away, and else 0."""
        lost = ~self.constant & (self.float32_error > _BEARABLE_ERROR * self.deviation)
        return np.where(lost, (self.low + self.high) / 2, 0.0)
