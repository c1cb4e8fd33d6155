"""Facts about Atari games that both the data readers and the emulator need."""

import functools

import ale_py
from ale_py import roms

from tf_dt.errors import unknown
from tf_dt.specs import ActionSpec, ArraySpec, Task

FRAME = ArraySpec((84, 84, 1), "uint8")

ACTIONS = ActionSpec(
    size=18,
    discrete=True,
    names=tuple(ale_py.Action(index).name for index in range(18)),
)
"""The actions that all games share. Atari data is mapped to these as it is read."""

ROMS = {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}
"""The emulator's name for each game: `MsPacman` is `ms_pacman`."""


def load_emulator(game: str, sticky_actions: float = 0.0, seed: int = 0) -> ale_py.ALEInterface:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator = ale_py.ALEInterface()
    emulator.setFloat("repeat_action_probability", sticky_actions)
    emulator.setInt("random_seed", seed)
    emulator.loadROM(str(roms.get_rom_path(ROMS[game])))
    return emulator


@functools.cache
def game_task(game: str) -> Task:
    """A game as a task. Its `legal_actions[i]` is the shared index of its minimal action `i`."""
    if game not in ROMS:
        raise unknown("Atari game", game, ROMS)
    minimal_set = tuple(action.value for action in load_emulator(game).getMinimalActionSet())
    return Task(name=game, environment=game, action=ACTIONS, legal_actions=minimal_set)
