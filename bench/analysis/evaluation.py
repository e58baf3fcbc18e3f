"""Models' scores on one set of images: the reported split, or an external set. Nothing is chosen here."""

from collections.abc import Iterable

from bench.analysis.models import Model
from bench.analysis.predictions import Split
from bench.analysis.uncertainty import Bootstrap, Difference, Score, holm


class Evaluation:
    def __init__(self, name: str, split: Split, resamples: int) -> None:
        self.name, self.split, self.truth = name, split, split.truth
        self.bootstrap = Bootstrap(split.truth, split.rows["group"].to_numpy(), resamples)
        self._scores: dict[tuple[Model, str], Score] = {}

    def score(self, model: Model, metric: str | None = None) -> Score:
        """By default, in the study's metric."""
        if (key := (model, metric or self.truth.task.metric)) not in self._scores:
            bootstrap = self.bootstrap.scoring(metric=metric) if metric else self.bootstrap
            self._scores[key] = bootstrap.score(model.as_scored(self.name, bootstrap.truth))
        return self._scores[key]

    def why_not(self, model: Model) -> str:
        """Why a model from elsewhere has no score here; empty if it has one."""
        if self.name not in model.probabilities:
            return f'"{model.name}" does not cover all {len(self.truth.labels):,} {self.name} images'
        return ""

    def against(self, reference: Model, models: Iterable[Model]) -> dict[Model, Difference]:
        """Each model minus the reference, as one Holm family."""
        differences = {model: self.bootstrap.difference(self.score(model), self.score(reference)) for model in models}
        return dict(zip(differences, holm(list(differences.values())), strict=True))
