"""What looks wrong in a data set, as sentences for `inspect` and `train`."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tf_dt.data.episodes import Episodes
from tf_dt.data.observation_space import LONGEST_TEXT, MOST_WORDS, declared_observations
from tf_dt.specs import ACTION_MASK, SMALLEST_FRAME_SIDE, instruction_embedding, observation_items

_MOST_LISTED = 10
_LIKE_AN_ID = re.compile(
    r"(^observation|[/_ ](id|type|kind|code|state|index|observation))$", re.IGNORECASE
)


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
    data, index = episodes.spec, episodes.index
    parts = observation_items(data.observation)
    declared = declared_observations(episodes.tasks)
    expected = [instruction_embedding(data.observation), f"observation/{ACTION_MASK}" * data.masked]
    features = {key: x for key, x in parts.items() if x.is_numbers and key not in expected}
    for key in ["action", *features]:
        if len(constant := np.flatnonzero(index.moments[key].constant)):
            count, listed = len(index.moments[key].low), _listed(constant.tolist())
            yield f"{key} is constant in {len(constant)} of {count} features: {listed}"
    for key in sorted(features.keys() - declared):
        shape, seen = features[key].shape, index.moments[key]
        if sum(side >= SMALLEST_FRAME_SIDE for side in shape) >= 2:
            yield (
                f"{key} is read as {math.prod(shape):,} numbers, not as an image: if it is one, "
                f"pass `--space {key}=image`"
            )
        elif ACTION_MASK in key:
            yield (
                f"{key} is read as features: only a part called {ACTION_MASK} keeps a policy from "
                "an action, and only from a discrete one"
            )
        elif (
            _LIKE_AN_ID.search(key)
            and seen.low.shape == (1,)
            and not seen.fraction.any()
            and seen.high - seen.low > 1
        ):
            yield (
                f"{key} is one whole number, read as a quantity: if it is a category, pass "
                f"`--space {key}=discrete`"
            )
    for key, words in index.words.items():
        if len(words) > MOST_WORDS:
            yield f"{key} has {len(words):,} different words: the commonest {MOST_WORDS:,} are read"
        if (longest := index.longest_text[key]) > LONGEST_TEXT:
            yield f"{key} has up to {longest:,} words: only the first {LONGEST_TEXT} are read"


def _actions(episodes: Episodes, tasks: Mapping[str, Episodes]) -> Iterator[str]:
    spec, moments = episodes.spec, episodes.index.moments["action"]
    if not spec.action.discrete:
        is_whole = not moments.fraction.any() and not moments.constant.all()
        if is_whole and not spec.action.structured and not any(task.action for task in spec.tasks):
            yield (
                "all actions are whole numbers, read as continuous: if they are choices, pass "
                "`--space action=discrete`"
            )
        if usual := episodes.usual_action_range:
            cut = np.not_equal(usual, [spec.action.low, spec.action.high]).any(axis=0)
            first = int(cut.argmax())
            yield (
                f"action has outliers in {cut.sum()} of {len(cut)} features, so a policy keeps "
                f"near their 1st to 99th percentiles: feature {first} from {usual[0][first]:.3g} "
                f"to {usual[1][first]:.3g}, not {moments.low[first]:.3g} to "
                f"{moments.high[first]:.3g}. `--set model.action_range=[]` keeps the whole range"
            )
        return
    for name, part in tasks.items():
        legal = {x for task in part.tasks for x in task.legal_actions or range(spec.action.size)}
        if unused := sorted(legal.difference(spec.logged_actions[name])):
            yield (
                f"{name} has {len(unused)} of {len(legal)} actions unused, which a policy never "
                f"takes: {_listed(spec.action.leaves[0].decode(np.c_[unused]).ravel().tolist())}"
            )


def _listed(numbers: Sequence[object]) -> str:
    return ", ".join(map(str, numbers[:_MOST_LISTED])) + ", …" * (len(numbers) > _MOST_LISTED)
