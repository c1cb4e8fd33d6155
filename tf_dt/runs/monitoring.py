"""How a run is measured: its `[evaluation]` table, and how often it is validated and scored."""

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import keras
from pydantic import Field

from tf_dt.envs.of_data import environments_for
from tf_dt.envs.registry import import_named_module, make_environments
from tf_dt.errors import InputError
from tf_dt.evaluation.evaluate import EpisodeSettings
from tf_dt.evaluation.seeds import MAX_EPISODES
from tf_dt.settings import Settings
from tf_dt.specs import DataSpec

if TYPE_CHECKING:
    from tf_dt.runs.config import RunConfig

VALIDATIONS, EVALUATIONS = 20, 10
"""The least points on each curve, unless the run sets its interval or has fewer steps."""

MONITORING_SEED = MAX_EPISODES // 2
"""Scores during training have seeds of their own. `evaluate`'s then never chose the checkpoint."""


class EvaluationSettings(Settings, frozen=True):
    """For the scores during and after training. The keys are arguments of `evaluate`.

    Attributes:
        environments: In place of the data's own. The model keeps them as its default.
        episodes: Of the evaluation after training.
    """

    environments: tuple[str, ...] = ()
    episodes: int = Field(default=16, ge=1, le=MAX_EPISODES)
    target_return: float | None = None
    max_steps: int | None = None
    noop_max: int | None = None
    sticky_actions: float | None = None

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"environments"})

    def check(self, data: DataSpec) -> None:
        """Refuses, before any training, environments that a model of `data` could not act in."""
        protocol = self.model_dump(exclude={"environments", "episodes", "target_return"})
        settings = EpisodeSettings.given("evaluation", protocol, episodes=1, seed=0)
        for environment in environments_for(data, self.environments):
            with contextlib.closing(make_environments(environment, 1, settings)) as probe:
                probe.check(data)


def monitored(config: "RunConfig", requested: Mapping[str, Any]) -> "RunConfig":
    """With intervals that draw curves, and with ids in place of `module:id`, once imported."""
    training, evaluation = config.training, config.evaluation
    scored = bool(evaluation and evaluation.environments) or training.keep_best == "score"
    scored &= keras.backend.backend() == "tensorflow"  # Elsewhere a live model has no policy.
    given, chosen = training.model_fields_set, dict[str, int]()
    keeps_log_every = "log_every" in requested.get("training", {})  # A preset's suits its length.
    if not keeps_log_every and (scored or config.data.validation_fraction):
        chosen["log_every"] = min(training.log_every, _round_down(training.steps / VALIDATIONS))
    unit = chosen.get("log_every", training.log_every)

    def interval(steps: float) -> int:
        return unit * _round_down(steps / unit)

    if config.data.validation_fraction:
        if "validate_every" not in given:
            chosen["validate_every"] = interval(min(training.steps / VALIDATIONS, 1000))
        elif training.validate_every % unit and keeps_log_every:
            raise InputError(f"training.validate_every must be a multiple of log_every, {unit}.")
        elif training.validate_every % unit:
            chosen["log_every"] = unit = training.validate_every
    if "evaluate_every" not in given and scored:
        chosen["evaluate_every"] = interval(training.steps / EVALUATIONS)
    update: dict[str, Any] = {"training": training.model_copy(update=chosen)}
    if evaluation:
        names = tuple(map(import_named_module, evaluation.environments))
        update["evaluation"] = evaluation.model_copy(update={"environments": names})
    config = config.model_copy(update=update)
    _refuse_idle(config, requested.get("training", {}))
    return config


def _refuse_idle(config: "RunConfig", requested: Mapping[str, Any]) -> None:
    training, validates = config.training, config.data.validation_fraction
    usual = type(training).model_fields["validate_every"].default
    if training.keep_best == "validation" and not validates:
        raise InputError(
            "The best checkpoint by validation needs held-out episodes: "
            "`--set data.validation_fraction=0.1`."
        )
    if training.keep_best == "score" and not training.evaluate_every:
        raise InputError(
            "The best checkpoint by score needs scores during training, which take the "
            "TensorFlow backend and a training.evaluate_every above 0."
        )
    if requested.get("validate_every", usual) != usual and not validates:
        raise InputError(
            "The setting training.validate_every would do nothing: data.validation_fraction is 0."
        )


def _round_down(number: float) -> int:
    """To one of 1, 2, 5, 10, 20 and so on."""
    power = 10 ** (len(str(int(number))) - 1)
    return max((x * power for x in (2, 5) if x * power <= number), default=power)
