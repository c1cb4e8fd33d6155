"""The old name of `assembly`, until all readers have moved."""

from tf_dt.data.formats.assembly import *  # noqa: F403
