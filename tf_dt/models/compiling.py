"""What a model makes of the arguments of `compile`, and of the callbacks of `fit`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import keras

from tf_dt.errors import InputError
from tf_dt.layers.names import named_variables
from tf_dt.models.optimizer import GroupedOptimizer
from tf_dt.runtime.hardware import steps_in_an_execution

if TYPE_CHECKING:
    from tf_dt.models.base import WindowModel

_COMPARE_WITH_Y = "loss", "loss_weights", "metrics", "weighted_metrics"


def refuse_what_cannot_apply(
    model: "WindowModel",
    positional: Sequence[Any],
    keywords: Mapping[str, Any],
    accumulation: int,
    augment: Any,
) -> None:
    given = dict(zip(_COMPARE_WITH_Y, positional, strict=False)) | dict(keywords)
    for name in _COMPARE_WITH_Y:
        if given.get(name):
            raise InputError(
                f"`compile({name}=...)` cannot apply: windows hold their own labels, and the model "
                "has its own losses and metrics. To change them, override `terms` in a subclass."
            )
    if accumulation < 1:
        raise InputError(f"accumulation must be at least 1, got {accumulation}.")
    if accumulation > 1 and model.compares_rows:
        raise InputError(
            "This model compares each window with the whole batch, so the batch cannot be taken "
            "in micro-batches. Use a smaller batch or more devices, and no accumulation."
        )
    if augment is not None and not model.reads_images:
        raise InputError("`augment` would do nothing: the observations hold no image.")
    tracked = {id(variable) for variable in model.variables}
    for name, variable in named_variables(model).items():
        if id(variable) not in tracked:
            raise InputError(
                f"Keras does not track {name}, so it would never train. Name your layer in the "
                "settings, or assign it to an attribute, rather than replace an item of a list."
            )


def optimizer_for(model: "WindowModel", given: Any, scale_loss: bool) -> keras.Optimizer | None:
    """A stock optimizer stays as it is, unless the model has parameter groups or is in float16."""
    optimizer = keras.optimizers.get(given)
    groups, scale_loss = model.parameter_groups(), scale_loss and model.compute_dtype == "float16"
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        raise InputError("Pass the plain optimizer. In mixed_float16 the model scales its loss.")
    if optimizer and (groups or scale_loss) and not isinstance(optimizer, GroupedOptimizer):
        optimizer = GroupedOptimizer(optimizer)
    if isinstance(optimizer, GroupedOptimizer) and not optimizer.built:
        optimizer.configure(groups, scale_loss)
    return optimizer


def steps_per_execution(model: "WindowModel") -> int:
    """An MLP's step on vectors takes about as long as returning to Python does."""
    return steps_in_an_execution(not (model.reads_images or model.config.transformer_width))


def with_scores_first(callbacks: Sequence[Any]) -> list[Any]:
    """Puts the callbacks that log a `score` before those that monitor it, and tells both."""
    scorers = [callback for callback in callbacks if hasattr(callback, "scores_each_epoch")]
    for callback in callbacks:
        monitored = str(getattr(callback, "monitor", ""))
        if monitored.partition("/")[0] != "score":
            continue
        if not scorers or getattr(callback, "save_freq", "epoch") != "epoch":
            raise InputError(
                f"{type(callback).__name__} monitors '{monitored}', which needs `tf_dt.LogScores` "
                "among the callbacks, and is known only at the end of each epoch."
            )
        if callback.mode == "auto":
            callback.mode = "max"
        for scorer in scorers:
            scorer.scores_each_epoch.add(monitored)
    return scorers + [callback for callback in callbacks if callback not in scorers]
