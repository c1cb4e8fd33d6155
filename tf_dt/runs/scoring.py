"""Evaluates stored policies, and has their runs keep the scores."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tf_dt.evaluation.evaluate import evaluate
from tf_dt.evaluation.scores import Scores, aligned, score_cells
from tf_dt.policies.checkpoint_file import checkpoint_of, step_of
from tf_dt.policies.stored import StoredPolicy
from tf_dt.runs.evaluations import read_evaluations
from tf_dt.runs.folder import Run


def score_stored(
    stored: StoredPolicy,
    inference: Mapping[str, Any],
    targets: Sequence[float] = (),
    **options: Any,
) -> Iterator[Scores]:
    """One evaluation, or one for each of several `targets`. `options` are those of `evaluate`.

    Each is kept once the caller has had it, so that scores that cannot be stored are still seen.
    """
    run = Run.at(stored.run) if stored.run else None
    variant, found = dict(inference), {}
    if run and stored.checkpoint:
        found["step"] = step_of(checkpoint_of(run.folder, stored.checkpoint))
        is_final = stored.checkpoint == "best" and run.is_finished  # Or another may become best.
        variant["checkpoint"] = "best" if is_final else found["step"]
    policy = stored.policy(**inference)
    each: Sequence[float | None] = targets or (None,)
    for target in each:
        scores = evaluate(policy, target_return=target, **options)
        swept = {"target_return": target} if len(targets) > 1 else {}
        scores = _as_variant(scores, variant | swept, **found)
        yield scores
        if run:
            run.keep(scores)


def kept_scores(run: str, variant: Mapping[str, Any], **options: Any) -> Scores:
    """The run's latest evaluation with these inference settings or target, made if it has none."""
    for scores in reversed(read_evaluations(run)):
        if scores.variant == variant:
            return scores
    inference = {key: x for key, x in variant.items() if key != "target_return"}
    options |= {key: x for key, x in variant.items() if key not in inference}
    scores = evaluate(StoredPolicy(run).policy(**inference), **options)
    Run.at(run).keep(scores := _as_variant(scores, variant))
    return scores


def _as_variant(scores: Scores, variant: Mapping[str, Any], **facts: Any) -> Scores:
    if not variant:
        return scores
    return dataclasses.replace(scores, policy=scores.policy | facts | {"variant": dict(variant)})


def table_of(results: Sequence[tuple[str, Scores]]) -> str:
    """Several named evaluations side by side, with their protocols."""
    rows: list[tuple[str, ...]] = [
        ("Policy", "Environment", "Target", "Raw score", "95% interval", "Normalised", "Episodes")
    ]
    for name, scores in results:
        for environment, game in scores.summary["games"].items():
            target = "-" if game["target_return"] is None else f"{game['target_return']:,.6g}"
            rows.append((name, environment, target, *score_cells(game)))
    protocols = dict.fromkeys(line for _, scores in results for line in scores.protocols())
    return "\n".join([*aligned(rows, names=2), "", *protocols])
