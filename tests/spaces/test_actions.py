"""Actions of every structure, from the data to the environment."""

import minari
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import tf_dt
from tests.spaces.tools import VECTOR, Sampled, arrays, converted, first_step, logs, small, steps_of
from tf_dt.envs.gym import GymEnvironments
from tf_dt.envs.spaces import action_spec, declared_parts, written
from tf_dt.ops import actions
from tf_dt.specs import ActionSpec

MIXED = spaces.Dict(
    gear=spaces.Discrete(4, start=1),
    arm=spaces.Tuple([spaces.Box(-2, 2, (2,)), spaces.MultiBinary(2)]),
)
SPACES = {
    "from_minus_one": spaces.Discrete(3, start=-1),
    "multi_discrete": spaces.MultiDiscrete([[3, 2], [2, 4]], start=[[0, 5], [-1, 0]]),
    "multi_binary": spaces.MultiBinary(3),
    "whole_box": spaces.Box(-1, 2, (2,), np.int16),
    "matrix": spaces.Box(0, 1, (2, 3)),
    "boxes": spaces.Dict(b=spaces.Box(0, 1, (2,)), a=spaces.Box(5, 6, ())),
    "tuple": spaces.Tuple([spaces.Discrete(2), spaces.Box(3, 4, (1,))]),
    "mixed": MIXED,
}


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_recorded_actions_decode_to_those_that_were_taken(space):
    environment = Sampled(action_space=space)
    episodes = tf_dt.load_episodes(logs(environment, 1))
    decoded = episodes.spec.action.decode(next(iter(episodes)).action)
    taken = tf.nest.map_structure(lambda *steps: np.array(steps), *environment.taken)
    tf.nest.map_structure(np.testing.assert_array_equal, decoded, taken)
    assert ActionSpec.of(*declared_parts(written(space))) == episodes.spec.action


def test_choices_and_numbers_have_the_features_worked_by_hand():
    spec = action_spec(MIXED)  # The columns are arm/0 twice, arm/1 twice, and gear.
    action = spec.encode({"gear": [3], "arm": ([[1.0, -2.0]], [[1, 0]])})
    assert (spec.choices, spec.numbers, action.tolist()) == ((2, 2, 4), 2, [[1, -2, 1, 0, 2]])
    assert np.array(actions.features(spec, action)).tolist() == [[0, 1, 1, 0, 0, 0, 1, 0, 0.5, -1]]
    indices, numbers = actions.split(spec, action)
    np.testing.assert_array_equal(actions.join(spec, indices, numbers), action)
    logits = np.log(np.float32([[1, 3, 1, 1, 1, 1, 4, 2]]))
    np.testing.assert_allclose(actions.cross_entropy(spec, logits, indices), -np.log(3 / 16), 1e-6)
    assert np.array(actions.best(spec, logits)).tolist() == [[1, 0, 2]]


def test_a_policy_returns_and_remembers_actions_in_the_environments_structure(tmp_path):
    environment = Sampled(action_space=MIXED)
    episodes = converted(logs(environment), tmp_path)
    assert episodes.spec.action == action_spec(MIXED)
    small(episodes, "dt").save(tmp_path / "model.keras")
    tf_dt.export(tf_dt.load_policy(tmp_path / "model.keras"), tmp_path / "policy")
    policy, environment.taken = tf_dt.load_policy(tmp_path / "policy"), []
    tf_dt.evaluate(policy, environment, 2)
    assert len(environment.taken) == 10

    observation = np.zeros((1, 3), np.float32)
    state = first_step(policy, observation)
    assert isinstance(state["action"]["arm"], tuple) and state["action"]["gear"][0] in range(1, 5)
    state["action"] = {"gear": [4], "arm": ([[0.5, 1.5]], [[0, 1]])}
    after = policy.act(state, observation, [0.0], [False])
    assert after["window/action"].numpy()[0, 0].tolist() == [0.5, 1.5, 0, 1, 3]
    state["action"]["gear"] = [0]
    with pytest.raises(tf_dt.InputError, match="action/gear should be 1 to 4, but is 0"):
        policy.act(state, observation, [0.0], [False])


