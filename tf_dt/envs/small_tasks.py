"""The ids of the tasks that come with tf_dt."""

from gymnasium.envs.registration import EnvSpec

from tf_dt.envs import maze

_SPECS = (
    EnvSpec("Gambling-v0", "tf_dt.envs.gambling:Gambling"),
    EnvSpec("GridMaze-v0", "tf_dt.envs.maze:Maze", max_episode_steps=maze.TIME_LIMIT),
    EnvSpec("Inventory-v0", "tf_dt.envs.inventory:Inventory"),
    EnvSpec("KeyToDoor-v0", "tf_dt.envs.key_to_door:KeyToDoor"),
    EnvSpec("KeyToDoorRelative-v0", "tf_dt.envs.key_to_door:KeyToDoor", kwargs={"relative": True}),
    EnvSpec("Recall-v0", "tf_dt.envs.recall:Recall"),
)
SPECS = {spec.id: spec for spec in _SPECS}
"""They stay out of Gymnasium's registry, which the process shares. `gymnasium.make` takes one."""
