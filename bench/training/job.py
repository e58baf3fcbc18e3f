"""What a trainer is given and what it gives back, as plain data. This module imports no torch."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from bench.data.decoding import Resize
from bench.study import Recipe


class Pixels(Protocol):
    def pixels(self, split: str, resize: Resize) -> np.ndarray: ...

    def frames(self, split: str, side: int) -> list[np.ndarray]: ...


class CalibrationSet(NamedTuple):
    """Of the training images for `fisher` and `probe`, and of the validation images for `finetune-fisher`."""

    labels: np.ndarray
    folds: np.ndarray


@dataclass(frozen=True)
class Images:
    split: str
    rows: np.ndarray
    """Positions in that split's pixel array."""
    wants_out_of_fold: bool = False
    """They are the run's own training images, to be scored by the fits that did not see them."""


@dataclass(frozen=True)
class ScoreJob:
    """Predict with trained weights."""

    recipe: Recipe
    classes: int
    weights: bytes
    evaluate: dict[str, Images]
    fingerprint: str = ""
    """Of the starting weights under which those were trained."""
    priors: np.ndarray | None = None
    """What to divide the classes' probabilities by, for weights that were stored under other priors."""
    calibration: CalibrationSet | None = None
    is_trial: bool = False
    """Part of a search, whose later jobs may return to its group."""
    wants_unfamiliarity: bool = False


@dataclass(frozen=True)
class TrainJob:
    """Train, and then score. It holds no test label."""

    recipe: Recipe
    seed: int
    classes: int
    train: Images
    labels: np.ndarray
    evaluate: dict[str, Images]
    calibration: CalibrationSet | None = None
    parent_weights: bytes | None = None
    """The trained layers that its method starts from."""
    checkpoint: bytes | None = None
    """The state after an earlier attempt's last finished epoch."""
    is_trial: bool = False
    """Part of a search: it may be pruned, and later jobs may return to its group."""

    def scoring(self, weights: bytes, fingerprint: str = "", priors: np.ndarray | None = None) -> ScoreJob:
        return ScoreJob(
            self.recipe, self.classes, weights, self.evaluate, fingerprint, priors, self.calibration, self.is_trial
        )


Job = TrainJob | ScoreJob


def trained_images(job: Job) -> int:
    return len(job.train.rows) if isinstance(job, TrainJob) else 0


@dataclass(frozen=True)
class Outcome:
    probabilities: dict[str, np.ndarray]
    measurements: dict[str, float]
    provenance: dict[str, str] = field(default_factory=dict)
    weights: bytes | None = None
    unfamiliarity: dict[str, np.ndarray] = field(default_factory=dict)
    """Of each evaluated image, if the job asked and its weights can tell."""

    def updated(self, later: "Outcome") -> "Outcome":
        return Outcome(
            self.probabilities | later.probabilities,
            self.measurements | later.measurements,
            self.provenance | later.provenance,
            later.weights or self.weights,
            self.unfamiliarity | later.unfamiliarity,
        )


FROZEN_LAYERS, TRAINING = "frozen layers", "training"


def scoring_phase(split: str) -> str:
    return f"scoring {split} images"


class Events(Protocol):
    def advance(self, phase: str, fraction: float) -> None: ...

    def epoch(self, curves: dict[str, float], validation: np.ndarray | None) -> None:
        """May raise `Pruned`."""

    def checkpoint(self, content: bytes) -> None: ...

    def unscored(self, outcome: Outcome) -> None:
        """Training is over, and scoring may not finish: the outcome has weights and no probabilities."""


class Silence:
    def advance(self, phase: str, fraction: float) -> None:
        pass

    def epoch(self, curves: dict[str, float], validation: np.ndarray | None) -> None:
        pass

    def checkpoint(self, content: bytes) -> None:
        pass

    def unscored(self, outcome: Outcome) -> None:
        pass


class RunFailed(Exception):
    """This run cannot finish, for the reason given; the others can go on."""


class MachineFault(RunFailed):
    """The machine failed it, as by running out of memory, so it may yet finish on another."""


class WorkerLost(MachineFault):
    """Its process or its machine went away, or its device can no longer be used from that process."""


class Diverged(RunFailed):
    """Its loss or its predictions are not finite, so nothing of it is worth keeping."""


class Pruned(Exception):
    """The search wants no more of this run."""


JobEnd = Outcome | RunFailed | Pruned
