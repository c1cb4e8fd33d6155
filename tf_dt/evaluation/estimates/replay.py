"""Asks a policy what it would do at each logged step, given the logged history before it."""

import heapq
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tf_dt.envs.matching import observation_mismatch
from tf_dt.errors import InputError
from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.runtime.progress import progress
from tf_dt.specs import ActionSpec, DataSpec, State, Task, map_observation

if TYPE_CHECKING:
    from tf_dt.policies.policy import Policy

MOST_LANES = 256


class Replay(NamedTuple):
    """The policy's actions at each step and, if it predicts them, its `[steps, length]` chunks."""

    action: np.ndarray
    chunk: np.ndarray | None


def check_fit(policy: "Policy", data: DataSpec) -> None:
    """Refuses data whose observations or actions are of another kind than the policy's."""
    own, given = policy.card.data, map_observation(lambda x: x.given, data.observation)
    mismatch = observation_mismatch(Task(""), given, own)
    kinds = [[count > 0 for count in x.action.column_counts] for x in (data, own)]
    if kinds[0] != kinds[1] or data.action.names != own.action.names:
        mismatch = str(data.action), str(own.action)
    if mismatch:
        raise InputError("The data has {}, but the policy was trained on {}.".format(*mismatch))


def task_settings(policy: "Policy", data: DataSpec, target_return: float | None) -> list[State]:
    """The entries of the policy's state for each task, as `evaluate` would set them."""
    return [policy.card.settings_for_task(task, target_return) for task in data.tasks]


def episode_settings(policy: "Policy", logs: Logs, target_return: float | None) -> State:
    """Those of `task_settings`, with a row for each episode."""
    by_task = task_settings(policy, logs.spec, target_return)
    return {key: np.array([each[key] for each in by_task])[logs.task] for key in by_task[0]}


def replay(policy: "Policy", logs: Logs, settings: State, seed: int) -> Replay:
    """Many episodes run at once. The policy is told that the logged actions were taken."""
    schedule, logged, own = _schedule(logs), logs.spec.action, policy.card.data.action
    state, actions, chunks = policy.initial_state(schedule.shape[1], seed), [], []
    for busy in progress("Replaying the logs", "step", schedule, leave=False):
        rows = np.maximum(busy, 0)
        is_first = logs.timestep[rows] == 0
        if is_first.any():
            for key in settings.keys() & state.keys():  # Older SavedModels have no `task`.
                state[key] = settings[key][logs.episode[rows]].astype(np.asarray(state[key]).dtype)
        reward = np.where(is_first, 0, logs.reward[rows - 1]).astype(np.float32)
        state = policy.act(state, logs.observed(rows), reward, is_first)
        actions.append(_as_logged(state["action"], logged))
        if "action_chunk" in state:
            chunk = np.asarray(state["action_chunk"])
            flat = _as_logged(own.decode(chunk.reshape(-1, *own.shape)), logged)
            chunks.append(flat.reshape(chunk.shape))
        state["action"] = logged.decode(logs.action[rows].astype(logged.dtype))
        if "drawn_action" in state:
            state["drawn_action"] = _as_logged(state["action"], own)

    order = np.argsort(schedule, axis=None)[-len(logs) :]
    action = np.concatenate(actions)[order]
    if not np.isfinite(action).all():
        raise InputError("Its actions are NaN or infinite. Its training may have diverged.")
    return Replay(action, np.concatenate(chunks)[order] if chunks else None)


def _as_logged(action: Any, spec: ActionSpec) -> np.ndarray:
    """Data that declares no actions may lack the policy's last ones, which are then kept."""
    return spec.encode(action) if spec.parts else np.asarray(action)


def _schedule(logs: Logs) -> np.ndarray:
    """`[time, lanes]` rows of the logs, with whole episodes in each lane and -1 after them."""
    count = min(MOST_LANES, max(1, len(logs) // logs.lengths.max()))
    lanes, places = [(0, lane) for lane in range(count)], np.zeros((len(logs.lengths), 2), int)
    for episode in np.argsort(-logs.lengths, kind="stable"):
        time, lane = places[episode] = lanes[0]
        heapq.heapreplace(lanes, (time + logs.lengths[episode], lane))
    schedule = np.full((max(lanes)[0], count), -1)
    times, columns = places[logs.episode].T
    schedule[times + logs.timestep, columns] = np.arange(len(logs))
    return schedule
