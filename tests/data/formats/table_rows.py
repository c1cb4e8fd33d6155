"""A small log as a table, and what reading it should give."""

import numpy as np
import pyarrow as pa

ROLES = {
    "episode": "store",
    "time": "day",
    "observation": ["stock", "weather"],
    "action": "order",
    "reward": "profit",
}
HEADER = ["store", "day", "stock", "weather", "order", "profit", "note"]
ROWS = [
    ["Oslo", "2024-01-31", 1200, "rain", "none", 1234.25, "a, b"],
    ["Bern", "2024-01-31", 3, "sun", "large", -2.5, ""],
    ["Oslo", "2024-02-01", 4, "café", "small", 3.125, ""],
    ["Bern", "2024-02-01", 0, "rain", "small", 0.75, ""],
    ["Oslo", "2024-02-13", 7, "rain", "none", 1.0, ""],
]
RIGHT = [
    ([3, 0], ["sun", "rain"], ["large", "small"], [-2.5, 0.75]),
    ([1200, 4, 7], ["rain", "café", "rain"], ["none", "small", "none"], [1234.25, 3.125, 1]),
]


def content(episodes):
    found = []
    for episode in episodes:
        seen = episodes.spec.decode_observation(episode.observation)
        action = episodes.spec.action.decode(episode.action)
        found.append(
            tuple(x.tolist() for x in (seen["stock"], seen["weather"], action, episode.reward))
        )
    return sorted(found)


def changed(column, *cells):
    at = HEADER.index(column)
    rows = [list(row) for row in ROWS]
    for row, cell in zip(rows, cells, strict=False):
        row[at] = row[at] if cell is ... else cell
    return [HEADER, *rows]


def by_column(rows=ROWS):
    return dict(zip(HEADER, map(list, zip(*rows, strict=True)), strict=True))


def usual(steps=6, **changes):
    """Two episodes under the usual names. A change of None removes that column."""
    rows = np.arange(steps)
    columns = {"episode": rows // 3, "obs_0": rows / 2, "obs_1": -rows / 4, "action": rows % 2}
    columns |= {"reward": rows + 1.0, "done": rows % 3 == 2} | changes
    return pa.table({key: x for key, x in columns.items() if x is not None})


def rewards(result):
    return [episode.reward.tolist() for episode in result.episodes]
