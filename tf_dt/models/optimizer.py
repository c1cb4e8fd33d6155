"""A stock Keras optimizer with a schedule, parameter groups and loss scaling around it."""

import contextvars
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from tf_dt.errors import InputError
from tf_dt.ops import replicas
from tf_dt.ops.conditional import only_if
from tf_dt.runtime.private_api import copy_decay_exclusions
from tf_dt.specs import Tensor

FIRST_LOSS_SCALE = 2.0**15
STEPS_TO_DOUBLE_THE_SCALE = 2000

_RATE = contextvars.ContextVar[Tensor]("rate", default=None)
"""The rate of the update in progress. Keras asks anew for each weight that it decays, and so many
copies of a schedule take seconds to compile."""


class ParameterGroup(NamedTuple):
    """Weights that learn at a multiple of the learning rate, and only on every `period`th step."""

    weights: Sequence[keras.Variable]
    learning_rate_multiplier: float = 1.0
    period: int = 1


@dataclass
class _Parts:
    """Holds optimizers out of the sight of Keras, which would save their variables twice."""

    template: keras.Optimizer
    groups: list[ParameterGroup] = field(default_factory=list)
    optimizers: list[keras.Optimizer] = field(default_factory=list)
    weights: list[keras.Variable] = field(default_factory=list)


