"""A worker on a Ray node. It asks the driver for pixels and starting weights."""

import functools
import os
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import ray

from bench.data.decoding import Resize
from bench.machine import cache_folder
from bench.sweep.post import DRIVER
from bench.sweep.workers.remote import Message
from bench.sweep.workers.serving import serve
from bench.text import content_digest
from bench.training.job import Job
from bench.training.selection import choose_device
from bench.training.trainer import Trainer


@dataclass
class _Station:
    """A worker's line to the driver, and its pixels. Ray copies each shared object to a node once."""

    post: Any
    name: str

    def send(self, message: Message) -> None:
        ray.get(self.post.put.remote(DRIVER, [self.name, message]))

    def receive(self) -> Any:
        return ray.get(self.post.get.remote(self.name))[0]

    def fetch(self, *question: object) -> Any:
        self.send(("ask", question))
        return ray.get(self.receive())

    def pixels(self, split: str, resize: Resize) -> np.ndarray:
        return self.fetch("pixels", split, resize)

    def frames(self, split: str, side: int) -> list[np.ndarray]:
        return self.fetch("frames", split, side)


def work(post: Any, name: str, neighbours: int, device: str) -> None:
    station = _Station(post, name)
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # pixels are only read

    @functools.cache
    def local_weights(architecture: str, weights: str) -> str:
        if not (file := station.fetch("weights", architecture, weights)):
            return weights
        # A worker ends by being killed, so the file is named by its content, for the next one to find.
        suffix, content = file
        path = cache_folder() / f"weights-{content_digest(content)}{suffix}"
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(content)
        return str(draft.replace(path))

    def with_local_weights(job: Job) -> Job:
        weights = local_weights(job.recipe.architecture, job.recipe.weights)
        return replace(job, recipe=job.recipe.model_copy(update={"weights": weights}))

    serve(station, Trainer(station, choose_device(device), neighbours), with_local_weights)
