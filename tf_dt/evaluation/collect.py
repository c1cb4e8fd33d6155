"""Recording data sets: from a recipe on all cores, or from any actor in this process."""

import contextlib
import dataclasses
import functools
import itertools
import warnings
import zlib
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import gymnasium
import joblib
import numpy as np
from pydantic import Field

from tf_dt.data.source import EncodedFrames, Episode
from tf_dt.envs.atari.teachers import make_teacher
from tf_dt.envs.base import Environments, RolloutSettings
from tf_dt.envs.of_data import one_environment_for
from tf_dt.envs.registry import Environment, make_environments, refuse_imports, registry_entries
from tf_dt.errors import InputError
from tf_dt.evaluation.behaviours import (
    Behaviour,
    FunctionActor,
    NoisyActor,
    d4rl_behaviour,
    random_action,
)
from tf_dt.evaluation.evaluate import EpisodeSettings
from tf_dt.evaluation.processes import in_workers
from tf_dt.evaluation.rollout import Actor, record_episodes
from tf_dt.evaluation.seeds import (
    MAX_ENTRIES,
    MAX_EPISODES,
    MAX_SEED,
    RECORD_BLOCK,
    recording_seeds,
)
from tf_dt.runtime.progress import progress
from tf_dt.runtime.user_modules import import_modules, user_modules
from tf_dt.settings import Settings, read_toml
from tf_dt.specs import State, map_observation, observation_items

BATCH = 16
MAX_WORKERS = 1024


