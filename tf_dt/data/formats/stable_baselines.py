"""A buffer of Stable-Baselines3, live or as `save_replay_buffer` pickled it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tf_dt.data.formats import flat
from tf_dt.data.source import Finding, Item
from tf_dt.errors import InputError
from tf_dt.ops.canonical import flatten


def is_buffer(source: Any) -> bool:
    return {"pos", "full", "n_envs", "action_space", "observations"} <= _attributes(source).keys()


def read(source: Any, name: str, extras: Sequence[str]) -> Iterator[Item]:
    buffer = _attributes(source)
    if buffer.get("generator_ready"):
        raise InputError("the rollout buffer was flattened for training. Read it before `get`.")
    stored = flatten({key: x for key, x in buffer.items() if not key.endswith(("_space", "shape"))})
    arrays = {key: x for key, x in stored.items() if isinstance(x, np.ndarray)}
    position, full, size = buffer["pos"], buffer["full"], len(buffer["rewards"])
    # To save memory, the row at `pos` holds the newest next observation, and not its own.
    oldest = position + bool(buffer.get("optimize_memory_usage"))
    rows = np.arange(oldest, position + size) % size if full else slice(position)
    arrays = {key: array[rows] for key, array in arrays.items()}
    space, actions = _attributes(buffer["action_space"]), arrays["actions"]
    if "low" not in space:
        arrays["actions"] = actions.astype(np.int64) + space.get("start", 0)
    elif "dones" in arrays and np.abs(actions).max(initial=0) <= 1 + 1e-6:
        low, high = space["low"].ravel(), space["high"].ravel()
        if np.isfinite([low, high]).all() and (np.any(low != -1) or np.any(high != 1)):
            arrays["actions"] = low + (actions + 1) / 2 * (high - low)
            reason = (
                "buffers whose actions were scaled back from the -1 to 1 that SAC and TD3 store"
            )
            yield Finding(reason, 1, dropped=False)
    if len(actions):
        yield from flat.read_arrays(arrays | {"pos": 0, "full": True}, name, extras)


def _attributes(source: Any) -> Mapping[str, Any]:
    return source if isinstance(source, Mapping) else getattr(source, "__dict__", {})
