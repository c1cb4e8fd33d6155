"""The versioned JSON files of a run that only reports read."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from tf_dt.errors import InputError, check_version
from tf_dt.runtime import storage

Content = TypeVar("Content")


def read_report_input(path: str, newest_version: int, parse: Callable[[Any], Content]) -> Content:
    try:
        stored = json.loads(storage.read_bytes(path))
        check_version(path, stored["format_version"], newest_version)
        return parse(stored)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged. Remove it: only reports read it.") from error
