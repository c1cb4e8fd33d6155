"""Tables as files: each kind, as spreadsheets save them, and their faults."""

import csv
import gzip
import json
import random
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from tests.data.formats.table_rows import (
    HEADER,
    RIGHT,
    ROLES,
    ROWS,
    by_column,
    changed,
    content,
)
from tf_dt import InputError, cli, load_episodes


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
