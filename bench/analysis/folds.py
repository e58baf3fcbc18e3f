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
        split, numbers = validation.split, validation.split.rows["fold"].to_numpy()
        held_out = numbers > 0  # a validation split that is not trained on belongs to no fold
        self._rows = {number: numbers == number for number in np.unique(numbers[held_out]).tolist()}
        self.truths = {number: split.only(rows).truth for number, rows in self._rows.items()}
        resamples = validation.bootstrap.resamples
        self._pooled = validation if held_out.all() else Evaluation("validation", split, resamples, only=held_out)

    def score(self, model: Model) -> FoldScores:
        probabilities = model.as_scored("validation", self._pooled.truth)
        each = {number: self.truths[number].score(probabilities[rows]) for number, rows in self._rows.items()}
        known = [value for value in each.values() if not np.isnan(value)]
        mean, spread = (float(np.mean(known)), float(np.std(known, ddof=1))) if len(known) > 1 else (np.nan, np.nan)
        return FoldScores(each, mean, spread, self._pooled.score(model))
