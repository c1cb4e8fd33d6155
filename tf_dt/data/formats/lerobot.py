"""LeRobot data sets: Parquet files with a row for each frame, and a video for each camera."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tf_dt.data.formats import assembly
from tf_dt.data.formats.failures import blame, missing_key
from tf_dt.data.formats.lerobot_metadata import Metadata
from tf_dt.data.formats.request import Request
from tf_dt.data.formats.tables import values
from tf_dt.data.formats.tables.cells import Cells, is_text, to_numpy
from tf_dt.data.formats.tables.names import match
from tf_dt.data.formats.tables.sheets import Parquet
from tf_dt.data.source import Finding, Item, Shard, Unused
from tf_dt.errors import InputError, unknown
from tf_dt.spaces import Part
from tf_dt.specs import Task

FRAMES_PER_SHARD = 5000
"""For data with frames. Without them, a shard is a file."""

_PLACES = ("episode_index", "frame_index", "timestamp", "task_index", "index")
_USUAL = {
    "observation": r"observation\..+|(\w+_)?(state|image)(_\w+)?",
    "action": r"actions?|action\..+",
    "reward": r"(next\.)?rewards?",
    "terminal": r"(next\.)?(done|terminated)",
    "timeout": r"(next\.)?truncated",
}
_INSTRUCTION = "instruction"


@dataclass(frozen=True)
class _Plan:
    """What to read. `observed` has the feature for each key of the observation."""

    metadata: Metadata
    features: dict[str, list[str]]
    observed: dict[str, str]
    extras: tuple[str, ...]
    task: Task


def open_folder(folder: Path, request: Request) -> list[Shard]:
    metadata, paths = Metadata(folder), sorted(folder.glob("data/**/*.parquet"))
    if not paths:
        raise InputError("is a LeRobot data set without its folder `data`. Download that too.")
    wanted, episodes = metadata.episodes_of(request.split), {}
    for path in paths:
        with blame(path), pq.ParquetFile(path) as file:
            numbers, counts = np.unique(file.read(_PLACES[:1])[0].to_numpy(), return_counts=True)
            names = file.schema_arrow.names
        episodes[path] = dict(zip(numbers.tolist(), counts.tolist(), strict=True))
    every = [number for each in episodes.values() for number in each]
    if len(set(every)) < len(every):
        raise InputError("an episode is in two files of `data`. Remove the older copy.")
    plan, notes = _plan(metadata, names, every, request)
    absent = max(0, metadata.info.get("total_episodes", 0) - len(every))
    notes.append(Finding("episodes that meta/info.json counts but no file holds", absent, False))
    cameras = [name for name in plan.observed.values() if name in metadata.cameras]
    shards: list[Shard] = []
    for path, lengths in episodes.items():
        chosen = [number for number in lengths if wanted is None or number in wanted]
        places = np.cumsum([0, *(lengths[x] for x in chosen)]) // FRAMES_PER_SHARD * bool(cameras)
        for _, pairs in itertools.groupby(zip(places, chosen, strict=False), lambda pair: pair[0]):
            part = [number for _, number in pairs]
            videos = {metadata.video(camera, number)[0] for camera in cameras for number in part}
            for video in sorted(x for x in videos if not x.exists()):
                raise InputError(
                    f"the video {video.relative_to(folder)} is missing. Download it, or choose "
                    "the other parts of the observation with `--observation-key`."
                )
            name = str(path) if part == [*lengths] else f"{path} (episodes from {part[0]})"
            read = functools.partial(_read, plan, path, part, notes if not shards else [])
            files = tuple(map(str, (path, *sorted(videos), *metadata.files)))
            shards.append(Shard(name, read, files))
    if not shards:
        raise InputError(f"the split '{request.split or 'train'}' has no episode here.")
    return shards


def _plan(
    metadata: Metadata, columns: Sequence[str], episodes: Sequence[int], request: Request
) -> tuple[_Plan, list[Item]]:
    names, given, notes = [*columns, *metadata.cameras], dict(request.columns), list[Item]()
    for role in sorted(given.keys() - _USUAL.keys()):
        raise InputError(f"a LeRobot data set says itself what its {role} is. Leave that role out.")
    given = {role: x for role, x in request.roles if role in _USUAL}
    features = {
        role: [name for each in given[role] for name in match(each, names)]
        if role in given
        else [name for name in dict.fromkeys(names) if re.fullmatch(pattern, name)]
        for role, pattern in _USUAL.items()
    }
    if "action" not in given and "action" in names:
        features["action"] = ["action"]
    for role in ("observation", "action"):
        if not features[role]:
            raise missing_key(role, names)
    observed = {
        x.removeprefix("observation.").replace(".", "/"): x for x in features["observation"]
    }
    if metadata.instructions and "task_index" in columns:
        observed[_INSTRUCTION] = "task_index"
    for key in request.observation_keys or ():
        if key not in observed:
            raise unknown("observation key", key, observed)
    for key, name in list(observed.items()):
        if request.observation_keys:
            if key not in request.observation_keys:
                del observed[key]
        elif name in metadata.cameras and not any(
            metadata.video(name, number)[0].exists() for number in episodes
        ):
            notes.append(Finding(f"episodes without their video of {name}", len(episodes), False))
            del observed[key]
    for name in request.extras:
        if name not in columns:
            raise unknown("field", name, columns)
    features["observation"] = list(observed.values())
    used = {*_PLACES, *request.extras, *itertools.chain(*features.values())}
    notes.append(Unused(tuple(name for name in names if name not in used)))
    name, kept = metadata.folder.resolve().name, tuple(given.items())
    row = tuple(
        (f"observation/{key}", (x,)) for key, x in observed.items() if x not in (key, "task_index")
    )
    maps = tuple(Part((key,), "image") for key, x in observed.items() if x in metadata.depth_maps)
    task = Task(name, spaces=maps, unrewarded=not features["reward"], columns=kept, row=row)
    return _Plan(metadata, features, observed, request.extras, task), notes


def _read(plan: _Plan, path: Path, episodes: Sequence[int], notes: list[Item]) -> Iterator[Item]:
    yield from notes
    sheet, features = Parquet(str(path)), plan.features
    needed = {*_PLACES, *plan.extras, *itertools.chain(*features.values())}
    cells = sheet.read([x for x in sheet.names if x.removesuffix("/bytes") in needed], ())
    cells = cells.where(np.isin(to_numpy(cells.columns["episode_index"]), episodes))
    arrays = {name.removesuffix("/bytes"): _array(cells, name) for name in cells.columns}
    frames = arrays.get("frame_index", np.arange(len(cells))).ravel()
    order = np.lexsort((frames, arrays["episode_index"]))
    for rows in np.split(order, np.flatnonzero(np.diff(arrays["episode_index"][order])) + 1):
        yield Finding("gaps between frames", int((np.diff(frames[rows]) != 1).sum()), False)
        yield _episode(plan, {name: array[rows] for name, array in arrays.items()}, frames[rows])


def _array(cells: Cells, name: str) -> np.ndarray:
    if name.endswith("/bytes"):
        cells.refuse(name, to_numpy(cells.columns[name].is_null()), "the image is not embedded.")
        return to_numpy(cells.columns[name])
    is_words = is_text(cells.columns[name].type)
    return values.texts(cells, name).astype(str) if is_words else values.numbers(cells, name)


def _episode(plan: _Plan, arrays: Mapping[str, np.ndarray], frames: np.ndarray) -> Item:
    metadata, features = plan.metadata, plan.features

    def part(name: str) -> Any:
        if name in metadata.cameras:
            from tf_dt.data.formats.videos import frames_at

            path, start = metadata.video(name, int(arrays["episode_index"][0]))
            times = arrays["timestamp"] if "timestamp" in arrays else frames / metadata.info["fps"]
            with blame(path):
                times = start + times.ravel().astype(np.float64)
                tolerance = 0.49 / metadata.info["fps"]
                return frames_at(path, times, tolerance, metadata.depth_levels(name))
        if name == "task_index":
            return np.array([metadata.instructions[x] for x in arrays[name].ravel().tolist()])
        array = arrays[name]
        return assembly.encoded_frames(array.tolist()) if array.dtype == object else array

    def ends(role: str) -> bool:
        return any(arrays[name][-1].any() for name in features[role])

    actions = [arrays[name].reshape(len(frames), -1) for name in features["action"]]
    rewards = [arrays[name].reshape(len(frames)) for name in features["reward"]]
    episode = assembly.make_episode(
        {key: part(name) for key, name in plan.observed.items()},
        np.hstack(actions),
        np.sum([np.zeros(len(frames)), *rewards], axis=0),
        ends("terminal") and not ends("timeout"),
        plan.task,
    )
    return assembly.note_jpeg(replace(episode, extras={x: arrays[x] for x in plan.extras}))
