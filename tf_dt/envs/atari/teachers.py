"""Scripted Atari players that read the emulator's RAM, to record data worth imitating.

A teacher maps the RAM after this step and after the previous one to one of the 18 actions. The
constants assume a frame skip of 4 and no sticky actions. A model that imitates a teacher sees only
frames, so teachers read only what the screen shows. Positions are in the game's own pixels, with
y growing downwards, and velocities are in pixels a step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from ale_py import Action
from numpy.typing import NDArray

from tf_dt.envs.atari.emulator import GameWithRam
from tf_dt.envs.atari.games import game_named
from tf_dt.envs.base import RolloutSettings
from tf_dt.errors import unknown
from tf_dt.specs import State

STICKY_ACTIONS = 0.25
"""What makes a teacher's episodes differ when no action is random (Machado et al. 2018)."""

Ram: TypeAlias = NDArray[np.signedinteger]
"""The console's 128 bytes, widened from uint8 so that differences can be negative."""

Teacher: TypeAlias = Callable[[Ram, Ram], int]

PONG_BALL_X, PONG_BALL_Y, PONG_PADDLE_Y = 49, 54, 51
BREAKOUT_BALL_X, BREAKOUT_BALL_Y, BREAKOUT_PADDLE_X = 99, 101, 72
BOXING_PLAYER_X, BOXING_PLAYER_Y, BOXING_OPPONENT_X, BOXING_OPPONENT_Y = 32, 34, 33, 35
BOXING_PLAYER_ARMS = [55, 57]
FISHING_HOOK_X, FISHING_HOOK_Y, FISHING_TOP_FISH_X, FISHING_HOOKED = 32, 67, 74, 112

JOYSTICK = {
    (-1, -1): Action.UPLEFT,
    (0, -1): Action.UP,
    (1, -1): Action.UPRIGHT,
    (-1, 0): Action.LEFT,
    (0, 0): Action.NOOP,
    (1, 0): Action.RIGHT,
    (-1, 1): Action.DOWNLEFT,
    (0, 1): Action.DOWN,
    (1, 1): Action.DOWNRIGHT,
}
"""The action for each direction (x, y)."""


def pong(ram: Ram, previous_ram: Ram) -> int:
    """Waits where the ball will arrive, leaning towards a return across the court.

    The opponent misses only steep balls, which come off the paddle's ends. One action moves the
    paddle by more than its length, so aiming at an end outright loses more points than it wins.

    Both players are deterministic, so a rally can repeat for ever. Mix in 2% of random actions or
    more, and limit the steps.
    """
    contact_x, top_wall, bottom_wall, middle = 189, 44.5, 206.5, 125
    ball_x, ball_y = ram[PONG_BALL_X], ram[PONG_BALL_Y]
    velocity = ram - previous_ram
    in_play = ball_y > 0 and previous_ram[PONG_BALL_Y] > 0

    target, tolerance = 115.0, 13.0
    if in_play and velocity[PONG_BALL_X] > 0 and ball_x <= contact_x + 2:
        steps = max(contact_x - ball_x, 0) / velocity[PONG_BALL_X]
        arrival = _bounce(ball_y + steps * velocity[PONG_BALL_Y], top_wall, bottom_wall)
        # The dial turns on unseen after the paddle stops at the top, so never ask for more.
        target = max(arrival - 8 + 0.04 * (arrival - middle), 38)
        # A late move is only partly done at contact, which allows a finer correction.
        tolerance = min(3 + 6 * steps, tolerance)

    # The paddle coasts for two steps after each move.
    paddle = ram[PONG_PADDLE_Y] + 0.75 * velocity[PONG_PADDLE_Y]
    # RIGHT moves the paddle up the screen, and LEFT down.
    return JOYSTICK[_direction(paddle - target, tolerance), 0].value


