"""`new_folder` has moved to `storage`."""

from tf_dt.runtime.storage import new_folder

__all__ = ["new_folder"]
