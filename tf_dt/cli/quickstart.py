"""`tf-dt quickstart`."""

import shlex

from tf_dt.cli.options import (
    Out,
)
from tf_dt.runtime.start_up import start_tensorflow


def quickstart(out: Out = "runs/quickstart") -> None:
    """Collect three Atari games, train one model on them, export it and score it.

    Example:
      tf-dt quickstart --out runs/quickstart
    """
    start_tensorflow()
    from tf_dt.runs.quickstart import quickstart

    print(quickstart(out))
    print(
        f"\nWatch it play:  {out}/play.gif\nSee it learn:   tensorboard --logdir {shlex.quote(out)}"
    )
