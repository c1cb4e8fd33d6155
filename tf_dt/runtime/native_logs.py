"""Keeps TensorFlow's start-up notices, which no setting turns off, out of a command's output.

They are written by native code, in workers too. A process of its own filters them, so that a
crash's last words still get through.
"""

import os
import re
import signal
import subprocess
import sys

NOTICE = re.compile(
    rb"WARNING: All log messages before absl|I\d{4} |.* I tensorflow/|INFO: Created TensorFlow Lite"
)


def filter_native_output() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] != "3":  # The user asked to see more.
        return
    reading, writing = os.pipe()
    subprocess.Popen([sys.executable, "-I", "-S", __file__], stdin=reading, stdout=2)
    sys.stderr = os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
    os.dup2(writing, 2)
    os.close(reading)
    os.close(writing)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        if not NOTICE.match(line):
            os.write(1, line)
