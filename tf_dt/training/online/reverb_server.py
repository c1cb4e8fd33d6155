"""The Reverb server. It has no authentication, and listens on every interface of its machine."""

import logging
import shutil
import signal
import threading
from pathlib import Path

from tf_dt.errors import InputError
from tf_dt.runtime.ports import require_free, require_open_port
from tf_dt.training.checkpoints import KEPT
from tf_dt.training.online.exploration import OnlineSettings
from tf_dt.training.online.reverb_replay import LEARNER, PUBLISH_EVERY, WINDOWS, import_reverb
from tf_dt.training.signals import SIGNALS

CHECKPOINT_SECONDS = 600

log = logging.getLogger(__name__)


def serve(
    settings: OnlineSettings, batch_size: int, port: int, folder: Path, open_port: bool = False
) -> None:
    """Runs until Ctrl-C or SIGTERM. It saves its tables in `folder`, and resumes from there."""
    require_open_port("Reverb's server", open_port)
    require_free(port)
    reverb = import_reverb()
    uniform, oldest = reverb.selectors.Uniform, reverb.selectors.Fifo
    ratio = batch_size / settings.update_period
    # The learner and the actors may each get this many windows ahead of the ratio.
    slack = 2 * PUBLISH_EVERY * max(batch_size, ratio)
    limiter = reverb.rate_limiters.SampleToInsertRatio(ratio, settings.first_steps, slack)
    tables = [
        reverb.Table(WINDOWS, uniform(), oldest(), settings.capacity, limiter),
        reverb.Table(LEARNER, uniform(), oldest(), 1, reverb.rate_limiters.MinSize(1)),
    ]
    stopping = threading.Event()
    for number in SIGNALS:
        signal.signal(number, lambda *_: stopping.set())
    checkpoints = folder / "reverb_checkpoints"
    try:
        server = reverb.Server(
            tables, port, reverb.checkpointers.DefaultCheckpointer(str(checkpoints))
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"Cannot serve on port {port}: {error}") from error
    client = server.localhost_client()
    log.info(
        "Serving %s steps on port %d, to anyone who can reach it.",
        f"{client.server_info()[WINDOWS].current_size:,}", server.port,
    )  # fmt: skip
    while True:
        last = stopping.wait(CHECKPOINT_SECONDS)
        client.checkpoint()
        for old in sorted(checkpoints.iterdir())[:-KEPT]:
            shutil.rmtree(old)
        if last:
            return server.stop()
