"""Small episodes and models, made from a seed."""

import numpy as np

import tf_dt
from tf_dt.data.source import Episode
from tf_dt.envs.atari import games
from tf_dt.models.presets import preset_for
from tf_dt.models.registry import config_class
from tf_dt.specs import Task

NOT_FOR_ATARI = "cql_continuous", "cql_gym", "td3_bc", "trajectory_transformer"
TINY = {"width": 16, "layers": 2, "heads": 2, "precision": "float32"}


def counting_episodes(lengths, task="count", first=0):
    """Observation `(e, t)` names its episode and step, so a window shows where it came from."""
    random = np.random.default_rng(first)
    return [
        Episode(
            observation=np.array([(first + e, t) for t in range(length)], np.float32),
            action=random.integers(3, size=length),
            reward=random.integers(-3, 4, length).astype(np.float32),
            terminal=e % 2 == 0,
            task=Task(task),
        )
        for e, length in enumerate(lengths)
    ]


def random_episodes(kind, lengths=(9, 6, 12)):
    random = np.random.default_rng(0)

    def one(length):
        frames = random.integers(256, size=(length, 84, 84, 1), dtype=np.uint8)
        vector = random.normal(5, 3, (length, 4)).astype(np.float32)
        continuous = random.uniform(-2, 3, (length, 2)).astype(np.float32)
        observation, action, task = {
            "atari": (frames, random.choice([0, 1, 3, 4], length), games.game_task("Breakout")),
            "continuous": (vector, continuous, Task("toy")),
            "discrete": (vector, random.integers(2, size=length), Task("toy")),
            "dict": ({"camera": frames[:, :40, :48], "arm/state": vector}, continuous, Task("toy")),
        }[kind]
        reward = random.integers(-2, 4, length).astype(np.float32)
        return Episode(observation, action, reward, True, task)

    return [one(length) for length in lengths]


MODELS = {
    "patches": ("multi_game_dt_10m", "atari", {}),
    "every_return": ("multi_game_dt_10m", "atari", {"single_return_token": False, "grid": 2}),
    "conv": ("multi_game_dt_small", "atari", {"channels": (4, 4, 4)}),
    "conv_grid": ("multi_game_dt_small", "atari", {"channels": (4, 4, 4), "grid": 3}),
    "dt_atari": ("dt_atari", "atari", {"channels": (4, 4, 4), "context": 4}),
    "continuous": ("dt", "continuous", {"context": 4}),
    "discrete": ("dt", "discrete", {"context": 4}),
    "critic": ("dt", "discrete", {"context": 4, "return_head": True}),
    "dict": ("dt", "dict", {"context": 4, "channels": (4, 4, 4), "frame_stack": 2}),
}


def tiny_model(name, **settings):
    """A model and its data. Its weights are large enough that a wrong mask or order shows."""
    preset, kind, own = MODELS[name]
    episodes = tf_dt.load_episodes(random_episodes(kind))
    model = tf_dt.from_preset(preset, episodes, **TINY | own | settings)
    random = np.random.default_rng(1)
    for weight in model.trainable_weights:
        fan_in = np.prod(weight.shape[:-1]) if weight.name == "kernel" else 4
        weight.assign(random.normal(weight.name == "gamma", fan_in**-0.5, weight.shape))
    return model, episodes


def tiny_sizes(full, frames=True):
    """What cuts down each size in a model's settings."""
    small = TINY | {
        "layers": 1,
        "context": min(4, full.get("context", 4)),
        "channels": (4, 4, 4),
        "hidden": (8,),
        "critic_hidden": (8,),
        "head_layers": (8, 8),
        "head_size": 4,
        "mlp_width": 8,
        "action_samples": 2,
    }
    idle = ["layers", "heads", "head_size", "mlp_width"] * (full.get("objective") == "cpc")
    idle += ["channels"] * (not frames or full.get("tokenizer") == "patches")
    known = config_class(full).model_fields
    return {key: x for key, x in small.items() if key in known and key not in idle}


def tiny_preset(name, kind, **settings):
    """Any preset at a tiny size, and its data."""
    episodes = tf_dt.load_episodes(random_episodes(kind))
    small = tiny_sizes(preset_for(name, episodes, {})["model"], kind in ("atari", "dict"))
    return tf_dt.from_preset(name, episodes, **small | settings), episodes
