"""Which runtime a policy acts on. On a CPU, LiteRT has less overhead than XLA."""

import logging
from typing import TYPE_CHECKING

from tf_dt.errors import InputError
from tf_dt.policies.portable import litert
from tf_dt.policies.portable.check import ROWS, Mismatch, Probe
from tf_dt.policies.portable.inlining import inlined, operations_in, weight_bytes
from tf_dt.policies.signatures import names_of
from tf_dt.runtime.graphs import graph_function
from tf_dt.runtime.hardware import has_accelerator

if TYPE_CHECKING:
    from tf_dt.policies.policy import Policy

RUNTIMES = "auto", "tensorflow", "litert"

MOST_BYTES = 2**26
"""Of the weights. Converting takes time and memory for each, and gains little on large products."""

log = logging.getLogger(__name__)


def converted(policy: "Policy") -> litert.LiteRtRunner | None:
    """The policy's `act` on LiteRT, unless it is to stay on TensorFlow."""
    if policy.asked_runtime != "auto":
        return _checked(policy) if policy.asked_runtime == "litert" else None
    # LiteRT copies a loop's variables at each turn, where XLA updates them in place.
    loops = not {"While", "StatelessWhile"}.isdisjoint(operations_in(policy.act_function))
    if has_accelerator() or loops or weight_bytes(policy.act_function) > MOST_BYTES:
        return None
    try:
        return _checked(policy)
    except (InputError, ImportError, RuntimeError) as error:
        log.debug("The policy acts on TensorFlow, and not on LiteRT. %s", error)
        return None


def _checked(policy: "Policy") -> litert.LiteRtRunner:
    policy, lookups = policy.for_conversion()
    act = policy.act_function
    runner = litert.LiteRtRunner(litert.convert(act), names_of(act))
    # The same operations as the policy's own, without the seconds that XLA takes to compile them.
    plain = graph_function(inlined(act, {}), *act.input_signature)
    try:
        Probe(act, policy.card, policy.initial_state_function(ROWS, 0)).compare(runner, plain)
    except Mismatch as error:
        raise Mismatch(f"LiteRT does not run this policy correctly. {error}") from None
    runner.lookups = lookups
    return runner
