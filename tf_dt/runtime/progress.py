"""The progress bar of all long work."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    description: str, unit: str, items: Iterable[Any] | None = None, **options: Any
) -> tqdm:
    """Appears after two seconds. In a log file it is redrawn only now and then."""
    interval = 0.5 if sys.stderr.isatty() or "ipykernel" in sys.modules else 20
    return tqdm(items, description, unit=unit, delay=2, mininterval=interval, miniters=0, **options)
