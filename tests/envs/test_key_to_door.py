import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import tf_dt
from tf_dt.envs.key_to_door import CELLS, DOOR_ROOM, KEY_ROOM, PHASE_STEPS, SIDE
from tf_dt.envs.small_tasks import SPECS

UP, RIGHT, DOWN, LEFT = range(4)


@pytest.fixture
def environment():
    return gymnasium.make(SPECS["KeyToDoor-v0"])


def room(observation):
    return observation[2 * CELLS :].argmax()


def seek(observation):
    row, column = divmod(observation[:CELLS].argmax(), SIDE)
    item_row, item_column = divmod(observation[CELLS : 2 * CELLS].argmax(), SIDE)
    if row != item_row:
        return DOWN if item_row > row else UP
    return RIGHT if item_column > column else LEFT


def skip_key(observation):
    action = seek(observation)
    return (action + 2) % 4 if room(observation) == KEY_ROOM else action


def skip_door(observation):
    action = seek(observation)
    return (action + 2) % 4 if room(observation) == DOOR_ROOM else action


def test_the_relative_view_shows_the_way_to_the_item(environment):
    relative = gymnasium.make(SPECS["KeyToDoorRelative-v0"])
    check_env(relative.unwrapped, skip_render_check=True)
    cells, offsets = (x.reset(seed=5)[0] for x in (environment, relative))
    for action in np.random.default_rng(0).integers(4, size=sum(PHASE_STEPS[:2]) + 1):
        agent, item = cells[:CELLS].argmax(), cells[CELLS : 2 * CELLS]
        way = np.subtract(divmod(item.argmax(), SIDE), divmod(agent, SIDE)) * item.any()
        np.testing.assert_array_equal(offsets, [*way, *cells[2 * CELLS :]])
        cells, offsets = (x.step(action)[0] for x in (environment, relative))


def play(environment, policy, seed):
    observations, rewards = [environment.reset(seed=seed)[0]], []
    for _ in range(sum(PHASE_STEPS)):
        observation, reward, terminated, truncated, _ = environment.step(policy(observations[-1]))
        observations.append(observation)
        rewards.append(reward)
        assert not truncated
        if terminated:
            return np.array(observations), rewards
    pytest.fail("The episode outlasted its three phases.")


def test_follows_the_gymnasium_interface(environment):
    check_env(environment.unwrapped, skip_render_check=True)
    assert environment.reset(seed=0)[0] in environment.observation_space


def test_optimal_play_always_wins_on_the_last_step(environment):
    for seed in range(500):
        _, rewards = play(environment, seek, seed)
        assert sum(rewards) == rewards[-1] == 1


def test_the_door_ends_the_episode_but_pays_nothing_without_the_key(environment):
    for seed in range(100):
        _, rewards = play(environment, skip_key, seed)
        assert sum(rewards) == 0
        assert len(rewards) < sum(PHASE_STEPS)


def test_the_key_pays_nothing_without_the_door(environment):
    for seed in range(100):
        assert play(environment, skip_door, seed)[1] == [0] * sum(PHASE_STEPS)


def test_later_rooms_do_not_reveal_the_key(environment):
    first_room = PHASE_STEPS[KEY_ROOM]
    for seed in range(100):
        with_key, _ = play(environment, seek, seed)
        without_key, _ = play(environment, skip_key, seed)
        assert not np.array_equal(with_key[:first_room], without_key[:first_room])
        np.testing.assert_array_equal(with_key[first_room:], without_key[first_room:])


def test_random_play_wins_about_three_percent(environment):
    random = np.random.default_rng(0)
    returns = [
        sum(play(environment, lambda _: random.integers(4), seed)[1]) for seed in range(4000)
    ]
    assert 0.02 < np.mean(returns) < 0.04


@pytest.mark.parametrize("action", [-1, 4])
def test_unknown_actions_are_refused(environment, action):
    environment.reset(seed=0)
    with pytest.raises(ValueError, match="0 to 3"):
        environment.step(action)


@pytest.mark.parametrize(("name", "size"), [("KeyToDoor-v0", 75), ("KeyToDoorRelative-v0", 5)])
def test_its_ids_work_and_stay_out_of_gymnasiums_registry(name, size):
    (episode,) = tf_dt.record(lambda *_: UP, name, 1)
    assert (episode.task.environment, episode.observation.shape[1]) == (name, size)
    assert name not in gymnasium.registry
