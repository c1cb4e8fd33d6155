"""An actor in a process of its own. The server tells it where to act, and with which weights."""

import contextlib
import json
import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import optree

from tf_dt.data.pipeline.in_memory import pool_of
from tf_dt.data.pipeline.pool import gather_steps
from tf_dt.data.pipeline.rows import RowFormat
from tf_dt.data.source import Episode
from tf_dt.envs.registry import refuse_imports
from tf_dt.models.base import WindowModel
from tf_dt.models.registry import model_from_config
from tf_dt.policies.policy import following
from tf_dt.runtime import storage
from tf_dt.training.online.experience import ExperienceLog
from tf_dt.training.online.exploration import Actors, OnlineSettings
from tf_dt.training.online.reverb_replay import LEARNER, WINDOWS, import_reverb, tables_of

ITEMS_IN_FLIGHT = 48  # Reverb warns of 50.

log = logging.getLogger(__name__)


def act(address: str, seed: int | None = None, out: str | None = None) -> None:
    """Acts for the learner at a Reverb server until it has finished.

    Args:
        seed: By default a random one, so that no two actors run the same episodes.
        out: A folder of this actor's own, in which to log its episodes as RLDS.
    """
    reverb = import_reverb()
    client = reverb.Client(address)
    log.info("Waiting for a learner at %s", address)
    while not tables_of(client)[LEARNER].current_size:
        time.sleep(0.2)
    status, _ = _latest(client)
    settings = OnlineSettings.parse(status["online"], origin=address)
    for name in settings.environments:
        refuse_imports(name, address)
    model = model_from_config(status["model"])
    policy, catch_up = following(model)
    actors = Actors(policy, settings, np.random.default_rng(seed))
    writer = client.trajectory_writer(num_keep_alive_refs=model.window_spec.length)
    experience = ExperienceLog(storage.location(out)) if out else None
    published = None

    def learner_is_running() -> bool:
        """Takes its latest weights on the way."""
        nonlocal published, status
        count = tables_of(client)[LEARNER].rate_limiter_info.insert_stats.completed
        if count != published:
            published, (status, weights) = count, _latest(client)
            model.set_weights(weights)
            catch_up()
            actors.epsilon = settings.epsilon(status["updates"])
        return not status["finished"]

    def flush() -> bool:
        """Waits on the rate limiter, unless the learner has finished and it never will let go."""
        while learner_is_running():
            with contextlib.suppress(reverb.DeadlineExceededError):
                writer.flush(timeout_ms=1000)
                return True
        return False

    try:
        while flush():
            ended = actors.run(ITEMS_IN_FLIGHT)
            if experience:
                experience.add(ended)
            items = (item for episode in ended for item in insert_episode(writer, model, episode))
            for number, _ in enumerate(items, start=1):
                if number % ITEMS_IN_FLIGHT == 0 and not flush():
                    return
    finally:
        if experience:
            experience.save()


def _latest(client: Any) -> tuple[dict[str, Any], list[np.ndarray]]:
    (sample,) = next(client.sample(LEARNER))
    status, *weights = sample.data
    return json.loads(np.asarray(status).item()), weights


def insert_episode(writer: Any, model: WindowModel, episode: Episode) -> Iterator[None]:
    """Sends the sampler's rows once each, between padding, and yields after each window's item."""
    spec = model.window_spec
    form = RowFormat(model.data, spec)
    pool, steps = pool_of([episode], form), np.arange(-spec.history, len(episode) + spec.future)
    padded = gather_steps(pool, form, pool.spans, steps[None], closing=True)
    rows = optree.tree_map(lambda field: field.numpy()[0], padded)
    for number, row in enumerate(zip(*optree.tree_leaves(rows), strict=True), start=1):
        writer.append(row)
        if number >= spec.length:
            window = tuple(column[-spec.length :] for column in writer.history)
            writer.create_item(WINDOWS, 1.0, window)
            yield
