"""How far a set's independent cases support an interval. A case is a lesion or patient, or else an image.

A bootstrap only redraws the cases that it has. Ten cases miss a kind that makes up a quarter of their class one time
in twenty, so every interval also allows for such unseen cases.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bench.metrics import RankingMetric, Truth, decisions
from bench.text import counted, listed

FEWEST_CASES = 5
_MOST_RARE = 0.3  # the share of a score's classes that may have fewer cases, such as two of seven


def case_numbers(groups: Iterable[str]) -> np.ndarray:
    """A number for each image, which related images share. A group is "" where it is unknown."""
    names = [f"group {group}" if group else f"image {index}" for index, group in enumerate(groups)]
    return pd.factorize(np.array(names))[0]


def too_few_cases(images: str, labels: np.ndarray, cases: np.ndarray) -> str:
    """Why some intervals are missing, in a sentence about these `images`; empty if no class is that rare."""
    counts = pd.Series(cases).groupby(labels).nunique()
    if not (few := [f"{counted(n, 'case')} of {name}" for name, n in counts.items() if n < FEWEST_CASES]):
        return ""
    grouped = ", counting related images once" if len(np.unique(cases)) < len(cases) else ""
    return (
        f"The {images} hold only {listed(few)}{grouped}. An interval needs {FEWEST_CASES}, "
        "so a score that rests on fewer has no interval, and no comparison is drawn from it."
    )


@dataclass(frozen=True)
class _Term:
    """Images whose mean is a part of the score: a class or, in a ranking metric, its controls."""

    rows: np.ndarray
    weight: float
    cases: int
    unseen: float
    """The largest share of them that a sample of this size misses one time in twenty."""


class Support:
    def __init__(self, truth: Truth, cluster: np.ndarray) -> None:
        self._truth, self._cluster = truth, cluster
        labels, metric = truth.labels, truth.metric
        self._is_ranking = isinstance(metric, RankingMetric)
        if isinstance(metric, RankingMetric):
            # With two classes, one's cases are the other's controls, so the same images would count twice.
            self._scored = truth.scored[-1:] if len(np.unique(labels)) == 2 else truth.scored
            parts = [(rows, 1 / len(self._scored)) for k in self._scored for rows in (labels == k, labels != k)]
        else:
            classes = [labels == k for k in np.unique(labels)]
            parts = [(rows, 1 / len(classes) if metric.is_balanced else rows.mean()) for rows in classes]
        self._terms = [self._term(rows, weight) for rows, weight in parts]
        rare = sum(term.cases < FEWEST_CASES for term in self._terms)
        most_rare = _MOST_RARE * len(self._scored if self._is_ranking else parts)
        self.is_enough = truth.has_score(truth.task.metric) and rare <= most_rare
        self.unseen = max((term.unseen for term in self._terms), default=1.0)
        # An unseen case may be classified wrongly or, for a ranking metric, ranked by chance, which costs half as much.
        # A very rare class gets no such discount, since the bootstrap sees next to none of its spread.
        costs = [0.5 if self._is_ranking and term.cases >= FEWEST_CASES else 1 for term in self._terms]
        self._shares = np.array([term.unseen for term in self._terms]) * costs
        if isinstance(metric, RankingMetric):
            self._shares[::2] = np.minimum(self._shares[::2] * metric.leverage, 1)

    def allowance(self, probabilities: np.ndarray) -> np.ndarray:
        """How far each term's unseen cases could lower this score, and raise it: (2, term). NaN if cases are few."""
        if not self.is_enough:
            return np.full((2, 1), np.nan)
        truth, metric, weights = self._truth, self._truth.metric, np.array([term.weight for term in self._terms])
        if isinstance(metric, RankingMetric):
            means = np.repeat([truth.class_score(probabilities, k) for k in self._scored], 2)
        else:
            called = decisions(probabilities)
            means = np.array([(called == truth.labels)[term.rows].mean() for term in self._terms])
            weights = metric.slopes(truth.labels, called) if metric.slopes else weights
        return self._shares * weights * [means, metric.scale.best - means]

    def why_no_interval(self, images: str) -> str:
        names = np.array(self._truth.task.classes)[self._truth.labels]
        return too_few_cases(images, names, self._cluster)

    def _term(self, rows: np.ndarray, weight: float) -> _Term:
        sizes = np.unique_counts(self._cluster[rows]).counts
        effective = sizes.sum() ** 2 / (sizes**2).sum()  # Kish's effective sample size, for unequal clusters
        return _Term(rows, weight, len(sizes), 1 - 0.05 ** (1 / effective))
