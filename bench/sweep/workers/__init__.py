"""Where jobs run: in this process, in one process per device, or on a Ray cluster. Workers only compute."""

from contextlib import AbstractContextManager

from bench.data.dataset import Dataset
from bench.sweep.workers.base import InProcess, Workers
from bench.sweep.workers.connection import on_ray
from bench.sweep.workers.processes import Processes
from bench.training.device import choose_devices

__all__ = ["Workers", "open_workers"]


def open_workers(dataset: Dataset, device: str, ray: str | None) -> AbstractContextManager[Workers]:
    if ray:
        return on_ray(dataset, device, ray)
    if len(devices := choose_devices(device)) == 1:
        return InProcess(dataset, devices[0])
    return Processes(dataset, devices)
