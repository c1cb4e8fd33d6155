"""What a data set of windows does to the process that reads it."""

import subprocess
import sys

import pytest

from tests.processes import ROOT

pytestmark = pytest.mark.slow

READING = """
import tf_dt
from tests.builders import random_episodes
episodes = tf_dt.load_episodes(random_episodes("atari", [400] * 4))
readers = [
    iter(episodes.windows(tf_dt.WindowSpec(4), 1024, tf_dt.CropRotate(), memory_budget=budget))
    for budget in (2**30, 10**7)
]
print(*(len(next(batches)["valid"]) for batches in readers))
"""


def test_a_program_ends_while_batches_are_being_drawn_ahead():
    output = subprocess.check_output([sys.executable, "-c", READING], cwd=ROOT, timeout=300)
    assert output == b"1024 1024\n"
