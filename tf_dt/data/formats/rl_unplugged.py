"""Raw RL Unplugged Atari shards: gzipped TFRecords with one `Example` for each episode.

Every row is a real step, and the final frame is not stored. A last discount of 0 is a terminal.
The keys that differ between old and new shards only number the episodes, and are not needed.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tf_dt.data.formats import atari_logs, fields
from tf_dt.data.source import Episode, Shard
from tf_dt.errors import InputError
from tf_dt.specs import Task


def open_file(path: Path) -> list[Shard]:
    task = atari_logs.find_task(*path.absolute().parts[-3:])
    return [Shard(str(path), lambda: _read(path, task), (str(path),))]


def _read(path: Path, task: Task) -> Iterator[Episode]:
    import tensorflow as tf

    from tf_dt.data.formats import tfrecords

    record = None
    for record in tfrecords.read(path, "GZIP"):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        if "o_t" in features:
            raise InputError(
                "holds shuffled transitions, not episodes. Use RL Unplugged's "
                "'atari_episodes_ordered' files or the TFDS set 'rlu_atari'."
            )
        frames, actions, rewards, discounts = fields.require(
            features, "observations", "actions", "clipped_rewards", "discounts"
        )
        yield atari_logs.make_episode(
            fields.encoded_frames(list(frames.bytes_list.value)),
            np.array(actions.int64_list.value, np.int64),
            np.array(rewards.float_list.value, np.float32),
            discounts.float_list.value[-1:] == [0.0],
            task,
        )
    if record is None:
        raise InputError("holds no episodes, and may be truncated.")
