"""Models' scores on one set of images: the reported split, or an external set. Nothing is chosen here."""

import copy
from collections.abc import Iterable

import numpy as np

from bench.analysis.models import Model
from bench.analysis.predictions import Split
from bench.analysis.uncertainty import Bootstrap, Difference, Score, holm
from bench.results import Task
from bench.text import content_digest


class Evaluation:
    def __init__(self, name: str, split: Split, resamples: int, only: np.ndarray | None = None) -> None:
        """`only` marks the images to score, such as a subgroup's. They are resampled on their own."""
        self.name, self.split = name, split if only is None else split.only(only)
        self.truth, self._rows = self.split.truth, slice(None) if only is None else only
        self.bootstrap = Bootstrap(self.truth, self.split.rows["group"].to_numpy(), resamples)
        self._scores: dict[tuple[Model, Task], Score] = {}

    def scoring(self, **changes: object) -> "Evaluation":
        """The same images and resamples, with another `metric` or other `scored` classes."""
        other, bootstrap = copy.copy(self), self.bootstrap.scoring(**changes)
        other.bootstrap, other.truth = bootstrap, bootstrap.truth
        return other

    def score(self, model: Model) -> Score:
        if (key := (model, self.truth.task)) not in self._scores:
            self._scores[key] = self.bootstrap.score(model.as_scored(self.name, self.truth)[self._rows])
        return self._scores[key]

    def why_not(self, model: Model) -> str:
        """Why a model from elsewhere has no score here; empty if it has one."""
        if self.name not in model.probabilities:
            return f'"{model.name}" does not cover all {len(self.truth.labels):,} {self.name} images'
        return ""

    def distinct(self, models: Iterable[Model]) -> dict[Model, Model]:
        """For each model, the first with the same probabilities. A run that is fused with no other has three names."""
        firsts: dict[str, Model] = {}
        return {
            model: firsts.setdefault(content_digest(model.probabilities[self.name].astype("f4").tobytes()), model)
            for model in models
        }

    def against(self, reference: Model, models: Iterable[Model]) -> dict[Model, Difference]:
        """Each model minus the reference, as one Holm family in which equal models count once."""
        firsts = self.distinct(models)
        family = list(dict.fromkeys(firsts.values()))
        differences = holm([self.bootstrap.difference(self.score(model), self.score(reference)) for model in family])
        adjusted = dict(zip(family, differences, strict=True))
        return {model: adjusted[first] for model, first in firsts.items()}
