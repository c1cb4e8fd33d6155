"""When an estimate cannot be trusted, and what it says beside the logs."""

from typing import Literal

import numpy as np

from tf_dt.data.episodes import Episodes
from tf_dt.evaluation.estimates.features import FRAME_SIDE
from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.evaluation.estimates.results import Value
from tf_dt.specs import observation_items

FEWEST_EPISODES = 20
MOST_UNSUPPORTED = 0.25


def doubts_of(value: Value, unsupported: float, logs: Logs, returns: np.ndarray) -> list[str]:
    """`logs` are those that the estimate used, and `returns` those of all logged episodes."""
    doubts = list(value.doubts)
    if (count := len(logs.lengths)) < FEWEST_EPISODES:
        more = " More `steps` would use more." * (count < len(returns))
        doubts.append(f"It rests on only {count} episode{'s' * (count > 1)}.{more}")
    if unsupported > MOST_UNSUPPORTED:
        doubts.append(
            f"At {unsupported:.0%} of the logged steps it acts unlike the logs in such states."
        )
    spread = max(np.ptp(returns) / 2, abs(returns.mean()) / 5)
    if value.interval[1] - value.interval[0] > spread:
        doubts.append("Its interval is too wide to place it among the logged episodes.")
    frames = [x.shape for x in observation_items(logs.spec.observation).values() if x.is_image]
    if any(max(shape[:2]) > 2 * FRAME_SIDE for shape in frames):
        doubts.append(
            f"Q sees frames at {FRAME_SIDE}×{FRAME_SIDE} pixels, and may miss what the policy uses."
        )
    return doubts


def verdict_on(
    value: Value, returns: np.ndarray, episodes: Episodes, horizon: int
) -> Literal["better", "worse", "unclear"]:
    if _cut_short(episodes, horizon):
        return "unclear"
    error = 1.96 * returns.std() / np.sqrt(len(returns))
    if value.interval[0] > returns.mean() + error:
        return "better"
    return "worse" if value.interval[1] < returns.mean() - error else "unclear"


def notes_on(episodes: Episodes, horizon: int, has_rewards: bool) -> list[str]:
    if not has_rewards:
        return ["The data has no rewards, so only the actions can be judged."]
    notes = []
    if _cut_short(episodes, horizon):
        notes.append(
            "Many logged episodes were cut short of the horizon, so their mean return is not "
            "comparable with the estimates."
        )
    if horizon == episodes.longest and np.mean(episodes.table["steps"] == horizon) < 0.005:
        notes.append("The horizon is the longest logged episode. `horizon` sets another.")
    if any(task.clipped_rewards for task in episodes.tasks):
        notes.append("Returns are sums of clipped rewards, as the data holds them.")
    return notes


def _cut_short(episodes: Episodes, horizon: int) -> bool:
    """The steps that truncation took from the logs are more than a twentieth of those they hold."""
    steps = episodes.table["steps"]
    missing = np.maximum(horizon - steps, 0)[~episodes.table["terminal"]].sum()
    return bool(missing > np.minimum(steps, horizon).sum() / 20)
