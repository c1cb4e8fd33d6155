"""The environment that data was recorded in is the one that its policy is evaluated in."""

import dataclasses
import json
import sys

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

import tf_dt
from tf_dt import InputError
from tf_dt.policies.card import PolicyCard

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")

ROUTE = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}


class Scripted:
    """A policy with the card of `episodes`, which acts by a function of the observation."""

    def __init__(self, episodes, choose=lambda _: 0):
        self.card = PolicyCard(episodes.spec, {}, False, False, False, {}, reads_returns=False)
        self.choose = choose

    def initial_state(self, batch_size, seed):
        mask = np.ones((batch_size, self.card.data.action.size), bool)
        return {"seed": np.zeros(batch_size, np.int32), "action_mask": mask}

    def act(self, state, observation, reward, is_first):
        rows = observation if isinstance(observation, np.ndarray) else reward
        return state | {"action": np.array([self.choose(row) for row in rows])}


def only_score(policy, *arguments, **options):
    (game,) = tf_dt.evaluate(policy, *arguments, episodes=2, **options).games.values()
    return game


@pytest.fixture
def through_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def through_minari(environment, choose=lambda _: 0, name="toy-v0", **metadata):
        collector = minari.DataCollector(environment)
        observation, _ = collector.reset(seed=0)
        for _ in range(8):
            observation, _, terminated, truncated, _ = collector.step(choose(observation))
            if terminated or truncated:
                break
        collector.create_dataset(name, **metadata)
        collector.close()
        return tf_dt.load_episodes(name)

    return through_minari


def through_record(make, action=0):
    return tf_dt.load_episodes(list(tf_dt.record(lambda *_: action, make, 1, max_steps=50)))


@pytest.mark.parametrize("named", [None, "FrozenLake-v1", "FrozenLake", "gymnasium:FrozenLake-v1"])
def test_minaris_arguments_hold_even_when_the_id_is_named(through_minari, named):
    lake = through_minari(gymnasium.make("FrozenLake-v1", is_slippery=False), ROUTE.get)
    game = only_score(Scripted(lake, lambda state: ROUTE.get(state, 0)), named)
    assert (game.returns, game.lengths) == ([1, 1], [6, 6])
    assert "(is_slippery=false)" in game.protocol


def test_minaris_evaluation_environment_and_reference_scores(through_minari):
    cliff = through_minari(
        gymnasium.make("CliffWalking-v1", max_episode_steps=5),
        eval_env=gymnasium.make("CliffWalking-v1", max_episode_steps=30),
        ref_min_score=-40,
        ref_max_score=0,
    )
    game = only_score(Scripted(cliff))
    assert (game.returns, game.scale, game.normalised.tolist()) == ([-30] * 2, "data", [0.25] * 2)
    other = only_score(Scripted(cliff), gymnasium.make("CliffWalking-v1", max_episode_steps=9))
    assert other.scale is None


def test_minaris_blackjack_is_the_card_game(through_minari):
    game = only_score(Scripted(through_minari(gymnasium.make("Blackjack-v1"))))
    assert game.lengths == [1, 1] and game.protocol.startswith("Blackjack-v1, gymnasium")


def test_minaris_raw_atari_is_evaluated_as_it_was_recorded(through_minari):
    episodes = through_minari(gymnasium.make("ALE/Breakout-v5", frameskip=3))
    assert (episodes.spec.observation.shape, episodes.spec.action.size) == ((210, 160, 3), 4)
    game = only_score(Scripted(episodes), "Breakout", max_steps=2, batch_size=1)
    assert game.protocol.startswith("ALE/Breakout-v5 (frameskip=3)") and game.scale == "human"


@pytest.mark.parametrize(("full_action_space", "stored"), [(False, 4), (True, 3)])
def test_minaris_preprocessed_atari_is_the_standard_game(through_minari, full_action_space, stored):
    options = {"frameskip": 1, "max_episode_steps": 20, "full_action_space": full_action_space}
    game = wrappers.AtariPreprocessing(gymnasium.make("ALE/Breakout-v5", **options), noop_max=3)
    episodes = through_minari(game, lambda _: 3)
    assert episodes.task_names == ["Breakout"] and set(next(iter(episodes)).action) == {stored}
    score = only_score(Scripted(episodes), batch_size=1, noop_max=None if stored == 4 else 0)
    noops = "1 to 3 no-ops" if stored == 4 else "no no-ops"
    assert score.lengths == [5, 5] and f"sticky actions 0.25, {noops}" in score.protocol


def pendulum():
    return gymnasium.make("Pendulum-v1", g=2.0, max_episode_steps=20)


def heavy_pendulum():
    environment = pendulum()
    environment.unwrapped.m = 3.0
    return environment


