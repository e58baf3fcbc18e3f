"""What can go wrong around a study. Signals, deletions and moves are with the CLI's and the sweep's tests."""

import contextlib
import errno
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

import bench
from bench.files import atomic_write
from bench.sweep.progress import Progress
from bench.tracking.location import Location
from bench.tracking.writer import Writer
from bench.training.checkpoint import Checkpointer
from bench.training.methods import finetune
from tests.helpers import (
    command,
    free_port,
    kill_with_children,
    mlflow_runs,
    same_probabilities,
    start,
    statuses,
    sweep,
    wait_for,
    withhold,
    write_study,
)

pytestmark = pytest.mark.usefixtures("project")


class StopAt(Progress):
    def __init__(self, fraction=2):
        self.fraction, self.seen = fraction, []

    def advanced(self, run, phase, fraction, status):
        self.seen += [fraction] * (phase == "training")
        if phase == "training" and fraction > self.fraction:
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("recipe", "stops"),
    [
        ({"epochs": 4, "head_epochs": 2, "dropout": 0.5, "optimiser": "rmsprop"}, [1 / 6, 2 / 6, 4 / 6]),
        (
            {"epochs": 3, "preset": "modern", "augmentation": "random-affine", "freeze": "none", "batch_size": 8},
            [1 / 3],
        ),
    ],
)
def test_a_long_run_resumes_from_its_last_epoch_with_the_same_result(monkeypatch, recipe, stops):
    with monkeypatch.context() as patch:
        patch.setattr(Checkpointer, "dump", None)  # a short run never calls it
        sweep(write_study(name="calm", recipe=recipe))
    monkeypatch.setattr(finetune, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    for stop in stops:
        with pytest.raises(KeyboardInterrupt):
            sweep(write_study(recipe=recipe), StopAt(stop + 0.001))
    sweep(progress=(watcher := StopAt()))
    assert min(watcher.seen) > stops[-1] and same_probabilities("tiny", "calm")
    ours, calm = (
        [
            (point.step, point.value)
            for point in MlflowClient(Location.current().uri).get_metric_history(run.info.run_id, "epoch_train_loss")
        ]
        for run in (mlflow_runs()[0], mlflow_runs("calm")[0])
    )
    assert sorted(ours) == sorted(calm) and not list(Path("mlruns/bench").glob("*.unfinished"))


def test_damaged_cache_files_and_checkpoints_only_cost_time(monkeypatch, cache):
    sweep(write_study(name="calm", recipe={"epochs": 2}))
    monkeypatch.setattr(finetune, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        sweep(write_study(recipe={"epochs": 2}), StopAt(0.51))
    (checkpoint,) = Path("mlruns/bench").glob("*.unfinished/*")
    for index, path in enumerate([checkpoint, *(path for path in cache.rglob("*") if path.is_file())]):
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2] if index % 2 else content[:-900] + bytes(900))
    sweep(progress=(watcher := StopAt()))
    assert min(watcher.seen) < 0.5 and same_probabilities("tiny", "calm")


def test_a_file_appears_whole_or_not_at_all_and_a_killed_writers_draft_goes():
    path = Path("folder/file")
    Path("folder/.draft/left by a kill").mkdir(parents=True)
    with atomic_write(path, ".draft") as draft:
        draft.write_text("whole")
        assert not path.exists()
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "whole" and list(path.parent.iterdir()) == [path]


def test_training_that_could_not_be_stored_is_not_done_again(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    sweep(write_study(name="calm"))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Writer, "log_result", fail)
        sweep(write_study())
    monkeypatch.setattr(finetune, "fit_in_stages", None)
    sweep()
    assert statuses() == ["FAILED", "FINISHED"] and same_probabilities("tiny", "calm")
    ours, calm = mlflow_runs()[0].data, mlflow_runs("calm")[0].data
    assert (ours.metrics.keys(), ours.tags.keys()) == (calm.metrics.keys(), calm.tags.keys())


