"""One worker process per device of this machine. Pickles go over its standard input and output."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any, Self

import torch

from bench.data.dataset import Dataset
from bench.errors import Refused
from bench.sweep.workers.remote import RemoteWorkers
from bench.sweep.workers.serving import serve
from bench.training.job import WorkerLost
from bench.training.selection import choose_device
from bench.training.trainer import Trainer

# multiprocessing would run the user's script again in each worker.
_PROGRAM = """import sys
sys.path[:] = sys.argv[1:]
from bench.machine import collect_garbage_rarely
collect_garbage_rarely()
from bench.sweep.workers.processes import work
work()
"""


@dataclass
class _Pipes:
    incoming: IO[bytes]
    outgoing: IO[bytes]

    def send(self, message: object) -> None:
        pickle.dump(message, self.outgoing)
        self.outgoing.flush()

    def receive(self) -> Any:
        return pickle.load(self.incoming)


def work() -> None:
    pipes = _Pipes(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # whatever a library prints must not fall among the pickles
    try:
        dataset, device, neighbours = pipes.receive()
        serve(pipes, Trainer(pickle.loads(dataset), choose_device(str(device)), neighbours))
    except (Refused, WorkerLost) as error:  # the device does not work, or no longer does
        with contextlib.suppress(OSError):
            pipes.send(("lost", (str(error),)))
    except (EOFError, OSError, pickle.UnpicklingError):  # the driver is gone
        pass
    os._exit(0)


class Processes(RemoteWorkers):
    def __init__(
        self, dataset: Dataset, devices: Sequence[torch.device], warn: Callable[[str], None] = lambda text: None
    ) -> None:
        super().__init__(warn)
        self._dataset = pickle.dumps(dataset)
        self._devices = {f"{device}/{index}": device for index, device in enumerate(devices)}
        self._processes: dict[str, tuple[subprocess.Popen[bytes], _Pipes]] = {}

    def __enter__(self) -> Self:
        for worker in self._devices:
            self.replace(worker)
        return self

    def __exit__(self, *error: object) -> None:
        for process, _ in self._processes.values():
            process.kill()
            process.wait()

    @property
    def count(self) -> int:
        return len(self._devices)

    def send(self, worker: str, message: object) -> None:
        with contextlib.suppress(OSError):  # its listener reports the loss
            self._processes[worker][1].send(message)

    def replace(self, worker: str) -> None:
        threads = str(max(1, torch.get_num_threads() // self.count))
        process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads},
            # Ctrl-C is for the driver. Windows ignores the first of these, and only it has the second.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert process.stdin and process.stdout
        self._processes[worker] = process, _Pipes(process.stdout, process.stdin)
        threading.Thread(target=self._listen, args=(worker,), daemon=True).start()

    def retire(self, worker: str) -> None:
        del self._devices[worker]

    def _listen(self, worker: str) -> None:
        (process, pipes), device = self._processes[worker], self._devices[worker]
        self.send(worker, (self._dataset, device, self.count))
        cause = None
        with contextlib.suppress(EOFError, pickle.UnpicklingError), pipes.incoming:
            while (message := pipes.receive())[0] != "lost":
                self.inbox.put((worker, message))
            (cause,) = message[1]
        status = process.wait()  # its replacement needs the device's memory
        self.inbox.put((worker, ("lost", (cause or f"the process on {device} ended with {status}",))))
