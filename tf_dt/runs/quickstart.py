"""The whole product in one go: collect, train, export, evaluate, show."""

from os import PathLike
from pathlib import Path

from tf_dt.errors import InputError
from tf_dt.evaluation.collect import collect
from tf_dt.evaluation.evaluate import evaluate
from tf_dt.evaluation.scores import Scores
from tf_dt.evaluation.video import save_gif
from tf_dt.policies.export import load_policy
from tf_dt.runs.folder import Run
from tf_dt.runs.train import train
from tf_dt.runtime import storage

RECIPE = Path(__file__).with_suffix(".toml")
PRESET = "multi_game_dt_quick"
EPISODES = 8
NOOP_MAX = 30


def quickstart(out: str | PathLike[str]) -> Scores:
    """Makes `out` a run folder that also holds `data/` and `play.gif`. If stopped, it continues."""
    run = Run.at(out)
    if storage.is_remote(run.folder):
        raise InputError(f"{out} is remote, but the quickstart needs a local folder.")
    data, gif = Path(run / "data"), Path(run / "play.gif")
    if gif.exists():
        raise InputError(f"{out} holds a finished quickstart. Choose a new folder.")
    if not data.exists():
        run.refuse_overwriting()
        collect(RECIPE, data)
    if not run.is_finished:
        begun = run.unfinished_config()  # That of 0.2.0 has another preset, and still resumes.
        train(begun["preset"] if begun else PRESET, run.folder, data={"sources": [str(data)]})
    policy = load_policy(run.folder)
    scores = evaluate(policy, episodes=EPISODES, noop_max=NOOP_MAX)
    run.keep(scores)
    save_gif(policy, gif, noop_max=NOOP_MAX)
    return scores
