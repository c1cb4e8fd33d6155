import contextlib
import os
import resource
import shutil
import sys
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

# Compiling a tiny model takes far longer than running it, so tests take short cuts: here, and in
# `_short_cuts`. `make test-release` takes none.
AS_SHIPPED = "TF_DT_TEST_AS_SHIPPED" in os.environ
if not AS_SHIPPED:
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

NOT_ABOUT_RUNTIMES = (
    *("tests/algorithms", "tests/evaluation", "tests/manual", "tests/models", "tests/runs"),
    *("tests/policies/test_changed_models.py", "tests/policies/test_policy.py"),
    "tests/test_stored.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Files with long tests go first, so that the short ones fill the workers' last minutes."""
    long = {x.path for x in items if {"slow", "release"} & {mark.name for mark in x.iter_markers()}}
    items.sort(key=lambda item: item.path not in long)


@pytest.fixture(scope="session")
def shared():
    """Real files that others wrote, kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{folder} is absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["TF_DT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", autouse=True)
def _short_cuts(request):
    """Policies stay on TensorFlow, as large ones do, and training ends without an estimate."""
    with pytest.MonkeyPatch.context() as patch:
        if request.node.nodeid.startswith(NOT_ABOUT_RUNTIMES) and not AS_SHIPPED:
            patch.setattr("tf_dt.policies.portable.fastest.MOST_BYTES", -1)
            if "estimat" not in request.path.name:
                patch.setattr("tf_dt.runs.train.estimate_after_training", lambda *_: None)
        yield


@pytest.fixture(scope="module", autouse=True)
def _own_classes(request):
    """Hides the classes that other test files registered, or child processes would import those."""
    keras = sys.modules.get("keras")
    registered = keras.saving.get_custom_objects() if keras else {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tf_dt.runtime.user_modules._requested", [])
        for name, each in list(registered.items()):
            if ".test_" in each.__module__ and each.__module__ != request.module.__name__:
                patch.delitem(registered, name)
        yield


@pytest.fixture
def full_disk():
    """Within `with full_disk(size):`, writing fails once a file has `size` bytes."""

    @contextlib.contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


@pytest.fixture(scope="session")
def stored_release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(Path(__file__).parent / "stored/0.3.0.zip", folder)
    return folder


@pytest.fixture
def stored_run(stored_release, tmp_path):
    """Copies one of the finished runs in tests/stored, which is quicker than training one."""
    return lambda to="run", name="q": shutil.copytree(stored_release / "runs" / name, tmp_path / to)


@pytest.fixture
def own_registry(monkeypatch):
    """The model classes and presets that a test adds are gone after it."""
    from tf_dt.models import registry

    monkeypatch.setattr(registry, "_FAMILIES", dict(registry.families()))
    monkeypatch.setattr(registry, "_PRESETS", dict(registry.presets()))
