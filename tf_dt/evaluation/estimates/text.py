"""Estimates as tables and sentences."""

from collections.abc import Iterator

from tf_dt.evaluation.estimates.results import ActionErrors, Estimates, PolicyEstimate
from tf_dt.evaluation.scores import aligned, score_format

MOST_DIMENSIONS = 32
METHODS = {"fitted_q": "fitted Q evaluation", "dynamics": "rollouts in dynamics fitted to the logs"}
VERDICTS = {"better": "better", "worse": "worse", "unclear": "cannot tell"}
EPISODES = {
    True: "held-out episodes",
    False: "training episodes (data.validation_fraction holds some out)",
    None: "the given episodes",
}


def describe(estimates: Estimates) -> str:
    policies = estimates.policies
    lines = [*aligned(table(estimates)), "", *remarks(estimates)]
    for policy in policies:
        errors = policy.action_errors
        is_brief = len(errors.dimensions) == len(errors.ahead) == 1
        if not is_brief and (len(policies) == 1 or estimates.logs is None):
            lines += ["", *[policy.name] * (len(policies) > 1), *aligned(error_table(errors))]
    return "\n".join(map(str.rstrip, lines))


def table(estimates: Estimates) -> list[list[str]]:
    """A header, a row for each policy, and one for the logs."""
    header = ["Policy", "Estimated return", "95% interval", "Against the logs"]
    rows = [[*header, "Unsupported actions", "Action error", "Repeating"]]
    for policy in estimates.policies:
        first = policy.action_errors.ahead[0]
        errors = f"{policy.unsupported:.0%}", f"{first.error:.3f}", f"{first.repeating:.3f}"
        rows.append([policy.name, *_value(policy), *errors])
    if estimates.logs is None:
        return [[row[0], *row[len(header) :]] for row in rows]
    return [*rows, ["The logs", format(estimates.logs, score_format(estimates.logs)), *[""] * 5]]


def remarks(estimates: Estimates) -> Iterator[str]:
    if estimates.method:
        yield (
            f"Estimated by {METHODS[estimates.method]}, from {estimates.episodes:,} episodes, for "
            f"up to {estimates.horizon:,} steps from the states in which they began."
        )
    yield from estimates.notes
    for kind, episodes in EPISODES.items():
        if names := [x.name for x in estimates.policies if x.action_errors.held_out is kind]:
            whose = "" if len(names) == len(estimates.policies) else f" of {'; '.join(names)}"
            yield f"Action errors{whose} are on {episodes}."
    for policy in estimates.policies:
        if policy.doubts:
            yield f"Do not trust the estimate for {policy.name}. {' '.join(policy.doubts)}"


def error_table(errors: ActionErrors) -> list[list[str]]:
    shown = errors.dimensions[:MOST_DIMENSIONS] + errors.ahead * (len(errors.ahead) > 1)
    rows = [[x.name, f"{x.error:.3g}", f"{x.repeating:.3g}"] for x in shown]
    if (more := len(errors.dimensions) - MOST_DIMENSIONS) > 0:
        rows.insert(MOST_DIMENSIONS, [f"and {more} more in the JSON", "", ""])
    return [["Action", "Error", "Repeating the last action"], *rows]


def _value(policy: PolicyEstimate) -> list[str]:
    if policy.mean is None or policy.interval is None:
        return ["-", "-", "-"]
    style = score_format(policy.mean, policy.interval)
    interval = " to ".join(format(bound, style) for bound in policy.interval)
    verdict = VERDICTS[policy.verdict] if policy.trusted else "not trusted"
    return [format(policy.mean, style), interval, verdict]
