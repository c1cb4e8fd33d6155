"""Edits the config inside a `.keras` file."""

import json
import zipfile


def rewrite(file, change):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["config.json"] = json.dumps(change(json.loads(members["config.json"])))
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def named(module, name, registered=None):
    return {"module": module, "class_name": name, "registered_name": registered or name}
