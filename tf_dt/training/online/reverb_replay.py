"""The learner's side of a Reverb replay, and what it shares with the server and the actors.

The server has two tables. `windows` has one item for each step played. `learner` has one item: the
learner's latest status, as JSON, and its weights.
"""

import json
import logging
import math
import time
from collections.abc import Mapping
from typing import Any

import keras
import optree
import tensorflow as tf

from tf_dt.data.pipeline.augment import CropRotate
from tf_dt.data.pipeline.batching import Draws
from tf_dt.data.pipeline.rows import RowFormat, without_autograph
from tf_dt.errors import InputError
from tf_dt.specs import Window, blank_fields
from tf_dt.training.online.replay import Replay

WINDOWS, LEARNER = "windows", "learner"
PUBLISH_EVERY = 50  # updates
CONNECT_SECONDS = 60

log = logging.getLogger(__name__)


def import_reverb() -> Any:
    try:
        import reverb
    except (ImportError, OSError, tf.errors.OpError) as error:
        raise InputError(
            "Reverb cannot load here: it needs TensorFlow 2.15, in an environment of its own. "
            "In a checkout of tf_dt, run `make reverb`, and then use .venv-reverb/bin/tf-dt."
        ) from error
    return reverb


def tables_of(client: Any) -> dict[str, Any]:
    reverb = import_reverb()
    try:
        return client.server_info(timeout=CONNECT_SECONDS)
    except reverb.DeadlineExceededError:
        raise InputError(
            f"No replay server answers at {client.server_address}. Start one: tf-dt replay-server"
        ) from None


class ReverbReplay(Replay):
    """The server's rate limiter holds the ratio of updates to steps, and it keeps the table."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._client, self.every = import_reverb().Client(self.settings.replay), PUBLISH_EVERY

    def start(self, folder: str, save_every: int, augment: CropRotate | None) -> tf.data.Dataset:
        reverb, settings, model = import_reverb(), self.settings, self.model
        served = tables_of(self._client)[WINDOWS].rate_limiter_info.samples_per_insert
        if not math.isclose(served, wanted := self.batch_size / settings.update_period):
            raise InputError(
                f"The server gives {served:g} windows for each step played, but this run needs "
                f"{wanted:g}. Start it with this run's preset and `--set` options."
            )
        self._publish()
        log.info("Waiting for actors. Start each with: tf-dt actor --replay %s", settings.replay)
        while tables_of(self._client)[WINDOWS].current_size < settings.first_steps:
            time.sleep(0.2)

        form = RowFormat(model.data, model.window_spec)
        fields, structure = optree.tree_flatten(blank_fields(form.fields, 1, form.spec.length))
        items = reverb.TrajectoryDataset(
            settings.replay,
            WINDOWS,
            dtypes=tuple(tf.as_dtype(field.dtype) for field in fields),
            shapes=tuple(tf.TensorShape(field.shape[1:]) for field in fields),
            max_in_flight_samples_per_worker=4 * self.batch_size,
            rate_limiter_timeout_ms=round(1000 * settings.patience),
        )
        draws = Draws((self.seed,), self.batch_size, range(self.batch_size), chunk=1)

        def window(number: tf.Tensor, sample: Any) -> Window:
            return draws.augmented(
                optree.tree_unflatten(structure, sample.data), augment, 0, number
            )

        batches = items.batch(self.batch_size, drop_remainder=True).enumerate(self.step)
        return batches.map(without_autograph(window)).prefetch(2)

    def fire(self, logs: Mapping[str, float]) -> None:
        self._publish()

    def finish(self) -> None:
        self._publish(finished=True)

    def _publish(self, finished: bool = False) -> None:
        status = {
            "model": keras.saving.serialize_keras_object(self.model),
            "online": self.settings.model_dump(),
            "updates": self.step,
            "finished": finished,
        }
        weights = self.model.get_weights()
        self._client.insert([json.dumps(status), *weights], {LEARNER: 1.0})
