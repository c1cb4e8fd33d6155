"""The suites of the input pipeline: beside RLDS with Keras's layers, and on one core and two."""

import os

import inputs
import rlds_windows
import work
from timing import BENCH_SERVER, compare, server_process

IN_MEMORY, STREAMED = 2**32, 3 * 10**8  # Memory budgets


def beside_rlds(label, data, budget, target=None, batch=64, pool=200):
    """`pool` is about how many batches one pool of the stream gives."""
    theirs = work.reading(rlds_windows.windows(data, 4, batch, in_memory=budget == IN_MEMORY))
    if budget == IN_MEMORY:
        theirs(work.steps_of(data) // batch)  # Fills its cache.
    ours, multiple = work.windows(str(data), budget, batch, pool), turn(budget, pool)
    return compare(label, "windows/s", batch, ours, {"RLDS and Keras": theirs}, target, multiple)


def turn(budget, pool=200):
    """A stream delivers in bursts, a pool at a time, so a turn spans several."""
    return 50 if budget == IN_MEMORY else 5 * pool


def atari_cases():
    yield "in memory", inputs.atari(50_000), IN_MEMORY
    yield "streamed from PNG shards", inputs.atari(500_000), STREAMED


def windows():
    for (label, data, budget), target in zip(atari_cases(), (7, 6), strict=True):
        yield beside_rlds(f"Augmented Atari windows, {label}", data, budget, target)


def cores():
    first, second, *_ = sorted(os.sched_getaffinity(0))
    for label, data, budget in atari_cases():
        with (
            server_process(BENCH_SERVER, cores={first}) as on_one,
            server_process(BENCH_SERVER, cores={first, second}) as on_two,
        ):
            one, two = (s("work:windows", data=str(data), budget=budget) for s in (on_one, on_two))
            row = f"Augmented Atari windows on two cores, {label}"
            yield compare(
                row, "windows/s", 64, two, {"one core": one}, 1.7, turn(budget), alike=True
            )


def other_windows():
    for label, kind, steps, budget, batch, pool in [
        ("17 numbers", "vector", 200_000, 10**7, 64, 500),
        ("a 64×64 RGB camera and 17 numbers, augmented", "dict", 40_000, STREAMED, 64, 100),
        ("224×224 RGB JPEG, augmented", "rgb", 4_000, STREAMED, 16, 35),
    ]:
        data = inputs.robot(kind, steps)
        yield beside_rlds(f"Windows of {label}, in memory", data, IN_MEMORY, batch=batch)
        yield beside_rlds(f"Windows of {label}, streamed", data, budget, batch=batch, pool=pool)


SUITES = [windows, cores, other_windows]