@pytest.mark.slow
def test_labels_go_in_and_out_of_the_exported_graph(tmp_path):
    weather, labels = np.array(["sun", "rain", "Sun", "sun"] * 10), ["sell", "hold", "buy"]
    data = arrays({"weather": weather}, np.arange(40) % 3)
    declared = {"weather": ["sun", "rain", "Sun"], "action": labels}
    episodes = converted(tf_dt.load_episodes(data, spaces=declared), tmp_path)
    episode = next(iter(episodes))
    assert episodes.spec.decode_observation(episode.observation)["weather"].tolist() == [
        *weather[:10]
    ]
    model = small(episodes)
    model.observation_tokens.categories.table.assign(np.eye(3, 16))
    policy = tf_dt.make_policy(model)
    state = first_step(policy, {"weather": weather[:3]})
    assert state["action"].tolist() == [labels[x] for x in np.argmax(state["action_logits"], 1)]
    with pytest.raises(tf_dt.InputError, match="one of 'sun', 'rain', 'Sun', but is 'fog'"):
        first_step(policy, {"weather": np.array(["fog"])})

    tf_dt.export(policy, tmp_path / "policy")
    graph = tf.saved_model.load(str(tmp_path / "policy"))
    rest = tf.zeros(3), tf.ones(3, bool)
    alone = graph.act(graph.initial_state(3, 0), {"weather": tf.constant(weather[:3])}, *rest)
    assert [x.decode() for x in alone["action"].numpy()] == state["action"].tolist()
    with pytest.raises(tf.errors.InvalidArgumentError, match="fog"):
        graph.act(alone, {"weather": tf.constant(["fog"] * 3)}, *rest)

    environment = Sampled(spaces.Dict(weather=spaces.Text(3)), spaces.Text(4))
    environment.observation_space.sample = lambda: {"weather": "sun"}
    tf_dt.evaluate(policy, environment, 1)
    assert len(environment.taken) == 5 and set(environment.taken) <= set(labels)


