"""The driver's side of workers in other processes, whichever transport carries their messages."""

import queue
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from time import monotonic

from bench.errors import Refused
from bench.training.job import Events, Job, JobEnd, Outcome, Pruned, RunFailed, WorkerLost
from bench.workers.messages import Advance, Checkpoint, Epoch, Message, Ready, Unscored

_SECONDS_PER_WAIT = 2
# A dying node fails one or two starts, but a broken device would fail them for ever.
_MOST_FALSE_STARTS = 3


class RemoteWorkers(ABC):
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.places: dict[str, str] = {}
        """Each worker's device or node, which its replacement takes over."""
        self._ready: dict[str, tuple[Events, bool] | None] = {}
        """For a busy worker: its job's events, and whether that job is a trial."""
        self._false_starts: Counter[str] = Counter()

    @abstractmethod
    def send(self, worker: str, message: Job | Pruned | None) -> None: ...

    @abstractmethod
    def receive(self, seconds: float) -> tuple[str, Message]:
        """The next message and its sender. Raises `queue.Empty` if none comes in time."""

    @abstractmethod
    def replace(self, worker: str) -> None: ...

    def retire(self, worker: str) -> None:
        del self.places[worker]

    @property
    def count(self) -> int:
        return len(self.places)

    def idle(self) -> list[str]:
        return [worker for worker, work in self._ready.items() if not work]

    def start(self, worker: str, job: Job, events: Events) -> None:
        self._ready[worker] = events, job.is_trial
        self.send(worker, job)

    def wait(self) -> tuple[str, JobEnd] | None:
        deadline = monotonic() + _SECONDS_PER_WAIT
        while (left := deadline - monotonic()) > 0:
            try:
                worker, message = self.receive(left)
            except queue.Empty:
                break
            match message:
                case WorkerLost():
                    return self._lose(worker, message)
                case Ready() | Outcome() | RunFailed() | Pruned():
                    self._ready[worker] = None
                    self._false_starts[self.places[worker]] = 0
                    return None if isinstance(message, Ready) else (worker, message)
                case Exception():
                    raise message
                case _:
                    self.handle(worker, message)
        return None

    def handle(self, worker: str, message: Message) -> None:
        """Pass a running job's event on."""
        work = self._ready[worker]
        assert work
        events, is_trial = work
        match message:
            case Advance(phase, fraction):
                events.advance(phase, fraction)
            case Checkpoint(content):
                events.checkpoint(content)
            case Unscored(outcome):
                events.unscored(outcome)
            case Epoch(curves, validation):
                answer = None
                try:
                    events.epoch(curves, validation)
                except Pruned as pruned:
                    answer = pruned
                if is_trial:
                    self.send(worker, answer)

    def _lose(self, worker: str, loss: WorkerLost) -> tuple[str, JobEnd] | None:
        place = self.places[worker]
        if worker not in self._ready:
            self._false_starts[place] += 1
        work = self._ready.pop(worker, None)
        if self._false_starts[place] < _MOST_FALSE_STARTS:
            self.replace(worker)
        else:
            self._false_starts[place] = 0
            self.retire(worker)
            if not self.count:
                raise Refused(f"no worker can start: {loss}. Finished runs are kept; --device cpu needs no GPU")
            self._warn(f"Going on without a worker that cannot start: {loss}")
        return (worker, loss) if work else None
