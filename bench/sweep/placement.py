"""Which worker gets which run. Groups go whole, so that their activations are computed once."""

from collections.abc import Callable, Iterable

from bench.sweep.planning import PlannedRun, by_group


class Placement:
    def __init__(self, runs: Iterable[PlannedRun]) -> None:
        self._waiting = by_group(runs)
        self._held: dict[str, object] = {}
        self._unfinished = {run.expected.key for group in self._waiting.values() for run in group}

    @property
    def is_over(self) -> bool:
        return not self._unfinished

    def take(self, worker: str, length: Callable[[object], float] = lambda group: 0) -> PlannedRun | None:
        """From the worker's own group, else the longest that nobody has, else the longest of all."""
        ready = {
            group: run for group, runs in self._waiting.items() if (run := next(filter(self._is_ready, runs), None))
        }
        if not ready:
            return None
        own, taken = self._held.get(worker), set(self._held.values())
        group = max(ready, key=lambda group: (group == own, group not in taken, length(group)))
        run = ready[group]
        self._waiting[group].remove(run)
        self._held[worker] = group
        return run

    def end(self, run: PlannedRun) -> None:
        self._unfinished.remove(run.expected.key)

    def _is_ready(self, run: PlannedRun) -> bool:
        return self._unfinished.isdisjoint([run.expected.parent_key, *run.twins])
