"""What both backends do with a batch before the forward pass."""

import functools
from typing import Any

import keras

from tf_dt.errors import InputError
from tf_dt.models import terms
from tf_dt.ops import random
from tf_dt.specs import Tensor, Window


def unpack(data: Any) -> Window:
    """The window in a data set's element, with any sample weights as a field of it."""
    window, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    if labels is not None:
        raise InputError(
            "Windows hold their own labels. For sample weights, yield `(window, None, weights)`."
        )
    return dict(window) | ({} if sample_weight is None else {"sample_weight": sample_weight})


def for_training(model: Any, window: Window, step: Tensor) -> Window:
    """With this step's random keys, and augmented if the model was compiled to do that."""
    seed = random.scramble(keras.ops.cast(step, "int32")) + model.key_seed
    window = window | {"key": random.window_keys(window, seed)}
    if model.augment is None:
        return window
    draws = functools.partial(random.uniform, window["key"][:, 0] + 1)
    return window | {"observation": model.augment(window["observation"], draws)}


def counts_of_a_part(model: Any, window: Window, parts: int) -> dict[str, Tensor]:
    """Each loss's count over the whole batch, shared out among its `parts`.

    Masks rarely depend on the outputs, and then the compiler drops this forward pass.
    """
    window = {name: field for name, field in window.items() if name != "sample_weight"}
    totals = terms.count(model.terms(window, model(window)))
    return {name: total / parts for name, total in totals.items()}


def part_loss(model: Any, window: Window, counts: Any, training: bool) -> Tensor:
    """The loss as one replica's micro-batch estimates it."""
    fields = {name: field for name, field in window.items() if name != "sample_weight"}
    outputs = model(fields, training=training)
    return model.compute_loss(
        x=fields | ({} if counts is None else {"counts": counts}),
        y=None,
        y_pred=outputs,
        sample_weight=window.get("sample_weight"),
        training=training,
    )