@pytest.mark.parametrize(
    "make",
    [
        pendulum,
        heavy_pendulum,
        lambda: wrappers.RecordEpisodeStatistics(tf_dt.DelayedReward(pendulum())),
        lambda: wrappers.FrameStackObservation(wrappers.ClipReward(pendulum(), -1, 0), 3),
        lambda: wrappers.RescaleAction(pendulum(), np.float32([0]), np.float32([1])),
        lambda: wrappers.ReshapeObservation(pendulum(), (3, 1)),
        lambda: wrappers.TimeLimit(wrappers.MaxAndSkipObservation(pendulum(), 2), 7),
    ],
)
def test_a_factorys_environment_is_rebuilt(make):
    policy = Scripted(through_record(make, 1.0), lambda _: 1.0)
    assert only_score(policy) == only_score(policy, make)


def test_options_survive_a_folder_and_a_plain_factory_has_none(tmp_path):
    tf_dt.write_rlds(through_record(pendulum), tmp_path / "data")
    assert only_score(Scripted(tf_dt.load_episodes(tmp_path / "data"))).lengths == [20, 20]
    plain = through_record(lambda: gymnasium.make("Pendulum-v1", render_mode="rgb_array"))
    assert plain.spec.tasks == through_record("Pendulum-v1").spec.tasks


def test_variants_of_one_id_are_scored_apart():
    policy = Scripted(tf_dt.mix([through_record(pendulum), through_record("Pendulum-v1")]))
    games = tf_dt.evaluate(policy, episodes=1).games
    assert {name: game.lengths for name, game in games.items()} == {
        "Pendulum-v1 (g=2.0, max_episode_steps=20)": [20],
        "Pendulum-v1": [200],
    }
    with pytest.raises(InputError, match="in 2 variants"):
        next(tf_dt.record(policy, "Pendulum-v1", 1))


class Mine(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env):
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Mine(pendulum()), "its wrapper tests:Mine is not one of Gymnasium's"),
        (lambda: wrappers.TransformReward(pendulum(), abs), "its wrapper TransformReward"),
        (lambda: wrappers.NormalizeObservation(pendulum()), "the running averages"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_with_the_reason(make, reason):
    policy = Scripted(through_record(make))
    for named in (None, "Pendulum-v1"):
        with pytest.raises(InputError, match=f"Pendulum-v1 cannot be rebuilt: {reason}"):
            tf_dt.evaluate(policy, named)
    assert only_score(policy, make).lengths == [20, 20]


def test_a_changed_mujoco_model_is_noticed():
    environment = gymnasium.make("InvertedPendulum-v5")
    assert through_record(environment).spec.tasks[0].environment_options is None
    environment.unwrapped.model.opt.gravity[2] = -1
    with pytest.raises(InputError, match="its 'model' was changed after it was made"):
        tf_dt.evaluate(Scripted(through_record(environment)))


def test_what_a_registration_brings_is_trusted_and_no_path_is_stored(monkeypatch):
    def entry_point(model_file):
        return Mine(pendulum().unwrapped)

    spec = EnvSpec("Own-v0", entry_point, max_episode_steps=9, kwargs={"model_file": "/my/a.xml"})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    episodes = through_record(lambda: gymnasium.make("Own-v0", max_episode_steps=4))
    assert only_score(Scripted(episodes)).lengths == [4, 4]

    other = through_record(lambda: gymnasium.make("Own-v0", model_file="/my/b.xml"))
    assert "/my" not in other.spec.tasks[0].environment_options
    with pytest.raises(InputError, match="'model_file' is not a plain value, or could name a file"):
        tf_dt.evaluate(Scripted(other))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kwargs": {"xml_file": "model"}}, "could name a file or code"),
        ({"kwargs": {"g": {"inner": ["os:getcwd"]}}}, "could name a file or code"),
        ({"kwargs": {"render_mode": "human"}}, "would open a window"),
        ({"kwargs": {"gravity": 1}}, "unexpected keyword argument 'gravity'"),
        ({"class_name": "Other"}, "it was a Other, but that id now makes a PendulumEnv"),
        ({"attributes": {"step": 1}}, "its 'step' was changed"),
        ({"wrappers": [{"name": "RecordVideo"}]}, "its wrapper RecordVideo"),
        ({"wrappers": [{"name": "this:s"}]}, "its wrapper this:s"),
        (
            {"wrappers": [{"name": "FrameStackObservation", "kwargs": {"stack_size": 10**9}}]},
            "above the limit of 1,024",
        ),
        ({"kwargs": {"g": {"$tuple": 3}}}, "options are damaged"),
        ([], "options are damaged"),
        (None, "would import a module"),
    ],
)
def test_stored_options_are_not_trusted(options, message):
    (episode,) = through_record("Pendulum-v1")
    changed = {"environment_options": json.dumps(options)}
    task = dataclasses.replace(
        episode.task, **{"environment": "this:Env-v0"} if options is None else changed
    )
    with pytest.raises(InputError, match=message):
        tf_dt.evaluate(Scripted(tf_dt.load_episodes([dataclasses.replace(episode, task=task)])))
    assert "this" not in sys.modules
