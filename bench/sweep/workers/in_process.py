"""The simplest of workers: this process itself."""

import contextlib
from collections.abc import Iterator

import torch

from bench.sweep.workers.base import Workers
from bench.training.device import imports_set_aside
from bench.training.job import Ending, Events, Job, Pixels, Pruned, RunFailed
from bench.training.trainer import Trainer


@contextlib.contextmanager
def in_process(pixels: Pixels, device: torch.device) -> Iterator[Workers]:
    trainer = Trainer(pixels, device)
    with imports_set_aside():
        try:
            yield _InProcess(trainer, str(device))
        finally:
            trainer.release()


class _InProcess:
    count = 1

    def __init__(self, trainer: Trainer, name: str) -> None:
        self._trainer, self._name = trainer, name
        self._work: list[tuple[Job, Events]] = []

    def idle(self) -> list[str]:
        return [] if self._work else [self._name]

    def start(self, worker: str, job: Job, events: Events) -> None:
        self._work.append((job, events))

    def wait(self) -> tuple[str, Ending] | None:
        return (self._name, run_to_ending(self._trainer, *self._work.pop())) if self._work else None


def run_to_ending(trainer: Trainer, job: Job, events: Events) -> Ending:
    try:
        return trainer.run(job, events)
    except (RunFailed, Pruned) as stop:
        return type(stop)(str(stop))  # a new one has no traceback to hold the run's tensors
