"""Tables: their roles, the order of their rows, and what their cells hold."""

import csv
import gzip
import json
import os
import random
import shlex
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from tf_dt import InputError, audit, cli, load_episodes

ROLES = {
    "episode": "store",
    "time": "day",
    "observation": ["stock", "weather"],
    "action": "order",
    "reward": "profit",
}
HEADER = ["store", "day", "stock", "weather", "order", "profit", "note"]
ROWS = [
    ["Oslo", "2024-01-31", 1200, "rain", "none", 1234.25, "a, b"],
    ["Bern", "2024-01-31", 3, "sun", "large", -2.5, ""],
    ["Oslo", "2024-02-01", 4, "café", "small", 3.125, ""],
    ["Bern", "2024-02-01", 0, "rain", "small", 0.75, ""],
    ["Oslo", "2024-02-13", 7, "rain", "none", 1.0, ""],
]
RIGHT = [
    ([3, 0], ["sun", "rain"], ["large", "small"], [-2.5, 0.75]),
    ([1200, 4, 7], ["rain", "café", "rain"], ["none", "small", "none"], [1234.25, 3.125, 1]),
]


def content(episodes):
    found = []
    for episode in episodes:
        seen = episodes.spec.decode_observation(episode.observation)
        action = episodes.spec.action.decode(episode.action)
        found.append(
            tuple(x.tolist() for x in (seen["stock"], seen["weather"], action, episode.reward))
        )
    return sorted(found)


@pytest.fixture
def save(tmp_path):
    def save(rows, name="log.csv", encoding="utf-8", **dialect):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        with (tmp_path / name).open("w", newline="", encoding=encoding) as file:
            csv.writer(file, **dialect).writerows(rows)
        return tmp_path / name

    return save


def changed(column, *cells):
    at = HEADER.index(column)
    rows = [list(row) for row in ROWS]
    for row, cell in zip(rows, cells, strict=False):
        row[at] = row[at] if cell is ... else cell
    return [HEADER, *rows]


def by_column(rows=ROWS):
    return dict(zip(HEADER, map(list, zip(*rows, strict=True)), strict=True))


def usual(steps=6, **changes):
    """Two episodes under the usual names. A change of None removes that column."""
    rows = np.arange(steps)
    columns = {"episode": rows // 3, "obs_0": rows / 2, "obs_1": -rows / 4, "action": rows % 2}
    columns |= {"reward": rows + 1.0, "done": rows % 3 == 2} | changes
    return pa.table({key: x for key, x in columns.items() if x is not None})


def rewards(result):
    return [episode.reward.tolist() for episode in result.episodes]


def test_every_kind_of_table_gives_the_same_episodes(save, tmp_path):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "a.json").write_text(json.dumps(records, indent=1))
    pq.write_table(pa.table(by_column()), tmp_path / "a.parquet")
    pq.write_to_dataset(pa.table(by_column()), tmp_path / "hive", partition_cols=["store"])
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(save([HEADER, *ROWS]).read_bytes()))
    names = "a.jsonl", "a.json", "a.parquet", "hive", "a.csv.gz", "log.csv"
    sources = [*(tmp_path / x for x in names), save([HEADER, *ROWS], "a.tsv", delimiter="\t")]
    loaded = [
        load_episodes(x, columns=ROLES) for x in (*sources, by_column(), pa.table(by_column()))
    ]
    assert [content(episodes) for episodes in loaded] == [RIGHT] * 9
    assert len({episodes.fingerprint for episodes in loaded}) == 1
    assert all(episodes.index.unused == {"note"} for episodes in loaded)


def test_a_dataframe_with_an_index_dates_and_categories():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(by_column()).assign(note=[object()] * 5)
    frame["day"], frame["weather"] = (
        pandas.to_datetime(frame["day"]),
        frame["weather"].astype("category"),
    )
    assert content(load_episodes(frame.set_index(["store", "day"]), columns=ROLES)) == RIGHT
    frame["order"] = pandas.Categorical([0, 50, 10, 10, 0])
    assert load_episodes(frame, columns=ROLES).spec.action.leaves[0].labels == (0, 10, 50)


def test_rows_in_any_order_and_any_files(save, tmp_path):
    rows = random.Random(1).sample(ROWS, len(ROWS))
    first = save([HEADER, *rows[:2]], "logs/monday.csv")
    second = save(
        [[name.upper() for name in HEADER[::-1]], *(x[::-1] for x in rows[2:])], "logs/b.csv"
    )
    save([["loss"], [1]], "logs/progress.csv")
    save([HEADER], "logs/holiday.csv")
    for sources in ([tmp_path / "logs"], [first, second], [f"{tmp_path}/logs/[mb]*.csv"]):
        episodes = load_episodes(*sources, columns=ROLES)
        assert (content(episodes), episodes.task_names) == (RIGHT, ["logs"])


