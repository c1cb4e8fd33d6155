"""Instructions, outliers among actions, and chunks of actions."""

import numpy as np
import pytest
import tensorflow as tf

import tf_dt
from tests.spaces.tools import arrays, converted, first_step, small, steps_of
from tf_dt.ops.preparation import prepared
from tf_dt.ops.words import words_of
from tf_dt.specs import ArraySpec

ORDERS = np.repeat(["Put red on blue.", "put blue on red"] * 2, 10)


def instructed(**beside):
    """Only the order of the words tells which action to take."""
    data = arrays(np.zeros((40, 1)), np.arange(40) // 10 % 2)
    return tf_dt.load_episodes(data | {"language_instruction": ORDERS} | beside)


def told(policy, *texts, **parts):
    seen = {"observation": np.zeros((len(texts), 1)), "language_instruction": np.array(texts)}
    return first_step(policy, seen | parts)


@pytest.mark.parametrize("text", ["Öffne  die TÜR!", "把红色的杯子 A+", "don't\u00a0go\n2x", ""])
def test_the_graph_and_the_index_find_the_same_words(text):
    known = sorted(set(words_of(text)))
    numbers = prepared("", ArraySpec((12,), "float32", words=tuple(known)), [text, "zzz"]).numpy()
    assert [known[int(x) - 2] for x in numbers[0] if x] == words_of(text)
    assert numbers[1].tolist() == [1] + [0] * 11


def test_instructions_survive_conversion_and_streaming(tmp_path):
    data = arrays(actions=np.arange(4000) // 10 % 2, rows=4000) | {
        "instruction": np.tile(ORDERS, 100)
    }
    episodes = converted(tf_dt.load_episodes(data), tmp_path)
    assert next(iter(episodes)).observation["instruction"].tolist() == [*ORDERS[:10]]
    assert episodes.spec.observation["instruction"].words == (".", "blue", "on", "put", "red")
    for budget in 10**9, 200_000:
        window = steps_of(episodes, memory_budget=budget)
        wanted = np.array([[5, 6, 4, 3, 2, 0], [5, 3, 4, 6, 0, 0]])[window["action"]]
        np.testing.assert_array_equal(window["observation"]["instruction"][..., :6], wanted)


def test_a_trajectory_may_hold_its_instruction_once():
    once = {"instruction": "wave", "language_embedding": np.ones(6)}
    (episode,) = tf_dt.load_episodes([arrays(rows=10) | once])
    assert episode.observation["instruction"].tolist() == ["wave"] * 10
    assert episode.observation["language_embedding"].shape == (10, 6)


def test_text_actions_have_the_labels_of_all_the_data():
    parts = [arrays(actions=np.array(pair * 5), rows=10) for pair in (["up", "wait"], ["go", "up"])]
    episodes = tf_dt.load_episodes(*parts)
    assert str(episodes.spec.action) == "actions of one of 'go', 'up', 'wait'"
    assert [episode.action[:2].tolist() for episode in episodes] == [[1, 2], [0, 1]]


@pytest.mark.slow
def test_a_policy_follows_the_string_or_the_datas_own_embedding(tmp_path):
    embedding = np.eye(2, dtype=np.float32)
    episodes = instructed(language_embedding=embedding[np.arange(40) // 10 % 2])
    sizes = {"width": 16, "hidden": (16,), "head_layers": (16, 16)}
    model = small(episodes, "udrl_small", return_token=False, atari_frames_only=False, **sizes)
    model.compile(tf.keras.optimizers.Adam(0.01))
    model.fit(episodes.windows(model.window_spec, 32), steps_per_epoch=100, verbose=0)
    tf_dt.export(tf_dt.make_policy(model), tmp_path / "policy")
    policy = tf_dt.load_policy(tmp_path / "policy")

    def chances(state):
        return tf.nn.softmax(state["action_logits"]).numpy()

    np.testing.assert_allclose(chances(told(policy, *ORDERS[[0, 10]])), np.eye(2), atol=0.05)
    with pytest.warns(UserWarning, match="passes over 'stack'"):
        state = told(policy, "stack", "stack", language_embedding=embedding)
    np.testing.assert_allclose(chances(state), np.eye(2), atol=0.05)


def test_other_data_is_read_in_the_models_own_words():
    model = small(instructed())
    other = instructed(language_instruction=np.full(40, "a red"))
    window = steps_of(other, model.window_spec)
    seen = window["observation"]["language_instruction"][window["valid"]]
    assert seen.shape[1] == 9 and (seen[:, :3] == [1, 6, 0]).all()


def test_an_outlier_does_not_flatten_the_other_actions():
    actions = np.random.default_rng(0).uniform(-1, 1, (400, 3))
    actions[:, 2], actions[7] = 0, [1000, 0, 1]  # The last column is a gripper that closes once.
    episodes = tf_dt.load_episodes(arrays(actions=actions, rows=400))
    model = small(episodes)
    bounds = [model.action_spec.low, model.action_spec.high]
    np.testing.assert_allclose(bounds, [[-1, -1, 0], [2, 1, 1]], atol=0.06)
    assert np.max(model.checked({"action": actions[None]}, ["action"])["action"]) < 4
    assert "outliers in 1 of 3 features" in str(tf_dt.audit(episodes))
    assert small(episodes, action_range=[]).action_spec.high[0] == 1000
    declared = tf_dt.load_episodes(
        arrays(actions=actions, rows=400), spaces={"action": "Box(-2000, 2000)"}
    )
    assert declared.usual_action_range == ()


def test_a_chunk_is_the_next_actions_of_the_same_episode():
    episodes = tf_dt.load_episodes(arrays(actions=np.arange(40.0)[:, None] % 10 + 0.5))
    model = small(episodes, action_chunk=4)
    window = steps_of(episodes, model.window_spec)
    later = (window["timestep"][..., None] + [1, 2, 3])[window["valid"]]
    np.testing.assert_array_equal(window["later_valid"][window["valid"]], later < 10)
    np.testing.assert_array_equal(
        window["later_action"][window["valid"]][..., 0], (later + 0.5) * (later < 10)
    )

    row = np.flatnonzero(window["valid"][:, 1] & (window["timestep"][:, 1] == 0))[:1]
    outputs, state = (
        model(window),
        first_step(tf_dt.make_policy(model), window["observation"][row, 1]),
    )
    wanted = np.concatenate([outputs["action"][:, 1:], outputs["later_actions"][:, 1]], 1)[row]
    np.testing.assert_allclose(state["action_chunk"], wanted, rtol=1e-4)
    assert model.terms(window, outputs)["later_action_loss"].weight == 1
