"""What decides the next run: a grid or a search."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from bench.sweep.planning import PlannedRun
from bench.training.job import Pruned, RunFailed

RunEnd = Mapping[str, float] | RunFailed | Pruned
"""A finished run's metrics, or why there are none."""


@dataclass(frozen=True)
class SweepStatus:
    done: int
    total: int | None
    """None when only time bounds a search."""
    unit: str = "run"
    best: float | None = None
    """The best validation score so far."""
    seconds_left: float | None = None


class Scheduler(Protocol):
    """The methods that have a body here are optional."""

    runs: list[PlannedRun]
    """The runs that are known at the start."""

    @property
    def is_over(self) -> bool: ...

    def prepare(self, profiles: Mapping[object, Any]) -> None:
        """Learn what each group's network costs."""
        return None

    def take(self, worker: str, workers: int) -> PlannedRun | None:
        """None when nothing can start now."""

    def is_trial(self, run: PlannedRun) -> bool:
        return False

    def advance(self, run: PlannedRun, phase: str, fraction: float) -> None:
        return None

    def epoch(self, run: PlannedRun, number: int, curves: Mapping[str, float]) -> None:
        """May raise `Pruned`."""
        return None

    def end(self, run: PlannedRun, run_end: RunEnd) -> None: ...

    def status(self, workers: int = 1) -> SweepStatus: ...
