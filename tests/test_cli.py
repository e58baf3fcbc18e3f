import inspect
import json
import os
import pydoc
import random
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import bench
from bench import errors
from bench.api.server import Server
from bench.api.templates import templates
from bench.cli import app
from bench.data.catalogue import PUBLIC_DATASETS
from tests.helpers import command, mlflow_runs, same_probabilities, start, statuses, sweep, wait_for, write_study

pytestmark = pytest.mark.usefixtures("project")


def imported_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_help_imports_nothing_heavy():
    assert not imported_by("import bench.cli") & {"torch", "mlflow", "pandas", "numpy", "pydantic"}
    assert "score" in command("--help").stdout


def test_help_lists_every_choice_and_dir_every_function():
    def words(name):
        return set(re.split(r"[,.]?\s+", re.sub(r"-\n\s+", "-", CliRunner().invoke(app, [name, "--help"]).output)))

    assert words("init") >= templates().keys() and words("fetch") >= {*PUBLIC_DATASETS, "dermamnist"}
    assert errors.suggestion("?", "abcdefghijklmnop").endswith("o, p")
    assert {each.callback.__name__ for each in app.registered_commands} < set(dir(bench))
    assert "status(study" in pydoc.render_doc(bench, renderer=pydoc.plaintext)


def test_version():
    result = command("--version")
    assert (result.returncode, result.stdout) == (0, f"lesionbench {bench.__version__}\n")


@pytest.mark.parametrize("name", sorted(set(bench.__all__) - {"Refused"}))
def test_help_on_a_function_has_its_arguments_its_error_and_an_example(name):
    function = getattr(bench, name)
    assert [each for each in inspect.signature(function).parameters if f"`{each}" not in function.__doc__] == []
    assert "`Refused`" in function.__doc__ and f"bench.{name}(" in function.__doc__


def test_a_finished_study_is_resumed_and_reported_without_torch_mlflow_or_telemetry():
    bench.run(write_study(recipe={"architecture": "test_resnet"}), quiet=True)
    environment = "import os\nos.environ.pop('MLFLOW_DISABLE_TELEMETRY')\n"
    check = "assert os.environ['MLFLOW_DISABLE_TELEMETRY'] == 'true'"
    commands = "bench.run('study.yaml')\nbench.report('tiny')\nbench.status('study.yaml')\nbench.clean()"
    assert not {"torch", "mlflow"} & imported_by(f"{environment}import bench\n{commands}\n{check}")


def test_ray_workers_are_started_without_waiting_for_torch():
    pytest.importorskip("ray")
    assert "torch" not in imported_by("import bench.sweep.runner, bench.workers.cluster")


def test_init_never_overwrites():
    assert command("init").returncode == 0
    Path("study.yaml").write_text("mine")
    again = command("init", "mahbod2020")
    assert (again.returncode, Path("study.yaml").read_text()) == (2, "mine") and "--output" in again.stderr


def test_init_gives_commands_that_can_be_pasted(capsys):
    bench.init("demo", "my study.yaml")
    assert "`bench run 'my study.yaml'`" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"recipe": {"epoch": 3}}, 'did you mean "epochs"'),
        ({"sweep": {"architecture": ["test_resnet", "resnet81.tv_in1k"]}}, 'did you mean "resnet18"'),
        ({"recipe": {"weights": "nowhere.pt"}}, "there is no file"),
        ({"data": {"format": "folders", "path": "nowhere"}}, "does not exist"),
    ],
)
def test_a_refusal_is_one_message_and_status_2(study, message):
    result = command("run", write_study(**study))
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert message in result.stderr and not Path("mlruns/1").exists()


@pytest.mark.slow
def test_a_diverged_run_is_a_hole_and_status_1():
    result = command("run", write_study(sweep={"learning_rate": [1e30, 1e-3]}))
    assert result.returncode == 1 and "\x1b" not in result.stdout and "Traceback" not in result.stderr
    assert statuses() == ["FAILED", "FINISHED"]
    report = Path("reports/tiny/report.md").read_text()
    assert "Only 1 of 2 runs finished: 1 failed" in report and "diverged" in report


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_second_run_is_refused_and_a_stop_says_how_to_resume(stop):
    write_study(recipe={"epochs": 10_000})
    process = start()
    try:
        process.stdout.readline()
        wait_for(lambda: list(Path("mlruns/bench").glob("*.log")) and statuses())
        second = command("run", "study.yaml")
        assert second.returncode == 2 and "already running" in second.stderr
        process.send_signal(stop)
        output = process.communicate(timeout=30)[0]
    finally:
        process.kill()
    assert process.returncode == 130 and "to resume: bench run study.yaml" in output and "Traceback" not in output
    assert statuses() == ["KILLED"]


