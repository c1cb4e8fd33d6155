"""Reads a report, and edits a run's config."""

import csv
import json
from html.parser import HTMLParser

from tf_dt.settings import merge


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def edit_config(run, **changes):
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(merge(config, changes)))
