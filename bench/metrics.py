"""Metrics by the ISIC challenges' rules, from 0 to a perfect 1. NaN means undefined.

Each takes (image, resample) weights and gives one value per resample, so a score and its bootstrap
are the same code.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bench.results import Task

LEAST_PROBABILITY = 1e-7  # keeps logarithms finite


@dataclass(frozen=True)
class RankingMetric:
    """Scores each class's probabilities against the rest, and takes the mean over the scored classes."""

    name: str
    """As a sentence prints it."""
    of_class: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    """From whether each image is of the class, its probability of that class, and the weights."""
    influence: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """Each image's share in the error, for DeLong's method. Without it, models are compared by the bootstrap."""


@dataclass(frozen=True)
class DecisionMetric:
    """Scores the class that each image is called."""

    name: str
    """As a sentence prints it."""
    of_decisions: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    """From the labels, the decisions and the weights."""
    is_balanced: bool = False
    """Whether classes count equally, so that the best decisions are those under equal priors."""


def auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that a case outscores a control, with a tie counting half."""
    cases, controls = np.flatnonzero(positive), np.flatnonzero(~positive)
    controls = controls[np.argsort(scores[controls])]
    below = np.zeros((len(controls) + 1, weights.shape[1]), np.int32)
    np.cumsum(weights[controls], axis=0, dtype=np.int32, out=below[1:])
    beaten = sum(below[np.searchsorted(scores[controls], scores[cases], side)] for side in ("left", "right"))
    wins = np.einsum("ir,ir->r", weights[cases], beaten, dtype=np.int64) / 2
    return ratio(wins, weights[cases].sum(0) * below[-1])


def auc_influence(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """DeLong's placement values, scaled to add up to the AUC's error."""
    influence = np.zeros(len(positive))
    for own, sign in ((positive, 1), (~positive, -1)):
        others = np.sort(scores[~own])
        below = np.searchsorted(others, scores[own], "left") + np.searchsorted(others, scores[own], "right")
        placement = sign * below / (2 * len(others))
        influence[own] = (placement - placement.mean()) / own.sum()
    return influence


def accuracy(labels: np.ndarray, called: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ratio(weights[called == labels].sum(0), weights.sum(0))


def balanced_accuracy(labels: np.ndarray, called: np.ndarray, weights: np.ndarray) -> np.ndarray:
    classes = [labels == k for k in np.unique(labels)]
    return _mean([ratio(weights[rows & (called == labels)].sum(0), weights[rows].sum(0)) for rows in classes], weights)


METRICS: dict[str, RankingMetric | DecisionMetric] = {
    "auc": RankingMetric("AUC", auc, auc_influence),
    "balanced-accuracy": DecisionMetric("balanced accuracy", balanced_accuracy, is_balanced=True),
    "accuracy": DecisionMetric("accuracy", accuracy),
}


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
    def metric(self) -> RankingMetric | DecisionMetric:
        return METRICS[self.task.metric]

    @property
    def wants_equal_priors(self) -> bool:
        return isinstance(self.metric, DecisionMetric) and self.metric.is_balanced

    @property
    def once(self) -> np.ndarray:
        """The weights that count each image once."""
        return np.ones((len(self.labels), 1), np.int16)

    @property
    def scored(self) -> list[int]:
        """The classes in a ranking metric's mean that have both cases and controls here."""
        wanted = [self.task.classes.index(name) for name in self.task.scored]
        return [index for index in wanted if 0 < (self.labels == index).sum() < len(self.labels)]

    @property
    def absent(self) -> list[str]:
        """The classes with no image here."""
        return [name for index, name in enumerate(self.task.classes) if index not in self.labels]

    def scores(self, probabilities: np.ndarray, weights: np.ndarray, metric: str | None = None) -> np.ndarray:
        """One per column of `weights`; by default, of the task's metric."""
        chosen = METRICS[metric or self.task.metric]
        if isinstance(chosen, DecisionMetric):
            return chosen.of_decisions(self.labels, decisions(probabilities), weights)
        return _mean([chosen.of_class(self.labels == k, probabilities[:, k], weights) for k in self.scored], weights)

    def score(self, probabilities: np.ndarray, metric: str | None = None) -> float:
        return float(self.scores(probabilities, self.once, metric)[0])

    def class_score(self, probabilities: np.ndarray, index: int) -> float:
        """One class against the rest, by the task's ranking metric."""
        assert isinstance(self.metric, RankingMetric)
        return float(self.metric.of_class(self.labels == index, probabilities[:, index], self.once)[0])

    def class_auc(self, probabilities: np.ndarray, index: int) -> float:
        return float(auc(self.labels == index, probabilities[:, index], self.once)[0])


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0)


def decisions(probabilities: np.ndarray) -> np.ndarray:
    """The most probable class, or -1 where the maximum is tied, which counts as wrong."""
    tied = (probabilities == probabilities.max(1, keepdims=True)).sum(1) > 1
    return np.where(tied, -1, probabilities.argmax(1))


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return float(-np.log(np.clip(probabilities[np.arange(len(labels)), labels], LEAST_PROBABILITY, 1)).mean())


def summary(truth: Truth, probabilities: np.ndarray) -> dict[str, float]:
    scores = {name.replace("-", "_"): truth.score(probabilities, name) for name in METRICS}
    return {**scores, "loss": log_loss(truth.labels, probabilities)}


def _mean(values: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    return np.mean(values, axis=0) if values else np.full(weights.shape[1], np.nan)
