import dataclasses
import json

import gymnasium as gym
import h5py
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from minari.serialization import serialize_space

from tf_dt.data.formats import minari_folder
from tf_dt.data.source import EncodedFrames, Unused
from tf_dt.errors import InputError
from tf_dt.specs import ActionSpec, Task

SPACE = gym.spaces.Dict(
    camera=gym.spaces.Box(0, 255, (32, 40, 3), np.uint8),
    blank=gym.spaces.Box(0, 255, (32, 32), np.uint8),
    pair=gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Box(-1, 1, (2, 2))]),
    mission=gym.spaces.Text(5),
)


@pytest.fixture
def save(tmp_path):
    """Records two episodes with Minari's own writer, under the id `toy/demo-v0`."""

    def episode(steps, terminal):
        last = np.arange(steps) == steps - 1
        random = np.random.default_rng(steps)
        observations = {
            "camera": random.integers(0, 256, (steps + 1, 32, 40, 3), np.uint8),
            "blank": np.zeros((steps + 1, 32, 32), np.uint8),
            "pair": (np.ones(steps + 1, int), np.ones((steps + 1, 2, 2), np.float32)),
            "mission": ["go"] * (steps + 1),
        }
        return EpisodeBuffer(
            observations=observations,
            actions=np.arange(steps) % 2,
            rewards=[1.0] * steps,
            terminations=list(last & terminal),
            truncations=list(last),
            infos={"cost": [0.5] * (steps + 1), "arm": {"qpos": np.ones((steps + 1, 2, 3))}},
        )

    def save(data_format="hdf5", **options):
        folder = tmp_path / "minari/toy/demo-v0/data"
        folder.mkdir(parents=True)
        storage = MinariStorage.new(
            folder, SPACE, gym.spaces.Discrete(2), gym.spec("CartPole-v1"), data_format, **options
        )
        storage.update_episodes([episode(3, True), episode(2, False)])
        return storage

    return save


@pytest.mark.parametrize("jpeg", [True, False])
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_agrees_with_minari(read, save, data_format, jpeg):
    (expected,) = save(data_format, jpeg_encoding=jpeg).get_episodes([0])
    result = read("toy/demo-v0")
    episode = result.episodes[0]

    assert result.ends == [(3, True), (2, False)]
    task = dataclasses.replace(episode.task, environment_options=None, spaces=())
    assert task == Task("CartPole", "CartPole-v1", ActionSpec(2, True), jpeg=jpeg)
    assert result.unused == {"infos/cost", "infos/arm/qpos"}
    assert episode.action.tolist() == [0, 1, 0]
    assert {key: part.shape for key, part in episode.observation.items()} == {
        "blank": (4, 32, 32, 1),
        "camera": (4, 32, 40, 3),
        "mission": (4,),
        "pair/0": (4,),
        "pair/1": (4, 2, 2),
    }
    camera = episode.observation["camera"]
    assert isinstance(camera, EncodedFrames) == jpeg
    assert np.abs(np.asarray(camera) - expected["observations"]["camera"].astype(int)).mean() < 2


def test_metadata_in_the_hdf5_file_of_old_versions(read, save):
    folder = save().data_path
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        file.attrs.update(json.loads((folder / "metadata.json").read_text()))
    (folder / "metadata.json").unlink()
    assert read(folder / "main_data.hdf5").episodes[0].task.environment == "CartPole-v1"


def test_environment_that_would_import_code_is_left_out(read, save):
    storage = save()
    path = storage.data_path / "metadata.json"
    path.write_text(path.read_text().replace("CartPole-v1", "some_module:Env-v0"))
    task = read(storage.data_path.parent).episodes[0].task
    assert (task.name, task.environment) == ("", None)


def test_missing_episode(read, save):
    folder = save().data_path
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        del file["episode_1"]
    with pytest.raises(InputError, match=r"main_data.hdf5: 'episode_1' is missing"):
        read(folder)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_infos_are_read_on_request(save, data_format):
    (shard,) = minari_folder.open_folder(save(data_format).data_path, ["infos/arm/qpos", "other"])
    first, _, unused = shard.read()
    assert {key: x.shape for key, x in first.extras.items()} == {"infos/arm/qpos": (4, 2, 3)}
    assert unused == Unused(("infos/cost",))


def test_external_storage_is_refused(read, save, tmp_path):
    folder = save().data_path
    (tmp_path / "mine.txt").write_bytes(b"private!" * 3)
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        del file["episode_0/rewards"]
        file.create_dataset("episode_0/rewards", 3, "u1", external=[(tmp_path / "mine.txt", 0, 3)])
    with pytest.raises(InputError, match="external storage"):
        read(folder)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (gym.spaces.Discrete(3, start=1), "should be 1 to 3, but is 0"),
        (gym.spaces.MultiDiscrete([3, 2]), r"but has the shape \[\]"),
        (
            gym.spaces.Dict(gear=gym.spaces.Discrete(4), steer=gym.spaces.Box(-1, 1)),
            "action should be",
        ),
        (gym.spaces.Tuple([gym.spaces.Box(-1, 1), gym.spaces.Text(3)]), "actions are text"),
    ],
)
def test_actions_at_odds_with_their_space_are_refused(read, save, space, message):
    path = save().data_path / "metadata.json"
    metadata = json.loads(path.read_text()) | {"action_space": serialize_space(space)}
    path.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=message):
        read(path.parent)
