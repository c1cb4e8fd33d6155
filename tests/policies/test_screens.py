import ale_py
import gymnasium
import numpy as np
import pytest

import tf_dt
from tests.builders import tiny_model
from tf_dt import InputError
from tf_dt.envs.atari import games
from tf_dt.policies.screens import as_frames


def two_games(game, steps):
    """The standard frames, and the two raw screens that each was made from."""
    raw, usual = (
        ale_py.AtariEnv(games.ROMS[game], frameskip=1, repeat_action_probability=0)
        for _ in range(2)
    )
    usual = gymnasium.wrappers.AtariPreprocessing(usual, 0, grayscale_newaxis=True)
    raw.reset(seed=0), usual.reset(seed=0)
    pairs = []
    for action in np.random.default_rng(0).integers(4, size=steps):
        pairs.append((usual.step(action)[0], [raw.step(action)[0] for _ in range(4)][2:]))
    return map(np.array, zip(*pairs, strict=True))


@pytest.mark.parametrize("game", ["Breakout", "Seaquest", "Pooyan"])
def test_screens_become_the_emulators_frames(game):
    frames, screens = two_games(game, 20)
    assert screens.shape[2:] == games.rgb_screen(game)
    errors = np.abs(as_frames(screens).numpy().astype(int) - frames)
    # Only exact halves may round the other way.
    assert errors.max() <= 1 and errors.mean() < 0.02


@pytest.mark.slow
def test_an_export_for_a_game_takes_its_screens_and_gives_its_actions(tmp_path):
    model, _ = tiny_model("conv", layers=1, hide_past_actions=False)
    policy = tf_dt.make_policy(model, action_percentile=0, action_temperature=50)
    tf_dt.export(policy, tmp_path / "out", "litert", game="ALE/Breakout-v5")
    raw, (_, screens) = tf_dt.load_policy(tmp_path / "out"), two_games("Breakout", 20)
    ours, theirs, taken = raw.initial_state(1), policy.initial_state(1), set()
    for step, pair in enumerate(screens[:, None]):
        ours = raw.act(ours, pair, [0], [step == 0])
        theirs = policy.act(theirs, as_frames(pair), [0], [step == 0])
        np.testing.assert_allclose(ours["action_logits"], theirs["action_logits"], atol=1e-4)
        assert [0, 1, 3, 4][ours["action"][0]] == theirs["action"][0]
        taken.add(int(ours["action"][0]))
    assert taken == {0, 1, 2, 3}
    assert "NOOP, FIRE, RIGHT, LEFT" in (tmp_path / "out/README.md").read_text("utf-8")
    with pytest.raises(InputError, match="raw screens of Breakout"):
        tf_dt.evaluate(raw, episodes=1)


def test_a_game_whose_grey_is_not_its_luminance_is_refused():
    with pytest.raises(InputError, match="do not follow"):
        games.rgb_screen("AirRaid")


def test_only_an_atari_policy_takes_screens(stored_run):
    with pytest.raises(InputError, match="not trained on Atari frames"):
        tf_dt.for_game(tf_dt.load_policy(stored_run()), "Pong")
