"""Whole commands on the GPU. They skip on a host without MLflow."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

pytest.importorskip("mlflow")
pytest.importorskip("optuna")

import bench
from bench.sweep.progress import Progress
from bench.training.methods import finetune
from bench.workers import processes
from tests.gpu.stand_in import stand_in
from tests.helpers import (
    mlflow_runs,
    picture,
    probabilities_by_name,
    save,
    statuses,
    stored,
    sweep,
    write_study,
    write_table,
)

pytestmark = pytest.mark.usefixtures("project")

ROOT = Path(__file__).parents[2]
TABLE = {"format": "table", "path": "labels.csv"}
SEARCH = {"ranges": {"learning_rate": [1e-4, 1e-2]}, "trials": 3}
ILLEGAL_ACCESS = torch.AcceleratorError("CUDA error: an illegal memory access was encountered")


def test_a_study_is_planned_run_rescored_used_and_exported(gpu):
    write_table(".")
    study = write_study(
        data=TABLE, recipe={"epochs": 3, "batch_size": 24}, sweep={"precision": ["float16", "bfloat16"]}
    )
    assert len(bench.plan(study, quiet=True).to_do) == 2
    result = bench.run(study, quiet=True)
    assert len(result.trained) == 2 and torch.cuda.get_device_name() in result.report.html.read_text()
    save(picture(99), "img/007.png")
    assert len(bench.run(study, quiet=True).rescored) == 2
    tables = [table.query("split == 'test'") for table in probabilities_by_name().values()]
    for device in ("cuda", "cpu"):
        predicted = bench.predict(study, *tables[0]["image"], device=device, quiet=True)
        np.testing.assert_allclose(
            predicted.iloc[:, 1:3], np.mean([table.iloc[:, 3:] for table in tables], 0), atol=1e-4
        )
    pytest.importorskip("onnxruntime")
    assert bench.export(study, quiet=True).difference < 1e-4


@pytest.mark.parametrize("stop", [KeyboardInterrupt, RuntimeError])
def test_a_run_that_stops_in_scoring_is_not_trained_again(gpu, monkeypatch, stop):
    class Stop(Progress):
        def advanced(self, run, phase, fraction, status):
            if phase == "scoring test images":
                raise stop

    with pytest.raises(KeyboardInterrupt) if stop is KeyboardInterrupt else contextlib.nullcontext():
        sweep(write_study(), Stop(), "cuda")
    monkeypatch.setattr(finetune, "fit_in_stages", None)
    assert len(sweep(device="cuda").trained) == 1
    (run,) = stored().runs.values()
    assert run.provenance["device"] == torch.cuda.get_device_name() and run.metrics["train_seconds"] > 0


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("cuDNN has no engine")])
@pytest.mark.slow
def test_a_fault_of_the_machine_uses_up_no_trial(error):
    def fail(name, args):
        if name == "convolution" and args[0].shape[1] == 3:
            raise type(error)(*error.args)

    with stand_in() as gpu:
        gpu.watch = fail
        result = bench.run(write_study(search=SEARCH), quiet=True)
    assert len(result.failed) == 3 and str(error) in result.report.html.read_text()
    assert (
        len(sweep().trained) == 3
        and [(trial.state, trial.reason) for trial in stored().trials] == [("complete", "")] * 3
    )


def test_a_machine_that_fails_every_trial_ends_a_search_that_only_time_bounds(monkeypatch):
    monkeypatch.setattr(finetune, "fit_in_stages", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    monkeypatch.setattr("bench.sweep.search._MOST_FAULTS_IN_A_ROW", 2)
    assert len(sweep(write_study(search={"ranges": SEARCH["ranges"], "minutes": 60})).failed) == 2
    assert len(sweep().failed) == 4  # those two again, and two new ones


def in_workers(monkeypatch, watch):
    """Worker processes get a stand-in of their own. `watch` is the body of a function of `name` and `OnGpu`."""
    setup = (
        "import os, pathlib, time, torch; from tests.gpu.stand_in import OnGpu, stand_in\n"
        f"def watch(name, args):\n    {watch}\n"
        "with stand_in(count=2) as gpu:\n    gpu.watch = watch\n    work()\n"
    )
    monkeypatch.setattr(processes, "_PROGRAM", processes._PROGRAM.replace("work()\n", setup))
    monkeypatch.syspath_prepend(ROOT)


@pytest.mark.slow
def test_after_a_lasting_error_a_new_process_goes_on_with_the_only_gpu(monkeypatch):
    def watch(name, args):
        broken.append(name == "convolution_backward" or any(broken[-1:]))
        if broken[-1]:
            raise type(ILLEGAL_ACCESS)(*ILLEGAL_ACCESS.args)

    in_workers(monkeypatch, "pass")
    broken = []
    with stand_in() as gpu:
        gpu.watch = watch
        tally = sweep(write_study(repeats=2), device="cuda")
    assert len(tally.trained) == 2 and statuses() == ["FINISHED", "FINISHED", "KILLED"]
    assert "cuda:0 failed: CUDA error: an illegal" in mlflow_runs()[-1].data.tags["bench.reason"]


@pytest.mark.slow
def test_a_gpu_that_breaks_for_good_costs_one_worker(monkeypatch):
    class Said(Progress):
        def warn(self, text):
            said.append(text)
            Path("retired").touch()

    # The second GPU fails in its first step. The first waits, so that it does not finish the study alone meanwhile.
    said = []
    in_workers(
        monkeypatch,
        "if OnGpu.device.index == 1 and (name == 'convolution_backward' or os.path.exists('broken')):\n"
        "        pathlib.Path('broken').touch(); raise torch.AcceleratorError('CUDA error: uncorrectable ECC error')\n"
        "    while name == 'convolution_backward' and not os.path.exists('retired'): time.sleep(0.1)",
    )
    monkeypatch.setattr("bench.workers.remote._MOST_FALSE_STARTS", 1)
    with stand_in(count=2):
        tally = sweep(write_study(repeats=3), Said(), "auto")
    assert len(tally.trained) == 3 and statuses() == ["FINISHED"] * 3 + ["KILLED"]
    assert len(said) == 1 and "cuda:1 cannot be used: CUDA error: uncorrectable ECC" in said[0]


@pytest.mark.slow
def test_a_gpu_that_another_program_fills_fails_no_run(monkeypatch):
    in_workers(
        monkeypatch,
        "if OnGpu.device.index == 1 and name == 'convolution_backward':\n"
        "        pathlib.Path('full').touch(); raise torch.OutOfMemoryError\n"
        "    while name == 'convolution_backward' and not os.path.exists('full'): time.sleep(0.1)",
    )
    with stand_in(count=2):
        tally = sweep(write_study(repeats=5), device="auto")
    assert len(tally.trained) == 5 and "FAILED" in statuses()


@pytest.mark.slow
def test_a_grid_on_real_images_agrees_with_the_cpu(shared):
    """A run's seed follows its `precision` setting, so every arm has `auto`, and is told what that means."""
    environment = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    data = {"format": "isic2017", "path": str(shared / "isic2017"), "limit": 100}
    recipe = {"weights": "pretrained", "architecture": "resnet18.tv_in1k", "resolution": 64}

    def run(precision, device):
        write_study(name=precision, data=data, recipe=recipe, sweep={"optimiser": ["sgdm", "adam"]})
        program = (
            "import torch, bench.cli, bench.training.group, tests.gpu.stand_in\n"
            f"bench.training.group.training_dtype = lambda *_: torch.{precision}\n"
            "with tests.gpu.stand_in.any_gpu(): bench.cli.main()"
        )
        command = [sys.executable, "-c", program, "run", "study.yaml", "--device", device]
        subprocess.run(command, check=True, env={**environment, "PYTHONPATH": str(ROOT)})
        assert Path(f"reports/{precision}/report.html").exists()
        return stored(precision)

    cpu = run("float32", "cpu")
    for precision in ("float16", "bfloat16"):
        gpu = run(precision, "cuda")
        assert gpu.runs.keys() == cpu.runs.keys() and len(gpu.runs) == 2
        for key, ours in gpu.runs.items():
            gaps = (gpu.probabilities[key].iloc[:, 3:] - cpu.probabilities[key].iloc[:, 3:]).abs().to_numpy()
            assert ours.provenance["precision"] == precision and "thread" not in ours.provenance["device"]
            assert 0 < gaps.mean() < 0.015 and gaps.max() < 0.1
            assert ours.metrics["test_auc"] == pytest.approx(cpu.runs[key].metrics["test_auc"], abs=0.015)
