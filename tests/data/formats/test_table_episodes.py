"""How a table's rows make episodes."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.data.formats.table_rows import rewards, usual
from tf_dt import InputError, load_episodes


def test_usual_names_need_no_roles(read):
    noise = {"action_prob": np.ones(6), "obs_10": np.arange(6), "timeout": np.arange(6) == 5}
    result = read(usual(done=["FALSE", "no", "TRUE", "0", "false", "True"], **noise))
    assert (result.ends, result.unused) == ([(3, True), (3, False)], {"action_prob"})
    assert result.episodes[1].observation[0].tolist() == [1.5, -0.75, 3]
    assert result.episodes[1].action.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "marks",
    [
        {"episode": None},
        {"done": None},
        {"episode": None, "done": None, "t": [0, 1, 2] * 2},
        {"episode": None, "done": None, "episode_start": [1, 0, 0] * 2},
        {"episode": None, "done": [None, None, "x"] * 2},
        {"episode": [0] * 6, "done": None, "step": [0, 1, 2] * 2},
        {"episode": [0] * 6, "done": None, "task": [*"aaabbb"]},
        {"episode": None, "done": None, "env_id": [*"aaabbb"]},
    ],
)
def test_the_ways_to_mark_episodes(read, marks):
    assert rewards(read(usual(**marks))) == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("flagged", [False, True])
def test_measured_times_that_start_again_are_not_sorted_into_each_other(read, flagged):
    rows = np.arange(12)
    marks = (
        {"episode": [0] * 12, "done": rows % 6 == 5} if flagged else {"episode": None, "done": None}
    )
    table = usual(12, time=rows % 6 + rows / 100, **marks)
    assert rewards(read(table)) == (rows + 1).reshape(2, 6).tolist()


def test_text_states_show_shuffled_transitions(read):
    states = {"state": [*"abcdef"], "next_state": [*"bc", "goal", *"ef", None]}
    table = usual(obs_0=None, obs_1=None, episode=None, **states)
    assert [x.observation.tolist() for x in read(table).episodes] == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(InputError, match="shuffled transitions"):
        read(table.take([1, 4, 0, 3, 2, 5]))


def test_a_table_that_marks_no_episodes_is_refused(read):
    with pytest.raises(InputError, match="no column says where episodes end"):
        read(usual(episode=None, done=None))


def test_interleaved_environments_and_steps_that_are_whole_episodes(read):
    table = usual(episode=None, env_id=[0, 1] * 3, done=[1, 0, 1, 0, 0, 1])
    assert rewards(read(table)) == [[1], [3], [5], [2, 4, 6]]
    assert rewards(read(usual(episode=np.arange(6), done=None))) == [[x] for x in range(1, 7)]


@pytest.mark.parametrize("marks", [{}, {"done": None, "t": [0, 1, 2] * 2}, {"episode": None}])
def test_files_that_each_count_from_zero(read, tmp_path, marks):
    for seed in range(2):
        pq.write_table(usual(**marks, reward=np.arange(6) + 6 * seed), tmp_path / f"{seed}.parquet")
    assert sorted(rewards(read(tmp_path))) == np.arange(12).reshape(4, 3).tolist()


def test_tasks_are_kept_apart_and_cannot_change_inside_an_episode():
    assert load_episodes(usual(task=[*"aaabbb"])).only("b").returns().tolist() == [15]
    with pytest.raises(InputError, match="row 4, column 'task': the task changes to 'b'"):
        load_episodes(usual(task=[*"aaaabb"], t=[0, 1, 2] * 2))


def test_a_last_row_without_an_action_is_the_final_observation(read):
    result = read(usual(action=[0, 1, None, 1, 0, 1], reward=[1, 2, None, 4, 5, 6]))
    assert (result.ends, result.dropped) == ([(2, True), (3, True)], 1)
    assert [x.observation[:, 0].tolist() for x in result.episodes] == [[0, 0.5, 1], [1.5, 2, 2.5]]
    with pytest.raises(InputError, match="move the actions and rewards up by one row"):
        read(usual(action=[None, 1, 0] * 2))


def test_next_observations_give_the_final_one(read):
    result = read(usual(next_obs_0=[0.5, 1, 9, 2, 2.5, 8], next_obs_1=-np.arange(1, 7) / 4))
    assert [x.observation[-1, 0] for x in result.episodes] == [9, 8]
    assert not result.unused
