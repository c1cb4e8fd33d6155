import json
import shutil

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tf_dt import InputError, load_episodes
from tf_dt.data.source import encode_png

LENGTHS, FPS, CAMERA = (5, 7, 4), 10, "observation.images.top"
TASKS = ["pick up the cube", "open the drawer"]
STEPS = np.arange(sum(LENGTHS))
EPISODE = np.repeat(np.arange(3), LENGTHS)
FRAME = np.concatenate([np.arange(length) for length in LENGTHS])


def frames(steps):
    """Each is red in proportion to its number among all steps."""
    colours = np.stack([15 * steps, 0 * steps + 60, 0 * steps + 200], axis=1)
    return np.uint8(colours[:, None, None] * np.ones((32, 48, 1)))


def write(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def write_video(path, steps):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", FPS, width=48, height=32, gop_size=3)
        for frame in frames(steps):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def save(folder, version, **more):
    columns = {
        "observation.state": [[x, -x] for x in STEPS / 2],
        "action": [[x / 4] for x in STEPS],
    }
    columns |= {"episode_index": EPISODE, "frame_index": FRAME, "task_index": EPISODE % 2}
    table = pa.table(columns | {"timestamp": np.float32(FRAME / FPS), **more})
    info = {"codebase_version": version, "fps": FPS, "features": {CAMERA: {"dtype": "video"}}}
    info["splits"] = {"train": "0:3"}
    (folder / "meta").mkdir(parents=True)
    if version == "v2.1":
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/{episode_index:06d}.mp4"
        tasks = [json.dumps({"task_index": at, "task": task}) for at, task in enumerate(TASKS)]
        (folder / "meta/tasks.jsonl").write_text("\n".join(tasks))
        for number in range(3):
            write(folder / f"data/chunk-000/{number}.parquet", table.filter(number == EPISODE))
            write_video(
                folder / f"videos/chunk-000/{CAMERA}/{number:06}.mp4", STEPS[number == EPISODE]
            )
    else:
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/{file_index:03d}.mp4"
        places = {"chunk_index": [0] * 3, "file_index": [0, 0, 1], "from_timestamp": [0, 0.5, 0]}
        listed = {"episode_index": [0, 1, 2]} | {
            f"videos/{CAMERA}/{k}": x for k, x in places.items()
        }
        write(folder / "meta/episodes/chunk-000/file-000.parquet", pa.table(listed))
        write(
            folder / "meta/tasks.parquet",
            pa.table({"task_index": [0, 1], "__index_level_0__": TASKS}),
        )
        write(folder / "data/chunk-000/file-000.parquet", table)
        for number, steps in enumerate((STEPS[:12], STEPS[12:])):
            write_video(folder / f"videos/{CAMERA}/chunk-000/{number:03}.mp4", steps)
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


def joined(episodes, key):
    return np.concatenate([np.asarray(episode.observation[key]) for episode in episodes])


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_each_step_has_its_own_frame_and_instruction(tmp_path, version):
    episodes = load_episodes(save(tmp_path / "arm", version))
    assert ([len(x) for x in episodes], episodes.task_names) == (list(LENGTHS), ["arm"])
    assert not episodes.has_rewards
    assert np.array_equal(joined(episodes, "state")[:, 1], -STEPS / 2)
    assert np.array_equal(np.vstack([x.action for x in episodes])[:, 0], STEPS / 4)
    assert np.abs(joined(episodes, "images/top") - np.int32(frames(STEPS))).max() < 7
    assert joined(episodes, "instruction").tolist() == [TASKS[x % 2] for x in EPISODE]


def test_rewards_ends_embedded_images_and_unused_features(read, tmp_path):
    images = [{"bytes": encode_png(frame), "path": "a.png"} for frame in frames(STEPS)]
    more = {"next.reward": STEPS / 1, "next.done": STEPS == 4, "next.success": STEPS == 4}
    folder = save(tmp_path, "v3.0", **more, **{"observation.image": images})
    result = read(folder, observation_keys=["image"])
    assert result.ends == [(5, True), (7, False), (4, False)]
    assert result.episodes[2].reward.tolist() == [12, 13, 14, 15]
    assert np.array_equal(joined(result.episodes, "image"), frames(STEPS))
    assert result.unused == {"next.success", "observation.state", CAMERA}
    assert read(folder, columns={"reward": "next.success"}).episodes[0].reward.sum() == 1


@pytest.mark.parametrize(
    ("about", "wanted"),
    [
        ({"video.use_log": False, "depth_unit": "m"}, [0, 1, 3, 7]),
        ({"video.use_log": True, "depth_unit": "mm"}, [0, 345.90, 1438.03, 7000]),
    ],
)
def test_a_depth_video_holds_distances(tmp_path, about, wanted):
    """With the logarithm, the level `n` stands for `8 ** (n / 4095) - 1` metres."""
    video = save(tmp_path, "v3.0") / f"videos/{CAMERA}/chunk-000/001.mp4"
    with av.open(video, "w") as container:
        options = {"x265-params": "lossless=1:log-level=none"}
        stream = container.add_stream("hevc", FPS, options, width=48, height=32, pix_fmt="gray12le")
        for level in 0, 585, 1755, 4095:
            frame = av.VideoFrame.from_ndarray(np.full((32, 48), level, np.uint16), "gray12le")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    about |= {"is_depth_map": True, "video.depth_min": 0, "video.depth_max": 7, "video.shift": 1}
    info = json.loads((tmp_path / "meta/info.json").read_text())
    info["features"][CAMERA]["info"] = about
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    episodes = load_episodes(tmp_path)
    np.testing.assert_allclose(joined(episodes, "images/top")[-4:, 5, 5, 0], wanted, atol=0.01)
    assert episodes.spec.observation["images/top"].is_image


def test_an_image_of_16_bits_keeps_its_values(tmp_path):
    depths = np.uint16(300 * STEPS[:, None, None, None] * np.ones((4, 6, 1)))
    images = [{"bytes": cv2.imencode(".tiff", x)[1].tobytes(), "path": "a"} for x in depths]
    episodes = load_episodes(save(tmp_path, "v3.0", **{"observation.depth": images}))
    assert np.array_equal(joined(episodes, "depth"), depths)


def test_splits(read, tmp_path):
    info = save(tmp_path, "v3.0") / "meta/info.json"
    info.write_text(info.read_text().replace('"0:3"', '"0:2", "test": "2:3"'))
    assert [len(x) for x in read(tmp_path).episodes] == [5, 7]
    assert [len(x) for x in read(tmp_path, split="test").episodes] == [4]


def test_videos_that_are_missing_short_or_elsewhere(read, tmp_path):
    video = save(tmp_path, "v2.1") / f"videos/chunk-000/{CAMERA}/000001.mp4"
    write_video(video, STEPS[:3])
    with pytest.raises(InputError, match=r"000001\.mp4: has no frame at 0\.300 s"):
        read(tmp_path)
    video.unlink()
    with pytest.raises(InputError, match=r"000001\.mp4 is missing"):
        read(tmp_path)
    shutil.rmtree(tmp_path / "videos")
    result = read(tmp_path)
    assert list(result.episodes[0].observation) == ["instruction", "state"]
    assert result.remarks == {f"episodes without their video of {CAMERA}": 3}
    info = tmp_path / "meta/info.json"
    info.write_text(info.read_text().replace('"videos/', '"../videos/'))
    with pytest.raises(InputError, match="lies outside the data set"):
        read(tmp_path)
