"""Where jobs run: in this process, in one process per device, or on a Ray cluster. Workers only compute."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from bench.data.dataset import Dataset
from bench.training.job import Events, Job, JobEnd
from bench.workers.connection import on_ray


class Workers(Protocol):
    """What the sweep asks of its workers."""

    @property
    def count(self) -> int: ...

    def idle(self) -> list[str]: ...

    def start(self, worker: str, job: Job, events: Events) -> None: ...

    def wait(self) -> tuple[str, JobEnd] | None:
        """Pass events on until a job ends. None means that nothing ended, but a worker may have joined."""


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
