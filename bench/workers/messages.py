"""What a worker tells the driver. The driver sends it only jobs, and the answers that it waits for."""

from dataclasses import dataclass

import numpy as np

from bench.data.decoding import Resize
from bench.training.job import JobEnd, Outcome


@dataclass(frozen=True)
class Ready:
    """The worker has started, and its device works."""


@dataclass(frozen=True)
class Advance:
    phase: str
    fraction: float


@dataclass(frozen=True)
class Epoch:
    """A trial then waits for the answer: `Pruned`, or None to go on."""

    curves: dict[str, float]
    validation: np.ndarray | None


@dataclass(frozen=True)
class Checkpoint:
    content: bytes


@dataclass(frozen=True)
class Unscored:
    outcome: Outcome


@dataclass(frozen=True)
class PixelsRequest:
    split: str
    resize: Resize


@dataclass(frozen=True)
class FramesRequest:
    split: str
    side: int


@dataclass(frozen=True)
class WeightsRequest:
    architecture: str
    weights: str


type Request = PixelsRequest | FramesRequest | WeightsRequest
type Message = Ready | Advance | Epoch | Checkpoint | Unscored | Request | JobEnd | Exception
"""`WorkerLost` comes last, once the process is gone. An exception that is not a `JobEnd` stops the sweep."""
