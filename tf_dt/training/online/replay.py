"""What a learner needs from a replay."""

import tensorflow as tf

from tf_dt.data.pipeline.augment import CropRotate
from tf_dt.models.base import WindowModel
from tf_dt.training.online.exploration import OnlineSettings
from tf_dt.training.periodic import Periodic


class Replay(Periodic):
    """A source of windows for `model.fit`, and the callback that keeps its actors up to date."""

    def __init__(
        self, model: WindowModel, settings: OnlineSettings, batch_size: int, seed: int
    ) -> None:
        super().__init__(every=1)
        self.set_model(model)
        self.settings, self.batch_size, self.seed = settings, batch_size, seed
        self.step = int(model.optimizer.iterations.numpy())

    def start(self, folder: str, save_every: int, augment: CropRotate | None) -> tf.data.Dataset:
        """Returns once there is enough to learn from. Experience may be kept in `folder`."""
        raise NotImplementedError

    def finish(self) -> None:
        """Training is complete."""
