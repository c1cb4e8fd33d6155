import pytest
import tensorflow as tf

from tf_dt.models import worker_rows


@pytest.mark.parametrize("weighted", [False, True])
def test_each_replica_of_a_worker_gets_its_own_rows(weighted, monkeypatch):
    monkeypatch.setattr(worker_rows, "worker_of", lambda strategy: (1, 2))
    numbers = tf.data.Dataset.counter().batch(8, drop_remainder=True)
    batches = numbers.map(lambda x: ({"row": x}, None, -x) if weighted else {"row": x})
    own = worker_rows.own_rows(batches, None)
    assert worker_rows.own_rows(own, None) is own and not worker_rows.has_own_rows(batches)
    parts = worker_rows.for_each_replica(own, 2)
    assert worker_rows.batch_rows(parts) == 2
    found = [part[0] if weighted else part for part in parts.take(4)]
    assert [x["row"].numpy().tolist() for x in found] == [[4, 5], [6, 7], [12, 13], [14, 15]]
