"""`tf_dt.estimate`: from runs, files or policies and their data to estimates."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tf_dt.data.episodes import Episodes
from tf_dt.errors import InputError
from tf_dt.evaluation.estimates.estimator import (
    DEFAULT_STEPS,
    Candidate,
    EstimateSettings,
    Estimator,
)
from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.evaluation.estimates.results import Estimates
from tf_dt.models.base import WindowModel
from tf_dt.policies.export import load_policy
from tf_dt.policies.policy import Policy, make_policy
from tf_dt.policies.stored import StoredPolicy, find_policies
from tf_dt.runs.data_settings import DataSettings, data_table
from tf_dt.runs.folder import Run
from tf_dt.runs.plan import Plan
from tf_dt.runs.stored_estimates import store_estimates

FEWEST_EPISODES, FEWEST_STEPS = 5, 1000
SECONDS_OF_ACTING = 15
"""What the estimate at the end of training may spend on the policy's own actions."""

Given: TypeAlias = Policy | WindowModel | str | PathLike[str]

log = logging.getLogger(__name__)


class _Named(NamedTuple):
    name: str
    policy: Policy
    stored: StoredPolicy | None = None

    @property
    def run(self) -> Run | None:
        return Run.at(self.stored.run) if self.stored and self.stored.run else None


def estimate(
    policies: Given | Sequence[Given] | Mapping[str, Given],
    episodes: Any = None,
    *,
    target_returns: Sequence[float] = (),
    held_out: Episodes | None = None,
    horizon: int | None = None,
    steps: int = DEFAULT_STEPS,
    method: str = "auto",
    seed: int = 0,
    inference: Mapping[str, Any] | None = None,
    store: bool = False,
) -> Estimates:
    """Estimates each policy's return from logs alone, and says when that cannot be trusted.

    Args:
        policies: Policies, models, or anything that `tf-dt evaluate` takes. A dict names them.
        episodes: The logs, or anything that `train` takes as `data`. By default the first run's.
        target_returns: Each policy that is conditioned on a return is judged at each of these.
        held_out: Episodes that no policy trained on, for the action errors. By default, those of
            `episodes` that a run did not train on, if there are any.
        horizon: The steps after which an episode is over. By default the time limit of the data's
            environment, or else the length of its longest episode.
        steps: About how many actions each policy is asked for. More are slower and more accurate.
        method: `fitted_q`, `dynamics`, or `auto` for dynamics wherever they fit the logs closely.
        inference: Overrides of each model's inference settings.
        store: Keep each run's estimates in its folder, for reports.
    """
    options = {"horizon": horizon, "steps": steps, "method": method, "seed": seed}
    settings = EstimateSettings.parse(options, origin="estimate")
    if not (named := list(_loaded(policies, inference or {}))):
        raise InputError("Name at least one run or policy.")
    targets: list[Any] = list(dict.fromkeys(map(float, np.ravel(target_returns))))
    if targets and not any(each.policy.card.reads_returns for each in named):
        raise InputError("No policy here is conditioned on a return, so none takes a target.")
    episodes = _logs_for(named[0], episodes)

    candidates, owners = [], []
    for each in named:
        checked_on = (held_out, True) if held_out else _unseen_by(each, episodes)
        for target in targets * each.policy.card.reads_returns or [None]:
            name = each.name if target is None else f"{each.name}, target {target:,.6g}"
            candidates.append(Candidate(name, each.policy, target, *checked_on))
            owners.append(each.stored)
    estimates = Estimator(episodes, settings).run(candidates)
    if store:
        store_estimates(estimates, owners, inference or {})
    return estimates


def estimate_after_training(run: Run, plan: Plan, workers: int) -> None:
    """A quick estimate, which is logged and stored. If it fails, the run is still whole."""
    try:
        episodes = Episodes.of(plan.episodes.shards, plan.episodes.index)
        episodes = episodes.only(*plan.episodes.task_names)
        if len(episodes) < FEWEST_EPISODES:
            log.info("With fewer than %s episodes, no return is estimated.", FEWEST_EPISODES)
            return
        if workers > 1:  # The others leave the cluster now.
            log.info("`tf-dt estimate` judges the policy from the logs, on one machine.")
            return
        policy = load_policy(run / "policy")  # Just written, and it runs on any backend.
        if (steps := _affordable_steps(policy, episodes)) < FEWEST_STEPS:
            log.info("This policy is too slow for a quick estimate. `tf-dt estimate` makes one.")
            return
        log.info("Judging the policy from the logs. `--set training.estimate=false` skips this.")
        candidate = Candidate(run.folder, policy, None, plan.validation, bool(plan.validation))
        estimates = Estimator(episodes, EstimateSettings(steps=steps)).run([candidate])
        log.info("\n%s\n", estimates)
        store_estimates(estimates, [StoredPolicy(run.folder, run.folder)], {})
    except Exception as error:
        log.warning("The run is finished, but its estimate failed: %r", error)


