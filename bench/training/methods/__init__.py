"""What a method must be able to do: train, score, and tell what that will cost."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from bench.study import Recipe
from bench.training.job import Events, Job, Outcome, Pixels, ScoreJob, TrainJob
from bench.training.memory import PeakMemory
from bench.training.profile import Profile


@dataclass(frozen=True)
class Timing:
    """Where an estimate times real steps, and how many in each of its rounds."""

    device: torch.device
    steps: int
    known: dict[Recipe, Any] = field(default_factory=dict)
    """Timings that another group may use."""


@dataclass(frozen=True)
class Estimate:
    """What the jobs of one group cost."""

    phases: list[dict[str, float]]
    """For each job, its seconds by phase; or, with no timing, its arithmetic."""
    memory_bytes: int = 0
    """On the device that trains."""
    weights_bytes: int = 0
    spilled_bytes: int = 0
    """Activations that go to disk while their group runs."""
    stored_fraction: float = 0
    largest_batch: int | None = None
    """The batch that did fit in the device's memory, if the group's own did not."""

    @property
    def seconds(self) -> float:
        return sum(sum(phases.values()) for phases in self.phases)


class Runner(ABC):
    """Runs one method's jobs on one device. It may keep what they share, until it is dropped."""

    def __init__(self, pixels: Pixels, device: torch.device, neighbours: int) -> None:
        self.pixels, self.device, self.neighbours = pixels, device, neighbours
        self.peak = PeakMemory(device)

    @abstractmethod
    def train(self, job: TrainJob, events: Events) -> Outcome:
        """The weights, and the measurements `train_seconds` and `frozen_seconds`."""

    @abstractmethod
    def score(self, job: ScoreJob, events: Events) -> Outcome:
        """The probabilities, and `evaluation_seconds`. Its `inference_frozen_seconds` are shared within a group."""

    @classmethod
    @abstractmethod
    def profile(cls, recipe: Recipe, image_size: tuple[int, int]) -> Profile:
        """Build the recipe's network once, and so refuse a bad name, size or file before any training."""

    @classmethod
    @abstractmethod
    def estimate(
        cls, jobs: Sequence[Job], profile: Profile, images: Mapping[str, int], timing: Timing | None
    ) -> Estimate:
        """For the jobs of one group. `images` counts each split."""


def runner_of(recipe: Recipe) -> type[Runner]:
    return pkgutil.resolve_name(recipe.kind.runner)
