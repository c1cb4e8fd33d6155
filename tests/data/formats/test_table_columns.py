"""A table's columns: their roles, and what their cells hold."""

import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.formats.table_rows import (
    HEADER,
    RIGHT,
    ROLES,
    ROWS,
    by_column,
    changed,
    content,
    rewards,
    usual,
)
from tf_dt import InputError, audit, load_episodes


@pytest.mark.parametrize(
    "write", [str, repr, lambda x: json.dumps(x.tolist()), lambda x: x.tolist()]
)
@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 1, 3)])
def test_cells_hold_lists(read, write, shape):
    arrays = np.arange(6 * np.prod(shape), dtype=np.float32).reshape(6, *shape) / 2 - 1
    table = usual(obs_0=None, obs_1=None, state=[write(x) for x in arrays])
    assert np.array_equal(np.vstack([x.observation for x in read(table).episodes]), arrays)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1]", "2 entries"),
        ("[1 ... 2]", "shortened"),
        ("[1, a]", "not a list"),
        ("[1, nan]", "finite"),
    ],
)
def test_a_wrong_list_is_named(read, cell, message):
    table = usual(obs_0=None, obs_1=None, obs=["(1, 2)"] * 4 + [cell, "(1, 2)"])
    with pytest.raises(InputError, match=f"row 4, column 'obs': .*{message}"):
        read(table)


def test_several_columns_make_one_action():
    parts = {"mode": [*"ababab"], "shift": [-1, 0, 1] * 2, "price": np.arange(6) / 4}
    episodes = load_episodes(usual(**parts), columns={"action": list(parts)})
    taken = episodes.spec.action.decode(np.vstack([x.action for x in episodes]))
    assert {key: x.tolist() for key, x in taken.items()} == {k: list(x) for k, x in parts.items()}
    assert episodes.index.unused == {"action"}


@pytest.mark.parametrize(
    "mask",
    [
        {"can_wait": [1] * 6, "can_buy": [0, 1, 1] * 2},
        {"can": ["wait", "wait|buy", "buy, wait"] * 2},
        {"can": [["wait"], ["wait", "buy"], ["buy", "wait"]] * 2},
    ],
)
def test_a_mask_is_matched_to_the_labels_by_name(read, mask):
    table = usual(action=["wait", "buy", "wait"] * 2, **mask)
    (episode, _) = read(table, columns={"action_mask": "can*"}).episodes
    assert episode.observation["action_mask"].tolist() == [[0, 1], [1, 1], [1, 1]]


@pytest.mark.parametrize(
    ("cells", "mask"),
    [
        (["[0, 2]", "[1]"], [[1, 0, 1], [0, 1, 0]]),
        (["[1, 0, 1]", "[0, 1, 0]"], [[1, 0, 1], [0, 1, 0]]),
        (["[1, 0]", "[0, 1]"], [[1, 0], [0, 1]]),
        (["[0, 1]", "[0, 1]"], [[1, 1], [1, 1]]),
    ],
)
def test_legal_actions_are_listed_or_flagged(read, cells, mask):
    (episode, _) = read(usual(legal_actions=cells * 3)).episodes
    assert episode.observation["action_mask"][:2].tolist() == mask


def test_nested_records(read):
    seen = [{"dist": [row, 1.0], "action_mask": [1, 1]} for row in range(6)]
    result = read(usual(obs_0=None, obs_1=None, obs=seen, info=[{"x": 1}] * 6))
    assert ([*result.episodes[0].observation], result.unused) == (
        ["action_mask", "dist"],
        {"info/x"},
    )


def test_a_pair_in_brackets_is_no_negative_number(read):
    table = usual(obs_0=None, obs_1=None, state=["(0,1)", "(2,5)"] * 3, reward=["(2,5)"] * 6)
    (episode, _) = read(table).episodes
    assert (episode.observation[1].tolist(), episode.reward[1]) == ([2, 5], -2.5)


def test_declared_spaces_settle_what_cells_leave_open():
    table = usual(obs_0=None, obs_1=None, obs_size=[*"12345", "6+"], action=np.arange(6) * 10**5)
    with pytest.raises(InputError, match="`--space NAME=discrete`"):
        load_episodes(table)
    with pytest.raises(InputError, match="`--space action=continuous`"):
        load_episodes(table, spaces={"obs_size": "discrete"})
    spec = load_episodes(table, spaces={"obs_size": "discrete", "action": "continuous"}).spec
    assert (spec.observation["obs_size"].categories.labels[-1], spec.action.high) == ("6+", (5e5,))


def test_an_open_quote_does_not_swallow_rows(tmp_path):
    (tmp_path / "log.csv").write_text('episode,obs,action,note\n1,2,1,"oops\n1,3,0,a\n1,4,0,b\n')
    with pytest.raises(InputError, match="quote is never closed"):
        load_episodes(tmp_path / "log.csv")


