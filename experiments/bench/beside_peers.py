"""The suites that have a peer. Each takes `peer` from `server_process`, and yields its rows."""

import functools
import json
import subprocess
import sys
import tempfile

import inputs
import work
from measure import measure
from timing import PEER_SERVER, ROUNDS, compare

from tf_dt.runtime.hardware import best_precision

PRECISIONS = {"float32": "float32", "bfloat16": "mixed_bfloat16"}
SIZES = {"10M": {"width": 512, "layers": 4}, "40M": {"width": 768, "layers": 6}}
HOPPER_DT = {"context": 20, "width": 128, "layers": 3, "heads": 1}


def pytorch(peer, label, name, **settings):
    return {
        label: peer(name, compiled=False, **settings),
        f"{label}, compiled": peer(name, compiled=True, **settings),
    }


def multi_game_row(peer, size, batch, precision, target=None):
    preset, settings = f"multi_game_dt_{size.lower()}", {"precision": PRECISIONS[precision]}
    ours = work.training(preset, inputs.random_play("Breakout", 8), batch, {}, **settings)
    settings |= SIZES[size] | {"batch": batch}
    peers = pytorch(peer, "GPT-2", "gpt2_multi_game:training", **settings)
    label = f"Multi-game {size} training, batch {batch}, {precision}"
    return compare(label, "windows/s", batch, ours, peers, target, multiple=3)


def acting_rows(peer, precision, targets):
    settings = {"precision": PRECISIONS[precision]}
    policy = multi_game_policy(precision)
    for batch, target in targets.items():
        settings |= SIZES["10M"] | {"batch": batch}
        peers = pytorch(peer, "GPT-2", "gpt2_multi_game:acting", **settings)
        label = f"Multi-game 10M acting, {batch} at once, {precision}"
        yield compare(label, "actions/s", batch, work.acting(policy, batch), peers, target)


def hopper_row(peer, batch, precision, target=None, **sizes):
    data, sizes = inputs.random_play("Hopper-v5", 500), HOPPER_DT | sizes
    settings = sizes | {"precision": PRECISIONS[precision]}
    ours = work.training("dt_gym", data, batch, **settings)
    peers = pytorch(peer, "`transformers`", "transformers_dt:training", batch=batch, **settings)
    if precision == "float32":  # d3rlpy has no other.
        peers["d3rlpy"] = d3rlpy(peer, "dt", data, batch, **sizes)
    shape = f"K = {sizes['context']}, width {sizes['width']}, batch {batch}"
    label = f"Hopper DT training, {shape}, {precision}"
    return compare(label, "windows/s", batch, ours, peers, target)


def d3rlpy(peer, method, data, batch, **sizes):
    return peer("d3rlpy_work:training", method=method, data=inputs.flat(data), batch=batch, **sizes)


def multi_game(peer):
    for size in SIZES:
        yield multi_game_row(peer, size, 16, "float32", 2.5)
        yield multi_game_row(peer, size, 16, "bfloat16", 1.5)


def acting(peer):
    yield from acting_rows(peer, "float32", {16: 6, 1: 5})


def acting_bfloat16(peer):
    yield from acting_rows(peer, "bfloat16", {16: 4, 1: 3})


def acting_int8(peer):
    """Our fastest setting, against PyTorch's. It tries bfloat16 where the processor has that."""
    policy, native = multi_game_policy("int8"), ("float32", best_precision(512, False))
    for batch in (16, 1):
        peers = {}
        for shown, precision in PRECISIONS.items():
            settings = {"precision": precision} | SIZES["10M"] | {"batch": batch}
            if precision in native:
                peers |= pytorch(peer, f"GPT-2 in {shown}", "gpt2_multi_game:acting", **settings)
        label = f"Multi-game 10M acting, {batch} at once, ours in int8"
        yield compare(label, "actions/s", batch, work.acting(policy, batch), peers, 4)


def exported(peer):
    """Against the peers' own exports, in the same precision."""
    for int8, precision in enumerate(["float32", "int8"]):
        policy = multi_game_policy(precision)
        for batch in (16, 1):
            theirs = peer("gpt2_multi_game:exported_acting", int8=int8, batch=batch, **SIZES["10M"])
            label = f"Multi-game 10M acting, {batch} at once, {precision}"
            peers = {"GPT-2 on ONNX Runtime": theirs}
            yield compare(label, "actions/s", batch, work.acting(policy, batch), peers, 2, rounds=3)
        player = functools.partial(peer, "d3rlpy_work:exported_evaluation", int8=int8)
        yield from evaluation_rows("d3rlpy on ONNX Runtime", player, precision, {16: 2, 1: 2}, 3)


