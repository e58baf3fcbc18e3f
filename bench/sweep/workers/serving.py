"""A worker's end of the conversation with the driver, whatever carries it."""

import traceback
from collections.abc import Callable
from time import monotonic
from typing import Any, Protocol

import numpy as np

from bench.errors import Refused
from bench.sweep.workers.remote import Message
from bench.training.job import Events, Job, JobEnd, Outcome, Pruned, RunFailed, WorkerLost
from bench.training.memory import imports_set_aside
from bench.training.trainer import Trainer

_SECONDS_BETWEEN_ADVANCES = 2  # each costs the cores that train some tens of milliseconds


class Line(Protocol):
    def send(self, message: Message) -> None: ...

    def receive(self) -> Any: ...


@imports_set_aside()
def serve(line: Line, trainer: Trainer, prepare: Callable[[Job], Job] = lambda job: job) -> None:
    """Train the driver's jobs on the main thread, where glibc's allocator is quickest.

    It ends only by raising `WorkerLost`, and its process must then end too.
    """
    line.send(("ready", ()))
    while True:
        job = line.receive()
        try:
            job_end = run_job(trainer, prepare(job), _Relay(line, job.is_trial))
        except (Refused, OSError) as error:
            line.send(("raise", (error,)))
        except Exception:
            line.send(("raise", (RuntimeError(f"a worker failed:\n{traceback.format_exc()}"),)))
        else:
            if isinstance(job_end, WorkerLost):
                raise job_end
            line.send(("ended", (job_end,)))


def run_job(trainer: Trainer, job: Job, events: Events) -> JobEnd:
    try:
        return trainer.run(job, events)
    except (RunFailed, Pruned) as stop:
        return type(stop)(str(stop))  # a new one has no traceback to hold the run's tensors


class _Relay:
    def __init__(self, line: Line, may_be_pruned: bool) -> None:
        self._line, self._may_be_pruned, self._told_at = line, may_be_pruned, 0.0

    def advance(self, phase: str, fraction: float) -> None:
        if monotonic() - self._told_at > _SECONDS_BETWEEN_ADVANCES:
            self._line.send(("advance", (phase, fraction)))
            self._told_at = monotonic()

    def epoch(self, curves: dict[str, float], validation: np.ndarray | None) -> None:
        self._line.send(("epoch", (curves, validation)))
        if self._may_be_pruned and (pruned := self._line.receive()):
            raise pruned

    def checkpoint(self, content: bytes) -> None:
        self._line.send(("checkpoint", (content,)))

    def unscored(self, outcome: Outcome) -> None:
        self._line.send(("unscored", (outcome,)))
