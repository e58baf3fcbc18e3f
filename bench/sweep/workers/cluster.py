"""Workers on a Ray cluster: one per GPU, or else one per node. They need no shared file system and no model hub."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bench.data.dataset import Dataset
from bench.errors import Refused
from bench.machine import collect_garbage_rarely
from bench.sweep.post import DRIVER, Post
from bench.sweep.workers.remote import RemoteWorkers


def _work(post: Any, name: str, neighbours: int, device: str) -> None:
    collect_garbage_rarely()
    from bench.sweep.workers.node import work  # it imports torch, which the driver would have to wait for

    work(post, name, neighbours, device)


class Cluster(RemoteWorkers):
    def __init__(self, dataset: Dataset, device: str, warn: Callable[[str], None]) -> None:
        super().__init__(warn)
        self._dataset, self._device = dataset, device
        self._post = _on_node(ray.remote(Post), ray.get_runtime_context().get_node_id(), num_cpus=0).remote()
        self._nodes: dict[str, str] = {}
        self._retired: Counter[str] = Counter()
        self._shared: dict[tuple[Any, ...], ray.ObjectRef[Any]] = {}
        self._numbers = itertools.count(1)
        self._tasks: list[ray.ObjectRef[Any]] = []
        self._is_closed = threading.Event()
        self.look_around()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    @property
    def count(self) -> int:
        return len(self._nodes)

    def close(self) -> None:
        self._is_closed.set()
        self._listener.join()

    def send(self, worker: str, message: object) -> None:
        self._post.put.remote(worker, [message])

    def replace(self, worker: str) -> None:
        del self._nodes[worker]

    def retire(self, worker: str) -> None:
        self._retired[self._nodes.pop(worker)] += 1

    def place_of(self, worker: str) -> str:
        return self._nodes[worker]

    def answer(self, *question: Any) -> object:
        if question not in self._shared:
            kind, *arguments = question
            content = (_weights_file if kind == "weights" else getattr(self._dataset, kind))(*arguments)
            self._shared[question] = ray.put(np.asarray(content) if kind == "pixels" else content)
        return self._shared[question]

    def look_around(self) -> None:
        """Give every live node its workers, so that a node may also join late."""
        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        uses_gpus = self._device == "cuda" or (self._device == "auto" and any(r.get("GPU") for r in nodes.values()))
        for node, resources in nodes.items():
            cpus = int(resources.get("CPU", 0))
            wanted = int(resources.get("GPU", 0)) if uses_gpus else min(cpus, 1)
            for _ in range(wanted - self._retired[node] - list(self._nodes.values()).count(node)):
                self._launch(node, wanted, cpus // wanted, uses_gpus)
        if not self._nodes:
            kind = "GPU" if uses_gpus else "CPU"
            raise Refused(f"the Ray cluster has no live node with a {kind}; finished runs are kept")

    def _launch(self, node: str, neighbours: int, cpus: int, uses_gpu: bool) -> None:
        worker = f"worker {next(self._numbers)}"
        self._nodes[worker] = node
        # Ray would use the process again, but a lasting CUDA error stays with it.
        task = _on_node(ray.remote(max_calls=1)(_work), node, num_cpus=cpus, num_gpus=int(uses_gpu), max_retries=0)
        self._tasks.append(task.remote(self._post, worker, neighbours, "cuda" if uses_gpu else "cpu"))

        def report_loss(future: Any) -> None:
            # Through the mailbox, so that it arrives after the worker's own messages.
            if not self._is_closed.is_set():
                cause = str(future.exception()).strip().splitlines()[-1][:300]
                self._post.put.remote(DRIVER, [worker, ("lost", (cause,))])

        self._tasks[-1].future().add_done_callback(report_loss)

    def _listen(self) -> None:
        letter = self._post.get.remote(DRIVER)
        try:
            while not self._is_closed.is_set():
                if ray.wait([letter], timeout=1)[0]:
                    self.inbox.put(tuple(ray.get(letter)))
                    letter = self._post.get.remote(DRIVER)
        except RayError:
            self.inbox.put((DRIVER, ("raise", (Refused("the Ray cluster is gone; finished runs are kept"),))))


def _on_node(remote: Any, node: str, **options: Any) -> Any:
    return remote.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False), **options)


def _weights_file(architecture: str, weights: str) -> tuple[str, bytes] | None:
    from bench.training.backbones import starting_file

    file = starting_file(architecture, weights)
    return (Path(file).suffix, Path(file).read_bytes()) if file else None
