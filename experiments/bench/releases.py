"""Times this code beside an earlier release's. Each has a process of its own, and they take turns.

Both run the functions of `work`, so those may use only what both releases make public.
"""

import contextlib
import io
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

import inputs
import work
from input_speed import IN_MEMORY, STREAMED, turn
from timing import BENCH_SERVER, ROOT, compare, server_process

LATEST_RELEASE = "2e6a85d"  # The commit of 0.3.0
ROUNDS = 3

SCALAR, UNCLIPPED = {"atoms": 1, "n_steps": 1}, work.ADAM | {"clip_norm": 0}
BREAKOUT, HOPPER, CARTPOLE = ("Breakout", 8), ("Hopper-v5", 500), ("CartPole-v1", 500)
MLP = {"width": 256, "hidden": (256,)}


def training(preset, data, batch, multiple, optimizer=work.ADAM, **settings):
    def prepare():
        return work.training(preset, inputs.random_play(*data), batch, optimizer, **settings)

    return "windows/s", batch, multiple, prepare


def acting(batch):
    def prepare():
        data = inputs.random_play(*BREAKOUT)
        return work.acting(work.saved_policy("multi_game_dt_10m", data), batch)

    return "actions/s", batch, 1, prepare


def evaluation(episodes, steps=200):
    def prepare():
        policy = work.saved_policy("dt_gym", inputs.random_play(*HOPPER))
        return work.evaluation(policy, episodes, steps)

    return "steps/s", steps, episodes, prepare


def windows(steps, budget):
    def prepare():
        return work.windows(inputs.repeated(inputs.random_play(*BREAKOUT), steps), budget)

    return "windows/s", 64, turn(budget), prepare


ROWS = {
    "Multi-game 10M training, batch 16": training("multi_game_dt_10m", BREAKOUT, 16, 3, {}),
    "Small multi-game training, batch 16": training("multi_game_dt_small", BREAKOUT, 16, 3),
    "Hopper DT training, batch 64": training("dt_gym", HOPPER, 64, 1),
    "Atari DT training, batch 32": training("dt_atari", BREAKOUT, 32, 3),
    "DQN, batch 128": training("dqn", CARTPOLE, 128, 50, UNCLIPPED, **SCALAR),
    "Discrete CQL, batch 128": training(
        "cql", CARTPOLE, 128, 50, UNCLIPPED, **SCALAR, **MLP, double=True
    ),
    "Continuous CQL, batch 256": training(
        "cql", HOPPER, 256, 50, UNCLIPPED, **MLP, n_steps=1, action_samples=10
    ),
    "Multi-game 10M acting, 16 at once": acting(16),
    "Hopper DT evaluation, 1 at once": evaluation(1),
    "Augmented Atari windows, in memory": windows(10_000, IN_MEMORY),
    "Augmented Atari windows, streamed": windows(100_000, STREAMED),
}


def prepared(row):
    """Runs in each of the two processes."""
    return ROWS[row][-1]()


@contextlib.contextmanager
def checked_out(commit):
    """A folder with the package as it was at `commit`."""
    archive = subprocess.check_output(["git", "archive", commit, "tf_dt"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        yield Path(folder)


def release(commit=LATEST_RELEASE, rows=tuple(ROWS)):
    with checked_out(commit) as folder, contextlib.ExitStack() as stack:

        def server(code, cache):
            variables = {"TF_DT_BENCH_DATA": folder / "data", "TF_DT_CACHE": folder / cache}
            environment = os.environ | {name: str(path) for name, path in variables.items()}
            return stack.enter_context(server_process(BENCH_SERVER, code, environment=environment))

        earlier, present = server(folder, "earlier_cache"), server(ROOT, "cache")
        for row in rows:
            unit, size, multiple, _ = ROWS[row]
            ours, theirs = (side("releases:prepared", row=row) for side in (present, earlier))
            theirs(0)  # It writes the data, since a later release's might be too new for it.
            yield compare(row, unit, size, ours, {commit: theirs}, 1, multiple, True, ROUNDS)


SUITES = [release]
