"""Metrics by the ISIC challenges' rules, from 0 to their best. NaN means undefined.

Each takes (image, resample) weights and gives one value per resample, so a score and its bootstrap
are the same code.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bench.results import Task

LEAST_PROBABILITY = 1e-7  # keeps logarithms finite
MANY_CLASSES = 200  # each is ranked for every score, so beyond this a report saves work
_MANY_RESAMPLES = 200
_PAUC_SPAN = 0.2  # sensitivities from 0.8 to 1


@dataclass(frozen=True)
class Scale:
    """A metric's range, and how it is printed."""

    best: float = 1
    factor: int = 100
    digits: int = 1
    chance: float | None = None
    """Where that is the same for all data, and readers may not know it."""

    def text(self, value: float, more_digits: int = 0) -> str:
        return "undefined" if math.isnan(value) else f"{self.factor * value:.{self.digits + more_digits}f}"


PERCENT = Scale()


@dataclass(frozen=True)
class RankingMetric:
    """Scores each class's probabilities against the rest, and takes the mean over the scored classes."""

    name: str
    """As a sentence prints it."""
    of_class: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    """From whether each image is of the class, its probability of that class, and the weights."""
    influence: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """Each image's share in the error, for DeLong's method. Without it, models are compared by the bootstrap."""
    scale: Scale = PERCENT
    leverage: float = 1
    """What a case that is ranked by chance costs, as a share of the score, in multiples of its cost to an AUC."""
    needs_positive: bool = False
    """Whether two classes score differently, so that it matters which is the disease."""
    bias: float = 0
    """How much too high few cases score, in multiples of what resampling them adds. It comes from simulation."""


@dataclass(frozen=True)
class DecisionMetric:
    """Scores the class that each image is called."""

    name: str
    """As a sentence prints it."""
    of_decisions: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    """From the labels, the decisions and the weights."""
    is_balanced: bool = False
    """Whether classes count equally, so that the best decisions are those under equal priors."""
    slopes: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """How fast it moves with each class's recall, where that depends on the decisions. Intervals are widened by it."""
    scale: Scale = PERCENT


def auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that a case outscores a control, with a tie counting half."""
    if 2 * positive.sum() > len(positive):  # the work grows with the cases, and the mirror image has the same area
        positive, scores = ~positive, -scores
    cases, below, up_to, controls = _steps(positive, scores, weights)
    return ratio(np.einsum("ir,ir->r", cases, below + up_to, dtype=np.int64) / 2, cases.sum(0) * controls)


def partial_auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """ISIC 2024's: specificity integrated over the lowest-scoring fifth of the cases. A tie is a straight line."""
    cases, below, up_to, controls = _steps(positive, scores, weights)
    inside = np.clip(_PAUC_SPAN * cases.sum(0) - (cases.cumsum(0) - cases), 0, cases)
    height = below + (up_to - below) * inside / (2 * np.maximum(cases, 1))
    return ratio((inside * height).sum(0), cases.sum(0) * controls)