@keras.saving.register_keras_serializable("tf_dt")
class GroupedOptimizer(keras.Optimizer):
    """Gives each parameter group a copy of `template`, which clips and decays within that group.

    Its `learning_rate` is the template's, and callbacks may set it.

    Args:
        schedule: Multiplies the learning rate, as a function of the step.
        no_decay: Names of weights that are spared from weight decay.
    """

    def __init__(
        self,
        template: keras.Optimizer,
        schedule: Callable[[Tensor], Tensor] | None = None,
        no_decay: Sequence[str] = (),
    ) -> None:
        super().__init__(learning_rate=lambda: 0.0)
        if template.gradient_accumulation_steps or template.built:
            raise InputError(
                "With parameter groups or float16, the optimizer must be new and have no "
                "gradient_accumulation_steps. Use `model.compile(optimizer, accumulation=n)`."
            )
        self._parts, self.schedule, self.no_decay = _Parts(template), schedule, tuple(no_decay)
        self._scaling: tuple[keras.Variable, ...] = ()
        if no_decay:
            template.exclude_from_weight_decay(var_names=list(no_decay))

    def configure(self, groups: Sequence[ParameterGroup], scale_loss: bool) -> None:
        """Call it before `build`. Weights in none of the `groups` make one of their own.

        Args:
            scale_loss: For float16. A step whose gradients overflow is skipped, but counts.
        """
        self._parts.groups = list(groups)
        if scale_loss:
            start = keras.initializers.Constant(FIRST_LOSS_SCALE)
            self._scaling = (
                self.add_variable((), start, "float32", name="loss_scale"),
                self.add_variable((), "zeros", "int32", name="steps_since_overflow"),
            )

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        parts, trainable = self._parts, {id(weight) for weight in variables}
        grouped = Counter(id(weight) for group in parts.groups for weight in group.weights)
        if max(grouped.values(), default=1) > 1:
            raise InputError("A weight is in two parameter groups.")
        rest = ParameterGroup([weight for weight in variables if id(weight) not in grouped])
        groups = [
            group._replace(weights=[w for w in group.weights if id(w) in trainable])
            for group in (rest, *parts.groups)
        ]
        parts.groups, parts.weights = [group for group in groups if group.weights], list(variables)
        for group in parts.groups:
            rate = functools.partial(self._group_rate, group.learning_rate_multiplier)
            parts.optimizers.append(_copy(parts.template, rate))
            parts.optimizers[-1].build(list(group.weights))
        super().build(list(variables))

    def current_rate(self, multiplier: float = 1.0) -> Tensor:
        """The learning rate under the schedule."""
        rate = multiplier * ops.convert_to_tensor(self.learning_rate)
        return rate * self.schedule(self.iterations) if self.schedule else rate

    def _group_rate(self, multiplier: float) -> Tensor:
        return self.current_rate(multiplier) if (rate := _RATE.get()) is None else rate

    def apply(self, grads: Sequence[Tensor], trainable_variables: Any = None) -> None:
        weights = trainable_variables or self._parts.weights
        if not self.built:
            self.build(weights)
        finite = None
        if self._scaling:
            grads, finite = self._unscaled(grads)
        by_weight = dict(zip(map(id, weights), grads, strict=True))
        for group, optimizer in zip(self._parts.groups, self._parts.optimizers, strict=True):
            own = [weight for weight in group.weights if by_weight.get(id(weight)) is not None]
            gradients = [by_weight[id(weight)] for weight in own]
            update = functools.partial(self._update, optimizer, group._replace(weights=own))
            if finite is None and group.period == 1:
                update(gradients)
            else:
                due = (self.iterations + 1) % group.period == 0
                due = due if finite is None else ops.logical_and(due, finite)
                only_if(due, update, gradients, [*self.variables, *group.weights])
        self.iterations.assign_add(1)

    def _update(self, optimizer: keras.Optimizer, group: ParameterGroup, gradients: Any) -> None:
        token = _RATE.set(self.current_rate(group.learning_rate_multiplier))
        try:
            optimizer.apply(gradients, group.weights)
        finally:
            _RATE.reset(token)

    def scale_loss(self, loss: Tensor) -> Tensor:
        loss = self._parts.template.scale_loss(loss)
        return loss * self._scaling[0] if self._scaling else loss

    def _unscaled(self, grads: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The true gradients, and whether all are finite. It also adjusts the scale."""
        scale, calm = self._scaling
        grads = [gradient / scale for gradient in grads]
        finite = ops.isfinite(replicas.total(sum(ops.sum(ops.abs(x)) for x in grads)))
        grown = ops.logical_and(finite, calm + 1 >= STEPS_TO_DOUBLE_THE_SCALE)
        scale.assign(scale * ops.where(finite, ops.where(grown, 2.0, 1.0), 0.5))
        calm.assign(ops.where(ops.logical_xor(finite, grown), calm + 1, 0))
        return grads, finite

    @property
    def iterations(self) -> keras.Variable:
        return self._parts.template.iterations

    @property
    def learning_rate(self) -> Tensor:
        return self._parts.template.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        self._parts.template.learning_rate = value

    @property
    def variables(self) -> list[keras.Variable]:
        own = [variable for each in self._parts.optimizers for variable in each.variables]
        return [*self._parts.template.variables, *self._scaling, *own]

    def finalize_variable_values(self, var_list: Any) -> None:
        for group, optimizer in zip(self._parts.groups, self._parts.optimizers, strict=True):
            optimizer.finalize_variable_values(group.weights)

    def save_own_variables(self, store: Any) -> None:
        for name, variable in named_state(self, self._numbered_weights()).items():
            store[name.replace("/", ".")] = variable.numpy()

    def load_own_variables(self, store: Any) -> None:
        weights, names = self._numbered_weights(), set(store.keys())
        if "0" in names:  # Releases up to 0.3.0 saved one stock optimizer for all groups.
            return load_positional(self, weights, [store[str(n)] for n in range(len(names))])
        load_named(self, weights, {name.replace(".", "/"): store[name] for name in names})
        return None

    def _numbered_weights(self) -> dict[str, keras.Variable]:
        return {str(number): weight for number, weight in enumerate(self._parts.weights)}

    def get_config(self) -> dict[str, Any]:
        parts = {
            "template": self._parts.template,
            "schedule": self.schedule,
            "no_decay": self.no_decay,
        }
        return keras.saving.serialize_keras_object(parts)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))


def stock(optimizer: keras.Optimizer) -> keras.Optimizer:
    """The optimizer whose settings hold."""
    return optimizer._parts.template if isinstance(optimizer, GroupedOptimizer) else optimizer


def _copy(template: keras.Optimizer, learning_rate: Callable[[], Tensor]) -> keras.Optimizer:
    copy = type(template).from_config(template.get_config() | {"learning_rate": learning_rate})
    copy_decay_exclusions(template, copy)
    return copy


def named_state(
    optimizer: keras.Optimizer, weights: Mapping[str, keras.Variable]
) -> dict[str, keras.Variable]:
    """Its variables, with those that belong to a weight named after it: `<weight>/momentum`."""
    by_path: dict[str, list[str]] = {}
    for name, weight in weights.items():
        by_path.setdefault(weight.path.replace("/", "_"), []).append(name)
    named, seen = {}, Counter[str]()
    for variable in optimizer.variables:
        path, earlier = variable.name, seen[variable.name]
        while path and path not in by_path:  # Keras names a slot `<the weight's path>_<kind>`.
            path = path.rpartition("_")[0]
        if path:
            named[f"{by_path[path][earlier]}/{variable.name[len(path) + 1 :]}"] = variable
        else:
            named[f"group_{earlier}/{variable.name}" if earlier else variable.name] = variable
        seen[variable.name] += 1
    return named


def load_named(
    optimizer: keras.Optimizer, weights: Mapping[str, keras.Variable], stored: Mapping[str, Any]
) -> None:
    """Only the loss scale may be missing, since another machine may have another precision."""
    for name, variable in named_state(optimizer, weights).items():
        if name in stored or name not in ("loss_scale", "steps_since_overflow"):
            variable.assign(stored[name][...])


def load_positional(
    optimizer: keras.Optimizer, weights: Mapping[str, keras.Variable], stored: Sequence[Any]
) -> None:
    """From the variables of one stock optimizer over all `weights`, in its order."""
    single = _copy(stock(optimizer), lambda: 0.0)
    single.build(list(weights.values()))
    slots = list(named_state(single, weights))[1:]
    values = dict(zip(slots, stored[len(stored) - len(slots) :], strict=True))
    for name, variable in named_state(optimizer, weights).items():
        if name in values or name.endswith("iteration"):
            variable.assign(values.get(name, stored[0])[...])
