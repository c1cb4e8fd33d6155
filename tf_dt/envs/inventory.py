"""Stocking a shop against random demand, with the best policy by dynamic programming."""

import math
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

DAYS, CAPACITY = 28, 20
ORDERS = (0, 2, 4, 8, 12)
"""The units that each action orders. They arrive at once, and what does not fit is lost."""

MEAN_DEMANDS = (3, 2, 3, 3, 5, 8, 6)
"""Demand is Poisson, with this mean on each day of the week."""

PRICE, UNIT_COST, DELIVERY_COST, HOLDING_COST, SHORTAGE_COST = 3.0, 1.0, 2.0, 0.25, 0.5


class Inventory(gymnasium.Env):
    """Each day the agent orders, customers buy what they can, and the reward is the day's profit.

    An observation is the stock, the day's mean demand and the number of days left.
    The shop starts empty, and stock is worth nothing after the last day.
    """

    def __init__(self) -> None:
        high = np.array([CAPACITY, max(MEAN_DEMANDS), DAYS], np.float32)
        self.observation_space = gymnasium.spaces.Box(0 * high, high, dtype=np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(ORDERS))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        self._stock = self._day = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(ORDERS):
            raise ValueError(f"Received action {action}. Use 0 to 4, which order {ORDERS} units.")
        demand = self.np_random.poisson(_mean_demand(self._day))
        left, profit = _trade(self._stock, ORDERS[action], demand)
        self._stock, self._day = int(left), self._day + 1
        return self._observe(), float(profit), self._day == DAYS, False, {}

    def _observe(self) -> NDArray[np.float32]:
        return np.array([self._stock, _mean_demand(self._day), DAYS - self._day], np.float32)


def _mean_demand(day: int) -> int:
    return MEAN_DEMANDS[day % len(MEAN_DEMANDS)]


def _trade(stock: Any, order: Any, demand: Any) -> tuple[Any, Any]:
    """The stock that is left and the profit, for numbers or arrays."""
    stock = np.minimum(stock + order, CAPACITY)
    sold = np.minimum(stock, demand)
    buying = UNIT_COST * order + DELIVERY_COST * (order > 0)
    waste = HOLDING_COST * (stock - sold) + SHORTAGE_COST * (demand - sold)
    return stock - sold, PRICE * sold - buying - waste


def optimal_values() -> NDArray[np.float64]:
    """`[day, stock, action]`: the expected profit from then on, if later orders are the best."""
    demands = np.arange(64)  # Larger ones have a chance below 1e-30.
    factorials = np.array([float(math.factorial(x)) for x in demands])
    left, profit = _trade(*np.ix_(np.arange(CAPACITY + 1), ORDERS, demands))
    values = np.zeros((DAYS + 1, CAPACITY + 1, len(ORDERS)))
    for day in reversed(range(DAYS)):
        mean = float(_mean_demand(day))
        chances = np.exp(-mean) * mean**demands / factorials
        values[day] = (profit + values[day + 1].max(axis=-1)[left]) @ chances
    return values[:DAYS]


def optimum() -> float:
    """The best expected return."""
    return float(optimal_values()[0, 0].max())
