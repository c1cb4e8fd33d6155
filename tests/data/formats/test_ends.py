"""Where episodes end in flat arrays and trajectory dicts, and rows that are out of order."""

import numpy as np
import pytest

from tests.data.logs import log, on
from tf_dt.errors import InputError

ENDS = on([5, 11, 17, 23])
ONLY_THE_SECOND_TERMINAL = [(6, False), (6, True), (6, False), (6, False)]


@pytest.mark.parametrize(
    "marks",
    [
        {"dones": ENDS},
        {"dones_float": ENDS.astype(float)},
        {"truncateds": ENDS},
        {"infos": {"TimeLimit.truncated": ENDS & ~on([11])}},
        {"timeouts": on([5]), "truncated": on([17, 23])},
        {"episode_terminals": ENDS},
        {"is_last": ENDS[:, None]},
        {"episode_starts": np.roll(ENDS, 1)},
        {"episode_starts": [0, 6, 12, 18]},
        {"episode_ends": [6, 12, 18, 24]},
        {"episode_ends": [5, 11, 17, 23]},
        {"episode_lengths": [6, 6, 6, 6]},
        {"episode_id": np.repeat([7, 3, 9, 4], 6)},
        {"eps_id": np.repeat(list("abcd"), 6)},
        {"episode_index": np.repeat([0.0, 1, 0, 1], 6)},
        {"timestep": np.arange(24) % 6 + 1},
    ],
    ids=lambda marks: "+".join(marks),
)
def test_every_kind_of_mark_ends_episodes_beside_terminals(read, marks):
    result = read(log(terminals=on([11]), **marks))
    assert (result.ends, result.unused) == (ONLY_THE_SECOND_TERMINAL, set())


@pytest.mark.parametrize(
    "marks",
    [{"timeouts": ENDS & ~on([11])}, {"terminateds": on([11])}, {"masks": 1.0 - on([11])}],
    ids=lambda marks: "+".join(marks),
)
def test_dones_are_terminal_only_if_nothing_says_otherwise(read, marks):
    assert read(log(terminals=None, dones=ENDS, **marks)).ends == ONLY_THE_SECOND_TERMINAL
    assert read(log(terminals=None, dones=ENDS)).ends == [(6, True)] * 4


def test_terminals_that_include_every_time_out_are_reported(read):
    assert "time-outs?" in str(read(log(timeouts=on([5, 17]))).remarks)


def test_keys_whose_values_mark_no_ends_are_unused(read):
    others = {
        "t": np.linspace(0, 1, 24),
        "step": np.arange(24),
        "episode": 3,
        "mask": np.ones((24, 2)),
        "episode_ends": [4, 9],
        "infos": {"cost": np.ones(24)},
    }
    result = read(log(**others))
    assert result.ends == [(6, True)] * 4
    assert result.unused == {*others} - {"infos"} | {"infos/cost"}


