"""LiteRT and ONNX exports, and the choice of a runtime."""

import importlib.util
import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from optree import tree_map

import tf_dt
from tests.builders import tiny_model, tiny_preset
from tests.spaces.tools import arrays, first_step
from tests.spaces.tools import small as small_model
from tf_dt import InputError
from tf_dt.ops import random
from tf_dt.policies.export import export_stored
from tf_dt.policies.portable import litert, rewrites
from tf_dt.policies.signatures import flat_act, names_of
from tf_dt.specs import observation_items

slow, release = pytest.mark.slow, pytest.mark.release


@pytest.fixture(scope="module")
def small():
    model, episodes = tiny_model("continuous", layers=1)
    return model, next(iter(episodes)), tf_dt.make_policy(model, runtime="tensorflow")


def steps_of(episode):
    for t in range(len(episode)):
        observation = tree_map(lambda rows, t=t: rows[t : t + 1], episode.observation)
        yield observation, episode.reward[[t - 1]], np.array([t == 0]), episode.action[t : t + 1]


def replayed(policy, episode):
    state, states = policy.initial_state(1), []
    for *inputs, action in steps_of(episode):
        states.append(tree_map(np.array, state := policy.act(state, *inputs)))
        state["action"] = action.astype(policy.card.data.action.dtype)
    return states


# Follows the README's own code, and then replays an episode with the functions that it made.
WITHOUT_TENSORFLOW = """
import pickle, sys
sys.modules.update(tensorflow=None, keras=None, tf_dt=None, onnx=None, tf2onnx=None)
code, steps = pickle.load(sys.stdin.buffer)
exec(code)
state, states = initial_state(batch_size=np.array(1, np.int32), seed=np.array(0, np.int32)), []
for inputs, action in steps:
    states.append(dict(state := act(**state, **inputs)))
    state["action"] = action.astype(state["action"].dtype)
pickle.dump(states, open("states.pickle", "wb"))
"""


def readme_code(folder):
    return re.search("```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.S)[1]


def assert_replays_alone(policy, episode, folder, format):
    tf_dt.export(policy, folder, format)
    names, steps = json.loads((folder / "tf_dt.json").read_text())["export"]["names"], []
    for observation, reward, is_first, action in steps_of(episode):
        inputs = observation_items(observation) | {"reward": reward, "is_first": is_first}
        steps.append(({name: inputs[key] for key, name in names["inputs"].items()}, action))
    job = pickle.dumps((readme_code(folder), steps))
    subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW], input=job, cwd=folder, check=True)
    found = pickle.loads((folder / "states.pickle").read_bytes())
    for theirs, ours in zip(found, replayed(policy, episode), strict=True):
        for key, name in names["state"].items():
            np.testing.assert_allclose(theirs[name], ours[key], atol=1e-4, rtol=0, err_msg=key)


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_an_export_replays_an_episode_without_tensorflow_and_loads_again(small, format, tmp_path):
    _, episode, live = small
    assert_replays_alone(live, episode, out := tmp_path / "out", format)
    loaded = tf_dt.load_policy(out)
    assert (loaded.runtime, loaded.card) == (format, live.card)
    for batch in (3, 1):
        inputs = np.arange(4 * batch).reshape(batch, 4), [0] * batch, [True] * batch
        found, expected = (x.act(x.initial_state(batch), *inputs) for x in (loaded, live))
        np.testing.assert_allclose(found["action"].numpy(), expected["action"], atol=1e-5)

    with pytest.raises(InputError, match=f"for the runtime {format}"):
        tf_dt.load_policy(out, runtime="tensorflow")
    program = max(out.iterdir(), key=lambda file: file.stat().st_size)
    program.write_bytes(program.read_bytes()[:-1])
    with pytest.raises(InputError, match="is damaged"):
        tf_dt.load_policy(out)


FAMILIES = [
    ("cql", "continuous", slow),
    ("cql", "discrete", release),
    ("multi_game_dt_10m", "atari", release),
    ("multi_game_dt_small", "atari", release),
    ("multi_game_cql_small", "atari", release),
    ("guided_dt", "continuous", release),
    ("guided_dt", "discrete", release),
    ("iql", "continuous", release),
    ("td3_bc", "continuous", release),
    ("dt_atari", "atari", release),
    ("dt", "discrete", release),
    ("dt", "dict", release),
    ("udrl_small", "atari", release),
]


