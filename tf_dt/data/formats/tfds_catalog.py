"""Finds the folder of a data set by its TFDS name, such as `rlu_atari/Breakout_run_1`."""

import os
import re
from pathlib import Path

from tf_dt.errors import InputError, unknown

_NAME = re.compile(
    r"(?P<dataset>[a-z][a-z0-9_]*)(/(?P<config>[\w-]+))?(:(?P<version>\d+\.\d+\.\d+))?"
)


def is_prepared(folder: Path) -> bool:
    return (folder / "dataset_info.json").is_file()


def newest_version(folder: Path) -> Path | None:
    """The prepared folder with the highest version, such as `1.10.0`, directly inside `folder`."""
    versions = {
        tuple(map(int, path.name.split("."))): path
        for path in folder.glob("*.*.*")
        if re.fullmatch(r"\d+\.\d+\.\d+", path.name) and is_prepared(path)
    }
    return versions[max(versions)] if versions else None


def find(name: str) -> Path | None:
    """The prepared folder, downloaded if need be. None if `name` is not in TFDS's catalogue.

    Only the exact name of a data set that is not prepared yet reaches the network.
    """
    match = _NAME.fullmatch(name)
    if not match:
        return None
    dataset, config, version = match.group("dataset", "config", "version")
    root = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    home = root / dataset / (config or "")
    folder = home / version if version else newest_version(home)
    if folder and is_prepared(folder):
        return folder
    if Path(dataset).is_dir():  # A mistyped path into a local folder.
        return None

    import tensorflow_datasets as tfds

    if dataset not in tfds.list_builders(with_community_datasets=False):
        return None
    configs = [option.name for option in tfds.builder_cls(dataset).BUILDER_CONFIGS]
    if config and config not in configs:
        raise unknown(f"{dataset} config", config, configs)
    if not config and len(configs) > 1:
        raise InputError(f"has {len(configs)} configs. Name one, as in '{dataset}/{configs[0]}'.")
    builder = tfds.builder(name, data_dir=root)
    if "steps" not in builder.info.features:
        raise InputError("is in TFDS, but is not a data set of RLDS episodes.")
    try:
        builder.download_and_prepare()
    except Exception as error:
        raise InputError(f"is not prepared in {root}, and downloading failed: {error}") from error
    return Path(builder.data_dir)
