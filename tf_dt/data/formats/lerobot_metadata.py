"""What the `meta` folder of a LeRobot data set says, in its versions 2 and 3."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tf_dt.errors import InputError, unknown

NEWEST_VERSION = 3

_DEPTH_LEVELS = 1 << 12
_TEMPLATE = re.compile(r"([^{}]|\{\w+(:0?\dd)?\})*")


class Metadata:
    """Everything but `info.json` may be absent, as long as nothing needs it."""

    def __init__(self, folder: Path) -> None:
        self.folder, meta = folder, folder / "meta"
        self.info = json.loads((meta / "info.json").read_text(encoding="utf-8-sig"))
        version = str(self.info.get("codebase_version", "v2")).removeprefix("v")
        self.version = int(version.partition(".")[0])
        if not 2 <= self.version <= NEWEST_VERSION:
            raise InputError(f"is of LeRobot's format {version}, but only 2 and 3 are read.")
        if (storage := self.info.get("storage_format") or "lerobot") != "lerobot":
            raise InputError(f"is stored as {storage}, but only LeRobot's Parquet files are read.")
        tasks = [x for x in (meta / "tasks.jsonl", meta / "tasks.parquet") if x.exists()]
        episodes = sorted(meta.glob("episodes/*/*.parquet"))
        self.files = [meta / "info.json", *tasks, *episodes]
        self.instructions = {
            row["task_index"]: row.get("task", row.get("__index_level_0__", ""))
            for path in tasks
            for row in _rows(path)
        }
        self._episodes = {row["episode_index"]: row for path in episodes for row in _rows(path)}
        features = self.info.get("features", {})
        self.cameras = [key for key in features if features[key].get("dtype") == "video"]
        about = {key: feature.get("info") or {} for key, feature in features.items()}
        self.depth_maps = {key: x for key, x in about.items() if x.get("is_depth_map")}

    def depth_levels(self, camera: str) -> np.ndarray | None:
        """The depth that each level of its video stands for, in the unit that was recorded."""
        if "video.depth_min" not in (about := self.depth_maps.get(camera, {})):
            return None
        near, far = about["video.depth_min"], about["video.depth_max"]
        metres = np.linspace(near, far, _DEPTH_LEVELS)
        if about["video.use_log"]:
            shift = about["video.shift"]
            metres = np.geomspace(near + shift, far + shift, _DEPTH_LEVELS) - shift
        return np.asarray(metres * (1 if about.get("depth_unit") == "m" else 1000), np.float32)

    def episodes_of(self, split: str | None) -> range | None:
        """None for all. By default it is `train`, if there is such a split."""
        splits = self.info.get("splits") or {}
        if (split or "train") not in splits:
            if split not in (None, "train"):
                raise unknown("split", str(split), splits, "" if splits else "It has none.")
            return None
        if len(splits) == 1:  # Tools that add episodes often leave it as it was.
            return None
        start, stop = map(int, splits[split or "train"].split(":"))
        return range(start, stop)

    def video(self, camera: str, episode: int) -> tuple[Path, float]:
        """The file that holds an episode's frames, and the time in it of the first."""
        if self.version == 2:
            chunk, start = episode // self.info.get("chunks_size", 1000), 0.0
            places = {"episode_chunk": chunk, "episode_index": episode}
        else:
            if episode not in self._episodes:
                raise InputError(f"meta/episodes does not list episode {episode}.")
            row = self._episodes[episode]
            places = {x: row[f"videos/{camera}/{x}"] for x in ("chunk_index", "file_index")}
            start = row[f"videos/{camera}/from_timestamp"]
        if not _TEMPLATE.fullmatch(template := self.info["video_path"]):
            raise InputError(f"the video_path in meta/info.json is not a plain path: {template}")
        relative = Path(template.format(video_key=camera, **places))
        if relative.is_absolute() or ".." in relative.parts:
            raise InputError(f"refused the video {relative}, which lies outside the data set.")
        return self.folder / relative, start


def _rows(path: Path) -> list[dict[str, Any]]:
    if path.suffix == ".jsonl":
        lines = path.read_text(encoding="utf-8-sig").split("\n")
        return [json.loads(line) for line in lines if line.strip()]
    with pq.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
        return file.read(names).to_pylist()
