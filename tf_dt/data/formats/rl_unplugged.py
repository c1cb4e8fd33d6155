"""Raw RL Unplugged Atari shards: gzipped TFRecords with one `Example` for each episode.

Every row is a real step, and the final frame is not stored. A last discount of 0 is a terminal.
"""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tf_dt.data.formats import assembly, atari_logs
from tf_dt.data.source import Item, Shard, Unused
from tf_dt.envs.atari import games
from tf_dt.errors import InputError
from tf_dt.specs import Task

if TYPE_CHECKING:
    from tf_dt.data.formats.rlds_parser import Parser

_KEYS = ("observations", "actions", "clipped_rewards", "discounts")


def open_file(
    path: str | os.PathLike[str],
    observation_keys: Sequence[str] | None = None,
    extras: Sequence[str] = (),
) -> list[Shard]:
    # These import TensorFlow, which the other formats do without.
    from tf_dt.data.formats.rlds_parser import Parser
    from tf_dt.data.formats.tfds_features import Feature

    name = os.fspath(path)
    task = atari_logs.find_task(*Path(name).absolute().parts[-3:])
    step = {
        "observation": Feature("observations", games.FRAME.shape, "uint8", "image"),
        "action": Feature("actions", (), "int64"),
        "reward": Feature("clipped_rewards", (), "float32"),
        **{key: Feature(key, (), "float32") for key in ("discounts", "unclipped_rewards")},
    }
    step["is_terminal"] = step["discounts"]
    parser = Parser.of(step, {}, observation_keys, extras)
    read = functools.partial(_read, name, parser, task)
    return [Shard(name, read, (name,), parser.records(name, "GZIP", task.legal_actions))]


def _read(path: str, parser: "Parser", task: Task) -> Iterator[Item]:
    import tensorflow as tf

    from tf_dt.data.formats import rlds_steps, tfrecords

    number = None
    for number, record in enumerate(tfrecords.read_gzipped(path)):
        if number == 0:
            keys = tf.train.Example.FromString(record).features.feature
            if "o_t" in keys:
                raise InputError(
                    "holds shuffled transitions, not episodes. Use RL Unplugged's "
                    "'atari_episodes_ordered' files or the TFDS set 'rlu_atari'."
                )
            assembly.require(keys, *_KEYS)
            yield Unused(tuple(sorted(set(keys) - {feature.key for _, feature in parser.steps})))
        batch = parser.read(tf.constant([record]), number)
        batch.steps["is_terminal"] = ~batch.steps["is_terminal"]  # It was read from the discounts.
        yield from rlds_steps.read(functools.partial(rlds_steps.atari, task), batch)
    if number is None:
        raise InputError("holds no episodes, and may be truncated.")
