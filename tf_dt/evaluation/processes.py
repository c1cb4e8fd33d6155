"""Worker processes that last only as long as the call, and as the process that made it."""

import collections
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable
from typing import Any

import joblib
from joblib.externals import loky

_JOBS_AHEAD_A_WORKER = 4
_SECONDS_BETWEEN_CHECKS = 0.2
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)


def in_workers(
    set_up: Callable[[], Callable[..., Any]], jobs: Iterable[tuple[Any, ...]], workers: int
) -> Generator[Any, None, None]:
    """The results of `jobs`, in order. Each worker calls `set_up` once, for its job function."""
    if workers == 1:
        function = set_up()
        yield from (function(*job) for job in jobs)
        return
    threads = str(max(1, joblib.cpu_count() // workers))
    limits = {name: os.environ.get(name, threads) for name in _THREAD_LIMITS}
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_follow_parent, initargs=(os.getpid(),), env=limits
    )
    try:
        pending: collections.deque[Any] = collections.deque()
        for job in jobs:
            pending.append(pool.submit(_work, set_up, job))
            if len(pending) > workers * _JOBS_AHEAD_A_WORKER:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(kill_workers=True)


_function: Callable[..., Any] | None = None
"""In a worker, what its `set_up` returned."""


def _work(set_up: Callable[[], Callable[..., Any]], job: tuple[Any, ...]) -> Any:
    global _function
    _function = _function or set_up()
    return _function(*job)


def _follow_parent(parent: int) -> None:
    """Ends this worker once its parent is gone. After SIGKILL, nobody else could."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
