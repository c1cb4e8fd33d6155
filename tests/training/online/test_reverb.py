"""`make test-reverb` runs this file in Reverb's own environment too."""

import contextlib
import importlib.util
import signal

import numpy as np
import optree
import pytest

import tf_dt
from tests.batches import batches
from tests.builders import counting_episodes
from tests.manual.pages import ROOT, commands
from tests.processes import assert_ends, free_port, running, wait_for
from tf_dt import InputError, cli
from tf_dt.training.online import reverb_server
from tf_dt.training.online.exploration import OnlineSettings
from tf_dt.training.online.reverb_actor import insert_episode
from tf_dt.training.online.reverb_replay import WINDOWS

HAS_REVERB = importlib.util.find_spec("reverb") is not None
needs_reverb = pytest.mark.skipif(not HAS_REVERB, reason="It runs under `make test-reverb`.")

CONFIG = """
preset = "c51"
model = { width = 16, hidden = [] }
training = { steps = 400, batch_size = 16 }
online = { environments = ["CartPole-v1"], warmup = 200, copies = 2, epsilon_steps = 400 }
"""


@pytest.mark.skipif(HAS_REVERB, reason="Reverb loads here.")
def test_without_reverb_the_message_has_the_command(tmp_path):
    online = {"environments": ["CartPole-v1"], "replay": "127.0.0.1:1"}
    with pytest.raises(InputError, match="make reverb"):
        tf_dt.train("dqn", tmp_path, online=online)


def test_the_server_opens_no_port_unasked(tmp_path):
    with pytest.raises(InputError, match=r"no authentication.*--open-port"):
        reverb_server.serve(OnlineSettings(environments=["CartPole-v1"]), 8, free_port(), tmp_path)


@needs_reverb
def test_the_table_holds_the_samplers_windows():
    import reverb

    episodes = tf_dt.load_episodes(counting_episodes([1, 2, 9, 4]))
    model = tf_dt.from_preset("dqn", episodes, clip_rewards=True)
    server = reverb.Server([reverb.Table.queue(WINDOWS, 100)])
    client = server.localhost_client()
    with client.trajectory_writer(model.window_spec.length) as writer:
        for episode in episodes:
            assert len(list(insert_episode(writer, model, episode))) == len(episode)
    items = client.sample(WINDOWS, episodes.steps, emit_timesteps=False)
    found = {b"".join(map(np.ndarray.tobytes, item.data)) for item in items}
    assert client.server_info()[WINDOWS].current_size == 0
    server.stop()
    sampled = zip(*optree.tree_leaves(next(batches(episodes, model.window_spec, 500))), strict=True)
    assert found == {b"".join(map(np.ndarray.tobytes, window)) for window in sampled}


@needs_reverb
def test_a_server_two_actors_and_a_learner(tmp_path):
    import reverb

    config, port = tmp_path / "run.toml", free_port()
    config.write_text(CONFIG)
    address = f"127.0.0.1:{port}"

    def as_in_the_manual(command):
        lines = commands(ROOT / "docs/online.md")
        (words,) = (x[1:] for x in lines if x[:2] == [".venv-reverb/bin/tf-dt", command])
        here = [x.replace("8000", str(port)).replace("runs/", f"{tmp_path}/") for x in words]
        return [str(config) if word == "c51" else word for word in here]

    def start(name, command, *more):
        log = tmp_path / f"{name}.log"
        return stack.enter_context(running(log, "tf_dt", *as_in_the_manual(command), *more))

    def serve(name):
        server = start(name, "replay-server")
        wait_for(lambda: "Serving" in server.log.read_text(), server)
        return server

    with contextlib.ExitStack() as stack:
        server, client = serve("server"), reverb.Client(address)
        actors = [start(name, "actor", "--out", tmp_path / name) for name in "ab"]
        with pytest.raises(InputError, match="gives 4 windows for each step played"):
            tf_dt.train(config, tmp_path / "run", online={"replay": address, "update_period": 1})
        cli.app(as_in_the_manual("train"), standalone_mode=False)
        for actor in actors:
            assert_ends(actor)

        table = client.server_info()[WINDOWS]
        sampled = table.rate_limiter_info.sample_stats.completed
        assert sampled >= 400 * 16
        assert abs(4 * (table.current_size - 200) - sampled) <= 2 * 50 * 16
        assert (
            sum(tf_dt.load_episodes(tmp_path / name).steps for name in "ab") >= table.current_size
        )

        server.send_signal(signal.SIGTERM)
        assert_ends(server)
        # A client in this process could be handed gRPC's dead connection to the first server.
        assert f"Serving {table.current_size:,} steps" in serve("again").log.read_text()


@needs_reverb
def test_an_actor_plays_with_the_learners_newest_weights(tmp_path):
    import reverb

    from tf_dt.training.online.reverb_replay import LEARNER, ReverbReplay

    def table(name, size):
        oldest = reverb.selectors.Fifo
        return reverb.Table(name, oldest(), oldest(), size, reverb.rate_limiters.MinSize(1))

    server = reverb.Server([table(WINDOWS, 1), table(LEARNER, 1)])
    client, address = server.localhost_client(), f"127.0.0.1:{server.port}"
    played = list(tf_dt.record(lambda _, random: random.integers(2), "CartPole-v1", 2))
    model = tf_dt.from_preset("dqn", tf_dt.load_episodes(played))
    model.compile("sgd")
    settings = OnlineSettings(
        environments=["CartPole-v1"], replay=address, epsilon_steps=1, final_epsilon=0
    )
    learner = ReverbReplay(model, settings, 1, 0)
    learner.step = 1

    def plays_only(action):
        if not client.server_info()[WINDOWS].current_size:
            return False
        samples = [next(client.sample(WINDOWS, emit_timesteps=False)) for _ in range(20)]
        return all(sample.data[0][0] == action for sample in samples)

    with running(tmp_path / "log", "tf_dt", "actor", "--replay", address) as actor:
        for action in (0, 1, 0):
            model.online.head.bias.assign(100 * np.eye(2)[action])
            learner.fire({})
            wait_for(lambda action=action: plays_only(action), actor, seconds=120)
        learner.finish()
        assert_ends(actor)
    server.stop()
