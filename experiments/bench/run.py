"""Runs the benchmark's suites, or those named, and updates docs/speed.json and docs/speed.md."""

import argparse
import json

import alone
import beside_peers
import input_speed
import keras
import releases
from tables import table, with_tables
from timing import PEER_SERVER, ROOT, server_process

GROUPS = beside_peers, input_speed, releases, alone
SUITES = {suite.__name__: suite for group in GROUPS for suite in group.SUITES}
RESULTS, PAGE = ROOT / "docs/speed.json", ROOT / "docs/speed.md"


def rows_of(suite, commit):
    if suite is releases.release:
        return list(suite(commit))
    if suite not in beside_peers.SUITES:
        return list(suite())
    with server_process(PEER_SERVER) as peer:
        return list(suite(peer))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"Of {', '.join(SUITES)}.")
    parser.add_argument(
        "--commit", default=releases.LATEST_RELEASE, help="What the suite `release` compares with."
    )
    arguments = parser.parse_args()
    names = arguments.suites or list(SUITES)
    if unknown := set(names) - set(SUITES):
        parser.error(f"There is no suite {', '.join(unknown)}.")
    for name in names:
        rows = rows_of(SUITES[name], arguments.commit)
        keras.backend.clear_session()
        print(table(rows), flush=True)
        results = json.loads(RESULTS.read_text()) | {name: rows}
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
        PAGE.write_text(with_tables(PAGE.read_text("utf-8"), results), "utf-8")
