"""Metrics by the ISIC challenges' rules, on a 0 to 1 scale. NaN means undefined.

Each takes (image, resample) weights and gives one value per resample, so a score and its bootstrap
are the same code.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bench.results import Task

METRIC_NAMES = {"auc": "AUC", "balanced-accuracy": "balanced accuracy", "accuracy": "accuracy"}
LEAST_PROBABILITY = 1e-7  # keeps logarithms finite


@dataclass(frozen=True)
class Truth:
    """The labels of one split."""

    task: Task
    labels: np.ndarray
    """Positions in `task.classes`."""

    @classmethod
    def of(cls, task: Task, names: pd.Series) -> "Truth":
        return cls(task, pd.Index(task.classes).get_indexer(names))

    @property
    def once(self) -> np.ndarray:
        return np.ones((len(self.labels), 1), np.int16)

    @property
    def scored(self) -> list[int]:
        """The classes in the mean AUC that have both cases and controls here."""
        wanted = [self.task.classes.index(name) for name in self.task.scored]
        return [index for index in wanted if 0 < (self.labels == index).sum() < len(self.labels)]

    def score(self, probabilities: np.ndarray, metric: str | None = None) -> float:
        return float(METRICS[metric or self.task.metric](self, probabilities, self.once)[0])

    def class_auc(self, probabilities: np.ndarray, index: int) -> float:
        return float(auc(self.labels == index, probabilities[:, index], self.once)[0])


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0)


def auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that a case outscores a control, with a tie counting half."""
    cases, controls = np.flatnonzero(positive), np.flatnonzero(~positive)
    controls = controls[np.argsort(scores[controls])]
    below = np.zeros((len(controls) + 1, weights.shape[1]), np.int32)
    np.cumsum(weights[controls], axis=0, dtype=np.int32, out=below[1:])
    beaten = sum(below[np.searchsorted(scores[controls], scores[cases], side)] for side in ("left", "right"))
    wins = np.einsum("ir,ir->r", weights[cases], beaten, dtype=np.int64) / 2
    return ratio(wins, weights[cases].sum(0) * below[-1])


def decisions(probabilities: np.ndarray) -> np.ndarray:
    """The most probable class, or -1 where the maximum is tied, which counts as wrong."""
    tied = (probabilities == probabilities.max(1, keepdims=True)).sum(1) > 1
    return np.where(tied, -1, probabilities.argmax(1))


def mean_auc(truth: Truth, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _mean([auc(truth.labels == k, probabilities[:, k], weights) for k in truth.scored], weights)


def accuracy(truth: Truth, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ratio(weights[decisions(probabilities) == truth.labels].sum(0), weights.sum(0))


def balanced_accuracy(truth: Truth, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    right = decisions(probabilities) == truth.labels
    classes = [truth.labels == k for k in np.unique(truth.labels)]
    return _mean([ratio(weights[right & rows].sum(0), weights[rows].sum(0)) for rows in classes], weights)


METRICS: dict[str, Callable[[Truth, np.ndarray, np.ndarray], np.ndarray]] = {
    "auc": mean_auc,
    "balanced-accuracy": balanced_accuracy,
    "accuracy": accuracy,
}


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return float(-np.log(np.clip(probabilities[np.arange(len(labels)), labels], LEAST_PROBABILITY, 1)).mean())


def summary(truth: Truth, probabilities: np.ndarray) -> dict[str, float]:
    scores = {name.replace("-", "_"): truth.score(probabilities, name) for name in METRICS}
    return {**scores, "loss": log_loss(truth.labels, probabilities)}


def _mean(values: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    return np.mean(values, axis=0) if values else np.full(weights.shape[1], np.nan)