@pytest.mark.parametrize("format", ["litert", "onnx"])
@pytest.mark.parametrize(("name", "kind"), [pytest.param(*x[:2], marks=x[2]) for x in FAMILIES])
def test_each_family_replays_an_episode_without_tensorflow(name, kind, format, tmp_path):
    model, episodes = tiny_preset(name, kind)
    generator = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign_add(generator.normal(0, 0.05, weight.shape))
    live = tf_dt.make_policy(model, runtime="tensorflow")
    assert_replays_alone(live, next(iter(episodes)), tmp_path / "out", format)


@pytest.mark.parametrize(
    "format", [pytest.param("litert", marks=slow), pytest.param("onnx", marks=release)]
)
def test_int8_weights_are_smaller_and_act_almost_alike(format, tmp_path):
    model, episodes = tiny_preset("cql", "continuous", hidden=(512, 512))
    live = tf_dt.make_policy(model, runtime="tensorflow")
    tf_dt.export(live, out := tmp_path / "out", format, int8=True)
    assert 512**2 < max(file.stat().st_size for file in out.iterdir()) < 2 * 512**2
    found, expected = (
        np.array([state["action"] for state in replayed(policy, next(iter(episodes)))])
        for policy in (tf_dt.load_policy(out), live)
    )
    assert 1e-6 < np.abs(found - expected).max() < 0.1


@pytest.mark.parametrize(
    "format", [pytest.param("litert", marks=slow), pytest.param("onnx", marks=release)]
)
def test_labels_words_and_offsets_are_looked_up_outside_the_graph(format, tmp_path):
    observations = {
        "weather": np.array(["sun", "rain", "fog", "sun"] * 10),
        "mission": np.array(["Go left!", "go to the right"] * 20),
        "clock": 1.7e9 + np.arange(40.0)[:, None] / 8,
    }
    declared = {"weather": ["sun", "rain", "fog"], "action": ["sell", "hold", "buy"]}
    episodes = tf_dt.load_episodes(arrays(observations, np.arange(40) % 3), spaces=declared)
    live = tf_dt.make_policy(small_model(episodes), runtime="tensorflow")
    tf_dt.export(live, out := tmp_path / "out", format)
    seen, action = {key: x[:3] for key, x in observations.items()}, ["buy", "hold", "sell"]
    found, expected = (
        x.act(first_step(x, seen) | {"action": action}, seen, [1.0] * 3, [False] * 3)
        for x in (tf_dt.load_policy(out), live)
    )
    assert found.pop("action").tolist() == expected.pop("action").tolist()
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, atol=1e-5, err_msg=key)
    lookups = json.loads((out / "tf_dt.json").read_text())["export"]["lookups"]
    assert lookups["action"] == {"labels": declared["action"]}
    readme = (out / "README.md").read_text("utf-8")
    assert len(lookups) == 4 and all(f"`export.lookups.{name}`" in readme for name in lookups)


def test_a_policy_acts_on_litert_by_default(small):
    model, episode, live = small
    fast = tf_dt.make_policy(model)
    assert (fast.runtime, live.runtime) == ("litert", "tensorflow")
    for found, expected in zip(replayed(fast, episode), replayed(live, episode), strict=True):
        np.testing.assert_allclose(found["action"], expected["action"], atol=1e-5)
    inputs = np.zeros((1, 4)), [0], [True]
    with pytest.raises(InputError, match="`task` to be int32"):
        fast.act(fast.initial_state(1) | {"task": [0.5]}, *inputs)
    with pytest.raises(InputError, match="differs in target"):
        fast.act(fast.initial_state(1) | {"target": [1.0]}, *inputs)


def test_a_wrong_conversion_is_neither_written_nor_used(small, tmp_path, monkeypatch):
    monkeypatch.setitem(rewrites.SHARED, "Tanh", lambda x: 1.001 * tf.tanh(x))
    with pytest.raises(InputError, match=r"failed its check.*`action`"):
        tf_dt.export(small[2], tmp_path / "out", "litert")
    assert not list(tmp_path.iterdir())
    assert tf_dt.make_policy(small[0]).runtime == "tensorflow"


@pytest.mark.parametrize("format", ["litert", pytest.param("onnx", marks=slow)])
def test_an_operation_that_a_format_lacks_is_named(format, tmp_path):
    class Special(tf_dt.Actor):
        def decide(self, state, window):
            return state | {"action": tf.math.digamma(window["observation"][:, -1, :2])}

    model, _ = tiny_preset("cql", "continuous")
    model.Actor = Special
    with pytest.raises(InputError, match=r"operation Digamma.*SavedModel instead"):
        tf_dt.export(tf_dt.make_policy(model), tmp_path / "out", format)


