"""Fresh processes, for what TensorFlow fixes when it starts, and for signals."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def worker_environments(count=2):
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(count)]}
    return [
        {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})}
        for index in range(count)
    ]


@contextlib.contextmanager
def running(log, *arguments, **environment):
    """`python -m arguments`, with its output added to the file `log`. It is killed at the end."""
    with log.open("a") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            cwd=ROOT,
            env=os.environ | environment,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    process.log = log
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def assert_ends(process, status=0, seconds=900):
    assert process.wait(seconds) == status, process.log.read_text()[-4000:]


def assert_all_end(processes, status=0, seconds=900):
    """One that fails is reported at once, since the others would wait for it."""
    deadline = time.monotonic() + seconds
    while None in (found := [process.poll() for process in processes]):
        if set(found) - {None, status} or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    assert set(found) == {status}, "\n".join(p.log.read_text()[-3000:] for p in processes)


def wait_for(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.log.read_text()[
            -4000:
        ]
        time.sleep(0.002)