@pytest.mark.parametrize("room", [2_000, 3_000_000])
@pytest.mark.slow
def test_a_full_disk_is_one_message_and_loses_nothing(room):
    """No file can grow past `room` bytes: the first stops the database, the second only the weights."""
    resource = pytest.importorskip("resource")  # Windows has none
    study = {"sweep": {"head_units": [8, 16_000]}}
    sweep(write_study(name="calm", **study))
    withhold("calm")
    sweep(write_study(recipe={"head_units": 8}))
    full = command(
        "run", write_study(**study), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert (full.returncode, len(full.stderr.splitlines())) == (2, 1), full.stderr
    assert statuses().count("FINISHED") == len(sweep().reused) == 1 and same_probabilities("tiny", "calm")


@pytest.mark.slow
def test_two_studies_run_in_one_folder_while_the_ui_is_open(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    sweep(write_study(name="calm", repeats=6))
    withhold("calm")
    server = bench.ui(wait=False, quiet=True)
    try:
        drivers = [start(str(write_study(f"{name}.yaml", name=name, repeats=6))) for name in ("one", "two")]
        search = urllib.request.Request(
            server.url.partition("#")[0] + "ajax-api/2.0/mlflow/runs/search",
            b'{"experiment_ids": ["1", "2", "3"]}',
            {"Content-Type": "application/json"},
        )
        while any(driver.poll() is None for driver in drivers):
            with urllib.request.urlopen(search) as page:
                assert b"run_id" in page.read()
            time.sleep(0.3)
    finally:
        server.stop()
    assert [driver.returncode for driver in drivers] == [0, 0], [driver.stdout.read() for driver in drivers]
    assert statuses("one") == statuses("two") == ["FINISHED"] * 6
    assert same_probabilities("one", "calm") and same_probabilities("two", "calm")


@pytest.fixture
def postgres():
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not (initdb := next(filter(None, found), None)):
        pytest.skip("PostgreSQL is not installed")
    programs, port = Path(initdb).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "check": True, "stdout": subprocess.DEVNULL}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        subprocess.run([programs / "initdb", "-D", "data", "-U", "bench", "-A", "trust", "-E", "UTF8"], **options)
        settings = f"-p {port} -h 127.0.0.1 -k {folder} -F"
        subprocess.run([programs / "pg_ctl", "-D", "data", "-o", settings, "-l", "log", "-w", "start"], **options)
        try:
            yield f"postgresql+psycopg2://bench@127.0.0.1:{port}/postgres"
        finally:
            subprocess.run([programs / "pg_ctl", "-D", "data", "-m", "immediate", "stop"], **options)


@contextlib.contextmanager
def mlflow_server(database, folder, port):
    def answers():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    places = ["--backend-store-uri", database, "--artifacts-destination", folder]
    process = psutil.Popen(
        [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1", *places],
        env={**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_for(answers)
        yield
    finally:
        kill_with_children(process)


@pytest.mark.slow
def test_a_server_on_postgresql_may_be_away_for_a_minute_and_serves_any_folder(postgres, tmp_path, monkeypatch):
    port, study = free_port(), {"recipe": {"epochs": 10}, "repeats": 4}
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    with mlflow_server(postgres, tmp_path / "artifacts", port):
        sweep(write_study(name="calm", **study))
        withhold("calm")
        write_study(**study)
        driver = start()
        assert any("trained in" in line for line in driver.stdout)
        wait_for(lambda: "RUNNING" in statuses())
    time.sleep(60)
    with mlflow_server(postgres, tmp_path / "artifacts", port):
        output = driver.communicate(timeout=300)[0]
        assert driver.returncode == 0 and "Traceback" not in output and "http://" not in output, output
        assert statuses() == ["FINISHED"] * 4 and same_probabilities("tiny", "calm")
        headline = bench.report("study.yaml", quiet=True).results["headline"]

        (tmp_path / "elsewhere").mkdir()
        monkeypatch.chdir(Path(shutil.copy("study.yaml", tmp_path / "elsewhere")).parent)
        assert bench.report("study.yaml", quiet=True).results["headline"] == headline
        result = bench.run(write_study(**{**study, "repeats": 5}), quiet=True)
        assert (len(result.reused), len(result.trained)) == (4, 1) and not Path("mlflow.db").exists()
        search = write_study(name="search", search={"ranges": {"learning_rate": [1e-4, 1e-2]}, "trials": 2})
        assert len(bench.run(search, quiet=True).report.results["tables"]["trials"]) == 2
