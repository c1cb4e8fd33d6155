"""What a caller asks of a source."""

from dataclasses import dataclass

from tf_dt.errors import InputError


@dataclass(frozen=True)
class Request:
    """What to read of a source. `open_source` describes each."""

    split: str | None
    observation_keys: tuple[str, ...] | None
    extras: tuple[str, ...]

    def refuse_split(self) -> None:
        if self.split not in (None, "train"):
            raise InputError(
                f"cannot read the split '{self.split}': only TFDS data sets have splits, and "
                "those of LeRobot and robomimic."
            )
