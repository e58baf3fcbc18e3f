import contextlib
import ntpath
import os
import posixpath
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import safetensors.torch
import timm
from hypothesis import given
from hypothesis import strategies as st

import bench
from bench.results import ExpectedRun
from bench.study import Cell, Recipe
from bench.sweep.placement import Placement
from bench.sweep.planning import PlannedRun
from bench.sweep.progress import Progress
from bench.sweep.retries import Retries
from bench.training.job import MachineFault, WorkerLost
from bench.workers import processes
from bench.workers.connection import private_cluster
from tests.cluster import Cluster
from tests.helpers import (
    mlflow_runs,
    same_probabilities,
    start,
    statuses,
    stored,
    sweep,
    wait_for,
    withhold,
    write_study,
    write_table,
)

GRID = {"resolution": [24, 32], "optimiser": ["sgdm", "adam"]}


def planned(resolution, repeat):
    cell = Cell(Recipe(preset="modern", architecture="a", resolution=resolution), repeat)
    return PlannedRun(cell, ExpectedRun.of("", {}, f"{resolution}|{repeat}", "", ""), None, 0)


def test_groups_go_whole_and_longest_first_and_split_only_for_an_idle_worker():
    placement = Placement(planned(side, repeat) for side in (8, 32, 16) for repeat in (1, 2, 3))
    side_of = {planned(side, 1).cell.recipe.group_key: side for side in (8, 16, 32)}
    taken = [placement.take(worker, side_of.get).cell.recipe.resolution for worker in "abbbbbbba"]
    assert taken == [32, 16, 16, 16, 8, 8, 8, 32, 32] and placement.take("a") is None


@given(
    st.dictionaries(st.sampled_from("abc"), st.sampled_from([None, MachineFault, WorkerLost]), min_size=1), st.randoms()
)
def test_every_run_ends_once_and_one_bad_worker_fails_none(faults, rng):
    runs = [planned(side, repeat) for side in (8, 16) for repeat in range(1, 9)]
    placement, retries, held, ended = Placement(runs), Retries(), {}, {}
    for _ in range(200):
        for worker in sorted(faults.keys() - held.keys(), key=lambda name: (retries.is_suspect(name), name)):
            if not (retries.is_suspect(worker) and held) and (
                run := retries.take(worker, len(faults)) or placement.take(worker)
            ):
                held[worker] = run
        if held:
            run = held.pop(worker := rng.choice(sorted(held)))
            if not (fault := faults[worker]) or not retries.add(run, worker, fault(), len(faults)):
                placement.end(run)  # it raises if the run has ended before
                ended[run.expected.key] = fault
    assert placement.is_over and len(ended) == len(runs)
    if len(faults) > 1 and sum(map(bool, faults.values())) <= 1:
        assert not any(ended.values())


def worker_processes(parent=None):
    return [child for child in psutil.Process(parent).children() if "workers.processes" in " ".join(child.cmdline())]


@pytest.mark.slow
def test_two_workers_match_one_and_survive_the_death_of_either(project):
    class KillOnce(Progress):
        is_done = False

        def advanced(self, run, phase, fraction, status):
            if phase != "starting" and not self.is_done:
                self.is_done = True
                for process in worker_processes():
                    process.kill()

    grid = {**GRID, "method": ["finetune", "finetune-fisher"]}
    recipe = {"epochs": 4, "fisher_components": 2, "fisher_scales": [0], "fisher_layer": "layer1"}
    sweep(write_study(name="calm", sweep=grid, recipe=recipe))
    tally = sweep(write_study(sweep=grid, recipe=recipe), KillOnce(), "cpu,cpu")
    assert not tally.failed and statuses().count("FINISHED") == 8 and set(statuses()) == {"FINISHED", "KILLED"}
    assert same_probabilities("tiny", "calm") and not worker_processes()
    assert all("one of 2 workers" in run.provenance["device"] for run in stored().runs.values())


@pytest.mark.slow
def test_workers_do_not_run_a_script_without_a_main_guard_again(project):
    write_study(repeats=2)
    Path("script.py").write_text(
        "import bench\nopen('starts', 'a').write('x')\nbench.run('study.yaml', 'cpu,cpu', quiet=True)"
    )
    environment = {**os.environ, "PYTHONPATH": str(Path(bench.__file__).parents[1])}
    subprocess.run([sys.executable, "script.py"], env=environment, check=True)
    assert Path("starts").read_text() == "x" and statuses() == ["FINISHED"] * 2