@pytest.mark.parametrize(
    ("at_goal", "marks"),
    [
        ([*range(12, 20), *range(33, 40)], {"timeouts": on([19, 39, 59], 60)}),
        ([10, 11, 12, 15, 19, 31, 32, 38, 39], {"timeouts": on([19, 39, 59], 60)}),
        ([10, 11, 12, 15, 19, 38, 39], {"episode_id": np.arange(60) // 20}),
        ([*range(16, 20), *range(36, 40)], {}),
    ],
)
def test_a_terminal_flag_that_stays_set_ends_one_episode(read, at_goal, marks):
    result = read(log(3, 20, terminals=on(at_goal, 60), **marks))
    assert result.ends == [(20, True), (20, True), (20, False)]
    assert result.remarks["end flags that stay set inside an episode, not taken as ends"] == (
        len(at_goal) - 2
    )


@pytest.mark.parametrize("lengths", [[1] * 24, [1, 1, 2, 1, 1, 1, 3, 1, 2, 1, 1, 1, 4, 1, 2, 1]])
def test_episodes_that_truly_have_one_step_stay_apart(read, lengths):
    result = read(log(terminals=on(np.cumsum(lengths) - 1)))
    assert (result.ends, result.remarks) == ([(length, True) for length in lengths], {})


def test_next_observations_tell_one_step_episodes_from_a_run(read):
    arrays = log(terminals=on([7, 8, 9, 10, 20, 21, 22, 23]))
    upcoming = np.roll(arrays["observations"], -1, axis=0)
    assert len(read(arrays | {"next_observations": upcoming}).episodes) == 2
    upcoming[arrays["terminals"]] += 1
    assert len(read(arrays | {"next_observations": upcoming}).episodes) == 8


def test_a_lone_one_step_episode_is_kept_and_reported(read):
    result = read(log(terminals=on([9, 10, 23])))
    assert [length for length, _ in result.ends] == [10, 1, 13]
    assert "does the flag stay set?" in str(result.remarks)


def test_a_trajectory_dict_is_one_episode(read):
    flags = [on([3, 4, 5], 6), on([2], 6), on([5], 6), on([5], 6)]
    trajectories = [log(1, 6, terminals=None, dones=x, note="text") for x in flags]
    trajectories[3]["truncated"] = True
    result = read(trajectories)
    assert result.ends == [(6, True), (6, False), (6, True), (6, False)]
    assert result.remarks == {"trajectories with an end flag before their last step, kept whole": 2}
    assert result.unused == {"note"}


def test_trajectories_of_unequal_arrays_are_refused_even_if_they_add_up(read):
    first, second = log(1, 6), log(1, 6)
    first["actions"], second["actions"] = np.zeros(7, int), np.zeros(5, int)
    with pytest.raises(InputError, match="unequal lengths"):
        read([first, second])


def test_the_axis_of_a_single_environment_is_dropped(read, assert_same, save_hdf5):
    boxed = {key: array[:, None] for key, array in log().items()}
    for source in (boxed, save_hdf5("buffer.h5", boxed)):
        assert_same(read(source).episodes, read(log()).episodes)


def alternating(arrays, environments):
    order = np.arange(len(arrays["rewards"])).reshape(environments, -1).T.ravel()
    return {key: array[order] for key, array in arrays.items()}


@pytest.mark.parametrize(
    "ids",
    [
        {"env_id": np.arange(24) // 12},
        {"episode": np.arange(24) // 6},
        {"episode_id": np.repeat([b"a", b"b", b"c", b"d"], 6)},
    ],
)
def test_interleaved_rows_are_regrouped_by_their_ids(read, save_hdf5, ids):
    result = read(save_hdf5("log.h5", alternating(log(**ids), 2)))
    found, expected = ({e.observation.tobytes() for e in x.episodes} for x in (result, read(log())))
    assert found == expected
    assert (result.ends, result.unused) == ([(6, True)] * 4, set())


def test_shuffled_rows_with_ids_are_refused(read):
    order = np.random.default_rng(0).permutation(120)
    arrays = log(20, episode_id=np.arange(120) // 6)
    with pytest.raises(InputError, match="shuffled"):
        read({key: array[order] for key, array in arrays.items()})


@pytest.mark.parametrize("environments", [2, 8])
def test_interleaved_rows_without_ids_are_reported(read, environments):
    walks = log(8, 100)["observations"].reshape(8, 100, 3).cumsum(axis=1).reshape(800, 3)
    arrays = log(8, 100, observations=walks)
    assert read(arrays).remarks == {}
    remarks = read(alternating(arrays, environments)).remarks
    assert f"interleaved from {environments} environments" in str(remarks)


def test_periodic_motion_is_not_taken_for_interleaving(read):
    angle = np.arange(800) * 2 * np.pi / 12
    circle = np.stack([np.sin(angle), np.cos(angle)], axis=1)
    assert read(log(8, 100, observations=circle)).remarks == {}


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1, 1e9)])
def test_continuity_is_checked_in_any_unit(read, scale, offset):
    path = np.random.default_rng(0).normal(size=(25, 3)) * scale + offset
    arrays = log(observations=path[:-1], next_observations=path[1:].copy())
    assert read(arrays).remarks == {}
    arrays["next_observations"][2] = path[0]
    assert read(arrays).remarks == {"steps whose next observation is not the following one": 1}


def test_guesses_from_counters_and_returning_ids_are_reported(read):
    assert read(log(t=np.arange(24) % 6)).remarks == {}
    assert read(log(t=np.arange(24) % 3)).remarks == {
        "episodes that end only because `t` starts again": 4
    }
    in_turns = log(terminals=on([17, 23]), episode_id=np.repeat([0, 1, 0, 1], 6))
    assert "id returns later" in str(read(in_turns).remarks)
    assert read(in_turns | {"env_id": in_turns["episode_id"]}).ends == [(12, True)] * 2


def test_terminals_beside_the_regular_ends_of_rollouts_still_end_episodes(read):
    terminals = on([8, 18, 27, 33, 40, 48, 54], 60)
    result = read(log(3, 20, terminals=terminals, timeouts=on([19, 39, 59], 60)))
    assert [length for length, _ in result.ends] == [9, 10, 1, 8, 6, 6, 1, 8, 6, 5]