def _affordable_steps(policy: Policy, episodes: Episodes) -> int:
    """Halved from the default until they fit, so that a little noise in time changes nothing."""
    if episodes.steps <= 4 * FEWEST_STEPS:
        return DEFAULT_STEPS
    rows, logs = np.zeros(32, int), Logs.draw(episodes, 1, 1, 0)
    state, seconds = policy.initial_state(len(rows)), []
    for _ in range(4):  # The first call compiles.
        began = time.perf_counter()
        state = policy.act(state, logs.observed(rows), np.float32(rows), rows == 0)
        np.asarray(state["seed"])
        seconds.append(time.perf_counter() - began)
    excess = DEFAULT_STEPS * min(seconds) / len(rows) / SECONDS_OF_ACTING
    return DEFAULT_STEPS >> max(0, math.ceil(math.log2(excess)))


def _loaded(policies: Any, inference: Mapping[str, Any]) -> Iterator[_Named]:
    if isinstance(policies, Mapping):
        given = [(str(name), each) for name, each in policies.items()]
    else:
        many = isinstance(policies, Sequence) and not isinstance(policies, str)
        given = [("", each) for each in (policies if many else [policies])]
    for number, (name, each) in enumerate(given, 1):
        usual = name or (f"policy {number}" if len(given) > 1 else "policy")
        if isinstance(each, str | PathLike):
            found = find_policies(each)
            for stored in found:
                own = name if name and len(found) == 1 else stored.name
                yield _Named(own, stored.policy(**inference), stored)
        elif isinstance(each, WindowModel):
            yield _Named(usual, make_policy(each, **inference))
        elif not isinstance(each, Policy):
            raise InputError(f"Expected a policy, a model or a path, got a {type(each).__name__}.")
        elif inference:
            raise InputError(f"{usual} has its inference settings. Give these to `make_policy`.")
        else:
            yield _Named(usual, each)


def _logs_for(first: _Named, data: Any) -> Episodes:
    """New sources are read with the columns, keys and spaces that the first policy's were."""
    if isinstance(data, Episodes):
        return data
    own = first.run.read_config()["data"] if first.run else {}
    table = {} if data is None else data_table(data)
    if "sources" in table:
        own = {key: own[key] for key in ("observation_keys", "spaces") if key in own}
    elif not own.get("sources"):
        raise InputError(f"{first.name} names no data. Pass `--data SOURCE`.")
    else:
        selecting = ("uniform_fraction", "top_fraction", "validation_fraction")
        own = {key: x for key, x in own.items() if key not in selecting}
    settings = DataSettings.parse(own, table, origin="estimate")
    if settings.validation_fraction:
        raise InputError("An estimate splits no data. Pass `held_out` episodes.")
    return settings.load(first.policy.card.data)[0]


def _unseen_by(named: _Named, episodes: Episodes) -> tuple[Episodes | None, bool | None]:
    """The episodes for its action errors if not all, and whether those are held out."""
    if named.run is None or (seen := _trained_on(named, named.run, episodes)) is None:
        return None, None
    unseen = ~np.isin(episodes.table["identity"], seen.table["identity"])
    return episodes.rows(unseen) if 0 < unseen.mean() < 1 else None, bool(unseen.any())


def _trained_on(named: _Named, run: Run, episodes: Episodes) -> Episodes | None:
    """Selected anew from these episodes or from the run's sources, if either gives its own."""
    with contextlib.suppress(InputError):  # Its sources may be gone.
        settings = DataSettings.parse(run.read_config()["data"])
        with contextlib.suppress(InputError):
            if run.began_with(selected := settings.select(episodes)[0]):
                return selected
        if run.began_with(selected := settings.load(named.policy.card.data)[0]):
            return selected
    return None
