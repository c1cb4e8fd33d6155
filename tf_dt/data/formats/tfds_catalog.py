"""Finds the folder of a data set by its TFDS name, such as `rlu_atari/Breakout_run_1`."""

import os
import re
import shutil
import urllib.request
from pathlib import Path
from typing import Any

from tf_dt.errors import InputError, unknown
from tf_dt.runtime import storage
from tf_dt.runtime.progress import progress

INFO = "dataset_info.json"

_BUCKETS_URL = "https://storage.googleapis.com"
_ATARI_SHARDS = "rl_unplugged/atari_episodes_ordered"
_TIMEOUT_SECONDS = 60
_VERSION = r"\d+\.\d+\.\d+"
_NAME = re.compile(
    rf"(?P<dataset>[a-z][a-z0-9_]*)(/(?P<config>[\w-]+))?(:(?P<version>{_VERSION}))?"
)


def is_prepared(folder: str | os.PathLike[str]) -> bool:
    return storage.exists(f"{folder}/{INFO}")


def newest_version(folder: str | os.PathLike[str]) -> str | None:
    """The prepared folder with the highest version, such as `1.10.0`, directly inside `folder`."""
    versions = {
        tuple(map(int, name.split("."))): f"{folder}/{name}"
        for name in storage.children(str(folder))
        if re.fullmatch(_VERSION, name) and is_prepared(f"{folder}/{name}")
    }
    return versions[max(versions)] if versions else None


def find(name: str, split: str | None = None) -> str | None:
    """The data set's folder, downloaded if need be. None if `name` is not in TFDS's catalogue.

    Only the exact name of a data set that is not there yet reaches the network.
    """
    match = _NAME.fullmatch(name)
    if not match:
        return None
    dataset, config, version = match.group("dataset", "config", "version")
    root = storage.location(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))
    home = "/".join(filter(None, [root, dataset, config]))
    folder = f"{home}/{version}" if version else newest_version(home)
    if folder and is_prepared(folder):
        return folder
    if Path(dataset).is_dir():  # A mistyped path into a local folder.
        return None

    import tensorflow_datasets as tfds

    if dataset not in tfds.list_builders(with_community_datasets=False):
        return None
    configs = {option.name: option for option in tfds.builder_cls(dataset).BUILDER_CONFIGS}
    if config and config not in configs:
        raise unknown(f"{dataset} config", config, configs)
    if not config and len(configs) > 1:
        example = f"{dataset}/{next(iter(configs))}"
        raise InputError(f"has {len(configs)} configs. Name one, as in '{example}'.")
    builder = tfds.builder(name, data_dir=root)
    if dataset.startswith("rlu_atari"):
        return _raw_atari(builder, f"{root}/rl_unplugged/{config}", split)
    if "steps" not in builder.info.features:
        raise InputError("is in TFDS, but is not a data set of RLDS episodes.")
    try:
        builder.download_and_prepare()
    except Exception as error:
        raise InputError(f"is not prepared in {root}, and downloading failed: {error}") from error
    return str(builder.data_dir)


def _raw_atari(builder: Any, folder: str, split: str | None) -> str:
    """The shards that TFDS would convert with Apache Beam. We read them as they are."""
    game, run, count = builder.builder_config.game, builder.builder_config.run, builder.num_shards()
    names = [f"run_{run}-{index:05d}-of-{count:05d}" for index in range(count)]
    if split not in (None, "train"):
        raise InputError(
            f"is read from its {count} raw shards, which have no split '{split}'. Load it without "
            f"one. The files in {folder} are then its checkpoints in order, which you can name."
        )
    missing = sorted(set(names) - set(storage.children(folder)))
    for name in progress(f"Downloading {game}", "shard", missing) if missing else ():
        url = f"{_BUCKETS_URL}/{_ATARI_SHARDS}/{game}/{name}"
        try:
            with (
                urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
                storage.new_file(f"{folder}/{name}") as path,
                path.open("wb") as file,
            ):
                shutil.copyfileobj(response, file)
                if response.length:  # The bytes that were announced and never came.
                    raise ConnectionError("the connection closed early")
        except InputError:
            raise
        except OSError as error:
            raise InputError(
                f"downloading {url} failed: {error}. Try again, which keeps the finished files, "
                f"or fetch them yourself, after which this name loads:\n  mkdir -p '{folder}' && "
                f"gcloud storage cp 'gs://{_ATARI_SHARDS}/{game}/run_{run}-*' '{folder}'"
            ) from error
    return folder