@pytest.mark.slow
def test_kill_9_loses_and_repeats_nothing():
    kills = 2  # perf/faults.py does fifty
    Path("mlflow.db").unlink()
    write_study(repeats=3 * kills)
    with start() as process:
        wait_for(lambda: list(Path().glob(".mlflow.db.*")))
        time.sleep(0.3)
        process.kill()
    rng, finished = random.Random(0), set()
    for _ in range(kills):
        with start() as process:
            next((line for line in process.stdout if "trained in" in line), None)
            time.sleep(rng.uniform(0, 0.5))
            process.kill()
        finished |= {run.info.run_id for run in mlflow_runs() if run.info.status == "FINISHED"}
    assert command("run", "study.yaml").returncode == 0
    assert statuses().count("FINISHED") == 3 * kills and set(statuses()) <= {"FINISHED", "KILLED"}
    assert finished <= {run.info.run_id for run in mlflow_runs() if run.info.status == "FINISHED"}
    sweep(write_study(name="calm", repeats=3 * kills))
    assert same_probabilities("tiny", "calm")
    assert not list(Path().glob(".mlflow.db.*"))


def test_ui_stops_its_server_when_it_is_interrupted_while_printing(monkeypatch):
    sweep(write_study())
    process = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(30)"])

    def say(self, text, *style):
        if text.startswith("By fusion"):
            raise KeyboardInterrupt

    monkeypatch.setattr("bench.api.server._start", lambda location, url, port: Server(url, process))
    monkeypatch.setattr("bench.api.terminal.Terminal.say", say)
    with pytest.raises(KeyboardInterrupt):
        bench.ui()
    assert process.poll() is not None


@pytest.mark.slow
def test_ui_serves_the_runs_and_can_be_the_tracking_server(monkeypatch, tmp_path):
    sweep(write_study())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = bench.ui(wait=False, quiet=True)
    try:
        address = server.url.partition("/#")[0]
        assert address.startswith("http://127.0.0.1:") and "/experiments/1/runs" in server.url
        with urllib.request.urlopen(
            f"{address}/get-artifact?path=probabilities.csv&run_uuid={mlflow_runs()[0].info.run_id}"
        ) as page:
            assert page.read().startswith(b"image,split,label,")
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        assert len(sweep(write_study(name="remote")).trained) == len(sweep().reused) == 1
        assert bench.report("remote", quiet=True).results["headline"] and not Path("mlflow.db").exists()
        sweep(write_study(name="remote", repeats=2, recipe={"epochs": 2}))
        assert bench.clean("remote", yes=True, quiet=True).runs == {"remote": 1}
        assert len(sweep(write_study(name="renamed", repeats=2, recipe={"epochs": 2}), borrows=True).reused) == 2
        assert bench.report("renamed", quiet=True).results["headline"]
        disks = {each.name: each.disk_bytes for each in bench.status(quiet=True)}
        assert disks["remote"]["weights"] == disks["renamed"]["weights"] > 0 == disks["remote"]["unused weights"]
    finally:
        server.stop()


@pytest.mark.slow
def test_the_wheel_carries_templates_baselines_and_the_page(tmp_path):
    site, root = tmp_path / "site", Path(__file__).parents[1]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, root], check=True)
    installed = {"env": {**os.environ, "PYTHONPATH": str(site)}}
    assert command("init", **installed).returncode == 0 and (site / "bench/studies/demo.yaml").exists()
    assert command("run", write_study(), **installed).returncode == 0
    assert json.loads(Path("reports/tiny/results.json").read_text())["headline"]["metric"] == "auc"


@pytest.mark.parametrize(
    ("version", "message"), [((3, 14), r'extra; in the .* "\.\[ray\]"'), ((3, 15), r"no build for Python 3\.15")]
)
def test_a_missing_extra_says_how_to_get_it(monkeypatch, version, message):
    monkeypatch.setattr(errors, "sys", SimpleNamespace(version_info=version))
    assert re.search(message, str(errors.missing_extra("ray")))
