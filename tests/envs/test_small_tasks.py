"""Each task's stated optimum is what its best policy earns when played."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import tf_dt
from tf_dt.envs import gambling, inventory, maze, recall
from tf_dt.envs.small_tasks import SPECS


def returns(behaviour, name, episodes):
    return np.array([x.reward.sum() for x in tf_dt.record(behaviour, name, episodes)], float)


@pytest.mark.parametrize("name", SPECS)
def test_follows_the_gymnasium_interface(name):
    check_env(gymnasium.make(SPECS[name]).unwrapped, skip_render_check=True)


def test_gambling_has_the_best_episodes_and_the_worst_mean():
    assert set(returns(lambda *_: gambling.TAKE, "Gambling-v0", 5)) == {gambling.optimum()} == {5}
    gambled = returns(lambda *_: gambling.GAMBLE, "Gambling-v0", 500)
    assert gambled.max() > 10 and gambled.mean() == pytest.approx(1, abs=0.7)


def test_the_planned_orders_earn_the_planned_profit():
    best = inventory.optimal_values().argmax(axis=-1)
    earned = returns(lambda x, _: best[inventory.DAYS - int(x[2]), int(x[0])], "Inventory-v0", 300)
    assert earned.mean() == pytest.approx(inventory.optimum(), abs=3 * earned.std() / 300**0.5)


def test_the_last_day_of_an_empty_shop_is_worth_its_shortage_cost():
    assert inventory.optimal_values()[-1, 0, 0] == pytest.approx(-0.5 * 6)


def test_the_shortest_way_through_the_maze_has_16_moves():
    distances = maze.distances()

    def downhill(seen, _):
        return np.argmin([distances[maze.moved(tuple(map(int, seen)), x)] for x in range(4)])

    (episode,) = tf_dt.record(downhill, "GridMaze-v0", 1)
    assert (len(episode), episode.reward.sum(), episode.terminal) == (16, maze.optimum(), True)
    (stuck,) = tf_dt.record(lambda *_: 0, "GridMaze-v0", 1)
    assert (len(stuck), stuck.reward.sum(), stuck.terminal) == (maze.TIME_LIMIT, 0, False)


def test_only_the_cue_is_the_right_answer():
    for episode in tf_dt.record(lambda *_: 2, "Recall-v0", 30):
        assert episode.reward.sum() == episode.observation[0, 2]
    assert recall.optimum([1, 7, 13]).tolist() == [0.25, 0.625, 1]
