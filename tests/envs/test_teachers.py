import ale_py
import numpy as np
import pytest
from ale_py import roms

from tf_dt.envs.atari.games import ROMS, game_task
from tf_dt.envs.atari.teachers import BREAKOUT_BALL_Y, TEACHERS

# How far ahead of random play each teacher must be within the step limit.
MARGINS = {"Pong": 20, "Breakout": 20, "Boxing": 40, "FishingDerby": 50}


def play(game, epsilon, max_steps=1500):
    """The score when a fraction `epsilon` of actions is random, and what the teacher chose."""
    emulator = ale_py.ALEInterface()
    emulator.setInt("frame_skip", 4)
    emulator.setFloat("repeat_action_probability", 0.0)
    emulator.loadROM(str(roms.get_rom_path(ROMS[game])))
    random = np.random.default_rng(0)
    score, choices = 0, set()
    ram = previous_ram = emulator.getRAM().astype(int)
    for _ in range(max_steps):
        action = TEACHERS[game](ram, previous_ram)
        choices.add(action)
        if random.random() < epsilon:
            action = int(random.choice(game_task(game).legal_actions))
        score += emulator.act(action)
        ram, previous_ram = emulator.getRAM().astype(int), ram
        if emulator.game_over():
            break
    return score, choices


@pytest.mark.parametrize("game", TEACHERS)
def test_beats_random_play_with_legal_actions(game):
    score, choices = play(game, epsilon=0.05)
    random_score, choices_in_random_play = play(game, epsilon=1.0)
    assert score >= max(random_score + MARGINS[game], 1)
    assert choices | choices_in_random_play <= set(game_task(game).legal_actions)


@pytest.mark.parametrize("game", TEACHERS)
def test_any_ram_gives_a_legal_action_and_is_left_unchanged(game):
    pairs = np.random.default_rng(0).integers(256, size=(500, 2, 128))
    pairs.flags.writeable = False
    for ram, previous_ram in pairs:
        for action in TEACHERS[game](ram, previous_ram), TEACHERS[game](ram, ram):
            assert type(action) is int
            assert action in game_task(game).legal_actions


def test_breakout_serves_whenever_there_is_no_ball():
    for ram, previous_ram in np.random.default_rng(0).integers(256, size=(50, 2, 128)):
        ram[BREAKOUT_BALL_Y] = 0
        assert TEACHERS["Breakout"](ram, previous_ram) == ale_py.Action.FIRE.value
