"""The data sets that the experiments record for themselves, each on its first use."""

import dataclasses
import tomllib
from pathlib import Path

import experts
import numpy as np

import tf_dt

RECIPES = Path(__file__).resolve().parents[2] / "datasets"


def sources(name, folder, inputs):
    """What `load_episodes` is given for a scale's source.

    That is `RECORDING/ARGUMENT` for one of the functions below, `inputs/FILE`, `config/NAME` for
    the sources of a file under `datasets/`, or a TFDS name.
    """
    kind, _, rest = name.partition("/")
    if kind == "inputs":
        return [str(find(inputs, rest))]
    if kind == "config":
        return tomllib.loads((RECIPES / f"{rest}.toml").read_text("utf-8"))["data"]["sources"]
    if kind not in RECORDINGS:
        return [name]
    out = folder / name.replace("/", "_")
    if not out.exists():
        RECORDINGS[kind](out, rest, inputs)
    return [str(out)]


def find(inputs, name):
    found = next(inputs.rglob(name), None) if inputs else None
    if found is None:
        raise tf_dt.InputError(f"This needs {name}. Pass `--inputs`, a folder that holds it.")
    return found


def d4rl_medium(out, argument, inputs):
    """`ENVIRONMENT/EPISODES[/SHARES]`: the policy in D4RL's file, with shares of random play."""
    environment, episodes, shares, *_ = [*argument.split("/"), "0"]
    policy = find(inputs, f"{environment.lower()}_medium-v2.hdf5").resolve()
    recipe = out.with_name(f"{out.name}.toml")
    recipe.parent.mkdir(parents=True, exist_ok=True)
    play = f"environment = '{environment}-v5'\npolicy = '{policy}'\nepisodes = {episodes}"
    recipe.write_text(f"[[play]]\n{play}\nepsilon = [{shares}]\n", encoding="utf-8")
    tf_dt.collect(recipe, out)


def hopper_expert(out, episodes, inputs):
    """The Hopper policy of Berkeley's CS 285."""
    expert = experts.hopper(find(inputs, "Hopper.npz"), noise=0.1)
    tf_dt.write_rlds(tf_dt.record(expert, "Hopper-v5", int(episodes), first_seed=10**7), out)


def random_play(out, argument, inputs):
    """`ENVIRONMENT/ACTIONS/EPISODES`."""
    environment, actions, episodes = argument.split("/")
    played = tf_dt.record(
        lambda _, rng: rng.integers(int(actions)), environment, int(episodes), first_seed=10**6
    )
    tf_dt.write_rlds(played, out)


def recipe(out, name, inputs):
    """A recipe under `datasets/`."""
    tf_dt.collect(RECIPES / f"{name}.toml", out)


def shuffled(out, names, inputs):
    """The sources in `A+B`, with each episode's returns-to-go taken from a random other episode."""
    parts = [part for name in names.split("+") for part in sources(name, out.parent, inputs)]
    episodes = list(tf_dt.load_episodes(parts))
    donors = np.random.default_rng(0).permutation(len(episodes))

    def relabelled(episode, donor):
        given = np.pad(episodes[donor].reward, (0, len(episode)))
        last = len(episode) - 1
        return dataclasses.replace(episode, reward=np.append(given[:last], given[last:].sum()))

    tf_dt.write_rlds(map(relabelled, episodes, donors), out)


RECORDINGS = {f.__name__: f for f in (d4rl_medium, hopper_expert, random_play, recipe, shuffled)}
