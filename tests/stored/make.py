"""Stores a release: `python -m tests.stored.make` writes `<version>.zip` beside this file.

The archive has three tiny data sets and a run of each family and tokenizer. Beside each run is what
it computed: a window with the model's outputs, and the policy's actions on a logged episode.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import optree

import tf_dt

DATA = {"cartpole": "CartPole-v1", "pendulum": "Pendulum-v1", "breakout": "Breakout"}
TRANSFORMER = {"width": 8, "layers": 2, "heads": 2}
CONV = {"channels": (2, 2, 2)}
RUNS = {
    "sequence_vector": ("dt", "pendulum", TRANSFORMER | {"context": 3}),
    "sequence_conv": ("multi_game_dt_small", "breakout", TRANSFORMER | CONV),
    "sequence_patches": ("multi_game_dt_10m", "breakout", TRANSFORMER),
    "feed_forward": ("udrl_small", "breakout", CONV | {"width": 8, "head_layers": (8, 8)}),
    "representation": (
        "acl",
        "cartpole",
        TRANSFORMER
        | {"context": 3, "hidden": (8,), "head_layers": (8, 8), "head_size": 4, "mlp_width": 8},
    ),
    "q": ("cql", "cartpole", {"width": 8, "hidden": (8,), "atoms": 5, "target_period": 4}),
    "actor_critic": ("cql", "pendulum", {"width": 8, "hidden": (8,), "action_samples": 2}),
}
TRAINING = {"steps": 6, "batch_size": 4, "checkpoint_every": 3, "log_every": 3}
REPLAYED_STEPS = 6


def replay(policy, episode):
    """What a policy plays and, if its actions are discrete, its logits, on a logged episode."""
    state, played = policy.initial_state(1, seed=3), []
    for t in range(REPLAYED_STEPS):
        seen = np.asarray(episode.observation[t : t + 1])
        state = policy.act(state, seen, episode.reward[[t - 1]], [t == 0])
        played.append({key: state[key][0] for key in ("action", "action_logits") if key in state})
    return optree.tree_map(lambda *steps: np.stack(steps), *played)


def store_run(name, preset, data, model):
    trained = tf_dt.train(
        preset,
        f"runs/{name}",
        data={"sources": [f"data/{data}"]},
        model=model | {"precision": "float32"},
        training=TRAINING,
        optimizer={"learning_rate": 0.05, "warmup_steps": 0},  # So that every weight moves.
    )
    episodes = tf_dt.load_episodes(f"data/{data}")
    window = next(iter(episodes.windows(trained.window_spec, 2)))
    Path(f"expected/{name}").mkdir(parents=True)
    np.savez(f"expected/{name}/window", **window)
    np.savez(f"expected/{name}/outputs", **trained(window))
    policy = tf_dt.load_policy(f"runs/{name}")
    np.savez(f"expected/{name}/replay", **replay(policy, next(iter(episodes))))


def main():
    from tf_dt.cli import app

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, environment in DATA.items():
            play = f'environment = "{environment}"\npolicy = "random"\nepisodes = 3\nmax_steps = 12'
            Path("recipe.toml").write_text(f"[[play]]\n{play}\n")
            tf_dt.collect("recipe.toml", f"data/{name}", workers=1)
        Path("recipe.toml").unlink()
        for name, run in RUNS.items():
            store_run(name, *run)
            app(f"evaluate runs/{name} --episodes 2 --max-steps 12".split(), standalone_mode=False)
            for events in Path(f"runs/{name}/tensorboard").iterdir():  # They name their machine.
                _, _, _, time, *_, number, _ = events.name.split(".")
                events.rename(events.with_name(f"events.out.tfevents.{time}.host.{number}.v2"))
            Path(f"runs/{name}/.lock").unlink(missing_ok=True)
        shutil.make_archive(str(Path(__file__).parent / tf_dt.__version__), "zip")


if __name__ == "__main__":
    main()