class Entry(RolloutSettings, frozen=True):
    """A recipe's `[[play]]`: episodes of one policy in one environment.

    Attributes:
        policy: `teacher`, `random`, or the path of a run, a SavedModel or a D4RL v2 file.
        epsilon: Shares of random actions. The episodes are divided evenly among them.
    """

    environment: str
    policy: str = Field(min_length=1)
    episodes: int = Field(ge=1, le=MAX_EPISODES)
    epsilon: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(default=(0.0,), min_length=1)

    @property
    def batch_size(self) -> int:
        return 1 if self.policy == "teacher" else min(BATCH, -(-self.episodes // len(self.epsilon)))


class Recipe(Settings, frozen=True):
    play: tuple[Entry, ...] = Field(min_length=1, max_length=MAX_ENTRIES)
    seed: int = Field(default=0, ge=0, le=MAX_SEED)

    def jobs(self) -> Iterator[tuple[Entry, float, range]]:
        """Each is an entry, one of its shares of random actions, and a batch of seeds."""
        for block, entry in enumerate(self.play, start=1):
            every, size = recording_seeds(self.seed, block, entry.episodes), entry.batch_size
            for offset, epsilon in enumerate(entry.epsilon):
                seeds = every[offset :: len(entry.epsilon)]
                yield from (
                    (entry, epsilon, seeds[i : i + size]) for i in range(0, len(seeds), size)
                )


def collect(recipe: str | PathLike[str], out: str | PathLike[str], workers: int = -1) -> None:
    """Records a TOML recipe as an RLDS folder. The data does not depend on `workers`."""
    from tf_dt.data.formats.rlds_writer import write_rlds  # Workers do without TensorFlow.

    if not workers or workers > MAX_WORKERS:
        raise InputError(f"workers must be 1 to {MAX_WORKERS}, or -1 for all cores, got {workers}.")
    parsed = Recipe.parse(read_toml(recipe), origin=str(recipe))
    folder = Path(recipe).expanduser().resolve().parent
    for number, entry in enumerate(parsed.play):
        refuse_imports(entry.environment, str(recipe))
        actor, environments = _set_up(entry, folder, has_noise=False)
        with contextlib.closing(environments):  # A bad last entry should not fail an hour from now.
            _settings(actor, environments)
        if unused := entry.epsilon[entry.episodes :]:
            warnings.warn(
                f"{recipe}: play.{number} has no episodes left for epsilon {list(unused)}.",
                stacklevel=2,
            )
    registered = registry_entries([entry.environment for entry in parsed.play])
    set_up = functools.partial(_job_recorder, folder, user_modules(), registered)
    workers = len(list(itertools.islice(parsed.jobs(), joblib.effective_n_jobs(workers))))
    with contextlib.closing(in_workers(set_up, parsed.jobs(), workers)) as results:
        write_rlds(_with_progress(parsed, results), out)


def record(
    actor: Actor | Behaviour,
    environment: Environment,
    episodes: int,
    seed: int = 0,
    *,
    first_seed: int | None = None,
    **protocol: Any,
) -> Iterator[Episode]:
    """Yields the episodes of a rollout, for `write_rlds` or, as a list, for `load_episodes`.

    Args:
        actor: A policy, or a function from one observation and a NumPy generator to an action.
        seed: Chooses episodes that no other seed, no recipe and no evaluation has.
        first_seed: Gives the episodes of `evaluate(seed=first_seed)` instead.
        protocol: `max_steps`, `noop_max` and `sticky_actions`.
    """
    if seed and first_seed is not None:
        raise InputError("Give either seed or first_seed.")
    settings = EpisodeSettings.given("record", protocol, episodes=episodes, seed=first_seed or seed)
    seeds = recording_seeds(settings.seed, RECORD_BLOCK, settings.episodes)
    actor = FunctionActor(actor) if callable(actor) else actor
    if card := getattr(actor, "card", None):
        environment = one_environment_for(card.data, environment)
    copies = make_environments(environment, min(settings.episodes, BATCH), settings)
    with contextlib.closing(copies):
        yield from record_episodes(
            actor, copies, seeds if first_seed is None else settings.seeds, _settings(actor, copies)
        )


def _with_progress(recipe: Recipe, results: Iterator[list[Episode]]) -> Iterator[Episode]:
    """Also warns where a deterministic policy met a deterministic environment."""
    groups = itertools.groupby(zip(recipe.jobs(), results, strict=True), lambda done: done[0][:2])
    with progress("Collecting", "episode", total=sum(e.episodes for e in recipe.play)) as bar:
        for (entry, _), done in groups:
            count, distinct = 0, set[int]()
            for episode in itertools.chain.from_iterable(episodes for _, episodes in done):
                count += 1
                if len(distinct) < 2:
                    distinct.add(_checksum(episode))
                bar.update()
                yield episode
            if count > len(distinct) == 1:
                warnings.warn(
                    f"The policy '{entry.policy}' gave {count:,} identical episodes of "
                    f"{entry.environment}. Set epsilon above 0 to vary them.",
                    stacklevel=2,
                )


def _checksum(episode: Episode) -> int:
    parts = [episode.action, *observation_items(episode.observation).values()]
    return zlib.crc32(
        b"".join(
            b"".join(x.encoded) if isinstance(x, EncodedFrames) else x.tobytes() for x in parts
        )
    )


def _job_recorder(folder: Path, modules: Any, registered: Any) -> Callable[..., list[Episode]]:
    """Makes this process know what the caller's does. Jobs in a row share their environments."""
    import_modules(modules)
    gymnasium.registry.update(registered)
    set_up = functools.lru_cache(maxsize=1)(_set_up)

    def record_job(entry: Entry, epsilon: float, seeds: range) -> list[Episode]:
        actor, environments = set_up(entry, folder, entry.policy == "teacher" and epsilon > 0)
        settings = _settings(actor, environments)
        if epsilon:
            actor = NoisyActor(actor, environments.task, epsilon)
        return [
            dataclasses.replace(episode, observation=map_observation(_encoded, episode.observation))
            for episode in record_episodes(actor, environments, seeds, settings)
        ]

    return record_job


def _set_up(entry: Entry, folder: Path, has_noise: bool) -> tuple[Actor, Environments]:
    if entry.policy == "teacher":
        return make_teacher(entry.environment, entry, has_noise)
    path, environment = folder / Path(entry.policy).expanduser(), entry.environment
    actor: Actor
    if entry.policy == "random":
        actor = FunctionActor(lambda seen, random: random_action(copies.task, random, seen))
    elif path.is_file():
        actor = FunctionActor(d4rl_behaviour(str(path)))
    elif path.exists():
        from tf_dt.policies.export import load_policy  # Only these workers need TensorFlow.

        policy = load_policy(path)
        meant = one_environment_for(policy.card.data, environment)
        return policy, make_environments(meant, entry.batch_size, entry)
    else:
        raise InputError(f"The policy is not 'teacher' or 'random', and {path} does not exist.")
    copies = make_environments(environment, entry.batch_size, entry)
    return actor, copies


def _settings(actor: Actor, environments: Environments) -> State:
    card = getattr(actor, "card", None)
    return card.settings_for(environments) if card else {}


def _encoded(rows: np.ndarray) -> Any:
    """Workers compress frames, which spares the writer's process and the pipe to it."""
    return EncodedFrames.of(rows) if rows.dtype == "uint8" and rows.shape[-1] in (1, 3) else rows
