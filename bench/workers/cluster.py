"""Workers on a Ray cluster: one per GPU, or else one per node. They need no shared file system and no model hub."""

import itertools
import pickle
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError
from ray.util.queue import Empty, Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bench.data.dataset import Dataset
from bench.errors import Refused
from bench.machine import collect_garbage_rarely
from bench.training.job import JobEnd, WorkerLost
from bench.workers.messages import FramesRequest, Message, PixelsRequest, Request, WeightsRequest
from bench.workers.remote import RemoteWorkers


def _work(name: str, inbox: Queue, outbox: Queue, neighbours: int, device: str) -> None:
    collect_garbage_rarely()
    from bench.workers.node import Driver, work  # it imports torch, which the driver would have to wait for

    work(Driver(name, inbox, outbox), neighbours, device)


class Cluster(RemoteWorkers):
    """Messages are queued as pickles, so that the queues' own processes need not import this package."""

    def __init__(self, dataset: Dataset, device: str, warn: Callable[[str], None]) -> None:
        super().__init__(warn)
        self._dataset, self._device = dataset, device
        self._inbox = _queue()
        self._outboxes: dict[str, Queue] = {}
        self._tasks: list[ray.ObjectRef[Any]] = []
        self._retired: Counter[str] = Counter()
        self._shared: dict[Request, ray.ObjectRef[Any]] = {}
        self._numbers = itertools.count(1)
        self._is_closed = False
        self._launch_missing()

    def close(self) -> None:
        self._is_closed = True

    def send(self, worker: str, message: object) -> None:
        _put(self._outboxes[worker], pickle.dumps(message))

    def receive(self, seconds: float) -> tuple[str, Message]:
        try:
            return pickle.loads(self._inbox.get(timeout=seconds))
        except Empty:  # Ray makes this a RayError too
            raise
        except RayError:
            raise Refused("the Ray cluster is gone; finished runs are kept") from None

    def replace(self, worker: str) -> None:
        del self.places[worker], self._outboxes[worker]  # the next wait launches another, if its node is alive

    def retire(self, worker: str) -> None:
        self._retired[self.places[worker]] += 1
        self.replace(worker)

    def wait(self) -> tuple[str, JobEnd] | None:
        self._launch_missing()
        return super().wait()

    def handle(self, worker: str, message: Message) -> None:
        match message:
            case PixelsRequest() | FramesRequest() | WeightsRequest():
                if message not in self._shared:
                    self._shared[message] = ray.put(self._load(message))
                _put(self._outboxes[worker], [self._shared[message]])  # in a list, Ray passes on the reference alone
            case _:
                super().handle(worker, message)

    def _load(self, request: Request) -> object:
        match request:
            case PixelsRequest(split, resize):
                return np.asarray(self._dataset.pixels(split, resize))
            case FramesRequest(split, side):
                return self._dataset.frames(split, side)
            case WeightsRequest(architecture, weights):
                from bench.training.backbones import starting_file

                file = starting_file(architecture, weights)
                return (Path(file).suffix, Path(file).read_bytes()) if file else None

    def _launch_missing(self) -> None:
        """Give every live node its workers, so that a node may also join late."""
        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        uses_gpus = self._device == "cuda" or (self._device == "auto" and any(r.get("GPU") for r in nodes.values()))
        for node, resources in nodes.items():
            cpus = int(resources.get("CPU", 0))
            wanted = int(resources.get("GPU", 0)) if uses_gpus else min(cpus, 1)
            for _ in range(wanted - self._retired[node] - list(self.places.values()).count(node)):
                self._launch(node, wanted, cpus // wanted, uses_gpus)
        if not self.places:
            kind = "GPU" if uses_gpus else "CPU"
            raise Refused(f"the Ray cluster has no live node with a {kind}; finished runs are kept")

    def _launch(self, node: str, neighbours: int, cpus: int, uses_gpu: bool) -> None:
        worker = f"worker {next(self._numbers)}"
        self.places[worker], self._outboxes[worker] = node, _queue()
        # Without max_calls Ray would use the process again, and a lasting CUDA error with it.
        task = ray.remote(max_calls=1, max_retries=0, num_cpus=cpus, num_gpus=int(uses_gpu), **_on_node(node))(_work)
        device = "cuda" if uses_gpu else "cpu"
        self._tasks.append(task.remote(worker, self._outboxes[worker], self._inbox, neighbours, device))

        def report_loss(future: Future[None]) -> None:
            # Through the queue, so that it arrives after the worker's own messages.
            if not self._is_closed:
                cause = str(future.exception()).strip().splitlines()[-1][:300]
                _put(self._inbox, pickle.dumps((worker, WorkerLost(cause))))

        self._tasks[-1].future().add_done_callback(report_loss)


def _on_node(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _queue() -> Queue:
    """It lives on the driver's node, which outlasts any worker."""
    return Queue(actor_options={"num_cpus": 0, **_on_node(ray.get_runtime_context().get_node_id())})


def _put(queue: Queue, item: object) -> None:
    """`Queue.put` and `put_nowait` both wait for the queue's actor, which would hold up Ray's callback thread."""
    actor: Any = queue.actor
    actor.put.remote(item)
