"""What the sweep asks of its workers."""

from typing import Protocol

from bench.training.job import Events, Job, JobEnd


class Workers(Protocol):
    @property
    def count(self) -> int: ...

    def idle(self) -> list[str]: ...

    def start(self, worker: str, job: Job, events: Events) -> None: ...

    def wait(self) -> tuple[str, JobEnd] | None:
        """Pass events on until a job ends. None means that nothing ended, but a worker may have joined."""
