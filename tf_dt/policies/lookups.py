"""Labels, texts and float64 as the numbers that a converted policy takes in their place.

LiteRT has no operations on strings or float64. So these lookups are left to its caller, as JSON.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from tf_dt.ops import words
from tf_dt.spaces import Part, as_text
from tf_dt.specs import DataSpec, observation_items

Lookups: TypeAlias = Mapping[str, Mapping[str, Any]]
"""For a part of the observation or the action, its `labels`, its `words` or its `offsets`."""


def lookups_of(data: DataSpec) -> Lookups:
    found: dict[str, Any] = {}
    for name, spec in observation_items(data.observation).items():
        if spec.words is not None:
            found[name] = {"words": spec.words, "length": spec.shape[0], "pattern": words.WORD}
        elif spec.categories and spec.categories.labels:
            found[name] = {"labels": spec.categories.labels}
        elif name in data.offsets:
            found[name] = {"offsets": np.reshape(data.offsets[name], spec.shape).tolist()}
    labelled = [part for part in data.action.parts if part.labels]
    return found | {part.name("action"): {"labels": part.labels} for part in labelled}


def as_numbers(name: str, lookup: Mapping[str, Any], rows: Any) -> np.ndarray:
    rows = np.asarray(rows)
    if "offsets" in lookup:
        return np.subtract(rows, lookup["offsets"], dtype=np.float64).astype(np.float32)
    if "labels" in lookup:
        part = Part.labelled("", lookup["labels"], rows.shape[1:])
        return part.encode(rows, name).reshape(rows.shape).astype(np.int32)
    known = {word: number for number, word in enumerate(lookup["words"], words.FIRST_WORD)}
    numbers = np.zeros((len(rows), lookup["length"]), np.int32)
    for row, text in zip(numbers, as_text(rows).tolist(), strict=True):
        found = [known.get(word, words.UNKNOWN) for word in words.words_of(text)][: len(row)]
        row[: len(found)] = found
    return numbers
