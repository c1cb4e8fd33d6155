"""Decides from the marks in flat arrays where their episodes end."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tf_dt.data import limits
from tf_dt.data.formats import assembly
from tf_dt.data.formats.end_marks import Marks, either
from tf_dt.data.source import Finding

_LONG_ENOUGH_FOR_RUNS = 5  # Among shorter episodes, as in Blackjack, many truly have one step.


@dataclass(frozen=True)
class Ends:
    """Each episode's row after its last, and whether it terminated."""

    stops: np.ndarray
    terminal: np.ndarray
    findings: list[Finding]

    @property
    def starts(self) -> np.ndarray:
        return np.append(0, self.stops)[:-1]


def find_ends(marks: Marks, limit: int | None, resets: Callable[[np.ndarray], bool]) -> Ends:
    """Ends an episode at every mark, but once for a flag that stays set.

    Args:
        limit: The task's time limit, for data that does not mark time-outs.
        resets: Whether the data proves that the environment was reset after the given rows.
    """
    last, findings = _choose_ends(marks, resets)
    limits.EPISODES.check(int(np.count_nonzero(last)))
    edges = np.unique(np.concatenate([[0], np.flatnonzero(last) + 1, [len(last)]]))
    if marks.truncated is not None or marks.bounds is not None:
        limit = None
    if limit:
        long = np.flatnonzero(np.diff(edges) > limit)
        cuts = [np.arange(edges[i], edges[i + 1], limit) for i in long]
        edges = np.unique(np.concatenate([edges, *cuts]))
    stops, at_limit = edges[1:], np.diff(edges) == (limit or -1)
    terminal, marked = marks.terminal[stops - 1], last[stops - 1]
    timed_out = either(len(last), marks.truncated)[stops - 1]
    always_both = timed_out.sum() > 1 and terminal[timed_out].all()
    findings.append(suspected_time_outs(terminal & (at_limit | (timed_out & always_both))))
    counts = {
        f"episodes cut at {limit} steps, as time-outs are not marked": at_limit & ~marked,
        assembly.UNFLAGGED_END.reason: ~marked & ~at_limit,
    }
    findings += [Finding(why, int(which.sum()), False) for why, which in counts.items()]
    return Ends(stops, terminal, marks.findings + findings)


def suspected_time_outs(episodes: np.ndarray) -> Finding:
    reason = "episodes marked terminal at the time limit: time-outs?"
    return Finding(reason, int(episodes.sum()), False)


def _choose_ends(
    marks: Marks, resets: Callable[[np.ndarray], bool]
) -> tuple[np.ndarray, list[Finding]]:
    """The last rows of episodes, and what is doubtful about them."""
    flagged, bounds = marks.flagged, marks.bounds
    every_mark = either(len(flagged), flagged, bounds)
    repeated = np.append(flagged[:-1] & flagged[1:], False)[: len(flagged)]
    if bounds is not None and "episode_terminals" in marks.used:
        return bounds, []  # d3rlpy sets `terminals` inside episodes by design.
    if bounds is not None and bounds[:-1].any():
        if not (repeated & ~bounds).any():
            reason = "end flags inside an episode of the data's own numbering, taken as ends"
            return every_mark, [Finding(reason, int((flagged & ~bounds)[:-1].sum()), False)]
        last = bounds
    elif not repeated.any() or not _mostly_long(flagged) or resets(np.flatnonzero(repeated)):
        return every_mark, []
    elif not _stays_set(marks, repeated):
        reason = "one-step episodes right after an end flag: does the flag stay set?"
        return every_mark, [Finding(reason, int(repeated.sum()), False)]
    else:
        last = either(len(flagged), bounds, _ends_of_runs(marks, flagged & ~repeated))
    reason = "end flags that stay set inside an episode, not taken as ends"
    return last, [Finding(reason, int((flagged & ~last).sum()), False)]


def _stays_set(marks: Marks, repeated: np.ndarray) -> bool:
    """Whether one-step episodes would outnumber the long ones that terminate."""
    runs = int(np.count_nonzero(marks.terminal & ~repeated))
    one_episode = runs == 1 and marks.terminal[-1]
    least = max(2.0, runs / 2) if one_episode or _is_periodic(marks.truncated) else max(3, runs)
    return int(np.count_nonzero(repeated)) >= least


def _ends_of_runs(marks: Marks, last_of_each_run: np.ndarray) -> np.ndarray | None:
    """A terminal flag that only means "at the goal" may come and go within an episode."""
    if marks.done is not None and marks.done.any() and not (marks.done[1:] & marks.done[:-1]).any():
        return either(len(marks.done), marks.done, marks.truncated)
    return marks.truncated if _is_periodic(marks.truncated) else last_of_each_run


def _mostly_long(flagged: np.ndarray) -> bool:
    """Whether most rows without a flag lie in episodes that would not often have one step."""
    lengths = np.diff(np.flatnonzero(flagged), prepend=-1, append=len(flagged) - 1)
    lengths = lengths[lengths > 1]
    return bool(2 * lengths[lengths >= _LONG_ENOUGH_FOR_RUNS].sum() > lengths.sum())


def _is_periodic(flags: np.ndarray | None) -> bool:
    """Time-outs keep one period only if nothing else resets the environment."""
    gaps = np.diff(np.flatnonzero(flags), prepend=-1) if flags is not None else np.zeros(0)
    return bool(len(gaps) > 1 and gaps.min() > 1 and np.ptp(gaps) <= 1)
