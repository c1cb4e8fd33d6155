"""The manual's links lead somewhere, and the configs that it ships are valid."""

import re

import pytest
import typer

import tf_dt
from tests.builders import random_episodes
from tests.manual.pages import PAGES, ROOT, name_of
from tf_dt import cli
from tf_dt.evaluation.collect import Recipe
from tf_dt.models.presets import preset_for
from tf_dt.runs.config import RunConfig, requested_settings
from tf_dt.settings import read_toml

CONFIGS = sorted(ROOT.glob("datasets/*/*.toml"))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_public_names_exist(page):
    text = page.read_text(encoding="utf-8")
    assert [
        to for to in re.findall(r"\]\(([^):#]+)\)", text) if not (page.parent / to).exists()
    ] == []
    assert [
        name for name in re.findall(r"\btf_dt\.(\w+)\(", text) if not hasattr(tf_dt, name)
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_in_prose_or_that_cannot_run_have_real_options(page):
    known = typer.main.get_command(cli.app).commands
    for name, rest in re.findall(r"tf-dt ([a-z][\w-]+)([^`\n]*)", page.read_text(encoding="utf-8")):
        options = {x for option in known[name].params for x in option.opts + option.secondary_opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= options


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in tf_dt.__all__ if not re.search(rf"`{name}[`(]", text)] == []


@pytest.mark.parametrize("path", CONFIGS, ids=name_of)
def test_recipes_and_configs_are_valid(path):
    if "play" in read_toml(path):
        assert Recipe.parse(read_toml(path)).play
    else:
        requested = requested_settings(path, {})
        episodes = tf_dt.load_episodes(random_episodes("atari"))
        assert RunConfig.parse(preset_for(requested["preset"], episodes, requested)).training.steps
