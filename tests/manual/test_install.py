"""Installed outside the checkout. The dependencies are this environment's, so no host is asked."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.manual.pages import ROOT

pytestmark = pytest.mark.slow

USE = """
import pathlib, sys

sys.modules.update(minari=None, rlds=None)  # A user's install has neither.
import tf_dt.cli
from tf_dt.runs import quickstart

assert tf_dt.__file__.startswith(sys.argv[1]), tf_dt.__file__
assert quickstart.RECIPE.exists()
play = '[[play]]\\nenvironment = "CartPole-v1"\\npolicy = "random"\\nepisodes = 3'
pathlib.Path("recipe.toml").write_text(play)
for command in [
    "collect recipe.toml --out data --workers 1",
    "train dqn --data data --steps 2 --out run",
    "evaluate run --episodes 2",
    "report run",
]:
    tf_dt.cli.app(command.split(), standalone_mode=False)
"""


def pip(*arguments):
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.check_call([sys.executable, "-m", "pip", *arguments, *offline])


@pytest.fixture
def source(tmp_path):
    shutil.copytree(ROOT / "tf_dt", tmp_path / "source/tf_dt")
    for name in ["setup.py", "pyproject.toml", "README.md", "LICENSE", ".gitignore"]:
        shutil.copy(ROOT / name, tmp_path / "source")
    return tmp_path / "source"


@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.release)])
def test_it_collects_trains_evaluates_and_reports(way, source, tmp_path):
    site = tmp_path / "site"
    if way == "wheel":
        pip("wheel", source, "--wheel-dir", tmp_path)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in ["init -q", "add .", "commit -qm test"]:
            subprocess.check_call([*git, *command.split()])
        package = f"git+{source.as_uri()}"
    pip("install", package, "--target", site)

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    assert "quickstart" in subprocess.check_output([site / "bin/tf-dt", "--help"], **options)
    assert "Raw score" in subprocess.check_output([sys.executable, "-c", USE, site], **options)
    assert (tmp_path / "report/index.html").exists()
