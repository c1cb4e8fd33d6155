"""Facts about Atari games that both the data readers and the emulator need."""

import functools
import re

import ale_py
import gymnasium
import numpy as np
from ale_py import roms

from tf_dt.errors import InputError, unknown
from tf_dt.specs import ActionSpec, ArraySpec, Task

FRAME = ArraySpec((84, 84, 1), "uint8")

LUMINANCE = 0.2989, 0.5870, 0.1140
"""The weights of red, green and blue in the emulator's grey."""

ACTIONS = ActionSpec(
    size=18,
    discrete=True,
    names=tuple(ale_py.Action(index).name for index in range(18)),
)
"""The actions that all games share. Atari data is mapped to these as it is read."""

ROMS = {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}
"""The emulator's name for each game: `MsPacman` is `ms_pacman`."""


def game_named(name: str) -> str | None:
    """The game in `Pong`, `ALE/Pong-v5` or `PongNoFrameskip-v4`, but none in `Blackjack-v1`."""
    registered = gymnasium.registry.get(name)
    if registered and not str(registered.entry_point).startswith("ale_py."):
        return None
    match = re.fullmatch(r"ALE/(\w+)(?:-v5)?|(\w+?)(?:(?:NoFrameskip|Deterministic)?-v[04])?", name)
    game = match and (match[1] or match[2])
    return game if game in ROMS else None


def silence_banner() -> None:
    """Each of ale-py's own environments sets this level too, but only after the first banner."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


@functools.cache
def game_task(game: str) -> Task:
    """A game as a task. Its `legal_actions[i]` is the shared index of its minimal action `i`."""
    minimal_set = tuple(action.value for action in _loaded(game).getMinimalActionSet())
    return Task(name=game, environment=game, action=ACTIONS, legal_actions=minimal_set)


def rgb_screen(game: str) -> tuple[int, ...]:
    """The shape of its RGB screens, if its grey ones follow from them."""
    emulator = _loaded(game)
    for _ in range(60):
        emulator.act(ale_py.Action.FIRE)
    screen, grey = emulator.getScreenRGB(), emulator.getScreenGrayscale()
    if np.abs(screen @ LUMINANCE - grey.reshape(screen.shape[:2])).max() > 1:
        raise InputError(
            f"The emulator's grey screens of {game} do not follow from its RGB ones, so the policy "
            "would misread them. Use Gymnasium's `AtariPreprocessing` for this game."
        )
    return screen.shape


def _loaded(game: str) -> ale_py.ALEInterface:
    if game not in ROMS:
        raise unknown("Atari game", game, ROMS)
    silence_banner()
    emulator = ale_py.ALEInterface()
    emulator.loadROM(str(roms.get_rom_path(ROMS[game])))
    return emulator
