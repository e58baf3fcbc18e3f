"""A worker on a Ray node. It asks the driver for pixels and starting weights."""

import functools
import pickle
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import ray
from ray.util.queue import Queue

from bench.data.decoding import Resize
from bench.files import atomic_write
from bench.machine import cache_folder
from bench.text import content_digest
from bench.training.job import Job
from bench.training.selection import choose_device
from bench.training.trainer import Trainer
from bench.workers.messages import FramesRequest, Message, PixelsRequest, Request, WeightsRequest
from bench.workers.serving import serve


@dataclass
class Driver:
    """A worker's connection to the driver, and its source of pixels. Ray copies each shared object to a node once."""

    worker: str
    inbox: Queue
    outbox: Queue

    def send(self, message: Message) -> None:
        self.outbox.put(pickle.dumps((self.worker, message)))

    def recv(self) -> Any:
        return pickle.loads(self.inbox.get())

    def fetch(self, request: Request) -> Any:
        self.send(request)
        return ray.get(self.inbox.get()[0])

    def pixels(self, split: str, resize: Resize) -> np.ndarray:
        return self.fetch(PixelsRequest(split, resize))

    def frames(self, split: str, side: int) -> list[np.ndarray]:
        return self.fetch(FramesRequest(split, side))


def work(driver: Driver, neighbours: int, device: str) -> None:
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # pixels are only read

    @functools.cache
    def local_weights(architecture: str, weights: str) -> str:
        if not (file := driver.fetch(WeightsRequest(architecture, weights))):
            return weights
        # A killed worker cannot delete the file, so it is named by its content and copies do not pile up.
        suffix, content = file
        path = cache_folder() / f"weights-{content_digest(content)}{suffix}"
        with atomic_write(path) as draft:
            draft.write_bytes(content)
        return str(path)

    def with_local_weights(job: Job) -> Job:
        weights = local_weights(job.recipe.architecture, job.recipe.weights)
        return replace(job, recipe=job.recipe.model_copy(update={"weights": weights}))

    serve(driver, Trainer(driver, choose_device(device), neighbours), with_local_weights)