@pytest.mark.slow
def test_workers_prune_and_die_with_their_driver(project):
    search = {"ranges": {"learning_rate": [1e-5, 1e-1]}, "trials": 2000}
    write_study(recipe={"epochs": 3, "augmentation": "none"}, search=search)
    with start("study.yaml", "--device", "cpu,cpu") as driver:
        assert any("pruned after" in line for line in driver.stdout)
        workers = worker_processes(driver.pid)
        assert os.name == "nt" or os.getpgid(driver.pid) not in [os.getpgid(each.pid) for each in workers]  # Ctrl-C
        driver.kill()
    assert len(workers) == 2
    wait_for(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in workers))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cpu,cuda:99"}, 'no device "cuda:99"'),
        ({"ray": "head"}, "HOST:PORT"),
        ({"ray": "ray://head:10001"}, "HOST:PORT"),
        ({"ray": "local", "device": "cuda:1"}, "auto, cpu or cuda"),
    ],
)
def test_a_wrong_device_or_address_is_refused(project, options, message):
    pytest.importorskip("ray")
    with pytest.raises(bench.Refused, match=message):
        bench.run(write_study(), quiet=True, **options)


@pytest.mark.slow
def test_a_local_cluster_listens_on_loopback_only_and_leaves_nothing(project):
    write_study(sweep=GRID)
    with start("study.yaml", "--ray", "local") as driver:
        assert any("trained in" in line for line in driver.stdout)
        family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        hosts = set()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                hosts |= {end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end}
        output = driver.stdout.read()
    assert driver.returncode == 0, output
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    assert len(family) > 3 and not psutil.wait_procs(family, 30)[1]
    assert statuses() == ["FINISHED"] * 4


@pytest.mark.slow
def test_two_nodes_match_a_local_run_and_one_may_be_killed(project, tmp_path):
    write_table(".", count=48)
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), "start.safetensors")
    study = {
        "data": {"format": "table", "path": "labels.csv"},
        "sweep": GRID,
        "repeats": 2,
        "recipe": {"weights": "start.safetensors", "epochs": 12},
    }
    sweep(write_study(name="calm", **study))
    withhold("calm")
    write_study(**study)
    with Cluster(tmp_path) as cluster:
        cluster.add("head")
        cluster.add("node")
        driver = start("study.yaml", "--ray", cluster.address, env=cluster.environment)
        cluster.callback(driver.kill)
        assert any("trained in" in line for line in driver.stdout)
        wait_for(lambda: list(tmp_path.glob("node/weights-*")) and statuses().count("RUNNING") == 2)
        finished = {run.info.run_id for run in mlflow_runs() if run.info.status == "FINISHED"}
        cluster.kill("node")
        output = driver.stdout.read()
        driver.wait()
    assert driver.returncode == 0 and "lost its worker" in output, output
    assert statuses() == ["FINISHED"] * 8 + ["KILLED"] and finished < {run.info.run_id for run in mlflow_runs()}
    assert same_probabilities("tiny", "calm") and not list(tmp_path.glob("node/pixels/*"))


def test_on_windows_ctrl_c_spares_the_workers_and_ray_gets_its_own_home(monkeypatch, tmp_path):
    def record(command, **options):
        assert options["startupinfo"] == {"lpAttributeList": {"handle_list": inherited}}
        assert inherited == [int(command[3])] and "pass_fds" not in options
        raise InterruptedError(options["creationflags"])

    inherited = []
    with monkeypatch.context() as patch, pytest.raises(InterruptedError, match="512"):
        patch.setattr(processes, "sys", SimpleNamespace(platform="win32", executable="python", path=[]))
        patch.setattr(os, "set_handle_inheritable", lambda handle, _: inherited.append(handle), raising=False)
        patch.setattr(subprocess, "STARTUPINFO", dict, raising=False)
        patch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 512, raising=False)
        patch.setattr(subprocess, "Popen", record)
        processes.Processes(None, ["cpu"]).replace("cpu/0")
    for name, value in private_cluster(tmp_path).items():
        monkeypatch.setenv(name, value)
    assert ntpath.expanduser("~") == posixpath.expanduser("~") == str(tmp_path)
