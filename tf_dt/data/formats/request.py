"""What a caller asks of a source."""

from dataclasses import dataclass

from tf_dt.data.formats.tables.roles import Columns
from tf_dt.errors import InputError


@dataclass(frozen=True)
class Request:
    """What to read of a source, as `open_source` describes. `declared` has the keys of `spaces`."""

    split: str | None
    observation_keys: tuple[str, ...] | None
    extras: tuple[str, ...]
    columns: Columns = ()
    remembered: Columns = ()
    declared: tuple[str, ...] = ()

    @property
    def roles(self) -> Columns:
        return tuple((dict(self.remembered) | dict(self.columns)).items())

    def refuse_columns(self) -> None:
        if self.columns:
            raise InputError(
                "roles were given for columns, but only tables and LeRobot data sets have those. "
                "Load this source on its own, without them."
            )

    def refuse_split(self) -> None:
        if self.split not in (None, "train"):
            raise InputError(
                f"cannot read the split '{self.split}': only TFDS data sets have splits, and "
                "those of LeRobot and robomimic."
            )
