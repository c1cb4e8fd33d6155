"""What a tf.data graph reads from `Shard.records` is what `Shard.read` yields."""

import numpy as np
import pytest
import tensorflow as tf

from tf_dt.data.formats import open_source
from tf_dt.data.source import Episode
from tf_dt.specs import observation_items


@pytest.mark.parametrize("name", ["rl_unplugged/Asterix", "rlds_bridge"])
def test_real_files(name, shared):
    for shard in open_source(shared / "data" / name):
        dataset = tf.data.TFRecordDataset(shard.records.path, shard.records.compression)
        parsed = list(dataset.map(shard.records.parse).as_numpy_iterator())
        for episode in (item for item in shard.read() if isinstance(item, Episode)):
            rows = parsed[episode.record]
            assert np.array_equal(rows["action"][: len(episode)], episode.action)
            for key, part in observation_items(episode.observation).items():
                stored = observation_items(rows["observation"])[key][: len(part)]
                assert np.array_equal(
                    stored, np.array(getattr(part, "encoded", part), stored.dtype)
                )
