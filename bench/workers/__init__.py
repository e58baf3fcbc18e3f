"""Where jobs run: in this process, in one process per device, or on a Ray cluster. Workers only compute."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from bench.data.dataset import Dataset
from bench.workers.base import Workers
from bench.workers.connection import on_ray

__all__ = ["Workers", "open_workers"]


def open_workers(
    dataset: Dataset, device: str, ray: str | None, warn: Callable[[str], None]
) -> AbstractContextManager[Workers]:
    """Ray's workers start before this process imports torch, so that they import theirs meanwhile."""
    if ray:
        return on_ray(dataset, device, ray, warn)
    from bench.training.selection import choose_devices
    from bench.workers.in_process import in_process
    from bench.workers.processes import Processes

    if len(devices := choose_devices(device, warn)) == 1:
        return in_process(dataset, devices[0])
    return Processes(dataset, devices, warn)
