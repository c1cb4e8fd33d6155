"""How a policy's actions compare with the logged ones."""

import numpy as np

from tf_dt.evaluation.estimates.features import Scale
from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.evaluation.estimates.replay import Replay
from tf_dt.evaluation.estimates.results import ActionErrors, Error, Trace

TRACE_STEPS = 300
QUERIES, NEIGHBOURS, MOST_SEARCHED = 512, 64, 50_000
USUAL = 99
"""An action is unsupported if it is further out than this percentile of the logged actions."""


def action_errors(
    logs: Logs, replayed: Replay, chosen: np.ndarray, held_out: bool | None
) -> tuple[ActionErrors, Trace]:
    """Over the episodes that `chosen` marks. A first step has no action to repeat."""
    spec = logs.spec.action
    logged = logs.action.reshape(len(logs), -1)
    chunks = replayed.action if replayed.chunk is None else replayed.chunk
    chunks = chunks.reshape(len(logs), -1, logged.shape[1])
    is_choice, deviation = np.array(spec.column_counts) > 0, Scale.of(logged).deviation
    units = np.where(is_choice | (deviation == 0), 1.0, deviation)

    def errors(guess: np.ndarray, truth: np.ndarray) -> np.ndarray:
        root = np.sqrt(np.mean(np.square(guess - truth, dtype=float), axis=0))
        return np.where(is_choice, np.mean(guess != truth, axis=0), root)

    counted = chosen[logs.episode] & (logs.timestep >= min(1, logs.lengths[chosen].max() - 1))
    found = []
    for ahead in range(chunks.shape[1]):
        if len(rows := np.flatnonzero(counted & (logs.steps_left > ahead))):
            guesses = chunks[rows, ahead], logged[rows - 1]
            found.append([errors(guess, logged[rows + ahead]) for guess in guesses])
    names = [
        part.name("action") + f"[{entry}]" * (part.size > 1)
        for part in spec.leaves
        for entry in range(part.size)
    ]
    dimensions = [Error(*row) for row in zip(names, *np.array(found[0]).tolist(), strict=True)]
    later = [
        Error(f"all, step {ahead} of a chunk", *np.mean(pair / units, axis=1).tolist())
        for ahead, pair in enumerate(np.array(found), 1)
    ]
    shown = np.flatnonzero(logs.episode == chosen.argmax())[:TRACE_STEPS]
    trace = Trace(logged[shown], chunks[shown, 0])
    return ActionErrors(held_out, int(counted.sum()), dimensions, later), trace


def unsupported_share(
    states: np.ndarray, logged: np.ndarray, own: np.ndarray, rows: np.ndarray, seed: int
) -> float:
    """The share of `rows` at which the policy's action is unlike those in the nearest states.

    Args:
        logged, own: The features of the logged actions and of the policy's.
    """
    random = np.random.default_rng(seed)
    rows, pool = random.permutation(rows)[:QUERIES], random.permutation(len(states))[:MOST_SEARCHED]
    if (count := min(NEIGHBOURS, len(pool) - 1)) < 1:
        return 0.0
    distances = np.square(states[pool]).sum(axis=1) - 2 * states[rows] @ states[pool].T
    distances[rows[:, None] == pool] = np.inf
    nearby = logged[pool[np.argpartition(distances, count - 1, axis=1)[:, :count]]]
    usual, gaps = (
        np.linalg.norm(nearby - x[rows, None], axis=-1).min(axis=1) for x in (logged, own)
    )
    # Without the cap, choices that the logs rarely make would excuse any choice at all.
    limit = min(np.percentile(usual, USUAL), 2.5) + 0.05
    is_logged = np.linalg.norm(own[rows] - logged[rows], axis=1) <= limit
    return float(np.mean((gaps > limit) & ~is_logged))
