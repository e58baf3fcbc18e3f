import contextlib
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run two at a time, and results are bit-reproducible only at a fixed thread count.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BENCH_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def blank_figures(request, monkeypatch):
    """Saving figures is most of a report's time, so they are only built, unless a test is `draws` or `slow`."""
    if not {"draws", "slow"} & {mark.name for mark in request.node.iter_markers()}:
        blank = {"png": b"", "pdf": b"", "svg": b'<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>'}
        monkeypatch.setattr("bench.reporting.figures.render", lambda draw: draw() and blank)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from bench.tracking.connection import connect
    from bench.tracking.location import Location

    database = tmp_path_factory.mktemp("store") / "mlflow.db"
    connect(Location.of_file(database))
    return database


@pytest.fixture
def project(tmp_path, monkeypatch, empty_store):
    """A working directory whose store exists already, since making one takes seconds."""
    folder = tmp_path / "my project"
    folder.mkdir()
    shutil.copy(empty_store, folder)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def shared_project(tmp_path_factory, empty_store):
    """Enters a `project` with a cache of its own, for a fixture that several tests share."""

    @contextlib.contextmanager
    def enter(name):
        folder = tmp_path_factory.mktemp(name)
        shutil.copy(empty_store, folder)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            patch.setenv("BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
            yield folder

    return enter


@pytest.fixture
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
