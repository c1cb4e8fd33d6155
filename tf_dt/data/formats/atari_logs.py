"""What the logs of Dopamine's DQN agents share, whether from DQN Replay or RL Unplugged."""

import dataclasses
import re
from typing import Any

import numpy as np

from tf_dt.data.formats import assembly
from tf_dt.data.source import Episode
from tf_dt.envs.atari import games
from tf_dt.errors import InputError
from tf_dt.specs import Task


def find_task(*names: str) -> Task:
    """The game that the last of `names` to mention one mentions, as in `ms_pacman_run_1`."""
    by_lowercase = {game.lower(): game for game in games.ROMS}
    for name in reversed(names):
        words = re.findall(r"[a-z0-9]+", name.lower().replace("noframeskip", ""))
        phrases = ["".join(words[i:j]) for j in range(len(words) + 1) for i in range(j)]
        if found := [phrase for phrase in phrases if phrase in by_lowercase]:
            game = by_lowercase[max(found, key=len)]  # MsPacman, not Pacman.
            return dataclasses.replace(games.game_task(game), clipped_rewards=True)
    raise InputError(
        f"cannot tell the Atari game from '{'/'.join(names)}', and the actions depend on it. "
        "Put the files in a folder named after the game, such as 'Breakout'."
    )


def make_episode(frames: Any, action: Any, reward: Any, terminal: Any, task: Task) -> Episode:
    """An episode whose actions index the game's minimal set, mapped to the shared 18."""
    episode = assembly.note_jpeg(assembly.make_episode(frames, action, reward, terminal, task))
    shape = episode.observation.shape[1:]
    if len(episode) and shape != games.FRAME.shape:
        raise InputError(f"frames are {list(shape)}, but Atari's are {list(games.FRAME.shape)}.")
    legal = np.array(task.legal_actions)
    outside = episode.action[(episode.action < 0) | (episode.action >= len(legal))]
    if len(outside):
        raise InputError(
            f"action {outside[0]} is out of range: {task.name} has actions 0 to {len(legal) - 1}. "
            "Is this data from another game?"
        )
    return dataclasses.replace(episode, action=legal[episode.action])