@functools.cache
def multi_game_policy(precision):
    data, trained = inputs.random_play("Breakout", 8), PRECISIONS.get(precision, "float32")
    return work.saved_policy("multi_game_dt_10m", data, precision == "int8", precision=trained)


def evaluation_rows(name, player, precision, targets, rounds=ROUNDS):
    """A repeat is an episode. Ours come `episodes` at a time, and d3rlpy's one after another."""
    data, steps = inputs.random_play("Hopper-v5", 500), 200
    policy = work.saved_policy("dt_gym", data, precision == "int8")
    theirs = player(data=inputs.flat(data), steps=steps)
    for episodes, target in targets.items():
        ours = work.evaluation(policy, episodes, steps)
        label = f"Hopper DT evaluation with the simulator, {episodes} at once, {precision}"
        yield compare(
            label, "steps/s", steps, ours, {name: theirs}, target, episodes, rounds=rounds
        )


def hopper(peer):
    yield hopper_row(peer, 64, "float32", 2.5)
    yield hopper_row(peer, 64, "bfloat16", 2)


def atari(peer):
    data = inputs.random_play("Breakout", 8)
    peers = {"d3rlpy": d3rlpy(peer, "atari_dt", data, 32)}
    for precision, shown in [("float32", "float32"), ("auto", "ours at its default precision")]:
        ours = work.training("dt_atari", data, 32, precision=precision)
        label = f"Atari DT training, K = 30, batch 32, {shown}"
        yield compare(label, "windows/s", 32, ours, peers, 2, multiple=3)


def evaluation(peer):
    player = functools.partial(peer, "d3rlpy_work:evaluation")
    yield from evaluation_rows("d3rlpy", player, "float32", {16: 5, 1: 2.5})


def values(peer):
    """d3rlpy has no C51, so the like-for-like rows use its scalar values and one-step targets."""
    cartpole, hopper = (inputs.random_play(name, 500) for name in ("CartPole-v1", "Hopper-v5"))
    scalar, adam = {"atoms": 1, "n_steps": 1}, work.ADAM | {"clip_norm": 0}
    sizes = {"width": 256, "hidden": (256,)}
    for label, preset, settings, data, batch in [
        ("DQN", "dqn", scalar, cartpole, 128),
        ("Discrete CQL", "cql", scalar | sizes | {"double": True}, cartpole, 128),
        ("Continuous CQL", "cql_gym", {}, hopper, 256),
        ("IQL", "iql", {}, hopper, 256),
        ("TD3+BC", "td3_bc", {}, hopper, 256),
    ]:
        method = ("discrete", {"kind": preset}) if data == cartpole else (preset, {})
        peers = {"d3rlpy": d3rlpy(peer, method[0], data, batch, **method[1])}
        ours = work.training(preset, data, batch, adam, **settings)
        yield compare(f"{label}, batch {batch}", "transitions/s", batch, ours, peers, 3, 50)


def memory(peer):
    data, steps, batch = inputs.atari(500_000), 5, 32
    settings = {"method": "atari_dt", "data": inputs.flat(data), "batch": batch}
    theirs = measure(PEER_SERVER, json.dumps(["d3rlpy_work:training", settings, steps]))[1]
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "tf_dt", "train", "dt_atari", "--data", data, "--out", run]
        options = f"--steps {steps} --set training.batch_size={batch}".split()
        ours = measure(command + options, stderr=subprocess.DEVNULL)[1]
    label = "Peak memory, Atari DT on 500,000 steps"
    yield {"work": label, "unit": "MB", "target": 2, "peer": "d3rlpy"} | {
        "ours": [ours],
        "theirs": [theirs],
    }


def other_sizes(peer):
    yield hopper_row(peer, 256, "float32", context=5)
    yield hopper_row(peer, 8, "float32", context=100, width=192, heads=3)
    yield multi_game_row(peer, "10M", 2, "bfloat16")
    yield from acting_rows(peer, "bfloat16", {50: None})


SUITES = [
    *(multi_game, acting, acting_bfloat16, acting_int8, hopper, atari, evaluation, exported),
    *(values, memory, other_sizes),
]
