"""Cross-validation: a model's score on each fold's held-out images, and on all of them together."""

from dataclasses import dataclass

import numpy as np

from bench.analysis.evaluation import Evaluation
from bench.analysis.models import Model
from bench.analysis.uncertainty import Score


@dataclass(frozen=True)
class FoldScores:
    each: dict[int, float]
    """By fold; NaN where its images have no score."""
    mean: float
    spread: float
    """The standard deviation over the folds that have a score."""
    pooled: Score


class Folds:
    def __init__(self, validation: Evaluation) -> None:
        self._validation, numbers = validation, validation.split.rows["fold"].to_numpy()
        self._held_out = numbers > 0  # a validation split that is not trained on belongs to no fold
        self._rows = {number: numbers == number for number in np.unique(numbers[self._held_out]).tolist()}
        self.truths = {number: validation.split.only(rows).truth for number, rows in self._rows.items()}
        self._part = None
        if not self._held_out.all():
            self._part = Evaluation("", validation.split.only(self._held_out), validation.bootstrap.resamples)

    def score(self, model: Model) -> FoldScores:
        probabilities = model.as_scored("validation", self._validation.truth)
        each = {number: self.truths[number].score(probabilities[rows]) for number, rows in self._rows.items()}
        known = [value for value in each.values() if not np.isnan(value)]
        mean, spread = (float(np.mean(known)), float(np.std(known, ddof=1))) if len(known) > 1 else (np.nan, np.nan)
        if self._part:
            return FoldScores(each, mean, spread, self._part.bootstrap.score(probabilities[self._held_out]))
        return FoldScores(each, mean, spread, self._validation.score(model))
