"""A run as training hands it over, and as tracking hands it back."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bench.results.snapshot import ExpectedRun, Look, Snapshot
from bench.results.trials import Trial


@dataclass(frozen=True)
class RunResult:
    probabilities: pd.DataFrame
    metrics: dict[str, float]
    """Scores, clocks in seconds, and peak memory."""
    provenance: dict[str, str] = field(default_factory=dict)
    weights: bytes | None = None
    """The trained layers as safetensors; None when stored weights were only scored again."""


@dataclass(frozen=True)
class Tally:
    """What a sweep did with each run, by the runs' names."""

    reused: list[str] = field(default_factory=list)
    trained: list[str] = field(default_factory=list)
    rescored: list[str] = field(default_factory=list)
    pruned: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """With the reason."""


@dataclass(frozen=True)
class StoredRun:
    run_id: str
    key: str
    evaluation_key: str
    status: str
    reason: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    provenance: dict[str, str] = field(default_factory=dict)
    url: str = ""
    parent_url: str = ""
    """Of the run that it lies under in MLflow. For a fold, that is the run that pools the folds."""
    is_cleaned: bool = False
    """Whether `bench clean` has deleted its weights."""

    @property
    def has_weights(self) -> bool:
        return self.status == "FINISHED" and not self.is_cleaned

    @property
    def trained_as(self) -> str:
        """The key of the run that did the training: its own, unless it only scores another's weights."""
        return self.provenance.get("trained_as", self.key)

    @property
    def fingerprint(self) -> str:
        """Of the weights that it started from and did not store. Format 1 recorded none."""
        return self.provenance.get("fingerprint", "")

    def is_done(self, expected: ExpectedRun) -> bool:
        return self.status == "FINISHED" and self.evaluation_key == expected.evaluation_key


@dataclass(frozen=True)
class StoredStudy:
    snapshot: Snapshot
    runs: dict[str, StoredRun]
    """By training key: the finished run, or else the latest attempt."""
    probabilities: dict[str, pd.DataFrame]
    """By training key, for runs that are finished and scored on the snapshot's images."""
    trials: tuple[Trial, ...] = ()
    """All of a search's. The snapshot has the runs of the best ones."""
    looks: tuple[Look, ...] = ()
    """Each form in which the study has shown scores, the present one last."""
    fused: dict[str, np.ndarray] = field(default_factory=dict)
    """What the user's own strategies gave, by a digest of what they were given."""
