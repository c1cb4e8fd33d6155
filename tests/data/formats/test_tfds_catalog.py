"""TFDS names, with TFDS's real builders and local stand-ins for their downloads."""

import http.client
import io
import re
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from tf_dt.data.formats import open_source
from tf_dt.errors import InputError


@pytest.fixture(autouse=True)
def _no_bucket(monkeypatch):
    """TensorFlow reaches a bucket without Python's sockets, which the folder's guard watches."""
    monkeypatch.setattr(gcs_utils, "exists", lambda _: pytest.fail("looked in TFDS's bucket"))
    monkeypatch.setattr(urllib.request, "urlopen", lambda url, **_: pytest.fail(f"fetched {url}"))


def serve_d4rl(monkeypatch, path):
    asked = []

    def download(_, urls):
        asked.append(urls["file_path"].rpartition("/")[2])
        return {"file_path": path}

    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", download)
    return asked


def test_d4rl_is_prepared_once_by_name(read, arrays, save_hdf5, monkeypatch):
    asked = serve_d4rl(monkeypatch, save_hdf5("download.hdf5", arrays))
    for _ in range(2):
        ends = sorted(read("d4rl_mujoco_hopper/v0-medium").ends)
        assert ends == [(2, False), (3, True), (4, False), (5, True)]
    assert asked == ["hopper_medium.hdf5"]


def test_real_d4rl_loads_by_name(read, shared, monkeypatch):
    """The sample's `infos` are float32, which TFDS expects of v1 but not of v2."""
    serve_d4rl(monkeypatch, shared / "data/d4rl/hopper_medium-v2.hdf5")
    result = read("d4rl_mujoco_hopper/v1-medium")
    assert sum(map(len, result.episodes)) == 911
    assert sum(x.reward.sum() for x in result.episodes) == pytest.approx(2877.91, abs=0.01)
    assert result.episodes[0].task.environment == "Hopper-v5" and "infos/qpos" in result.unused


def test_an_inexact_name_downloads_nothing():
    with pytest.raises(InputError, match="Did you mean 'Breakout_run_1'"):
        open_source("rlu_atari/Brekout_run_1")
    with pytest.raises(InputError, match="Name one"):
        open_source("rlu_atari")
    with pytest.raises(InputError, match="no split 'checkpoint_03'"):
        open_source("rlu_atari_checkpoints/Pong_run_1", split="checkpoint_03")


def test_atari_fetches_raw_shards_and_resumes(monkeypatch, tmp_path):
    asked = []

    def urlopen(url, timeout):
        asked.append(url)
        if len(asked) == 2:
            raise urllib.error.URLError("no route")
        body = b"sha" if len(asked) == 4 else b"shard"
        reply = io.BytesIO(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n" + body)
        response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: reply))
        response.begin()
        return response

    monkeypatch.setattr(urllib.request, "urlopen", urlopen)
    folder = tmp_path / "tfds/rl_unplugged/StarGunner_run_2"
    command = f"cp 'gs://rl_unplugged/atari_episodes_ordered/StarGunner/run_2-*' '{folder}'"
    for reason in ("no route", "closed early"):
        with pytest.raises(InputError, match=f"(?s){reason}.*{re.escape(command)}"):
            open_source("rlu_atari/StarGunner_run_2")
    for name in ("rlu_atari", "rlu_atari_checkpoints_ordered"):
        assert len(open_source(f"{name}/StarGunner_run_2")) == 49
    assert len(asked) == 49 + 2 and asked[-1].endswith("/StarGunner/run_2-00048-of-00049")
    assert {path.read_bytes() for path in folder.iterdir()} == {b"shard"}
