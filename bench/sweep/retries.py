"""Runs that a machine failed. Each is offered to another worker, since the fault may be its first worker's alone."""

from collections import Counter, defaultdict

from bench.sweep.planning import PlannedRun
from bench.training.job import MachineFault, WorkerLost

_MOST_WORKERS_LOST_PER_RUN = 3  # a run that kills its worker would otherwise go round for ever
_MOST_WORKERS_FAILED_PER_RUN = 2
_MOST_SUSPICIONS = 3


class Retries:
    def __init__(self) -> None:
        self._waiting: list[PlannedRun] = []
        self._failed_on: dict[str, list[str]] = defaultdict(list)
        self._suspicions: Counter[str] = Counter()

    def add(self, run: PlannedRun, worker: str, fault: MachineFault, workers: int) -> bool:
        """False if the run has had its chances."""
        (failed_on := self._failed_on[run.expected.key]).append(worker)
        self._suspicions[worker] += 1
        is_lost = isinstance(fault, WorkerLost)
        most = _MOST_WORKERS_LOST_PER_RUN if is_lost else min(workers, _MOST_WORKERS_FAILED_PER_RUN)
        if len(failed_on) < most:
            self._waiting.append(run)
            return True
        self._suspicions -= Counter(self._failed_on.pop(run.expected.key))  # it was the run, and not the workers
        return False

    def take(self, worker: str, workers: int) -> PlannedRun | None:
        for run in self._waiting:
            if workers == 1 or worker != self._failed_on[run.expected.key][-1]:
                self._waiting.remove(run)
                return run
        return None

    def clear(self, worker: str) -> None:
        """It has finished a run."""
        del self._suspicions[worker]

    def is_suspect(self, worker: str) -> bool:
        """A full or broken card fails runs at once, and would otherwise go through the whole study."""
        return self._suspicions[worker] >= _MOST_SUSPICIONS
