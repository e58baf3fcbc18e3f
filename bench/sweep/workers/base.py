"""What the sweep asks of its workers, and the simplest of them."""

from typing import Protocol, Self

import torch

from bench.training.job import Ending, Events, Job, Pixels, Pruned, RunFailed
from bench.training.trainer import Trainer


class Workers(Protocol):
    @property
    def count(self) -> int: ...

    def idle(self) -> list[str]: ...

    def start(self, worker: str, job: Job, events: Events) -> None: ...

    def wait(self) -> tuple[str, Ending] | None:
        """Pass events on until a job ends. None means that nothing ended, but a worker may have joined."""


class InProcess:
    count = 1

    def __init__(self, pixels: Pixels, device: torch.device) -> None:
        self._trainer, self._name = Trainer(pixels, device), str(device)
        self._work: list[tuple[Job, Events]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._trainer.release()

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