def breakout(ram: Ram, previous_ram: Ram) -> int:
    """Keeps the paddle under the ball, a little ahead of it as it falls.

    It idles on FIRE, which does nothing in play, so that an imitator never forgets to serve.
    """
    contact_y, left_wall, right_wall = 180, 57, 199
    if ram[BREAKOUT_BALL_Y] == 0:
        return Action.FIRE.value

    velocity = ram - previous_ram
    target = float(ram[BREAKOUT_BALL_X])
    if previous_ram[BREAKOUT_BALL_Y] > 0 and velocity[BREAKOUT_BALL_Y] > 0:
        steps = np.clip((contact_y - ram[BREAKOUT_BALL_Y]) / velocity[BREAKOUT_BALL_Y], 0, 6)
        target = _bounce(target + steps * velocity[BREAKOUT_BALL_X], left_wall, right_wall)

    paddle_centre = ram[BREAKOUT_PADDLE_X] + 8 + 0.5 * velocity[BREAKOUT_PADDLE_X]
    direction = _direction(target - paddle_centre, 10)
    return (JOYSTICK[direction, 0] if direction else Action.FIRE).value


def boxing(ram: Ram, previous_ram: Ram) -> int:
    """Crowds the opponent, and punches whenever he is in reach and both arms are nearly back."""
    gap_x = ram[BOXING_OPPONENT_X] - ram[BOXING_PLAYER_X]
    gap_y = ram[BOXING_OPPONENT_Y] - ram[BOXING_PLAYER_Y]
    # A held button leaves the arm out, so it must be released between punches.
    if abs(gap_x) < 28 and abs(gap_y) < 24 and ram[BOXING_PLAYER_ARMS].max() <= 20:
        return Action.FIRE.value
    return JOYSTICK[_direction(gap_x, 4), _direction(gap_y, 4)].value


def fishing_derby(ram: Ram, previous_ram: Ram) -> int:
    """Holds the hook at the mouth of the top fish, and reels in fast once any fish bites."""
    top_fish_y = 217
    if ram[FISHING_HOOKED]:
        return Action.FIRE.value
    gap_x = ram[FISHING_TOP_FISH_X] + 4 - ram[FISHING_HOOK_X]
    gap_y = top_fish_y - ram[FISHING_HOOK_Y]
    return JOYSTICK[_direction(gap_x, 3), _direction(gap_y, 1)].value


def _direction(gap: float, tolerance: float) -> int:
    """The sign of `gap`, or 0 within `tolerance` of zero."""
    return int(gap > tolerance) - int(gap < -tolerance)


def _bounce(position: float, low: float, high: float) -> float:
    """Where a ball heading for `position` ends up if it bounces between two walls."""
    width = high - low
    return high - abs((position - low) % (2 * width) - width)


TEACHERS: dict[str, Teacher] = {
    "Pong": pong,
    "Breakout": breakout,
    "Boxing": boxing,
    "FishingDerby": fishing_derby,
}


@dataclass(frozen=True)
class TeacherActor:
    """Acts in one copy of a game from the emulator's RAM, which is never recorded."""

    game: GameWithRam

    def initial_state(self, batch_size: int, seed: int) -> State:
        return {"seed": np.array([seed])}

    def act(self, state: State, observation: Any, reward: Any, is_first: Any) -> State:
        ram = self.game.ram()
        action = TEACHERS[self.game.task.name](ram, ram if is_first[0] else state["ram"])
        return state | {"ram": ram, "action": np.array([action], np.int32)}


def make_teacher(
    name: str, protocol: RolloutSettings, has_noise: bool
) -> tuple[TeacherActor, GameWithRam]:
    """A teacher and its game. Both are deterministic, and no-ops give only a few starts.

    Args:
        has_noise: Some of its actions will be replaced by random ones.
    """
    title = game_named(name) or name
    if title not in TEACHERS:
        raise unknown("game with a teacher", name, TEACHERS)
    if not has_noise:
        protocol = protocol.with_defaults(sticky_actions=STICKY_ACTIONS)
    game = GameWithRam(title, protocol)
    return TeacherActor(game), game
