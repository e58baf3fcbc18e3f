"""One device needs no other process, so the driver trains its jobs itself."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from bench.data.dataset import Dataset
from bench.errors import Refused
from bench.training.job import Events, Job, JobEnd, MachineFault, WorkerLost
from bench.training.memory import imports_set_aside
from bench.training.trainer import Trainer
from bench.workers.processes import Processes
from bench.workers.serving import run_job


@contextlib.contextmanager
def in_process(dataset: Dataset, device: torch.device) -> Iterator["_InProcess"]:
    trainer = Trainer(dataset, device)
    with imports_set_aside(), contextlib.ExitStack() as stack:
        stack.callback(trainer.release)
        yield _InProcess(trainer, str(device), lambda: stack.enter_context(Processes(dataset, [device])))


class _InProcess:
    """After a lasting CUDA error only a new process can use the device, so a worker process takes over."""

    count = 1

    def __init__(self, trainer: Trainer, name: str, start_successor: Callable[[], Processes]) -> None:
        self._trainer, self._name, self._start_successor = trainer, name, start_successor
        self._work: list[tuple[Job, Events]] = []
        self._successor: Processes | None = None

    def idle(self) -> list[str]:
        if self._successor:
            return self._successor.idle()
        return [] if self._work else [self._name]

    def start(self, worker: str, job: Job, events: Events) -> None:
        if self._successor:
            self._successor.start(worker, job, events)
        else:
            self._work.append((job, events))

    def wait(self) -> tuple[str, JobEnd] | None:
        if self._successor:
            ended = self._successor.wait()
            if ended and type(ended[1]) is MachineFault:
                raise Refused(
                    f"{self._name} failed earlier, and its memory is free only once this program ends; "
                    "finished runs are kept, so start it again to resume"
                )
            return ended
        if not self._work:
            return None
        if isinstance(job_end := run_job(self._trainer, *self._work.pop()), WorkerLost):
            self._successor = self._start_successor()
        return self._name, job_end
