"""Recording data sets: from a recipe on all cores, or from any actor in this process."""

import contextlib
import dataclasses
import functools
import uuid
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import joblib
from pydantic import Field

from tf_dt.data.source import EncodedFrames, Episode
from tf_dt.envs.atari.emulator import OpenGame
from tf_dt.envs.base import Environments, RolloutSettings
from tf_dt.envs.registry import Environment, atari_game, make_environments, refuse_imports
from tf_dt.errors import InputError
from tf_dt.evaluation.behaviours import (
    Behaviour,
    FunctionActor,
    NoisyActor,
    Teacher,
    d4rl_behaviour,
    random_action,
)
from tf_dt.evaluation.rollout import Actor, record_episodes
from tf_dt.runtime.progress import progress
from tf_dt.settings import Settings, read_toml
from tf_dt.specs import State, map_observation

BATCH = 16
SEEDS_OF_A_PLAY = 1_000_000
"""Play `i` uses the seeds from `(i + 1)` times this, well clear of evaluation's."""


class Play(RolloutSettings, frozen=True):
    """Episodes of one policy in one environment.

    Attributes:
        policy: `teacher`, `random`, or the path of a run, a SavedModel or a D4RL v2 file.
        epsilon: Shares of random actions. The episodes are divided evenly among them.
    """

    environment: str
    policy: str
    episodes: int = Field(ge=1, le=SEEDS_OF_A_PLAY)
    epsilon: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(default=(0.0,), min_length=1)


class Recipe(Settings, frozen=True):
    play: tuple[Play, ...] = Field(min_length=1, max_length=1000)
    seed: int = Field(default=0, ge=0, le=10**9)


def collect(recipe: str | PathLike[str], out: str | PathLike[str], workers: int = -1) -> None:
    """Records a TOML recipe as an RLDS folder. The data does not depend on `workers`."""
    from tf_dt.data.formats.rlds_writer import write_rlds  # Workers do without TensorFlow.

    parsed = Recipe.parse(read_toml(recipe), origin=str(recipe))
    folder = Path(recipe).resolve().parent
    jobs = []
    for number, play in enumerate(parsed.play, start=1):
        refuse_imports(play.environment, str(recipe))
        _set_up(play, folder)[1].close()  # A bad last entry should not fail an hour from now.
        first = number * SEEDS_OF_A_PLAY + parsed.seed * play.episodes % (2**30)
        for offset, epsilon in enumerate(play.epsilon):
            seeds = range(first + offset, first + play.episodes, len(play.epsilon))
            size = _batch_size(play)
            jobs += [
                (play, folder, epsilon, seeds[i : i + size]) for i in range(0, len(seeds), size)
            ]

    def episodes() -> Iterator[Episode]:
        parallel = joblib.Parallel(workers, return_as="generator")
        total = sum(play.episodes for play in parsed.play)
        record_job = joblib.delayed(functools.partial(_record_job, uuid.uuid4()))
        with progress("Collecting", "episode", total=total) as bar:
            for recorded in parallel(record_job(*job) for job in jobs):
                bar.update(len(recorded))
                yield from recorded

    write_rlds(episodes(), out)


def record(
    actor: Actor | Behaviour,
    environment: Environment,
    episodes: int,
    seed: int = SEEDS_OF_A_PLAY,
    **protocol: Any,
) -> Iterator[Episode]:
    """Plays and yields episodes, for `write_rlds` or, as a list, for `load_episodes`.

    Args:
        actor: A policy, or a function from one observation and a NumPy generator to an action.
        seed: Of the first episode. The default keeps clear of the seeds that `evaluate` uses.
        protocol: `max_steps`, `noop_max` and `sticky_actions`.
    """
    player = FunctionActor(actor) if callable(actor) else actor
    copies = make_environments(environment, min(episodes, BATCH), RolloutSettings.parse(protocol))
    with contextlib.closing(copies):
        yield from record_episodes(
            player, copies, range(seed, seed + episodes), _settings(player, copies)
        )


def _record_job(
    call: uuid.UUID, play: Play, folder: Path, epsilon: float, seeds: range
) -> list[Episode]:
    actor, environments = _set_up_once(call, play, folder)
    settings = _settings(actor, environments)
    if epsilon:
        actor = NoisyActor(actor, environments.task, epsilon)
    return [
        dataclasses.replace(episode, observation=map_observation(_encoded, episode.observation))
        for episode in record_episodes(actor, environments, seeds, settings)
    ]


def _set_up(play: Play, folder: Path) -> tuple[Actor, Environments]:
    if play.policy == "teacher":
        game = OpenGame(atari_game(play.environment) or play.environment, play)
        return Teacher(game), game
    environments = make_environments(play.environment, _batch_size(play), play)
    if play.policy == "random":
        return FunctionActor(
            lambda _, random: random_action(environments.task, random)
        ), environments
    path = folder / Path(play.policy).expanduser()
    if path.is_file():
        return FunctionActor(d4rl_behaviour(str(path))), environments
    if not path.exists():
        raise InputError(f"The policy is not 'teacher' or 'random', and {path} does not exist.")
    from tf_dt.policies.export import load_policy  # Only these workers need TensorFlow.

    policy = load_policy(path)
    policy.card.settings_for(environments)
    return policy, environments


@functools.lru_cache(maxsize=1)
def _set_up_once(call: uuid.UUID, play: Play, folder: Path) -> tuple[Actor, Environments]:
    """Workers outlive a call, and by the next one the policy's file may hold another."""
    return _set_up(play, folder)


def _batch_size(play: Play) -> int:
    return 1 if play.policy == "teacher" else min(BATCH, -(-play.episodes // len(play.epsilon)))


def _settings(actor: Actor, environments: Environments) -> State:
    card = getattr(actor, "card", None)
    return card.settings_for(environments) if card else {}


def _encoded(rows: Any) -> Any:
    """Workers compress frames, which spares the writer's process and the pipe to it."""
    return EncodedFrames.of(rows) if rows.dtype == "uint8" and rows.shape[-1] in (1, 3) else rows
