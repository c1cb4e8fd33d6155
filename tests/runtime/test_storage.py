import subprocess
import sys

import pytest

from tests.processes import ROOT
from tf_dt import InputError
from tf_dt.runtime import storage

WRITER = """
import sys
from tf_dt.runtime import storage
with storage.new_folder(sys.argv[1]) as folder:
    (folder / "part").write_text("theirs")
    print("tensorflow" in sys.modules, flush=True)
    input()
"""


def test_a_killed_writers_folder_is_cleared_and_a_live_ones_is_not(tmp_path):
    out, pipe = tmp_path / "lr[0.1] é*", subprocess.PIPE
    command = [sys.executable, "-c", WRITER, out]
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as writer:
        assert writer.stdout.readline() == "False\n", "A local path must not load TensorFlow."
        with pytest.raises(ZeroDivisionError), storage.new_folder(out):
            raise ZeroDivisionError
        assert [path.read_text() for path in tmp_path.rglob("part")] == ["theirs"]
        writer.kill()
    with storage.new_folder(out) as folder:
        (folder / "part").write_text("ours")
    assert list(tmp_path.iterdir()) == [out] and (out / "part").read_text() == "ours"


def test_of_two_writers_of_one_folder_the_second_is_refused(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(InputError, match="already exists"), storage.new_folder(out) as slow:
        (slow / "part").write_text("slow")
        with storage.new_folder(out) as quick:
            (quick / "part").write_text("quick")
    assert list(tmp_path.iterdir()) == [out] and (out / "part").read_text() == "quick"


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with storage.new_file(tmp_path / "file") as slow:
        slow.write_text("slow")
        storage.write_text(str(tmp_path / "file"), "quick")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["slow"]


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, full_disk):
    storage.write_text(path := str(tmp_path / "file"), "old")
    with pytest.raises(InputError, match="Make room"), full_disk(100):
        storage.write_text(path, "new" * 100)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_bucket_is_written_only_with_a_marker(tmp_path):
    bucket = f"file://{tmp_path}/out"
    with pytest.raises(InputError, match="is remote"), storage.new_folder(bucket):
        pass
    with storage.new_folder(bucket, "done") as folder:
        for name in ("done", "part"):
            (folder / name).write_text(name)
    assert storage.children(bucket) == ["done", "part"]
    with pytest.raises(InputError, match="already exists"), storage.new_folder(bucket, "done"):
        pass