def average_precision(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean over cases of the precision among the images that score as high or higher."""
    cases, below, _, controls = _steps(positive, scores, weights)
    found = cases[::-1].cumsum(0)[::-1]
    return ratio((cases * found / np.maximum(found + controls - below, 1)).sum(0), cases.sum(0))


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
    right, images, _ = _by_class(labels, called, weights)
    return ratio(right, images).mean(0)


def macro_f1(labels: np.ndarray, called: np.ndarray, weights: np.ndarray) -> np.ndarray:
    right, images, calls = _by_class(labels, called, weights)
    return ratio(2 * right, images + calls).mean(0)


def macro_f1_slopes(labels: np.ndarray, called: np.ndarray) -> np.ndarray:
    """A class that is called far more often than it occurs has a low F1 whatever its recall."""
    _, images, calls = _by_class(labels, called, np.ones((len(labels), 1), int))
    return np.minimum(2 * images / (images + calls), 1)[:, 0] / len(images)


METRICS: dict[str, RankingMetric | DecisionMetric] = {
    "auc": RankingMetric("AUC", auc, auc_influence),
    "pauc": RankingMetric(
        "pAUC",
        partial_auc,
        scale=Scale(_PAUC_SPAN, factor=1, digits=4, chance=_PAUC_SPAN**2 / 2),
        leverage=1 / _PAUC_SPAN,
        needs_positive=True,
        bias=1,
    ),
    "average-precision": RankingMetric("average precision", average_precision, leverage=2, needs_positive=True, bias=2),
    "balanced-accuracy": DecisionMetric("balanced accuracy", balanced_accuracy, is_balanced=True),
    "accuracy": DecisionMetric("accuracy", accuracy),
    "macro-f1": DecisionMetric("macro F1", macro_f1, slopes=macro_f1_slopes),
}


def lacks_positive(task: Task, metric: str) -> bool:
    """Whether the metric is undefined because neither of two classes is known to be the disease."""
    chosen = METRICS[metric]
    return isinstance(chosen, RankingMetric) and chosen.needs_positive and len(task.classes) == len(task.scored) == 2


@dataclass(frozen=True)
class Truth:
    """The labels of one split."""

    task: Task
    labels: np.ndarray
    """Positions in `task.classes`."""
    is_external: bool = False
    """An external set of one class has no score, since its accuracy would pass for one like the test set's."""

    @classmethod
    def of(cls, task: Task, names: pd.Series, is_external: bool = False) -> "Truth":
        return cls(task, pd.Index(task.classes).get_indexer(names), is_external)

    @property
    def metric(self) -> RankingMetric | DecisionMetric:
        return METRICS[self.task.metric]

    @property
    def wants_equal_priors(self) -> bool:
        return isinstance(self.metric, DecisionMetric) and self.metric.is_balanced

    @property
    def once(self) -> np.ndarray:
        """The weights that count each image once."""
        return np.ones((len(self.labels), 1), np.int32)

    @cached_property
    def counts(self) -> np.ndarray:
        """Of each class's images."""
        return np.bincount(self.labels, minlength=len(self.task.classes))

    @cached_property
    def scored(self) -> list[int]:
        """The classes in a ranking metric's mean that have both cases and controls here."""
        wanted = map(self.task.classes.index, self.task.scored)
        return [index for index in wanted if 0 < self.counts[index] < len(self.labels)]

    @property
    def absent(self) -> list[str]:
        """The classes with no image here."""
        return [name for name, count in zip(self.task.classes, self.counts, strict=True) if not count]

    @property
    def in_score(self) -> list[int]:
        """The classes that the task's metric is over here."""
        return self.scored if isinstance(self.metric, RankingMetric) else np.flatnonzero(self.counts).tolist()

    @property
    def lacks_scored(self) -> bool:
        """Whether the task's metric is over fewer classes here than it would be with all of them."""
        return len(self.in_score) < len(self.task.scored if isinstance(self.metric, RankingMetric) else self.counts)

    def has_score(self, metric: str) -> bool:
        if isinstance(METRICS[metric], RankingMetric):
            return bool(self.scored) and not lacks_positive(self.task, metric)
        return int(np.count_nonzero(self.counts)) >= (2 if self.is_external else 1)

    def scores(self, probabilities: np.ndarray, weights: np.ndarray, metric: str | None = None) -> np.ndarray:
        """One per column of `weights`; by default, of the task's metric."""
        chosen = METRICS[metric := metric or self.task.metric]
        if not self.has_score(metric):
            return np.full(weights.shape[1], np.nan)
        if isinstance(chosen, DecisionMetric):
            return chosen.of_decisions(self.labels, decisions(probabilities), weights)
        columns = zip(self.scored, probabilities.T[self.scored], strict=True)
        return np.mean([chosen.of_class(self.labels == k, column, weights) for k, column in columns], axis=0)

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


def _steps(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """At each score of a case, lowest first: the cases, the controls below and those not above. Then all controls."""
    levels = np.r_[np.unique(scores[positive]), np.inf]
    place, size = np.searchsorted(levels, scores), 2 * len(levels) - 1
    # Controls go in even bins between the levels and in odd bins on them. The cases' bins follow.
    bins = np.where(positive, size + place, 2 * place + (levels[place] == scores))
    totals = _totals(bins, size + len(levels) - 1, weights)
    controls = _accumulated(totals[:size])
    return totals[size:], controls[:-1:2], controls[1::2], controls[-1]


def _accumulated(totals: np.ndarray) -> np.ndarray:
    """Cumulative sums down the columns, in place. numpy takes one column at a time, which is slow with many."""
    if totals.shape[1] < _MANY_RESAMPLES:
        return totals.cumsum(0, totals.dtype, out=totals)
    for above, row in itertools.pairwise(totals):
        row += above
    return totals


def _by_class(labels: np.ndarray, called: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each class that has images: those called rightly, all of them, and all that are called it."""
    present, other = np.unique(labels), max(labels.max(), called.max()) + 1
    bins = np.where(called == labels, labels, other), labels, np.where(called < 0, other, called)
    return tuple(_totals(each, other + 1, weights)[present] for each in bins)


def _totals(bins: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    """The (bin, resample) sums of the images' weights. A sparse product reads them once, and sorts nothing."""
    if weights.shape[1] == 1:
        return np.bincount(bins, weights[:, 0], count).astype(np.int64)[:, None]
    from scipy.sparse import csc_array  # slow to import, and reading a study file needs only the metrics' names

    return csc_array((np.ones(len(bins), np.int32), bins, np.arange(len(bins) + 1)), (count, len(bins))) @ weights


def is_by_class(task: Task) -> bool:
    """Whether each class has a score of its own to show. With two classes, the task's score is that of the disease."""
    return isinstance(METRICS[task.metric], RankingMetric) and len(task.classes) > 2


def metric_name(task: Task) -> str:
    name = METRICS[task.metric].name
    return f"mean {name}" if is_by_class(task) and len(task.scored) > 1 else name
