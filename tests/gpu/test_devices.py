"""Cards that cannot be used, errors that last, and a program that has changed torch's settings."""

import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

from bench import Refused
from bench.training.job import MachineFault, RunFailed, WorkerLost
from bench.training.selection import choose_device, choose_devices
from tests.gpu.jobs import CPU, CUDA, FISHER, Record, job, run
from tests.gpu.stand_in import stand_in

OLD_DRIVER = "CUDA initialization: The NVIDIA driver on your system is too old (found version 11040). Please update"


def assert_passed_over(cause):
    said = []
    assert choose_devices("auto", said.append) == [choose_device("auto")] == [CPU]
    assert len(said) == 1 and said[0].startswith("Using the CPU, because") and cause in said[0] and "\n" not in said[0]
    for name in ("cuda", "cuda:0", "cpu,cuda:0")[: 2 if "kernel" in cause else 3]:
        with pytest.raises(Refused, match=cause):
            choose_devices(name)
    assert choose_devices("cpu", said.append) == [CPU] and len(said) == 1


@pytest.mark.parametrize("count", [1, 2])
def test_a_card_with_an_old_driver_is_not_chosen(monkeypatch, count):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(warnings.warn(OLD_DRIVER, stacklevel=1)))
    assert_passed_over("driver on your system is too old")


def test_a_card_that_torch_has_no_kernels_for_is_not_chosen():
    with stand_in() as gpu:
        assert choose_devices("auto") == [CUDA]
        gpu.watch = Breakdown(torch.AcceleratorError("CUDA error: no kernel image is available\nSearch for it."), 0)
        assert_passed_over("no kernel image")


def test_the_owner_of_a_card_is_told_that_torch_lacks_cuda(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr("shutil.which", lambda name: name == "nvidia-smi" and "C:/Windows/System32/nvidia-smi.exe")
    assert_passed_over("built without CUDA")


class Breakdown:
    """From the `start`th operation on, or only then."""

    def __init__(self, error, start, lasts=True):
        self._error, self._left, self._lasts = error, start, lasts

    def __call__(self, name, args):
        self._left -= 1
        if self._left == -1 or (self._left < 0 and self._lasts):
            raise type(self._error)(*self._error.args)


@pytest.mark.parametrize(
    ("error", "lasts", "kind"),
    [
        (torch.AcceleratorError("CUDA error: an illegal memory access was encountered"), True, WorkerLost),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), True, WorkerLost),
        (RuntimeError("cannot allocate a plan for this memory layout"), False, MachineFault),
        (ValueError("expected more than 1 value per channel"), False, RunFailed),
    ],
)
def test_errors_are_told_apart_by_type_and_by_trying_the_device(error, lasts, kind):
    with stand_in() as gpu, pytest.raises(RunFailed) as caught:
        gpu.watch = Breakdown(error, 900, lasts)
        run(job())
    assert caught.type is kind and str(error) in str(caught.value) and "out of memory" not in str(caught.value)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("FIND was unable to find an engine to execute this computation"),
    ],
)
def test_each_way_of_running_out_is_retried(error):
    with stand_in() as gpu:
        gpu.watch = Breakdown(error, 900, lasts=False)
        run(job(), events=(events := Record()))
    assert len(events.curves) == 2


def test_an_error_of_the_device_never_passes_for_a_scale_that_is_too_small():
    def watch(name, args):
        if name == "convolution" and args[0].shape[1:3] == (3, 32):
            raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED")

    with stand_in() as gpu, pytest.raises(MachineFault, match="NOT_SUPPORTED"):
        gpu.watch = watch
        run(job(method="fisher", **FISHER))


NOTEBOOK = """
import torch
from bench.training.job import TRAINING
from tests.gpu.jobs import Record, job, run
from tests.gpu.stand_in import any_gpu

backends = torch.backends
def settings():
    levels = (backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul)
    return [level.fp32_precision for level in levels], backends.cudnn.deterministic, backends.cudnn.benchmark

class Watch(Record):
    def advance(self, phase, fraction):
        assert settings() == (["ieee"] * 4, before[1], phase == "training" and not before[1]), settings()

for cell in (
    "pass",
    "backends.fp32_precision = 'tf32'",
    "backends.cudnn.conv.fp32_precision = 'ieee'; backends.cudnn.deterministic = True",
    "torch.set_float32_matmul_precision('medium'); torch.set_grad_enabled(False)",
    "torch.set_default_device('cuda' if torch.cuda.is_available() else 'meta')",
):
    exec(cell)
    before = settings()
    with any_gpu():
        run(job(epochs=1), events=Watch())
    assert settings() == before, (cell, settings())
"""


@pytest.mark.slow
def test_a_notebooks_settings_neither_break_a_run_nor_are_changed_by_it():
    """In a process of its own, since torch cannot put every one of them back."""
    result = subprocess.run(
        [sys.executable, "-c", NOTEBOOK], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
