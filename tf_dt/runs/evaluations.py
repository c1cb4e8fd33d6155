"""A run's stored scores. `evaluations/` keeps every one, and `scores.json` repeats the main one."""

import datetime
import functools
import json
import math
import zlib
from collections.abc import Sequence
from typing import Any

import pydantic

from tf_dt.errors import InputError, check_version
from tf_dt.evaluation.scores import FORMAT_VERSION, Scores
from tf_dt.runtime import storage

FOLDER, MAIN = "evaluations", "scores.json"


def read_evaluations(run: str) -> list[Scores]:
    """Oldest first."""
    return [_parse(path, text) for path, text in _texts(run).items()]


def main_evaluation(evaluations: Sequence[Scores], variant: Any = None) -> Scores | None:
    """The latest of that variant, unless it is smaller than the main one before it.

    So neither a smoke test, nor a checkpoint's scores or a sweep, stand for the run.
    """
    alike = [scores for scores in evaluations if scores.variant == (variant or {})]
    if not alike:
        return None
    return functools.reduce(lambda old, new: old if _is_smaller(new, old) else new, alike)


def store_evaluation(run: str, scores: Scores) -> tuple[str, bool]:
    """Returns the name of its file within the run, and whether it is now the main one."""
    text = (json.dumps(scores.summary, indent=2) + "\n").encode()
    name = _store(run, f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%f}", text)
    while True:  # Until no other process has stored one meanwhile.
        texts = _texts(run)
        parsed = {path: _parse(path, each) for path, each in texts.items()}
        if f"{run}/{MAIN}" in texts:
            _store(run, "0", texts[f"{run}/{MAIN}"])
            continue
        if (main := main_evaluation(list(parsed.values()))) is None:
            return name, False
        chosen = next(path for path, each in parsed.items() if each is main)
        storage.write_text(f"{run}/{MAIN}", texts[chosen].decode())
        if _texts(run) == texts:
            return name, chosen == f"{run}/{name}"


def _is_smaller(new: Scores, old: Scores) -> bool:
    """By episodes or, where the protocols differ and so may cut episodes short, by steps."""
    shared = new.games.keys() & old.games.keys()
    by_steps = any(new.games[name].protocol != old.games[name].protocol for name in shared)
    new_size, old_size = (
        sum(sum(game.lengths) if by_steps else len(game.lengths) for game in each.games.values())
        for each in (new, old)
    )
    return new_size < old_size


def _store(run: str, time: str, text: bytes) -> str:
    name = f"{FOLDER}/{time}-{_ending(text)}"
    storage.write_text(f"{run}/{name}", text.decode())
    return name


def _ending(text: bytes) -> str:
    return f"{zlib.crc32(text):08x}.json"


def _texts(run: str) -> dict[str, bytes]:
    """By path. Releases up to 0.3.0 wrote only `scores.json`, which then comes first."""
    path = f"{run}/{MAIN}"
    texts = {path: storage.read_bytes(path)} if storage.exists(path) else {}
    for name in storage.children(f"{run}/{FOLDER}"):
        if name.endswith(".json"):
            text = storage.read_bytes(file := f"{run}/{FOLDER}/{name}")
            if not name.endswith(_ending(text)):
                raise _damaged(file, "it fails the checksum in its name")
            if texts.get(path) == text:
                del texts[path]
            texts[file] = text
    return texts


def _parse(path: str, text: bytes) -> Scores:
    try:
        stored = json.loads(text)
        check_version(path, stored["format_version"], FORMAT_VERSION)
        scores = pydantic.TypeAdapter(Scores).validate_python(stored)
        for name, game in scores.games.items():
            if not math.isclose(game.mean, stored["games"][name]["mean"], abs_tol=1e-9):
                raise ValueError(f"the mean for {name} is not that of its returns")
    except InputError:
        raise
    except pydantic.ValidationError as error:
        raise _damaged(path, error.errors()[0]["msg"]) from error
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(path, str(error)) from error
    return scores


def _damaged(path: str, cause: str) -> InputError:
    return InputError(
        f"{path} is damaged ({cause}). Move it out of the run, whose other evaluations are intact."
    )
