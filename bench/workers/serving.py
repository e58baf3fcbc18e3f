"""A worker's loop, whichever transport carries its messages."""

import traceback
from collections.abc import Callable
from time import monotonic
from typing import Any, Protocol

import numpy as np

from bench.errors import Refused
from bench.training.job import Events, Job, JobEnd, Outcome, Pruned, RunFailed, WorkerLost
from bench.training.memory import imports_set_aside
from bench.training.trainer import Trainer
from bench.workers.messages import Advance, Checkpoint, Epoch, Message, Ready, Unscored

_SECONDS_BETWEEN_ADVANCES = 2  # each message takes tens of milliseconds from the cores that train


class Connection(Protocol):
    def send(self, message: Message, /) -> None: ...

    def recv(self) -> Any: ...


@imports_set_aside()
def serve(driver: Connection, trainer: Trainer, prepare: Callable[[Job], Job] = lambda job: job) -> None:
    """Train the driver's jobs on the main thread, where glibc's allocator is quickest.

    It ends only by raising `WorkerLost`, and its process must then end too.
    """
    driver.send(Ready())
    while True:
        job = driver.recv()
        try:
            job_end = run_job(trainer, prepare(job), _Relay(driver, job.is_trial))
        except (Refused, OSError) as error:
            driver.send(error)
        except Exception:
            driver.send(RuntimeError(f"a worker failed:\n{traceback.format_exc()}"))
        else:
            if isinstance(job_end, WorkerLost):
                raise job_end
            driver.send(job_end)


def run_job(trainer: Trainer, job: Job, events: Events) -> JobEnd:
    try:
        return trainer.run(job, events)
    except (RunFailed, Pruned) as stop:
        return type(stop)(str(stop))  # a new one has no traceback to hold the run's tensors


class _Relay:
    def __init__(self, driver: Connection, may_be_pruned: bool) -> None:
        self._driver, self._may_be_pruned, self._sent_at = driver, may_be_pruned, 0.0

    def advance(self, phase: str, fraction: float) -> None:
        if monotonic() - self._sent_at > _SECONDS_BETWEEN_ADVANCES:
            self._driver.send(Advance(phase, fraction))
            self._sent_at = monotonic()

    def epoch(self, curves: dict[str, float], validation: np.ndarray | None) -> None:
        self._driver.send(Epoch(curves, validation))
        if self._may_be_pruned and (pruned := self._driver.recv()):
            raise pruned

    def checkpoint(self, content: bytes) -> None:
        self._driver.send(Checkpoint(content))

    def unscored(self, outcome: Outcome) -> None:
        self._driver.send(Unscored(outcome))
