"""One worker process per device of this machine, each at the end of a multiprocessing pipe."""

import contextlib
import multiprocessing
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch

from bench.data.dataset import Dataset
from bench.errors import Refused
from bench.training.job import WorkerLost
from bench.training.selection import choose_device
from bench.training.trainer import Trainer
from bench.workers.messages import Message
from bench.workers.remote import RemoteWorkers
from bench.workers.serving import serve

if sys.platform == "win32":
    from multiprocessing.connection import PipeConnection as Connection
else:
    from multiprocessing.connection import Connection

# multiprocessing.Process would run the user's script again in each worker.
_PROGRAM = """import sys
sys.path[:] = sys.argv[2:]
from bench.machine import collect_garbage_rarely
collect_garbage_rarely()
from bench.workers.processes import work
work()
"""


def work() -> None:
    driver = Connection(int(sys.argv[1]))
    os.dup2(2, 1)  # what a library prints stays out of the driver's standard output
    with contextlib.suppress(EOFError, OSError):  # the driver is gone
        try:
            dataset, device, neighbours = driver.recv()
            serve(driver, Trainer(pickle.loads(dataset), choose_device(device), neighbours))
        except (Refused, WorkerLost) as error:  # the device does not work, or no longer does
            driver.send(WorkerLost(str(error)))
    os._exit(0)


class Processes(RemoteWorkers):
    def __init__(
        self, dataset: Dataset, devices: Sequence[torch.device], warn: Callable[[str], None] = lambda text: None
    ) -> None:
        super().__init__(warn)
        self._dataset = pickle.dumps(dataset)
        self._devices = {f"{device}/{index}": str(device) for index, device in enumerate(devices)}
        self.places = {worker: worker for worker in self._devices}
        self._processes: dict[str, tuple[subprocess.Popen[bytes], Connection]] = {}
        self._inbox: queue.SimpleQueue[tuple[str, Message]] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        for worker in self.places:
            self.replace(worker)
        return self

    def __exit__(self, *error: object) -> None:
        for process, _ in self._processes.values():
            process.kill()
            process.wait()

    def send(self, worker: str, message: object) -> None:
        with contextlib.suppress(OSError):  # its listener reports the loss
            self._processes[worker][1].send(message)

    def receive(self, seconds: float) -> tuple[str, Message]:
        return self._inbox.get(timeout=seconds)

    def replace(self, worker: str) -> None:
        threads = str(max(1, torch.get_num_threads() // self.count))
        ours, theirs = multiprocessing.Pipe()
        with theirs:  # only the worker keeps this end open, so that its death ends the pipe
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                env={**os.environ, "OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads},
                **_platform_options(theirs.fileno()),
            )
        self._processes[worker] = process, ours
        threading.Thread(target=self._listen, args=(worker,), daemon=True).start()

    def _listen(self, worker: str) -> None:
        """A thread reads each pipe, so that no worker waits while the driver writes to MLflow."""
        (process, connection), device = self._processes[worker], self._devices[worker]
        self.send(worker, (self._dataset, device, self.count))
        lost = None
        with contextlib.suppress(EOFError, OSError):
            while not isinstance(message := connection.recv(), WorkerLost):
                self._inbox.put((worker, message))
            lost = message
        status = process.wait()  # its replacement needs the device's memory
        self._inbox.put((worker, lost or WorkerLost(f"the process on {device} ended with {status}")))


def _platform_options(handle: int) -> dict[str, Any]:
    """The worker inherits its end of the pipe, and gets its own process group so that Ctrl-C does not reach it."""
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        return {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"pass_fds": [handle], "start_new_session": True}