SPREADSHEETS = {
    "BOM and CRLF": ([HEADER, *ROWS], {"encoding": "utf-8-sig"}),
    "CR": ([HEADER, *ROWS], {"lineterminator": "\r"}),
    "quotes": ([HEADER, *ROWS], {"quoting": csv.QUOTE_ALL}),
    "title": ([["Orders, by store"], [], HEADER, *ROWS], {}),
    "padded title": ([["Orders", *[""] * 6], [""] * 7, HEADER, *ROWS], {}),
    "sep line": ([["sep=", ""], HEADER, *ROWS], {"delimiter": ";"}),
    "empty rows": ([HEADER, ROWS[0], [], [" "], [""] * 7, *ROWS[1:], [""] * 7], {}),
    "totals": ([HEADER, *ROWS, ["Total", "", 1214, "", "", 1236.625, ""]], {}),
    "repeated header": ([HEADER, *ROWS[:2], HEADER, *ROWS[2:]], {}),
    "header case": ([[f" {name.title()} " for name in HEADER], *ROWS], {}),
    "trailing separator": ([HEADER, *([*row, ""] for row in ROWS)], {}),
    "spaces": ([HEADER, *([f" {cell} " for cell in row] for row in ROWS)], {}),
    "decimal comma": (changed("profit", "1234,25", "-2,5", "3,125", "0,75", 1), {"delimiter": ";"}),
    "points": (changed("profit", "1.234,25", "-2,5", "3,125", ",75", "1"), {"delimiter": ";"}),
    "money": (changed("profit", "$1,234.25", "($2.50)", "$3.125", "$0.75", "$1"), {}),
    "minus sign": (changed("profit", "1\u202f234.25", "\u22122.5"), {}),
    "thousands": (changed("stock", "1,200"), {}),
    "units": (changed("stock", "1200 kg", "3 kg", "4 kg", "0 kg", "7 kg"), {}),
    "label case": (changed("weather", "Rain", ..., "cafe\u0301"), {}),
    "day first": (changed("day", *["31/01/2024"] * 2, *["01/02/2024"] * 2, "13/02/2024"), {}),
    "month first": (changed("day", *["1/31/24"] * 2, *["2/1/24"] * 2, "2/13/24"), {}),
    "month names": (changed("day", *["31 Jan 2024"] * 2, *["1 Feb 2024"] * 2, "13 Feb 2024"), {}),
}


@pytest.mark.parametrize("name", SPREADSHEETS)
def test_a_table_as_spreadsheets_save_it(save, name):
    rows, dialect = SPREADSHEETS[name]
    assert content(load_episodes(save(rows, **dialect), columns=ROLES)) == RIGHT


def test_thousands_points_are_known_by_another_columns_decimal_commas(save):
    rows = changed("profit", "1234,25", "-2,5", "3,125", "0,75", 1)
    rows[1][2] = "1.200"
    assert content(load_episodes(save(rows, delimiter=";"), columns=ROLES)) == RIGHT


FAULTS = [
    (changed("stock", 1, ""), "row 3, column 'stock': the value is missing"),
    (changed("stock", 1, 2, "n/a"), "row 4, column 'stock': the value is missing"),
    (changed("profit", 1, "#DIV/0!"), "row 3, column 'profit': the value is missing"),
    (changed("profit", 1, "inf"), "row 3, column 'profit': inf is not finite"),
    (changed("weather", ..., ""), "row 3, column 'weather': the value is missing"),
    (changed("order", ""), "row 2, column 'order': the value is missing"),
    (changed("store", ..., ..., ""), "row 4, column 'store': the value is missing"),
    ([["Title"], [], HEADER, [" "], [], *changed("stock", "")[1:]], "row 6, column 'stock'"),
    (changed("stock", 1, "about 3"), "row 3, column 'stock': 'about 3' is not a number"),
    (changed("profit", *"abcde"), "row 2, column 'profit': 'a' is not a number"),
    (changed("weather", *["2024-01-01"] * 5), "row 2, column 'weather': .* is a date"),
    (changed("day", "1/2/24", "1/2/24", "2/1/24", "2/1/24", "3/3/24"), "day comes first"),
    (changed("day", "Mon", "Mon", "Tue", "Tue", "Wed"), "'Mon' is not a number or a date"),
    (changed("store", *"AAAAA"), "row 2 and row 3 both have store 'A' and day '2024-01-31'"),
    ([HEADER, *ROWS, ["Made by Excel", 1]], "row 7 has 2 cells, but the table has 7 columns"),
    ([[*HEADER[:-1], "stock"], *ROWS], "two columns are called 'stock'"),
    ([[x.replace("stock", "stocks") for x in HEADER], *ROWS], "Did you mean 'stocks'"),
    ([HEADER], "is empty"),
    ([], "is empty"),
    ([[1, 2], [3, 4]], "no row that names its columns"),
]


@pytest.mark.parametrize(("rows", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_is_named_by_its_place(save, rows, message):
    with pytest.raises(InputError, match=rf"log\.csv.*{message}"):
        load_episodes(save(rows), columns=ROLES)


def test_what_a_file_leaves_ambiguous_is_refused(save):
    with pytest.raises(InputError, match=r"row 2, column 'profit': '1\.234' is ambiguous"):
        load_episodes(save(changed("profit", "1.234", 1, 2, 3, 4), delimiter=";"), columns=ROLES)
    with pytest.raises(InputError, match="is not UTF-8"):
        load_episodes(save([HEADER, *ROWS], encoding="cp1252"), columns=ROLES)


def test_a_fault_beyond_the_first_rows_is_found(save):
    rows = [["episode", "obs", "action"], *([row // 9, row / 7, 0] for row in range(900))]
    rows[800][1] = "1.5x"
    with pytest.raises(InputError, match=r"row 801, column 'obs': '1\.5x' is not a number"):
        load_episodes(save(rows))


def test_the_message_has_a_command_that_works(save):
    path = save([HEADER[:-1], *(row[:-1] for row in ROWS)], "my log.csv")
    with pytest.raises(InputError, match="The columns are: store, day, stock") as error:
        load_episodes(path)
    (command,) = [line for line in str(error.value).splitlines() if "tf-dt inspect" in line]
    result = CliRunner().invoke(cli.app, [*shlex.split(command)[1:], "--json"])
    assert (
        json.loads(result.stdout)["fingerprint"] == load_episodes(path, columns=ROLES).fingerprint
    )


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