def test_instructions_and_further_fields(read):
    table = usual(instruction=["go left"] * 3 + ["go right"] * 3, cost=np.arange(6))
    (_, episode) = read(table, fields=["cost"]).episodes
    assert episode.observation["instruction"].tolist() == ["go right"] * 3
    assert episode.extras["cost"].tolist() == [3, 4, 5]


def test_a_model_remembers_its_columns(save, arrays):
    trained = load_episodes(save([HEADER, *ROWS]), columns=ROLES).spec
    assert content(load_episodes(by_column(), remembered=trained)) == RIGHT
    assert load_episodes(arrays, remembered=trained).steps == 14


def test_a_pattern_takes_the_columns_without_another_role(save):
    path = save([HEADER[:-1], *(row[:-1] for row in ROWS)])
    episodes = load_episodes(path, columns=ROLES | {"observation": "*"})
    assert content(episodes) == RIGHT
    assert "time=day  observation=stock,weather  action=order" in str(audit(episodes))
    with pytest.raises(InputError, match="'profit' is the reward, which is not known before"):
        load_episodes(path, columns=ROLES | {"observation": ["stock", "profit"]})


def test_an_observed_column_is_no_time_whatever_its_name(read):
    table = usual(T=[20.5, 19.5, 21.5] * 2)
    assert rewards(read(table, columns={"observation": "T"})) == [[1, 2, 3], [4, 5, 6]]
    assert read(table).remarks == {"rows sorted by `T`, taken for their time by its name": 6}


def test_roles_are_refused_where_they_would_do_nothing(save_hdf5, arrays):
    with pytest.raises(InputError, match="only tables and LeRobot"):
        load_episodes(save_hdf5("a.hdf5", arrays), columns=ROLES)
    with pytest.raises(InputError, match="Did you mean 'reward'"):
        load_episodes(usual(), columns={"rewards": "reward"})


def test_rllibs_batches_are_unrolled_and_their_episodes_joined(read, tmp_path):
    table = usual(episode=None, eps_id=[7, 7, 9, 9, 7, 9], done=[0, 0, 0, 0, 1, 1])
    batches = [{"type": "SampleBatch", **table.slice(at, 2).to_pydict()} for at in (0, 2, 4)]
    (tmp_path / "output.json").write_text("\n".join(map(json.dumps, batches)))
    assert rewards(read(tmp_path)) == [[1, 2, 5], [3, 4, 6]]


def test_a_row_may_hold_a_whole_episode(read):
    table = {"observations": [[[0.0], [1], [2]], [[3], [4]]], "actions": [[0, 1], [1]]}
    result = read(pa.table(table | {"rewards": [[1, 2], [3]], "terminated": [True, False]}))
    assert result.ends == [(2, True), (1, False)]
    assert [x.observation.ravel().tolist() for x in result.episodes] == [[0, 1, 2], [3, 4]]


def test_rllibs_pickled_cells_are_never_opened(read):
    table = usual(obs_0=None, obs_1=None, obs=["BCJNGGhA" + "A" * 60] * 6)
    with pytest.raises(InputError, match=r"column 'obs': .* `output_compress_columns=\[\]`"):
        read(table)


def test_merged_spellings_and_gaps_are_reported(save):
    report = str(audit(load_episodes(save(changed("weather", "Rain")), columns=ROLES)))
    assert "cells of 'weather' with 'Rain', read as 'rain': 1" in report
    gap = usual(30, episode=[0] * 30, done=None, t=[*range(20), *range(25, 35)])
    assert "gaps in `t` inside episodes: are rows missing?: 1" in str(audit(load_episodes(gap)))


def test_ids_are_equal_however_their_accents_are_stored_but_not_in_another_case():
    episodes = load_episodes(usual(episode=["é", "e\u0301", "é", "É", "É", "É"], done=None))
    assert episodes.returns().tolist() == [6, 15]
    assert "nearly the same, as 'é' and 'É' are" in str(audit(episodes))


def test_inspect_starts_neither_tensorflow_nor_keras(tmp_path, save_hdf5, arrays):
    pq.write_table(usual(obs_sky=["Föhn"] * 6), tmp_path / "log.parquet")
    code = (
        "import contextlib, sys; from tf_dt.cli import main\n"
        "for sys.argv[1:] in [['inspect', path] for path in sys.argv[1:]]:\n"
        "    with contextlib.suppress(SystemExit): main()\n"
        "assert not {'tensorflow', 'keras'} & {*sys.modules}"
    )
    paths = tmp_path / "log.parquet", save_hdf5("a.hdf5", arrays)
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    output = subprocess.check_output([sys.executable, "-c", code, *paths], env=ascii_only)
    assert output.count(b"Episodes ") == 2