def test_other_data_is_read_in_the_models_own_labels():
    def load(weather, action, /, **declared):
        return tf_dt.load_episodes(
            arrays({"weather": np.full(40, weather)}, np.full(40, action)), spaces=declared
        )

    model = small(load("sun", 0, weather=["fog", "rain", "sun"], action=["a", "b", "c"]))
    window = steps_of(load("sun", 0, weather=["sun"], action=["c"]), model.window_spec)
    assert set(window["observation"]["weather"][window["valid"]]) == {2}
    assert set(window["action"][window["valid"]]) == {2}
    with pytest.raises(tf_dt.InputError, match="'hail', which the model has never seen"):
        steps_of(load("hail", 0, weather=["hail"], action=["c"]), model.window_spec)
    with pytest.raises(tf_dt.InputError, match="one of 'a', 'b', 'c', but is 'z'"):
        steps_of(load("sun", 0, weather=["sun"], action=["z"]), model.window_spec)


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_declares_its_spaces(storage, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = spaces.Dict(room=spaces.Discrete(5, start=2), mission=spaces.Text(9))
    action = {
        "gear": np.array([4, 1]),
        "arm": (np.float32([[1, 2], [0, 0]]), np.int8([[0, 1], [1, 1]])),
    }
    observations = {"room": np.array([2, 3, 6]), "mission": ["go", "stop", "stop"]}
    episode = EpisodeBuffer(
        None, None, None, observations, action, [1, 1], [False, True], [False] * 2
    )
    minari.create_dataset_from_buffers(
        "mixed-v0", [episode], observation_space=seen, action_space=MIXED, data_format=storage
    )
    episodes = tf_dt.load_episodes("mixed-v0")
    assert episodes.spec.action == action_spec(MIXED)
    assert next(iter(episodes)).action.tolist() == [[1, 2, 0, 1, 3], [0, 0, 1, 1, 0]]
    assert str(episodes.spec.observation["room"]) == "categories 2 to 6"
    assert episodes.spec.observation["mission"].words == ("go", "stop")


@pytest.mark.parametrize(
    ("stored", "declared", "described", "first"),
    [
        (np.arange(40.0) % 2, "discrete", "2 discrete actions", [0, 1]),
        (np.arange(40) % 3 - 1, spaces.Discrete(3, start=-1), "actions of -1 to 1", [0, 1]),
        (np.arange(40) % 2 / 10, "[0.1, 0.0]", "actions of one of 0.1, 0.0", [1, 0]),
        (np.arange(40) % 7, "continuous", "1 continuous actions", [[0], [1]]),
        (np.arange(80).reshape(40, 2) % 3, None, "actions of [2] × 0 to 2", [[0, 1], [2, 0]]),
        (np.arange(80).reshape(40, 2) - 1, None, "2 continuous actions", [[-1, 0], [1, 2]]),
        (np.eye(40, 2), "MultiBinary(2)", "actions of [2] × 0 to 1", [[1, 0], [0, 1]]),
        (
            np.eye(40, 3),
            "Tuple([Box(-1, 1, (2,)), Discrete(2)])",
            "actions of {0: [2] × number, 1: 0 to 1}",
            [[1, 0, 0], [0, 1, 0]],
        ),
        (
            {"steer": np.arange(40) / 2, "gear": np.arange(40) % 3},
            None,
            "actions of {gear: 0 to 2, steer: number}",
            [[0, 0], [1, 0.5]],
        ),
    ],
)
def test_an_action_is_what_was_declared_or_else_what_it_holds(stored, declared, described, first):
    episodes = tf_dt.load_episodes(arrays(actions=stored), spaces=declared and {"action": declared})
    assert str(episodes.spec.action) == described
    assert next(iter(episodes)).action[:2].tolist() == first


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"action": "discrete"}, "should be a whole number from 0, but is 0.5"),
        ({"action": "Discrete(3"}, "Cannot read the space"),
        ({"action": "__import__('os').getcwd()"}, "is no space"),
        ({"action": "MultiDiscrete([2, 2])"}, r"has the shape \[\]"),
        ({"action": [1, 1]}, "Labels must differ"),
        ({"action": "Tuple([Discrete(9), Box(0, 1)])"}, "should be"),
        ({"action": "image"}, "cannot be an image"),
        ({"acton": "discrete"}, "Did you mean 'action'"),
        ({"observation": "discrete"}, "episode 0, step 0: observation is"),
    ],
)
def test_a_declaration_that_does_not_fit_is_refused(declared, message):
    with pytest.raises(tf_dt.InputError, match=message):
        tf_dt.load_episodes(arrays(actions=np.arange(40) % 2 / 2), spaces=declared)


def test_too_many_options_are_refused():
    with pytest.raises(tf_dt.InputError, match="the limit is 65,536"):
        tf_dt.load_episodes(arrays(actions=np.full((40, 2), 10**6)), spaces={"action": "discrete"})


@pytest.mark.parametrize("preset", ["dqn", "cql", "trajectory_transformer"])
def test_an_algorithm_that_cannot_take_a_space_refuses_it(preset):
    episodes = tf_dt.load_episodes(logs(Sampled(action_space=MIXED)))
    with pytest.raises(tf_dt.InputError, match=r"gear: 1 to 4\}"):
        tf_dt.from_preset(preset, episodes)


def test_an_environment_of_other_spaces_is_refused():
    def check(trained, played, seen=(VECTOR, VECTOR)):
        data = tf_dt.load_episodes(logs(Sampled(seen[0], trained))).spec
        GymEnvironments([Sampled(seen[1], played)], None, 5).check(data)

    for name, space in SPACES.items():
        check(space, space)
        for other in [spaces.Discrete(3), VECTOR, *(x for k, x in SPACES.items() if k != name)]:
            with pytest.raises(tf_dt.InputError, match="but the model was trained on"):
                check(space, other)
    with pytest.raises(tf_dt.InputError, match=r"observation of 0 to 15, .* 0 to 63"):
        check(VECTOR, VECTOR, (spaces.Discrete(64), spaces.Discrete(16)))
    with pytest.raises(tf_dt.InputError, match="has no fixed size"):
        check(VECTOR, spaces.Sequence(spaces.Discrete(2)))
