"""What looks wrong in a data set, as sentences for `inspect` and `train`."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tf_dt.data.episodes import Episodes
from tf_dt.specs import observation_items

_MOST_LISTED = 10
_FRAME_SIDE = 32


def suspicions(episodes: Episodes, tasks: Mapping[str, Episodes]) -> list[str]:
    index = episodes.index
    return [
        *index.faults.values(),
        *(f"{kind}: {count:,}" for kind, count in index.suspicious.items()),
        *_duplicates(episodes),
        *_observations(episodes),
        *_actions(episodes, tasks),
        *(
            f"{name} stores no rewards, so it is read as demonstrations, for the preset bc"
            if task.tasks[0].unrewarded
            else f"{name} has no reward: every return is 0, so a target return means nothing"
            for name, task in tasks.items()
            if not task.returns().any()
        ),
    ]


def _duplicates(episodes: Episodes) -> Iterator[str]:
    table = episodes.table
    _, first, which = np.unique(table["identity"], return_index=True, return_inverse=True)
    copies = np.flatnonzero(first[which] != np.arange(len(table)))
    if len(copies):
        original, copy = (
            f"episode {table['position'][row]} of {episodes.shards[table['shard'][row]].name}"
            for row in (first[which[copies[0]]], copies[0])
        )
        yield (
            f"{len(copies):,} of {len(table):,} episodes are duplicates of another: "
            f"{copy} repeats {original}"
        )


def _observations(episodes: Episodes) -> Iterator[str]:
    for key, moments in episodes.index.moments.items():
        if len(constant := np.flatnonzero(moments.constant)):
            listed = _listed(constant.tolist())
            yield f"{key} is constant in {len(constant)} of {len(moments.low)} features: {listed}"
    for key, spec in observation_items(episodes.spec.observation).items():
        shape = spec.shape
        if spec.is_image:
            if shape[0] < shape[1] == shape[2] and shape[2] >= _FRAME_SIDE:
                yield f"{key} is read as {shape[0]} pixels high: move its channels to the last axis"
            continue
        moments = episodes.index.moments[key]
        if sum(side >= _FRAME_SIDE for side in shape) >= 2:
            yield (
                f"{key} is read as {math.prod(shape):,} numbers, not as an image: store frames as "
                "uint8 [height, width, channels]"
            )
        elif key.endswith("action_mask"):
            yield f"{key} is read as features: it does not keep a policy from any action"
        elif not shape and not moments.fraction.any() and moments.high[0] - moments.low[0] > 1:
            yield f"{key} is one whole number, read as a quantity: one-hot encode it if it is an id"


def _actions(episodes: Episodes, tasks: Mapping[str, Episodes]) -> Iterator[str]:
    spec, moments = episodes.spec, episodes.index.moments["action"]
    if not spec.action.discrete:
        if not moments.fraction.any() and not moments.constant.all():
            yield "all actions are whole numbers, read as continuous: store choices as integers"
        return
    for name, part in tasks.items():
        legal = {x for task in part.tasks for x in task.legal_actions or range(spec.action.size)}
        if unused := sorted(legal.difference(spec.logged_actions[name])):
            yield (
                f"{name} has {len(unused)} of {len(legal)} actions unused, which a policy never "
                f"takes: {_listed(unused)}"
            )


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers[:_MOST_LISTED])) + ", …" * (len(numbers) > _MOST_LISTED)
