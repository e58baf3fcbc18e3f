"""The driver's end of the conversation with a worker in another process, whatever carries it."""

import queue
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from bench.errors import Refused
from bench.training.job import Events, Job, JobEnd, Pruned, WorkerLost

Message = tuple[str, tuple[Any, ...]]
"""A word, and its arguments."""

_SECONDS_BETWEEN_LOOKS = 2
# A dying node takes a false start or two with it; a broken device never stops.
_MOST_FALSE_STARTS = 3


@dataclass
class _Work:
    events: Events
    awaits_verdicts: bool


class RemoteWorkers:
    """A subclass starts workers, and puts what they say, or "lost", into `inbox`."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.inbox: queue.SimpleQueue[tuple[str, Message]] = queue.SimpleQueue()
        self._ready: dict[str, _Work | None] = {}
        self._false_starts: Counter[str] = Counter()

    @property
    def count(self) -> int:
        raise NotImplementedError

    def send(self, worker: str, message: object) -> None:
        raise NotImplementedError

    def replace(self, worker: str) -> None:
        raise NotImplementedError

    def retire(self, worker: str) -> None:
        """Go on with one worker fewer."""
        raise NotImplementedError

    def place_of(self, worker: str) -> str:
        """What its replacements have in common with it."""
        return worker

    def answer(self, *question: Any) -> object:
        raise NotImplementedError

    def look_around(self) -> None:
        """Called every few seconds."""

    def idle(self) -> list[str]:
        return [worker for worker, work in self._ready.items() if not work]

    def start(self, worker: str, job: Job, events: Events) -> None:
        self._ready[worker] = _Work(events, job.is_trial)
        self.send(worker, job)

    def wait(self) -> tuple[str, JobEnd] | None:
        self.look_around()
        deadline = monotonic() + _SECONDS_BETWEEN_LOOKS
        while (left := deadline - monotonic()) > 0:
            try:
                worker, (word, arguments) = self.inbox.get(timeout=left)
            except queue.Empty:
                break
            if word == "lost":
                return self._lose(worker, *arguments)
            if word in ("ready", "ended"):
                self._ready[worker] = None
                self._false_starts[self.place_of(worker)] = 0
                return (worker, arguments[0]) if word == "ended" else None
            self._handle(worker, word, arguments)
        return None

    def _handle(self, worker: str, word: str, arguments: tuple[Any, ...]) -> None:
        if word == "raise":
            raise arguments[0]
        work, run_end = self._ready[worker], None
        assert work
        if word == "ask":
            self.send(worker, self.answer(*arguments))
            return
        try:
            getattr(work.events, word)(*arguments)
        except Pruned as pruned:
            run_end = pruned
        if word == "epoch" and work.awaits_verdicts:
            self.send(worker, run_end)

    def _lose(self, worker: str, cause: str) -> tuple[str, JobEnd] | None:
        place = self.place_of(worker)
        self._false_starts[place] += worker not in self._ready
        work = self._ready.pop(worker, None)
        if self._false_starts[place] < _MOST_FALSE_STARTS:
            self.replace(worker)
        else:
            self._false_starts[place] = 0
            self.retire(worker)
            if not self.count:
                raise Refused(f"no worker can start: {cause}. Finished runs are kept; --device cpu needs no GPU")
            self._warn(f"Going on without a worker that cannot start: {cause}")
        return (worker, WorkerLost(cause)) if work else None