def test_bad_options_are_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "tf2onnx")
    for options, message in [
        ({"format": "tflite"}, "Unknown format 'tflite'"),
        ({"int8": True}, "A SavedModel has no int8"),
        ({"format": "onnx"}, "pip install tf2onnx$"),
    ]:
        with pytest.raises(InputError, match=message):
            export_stored("no run", tmp_path / "out", **options)


def test_rewritten_operations_give_the_same_numbers():
    bits = tf.constant([-(2**31), -77, -1, 0, 5, 2**31 - 1])
    np.testing.assert_array_equal(rewrites.SHARED["BitwiseAnd"](bits, tf.constant(63)), bits & 63)
    assert rewrites.SHARED["BitwiseAnd"](bits, tf.constant(62)) is None
    ends = 2 * random.as_uniform(bits).numpy() - 1
    x = np.float32([*ends, *np.linspace(-0.999, 0.999, 99)])
    found = rewrites.SHARED["Erfinv"](tf.constant(x))
    np.testing.assert_allclose(found, scipy.special.erfinv(x), atol=1e-5)


def test_names_that_would_collide_stay_apart():
    keys = ["a b", "a/b", "A_b", "温度", "湿度"]
    row = tf.TensorSpec((None,))
    function = tf.function(
        lambda state, observation, reward, is_first: {"seed": observation["湿度"]},
        [{"seed": row}, dict.fromkeys(keys, row), row, row],
    )
    names = names_of(function)
    runner = litert.LiteRtRunner(litert.convert(function), names)
    observation = {key: [float(number)] for number, key in enumerate(keys)}
    assert runner({"seed": [0.0]}, observation, [0.0], [0.0]) == {"seed": [4.0]}
    assert [spec.name for spec in flat_act(function).input_signature][1:-2] == [
        f"observation__{end}" for end in ("A_b", "a_b_2", "a_b_3", "__", "___2")
    ]


def test_a_saved_models_signatures_feed_each_other(small, tmp_path, monkeypatch):
    live = small[2]
    tf_dt.export(live, tmp_path / "out")
    monkeypatch.chdir(tmp_path / "out")
    exec(readme_code(tmp_path / "out"), names := {})
    state = live.initial_state(1)
    for step in range(3):
        state = live.act(state, np.zeros((1, 4)), [0], [step == 0])
    assert "window_action" in names["state"]
    np.testing.assert_allclose(names["state"]["action"], state["action"], atol=1e-6)
    assert "serving_default" in names["policy"].signatures


def test_a_large_batch_gets_all_cores_and_the_same_actions(small, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    live = small[2]
    runner = litert.LiteRtRunner(litert.convert(live.act_function), names_of(live.act_function))
    for batch, threads in [(1, 1), (1000, 2)]:
        observation = np.random.default_rng(0).normal(size=(batch, 4)).astype(np.float32)
        inputs = live.initial_state(batch), observation, [0.0] * batch, [True] * batch
        np.testing.assert_allclose(
            runner(*inputs)["action"], live.act(*inputs)["action"], atol=1e-5
        )
        assert runner.threads == threads


@pytest.mark.parametrize("kept", [[[True], [False]], [[True, False, True], [False, False, True]]])
def test_frames_are_blanked_by_copying_even_where_they_hold_nan(kept):
    @tf.function(autograph=False)
    def blanked(kept, frames):
        result = rewrites.SHARED["SelectV2"](kept, frames, tf.zeros_like(frames))
        assert result.op.inputs[0].op.type == "GatherV2"
        return result

    kept = np.array(kept)[..., None]
    frames = np.where(kept, np.random.default_rng(0).normal(size=(2, 3, 64)), np.nan)
    signature = (tf.TensorSpec((None, *x.shape[1:]), x.dtype) for x in (kept, frames))
    found = blanked.get_concrete_function(*signature)(kept, frames)
    np.testing.assert_array_equal(found, np.where(kept, frames, 0))


def test_a_mask_becomes_the_same_bias_without_a_selection():
    def bias(select):
        @tf.function(autograph=False)
        def function(valid):
            visible = (valid[:, None] & np.tri(4, dtype=bool))[:, None, 1:, :3]
            return select(visible, tf.constant(0.0), tf.constant(-1e9))

        return function.get_concrete_function(tf.TensorSpec((None, 4), tf.bool))

    valid, rewritten = tf.constant([[False, True, True, True]]), bias(rewrites.SHARED["SelectV2"])
    np.testing.assert_array_equal(rewritten(valid), bias(tf.where)(valid))
    assert "SelectV2" not in {x.type for x in rewritten.graph.get_operations()}
