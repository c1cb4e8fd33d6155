"""The manual's links lead somewhere, and the configs that it ships are valid."""

import re
from pathlib import Path

import pytest

import tf_dt
from tests.builders import random_episodes
from tf_dt.acting.collect import Recipe
from tf_dt.experiment.config import RunConfig, requested_settings
from tf_dt.models.presets import preset_for
from tf_dt.settings import read_toml

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("datasets/**/*.md")]
CONFIGS = [*ROOT.glob("datasets/*/*.toml"), *ROOT.glob("experiments/configs/*.toml")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_public_names_exist(page):
    text = page.read_text(encoding="utf-8")
    assert [
        to for to in re.findall(r"\]\(([^):#]+)\)", text) if not (page.parent / to).exists()
    ] == []
    assert [
        name for name in re.findall(r"\btf_dt\.(\w+)\(", text) if not hasattr(tf_dt, name)
    ] == []


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: str(path.relative_to(ROOT)))
def test_recipes_and_configs_are_valid(path):
    if "play" in read_toml(path):
        assert Recipe.parse(read_toml(path)).play
    else:
        requested = requested_settings(path, {})
        episodes = tf_dt.load_episodes(random_episodes("atari"))
        assert RunConfig.parse(preset_for(requested["preset"], episodes, requested)).training.steps
