"""Runs each page's code blocks in order, at a tiny size, in a folder that has its files."""

import contextlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import tf_dt
from tests.manual.pages import PAGES, ROOT, blocks, name_of
from tf_dt import cli

pytestmark = pytest.mark.slow

FILES = {
    "hopper_medium-v2.hdf5": "data/d4rl/hopper_medium-v2.hdf5",
    "hopper_random-v1.hdf5": "data/d4rl/hopper_random-v1.hdf5",
    "cartpole_v1.1.0.h5": "data/d3rlpy/cartpole_v1.1.0.h5",
    "bridge_dataset": "data/rlds_bridge/bridge_dataset",
    "hf_folder": "parity/hf_hopper",
    "datasets/d4rl_locomotion/hopper_medium-v2.hdf5": "data/d4rl/hopper_medium-v2.hdf5",
}
# Each takes half a minute, for commands that have tests of their own.
LONG = {"estimating", "evaluation", "export", "guided_dt", "inventory", "online", "runs"}
LONG |= {"studies", "training"}
RUN_ELSEWHERE = [
    r"make (test|reverb)$",  # By .ci/run
    r"\.venv-reverb/bin/tf-dt ",  # By tests/training/online/test_reverb.py
    r"python experiments/papers/\w+\.py",  # By test_experiments.py
]


def run_line(line):
    if any(re.match(pattern, line.split("#")[0].strip()) for pattern in RUN_ELSEWHERE):
        return
    match shlex.split(line, comments=True):
        case ["tf-dt" | ".venv/bin/tf-dt", *arguments]:
            result = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
        case ["make", target]:
            recipe = subprocess.check_output(["make", "-sn", target], cwd=ROOT, text=True)
            run_line(recipe.splitlines()[-1])
        case ["pip", "install", what]:  # test_install.py installs for real.
            offline = ["--dry-run", "--no-index", "--no-build-isolation", "--no-deps"]
            subprocess.check_call(
                [sys.executable, "-m", "pip", "install", *offline, what], cwd=ROOT
            )
        case words:
            assert not words, f"No test runs this: {line}"


@pytest.fixture(scope="module")
def quickstart(shrunk, tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("quickstart")):
        run_line("make quickstart")
        return Path("runs").resolve()


CASES = [
    pytest.param(page, marks=[pytest.mark.release] * (page.stem in LONG), id=name_of(page))
    for page in PAGES
    if any(blocks(page))
]


@pytest.mark.parametrize("page", CASES)
def test_a_pages_examples_run(page, quickstart, shared, tmp_path, monkeypatch, own_registry):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "datasets", "datasets")
    shutil.copytree(quickstart, "runs")
    for name, path in FILES.items():
        Path(name).symlink_to(shared / path)
    names = {"tf_dt": tf_dt, "__name__": __name__}
    for number, (language, code) in enumerate(blocks(page)):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path("example.toml").write_text(code)
            run_line(
                f"tf-dt {'collect' if '[[play]]' in code else 'train'} example.toml --out {number}"
            )
        else:
            assert language == "sh"
            for line in code.splitlines():
                if not line.startswith("make quickstart"):  # The fixture has.
                    run_line(line)
