"""Everything that a report picks out, from the predictions of one split.

That split is validation. Where a study has none, it is the test split, and the picks are exploratory.
"""

from functools import cache

import numpy as np

from bench.analysis.evaluation import Evaluation
from bench.analysis.models import Model, Models
from bench.analysis.uncertainty import Difference
from bench.results.trials import pareto_front


class Choices:
    def __init__(self, models: Models, basis: Evaluation, margin: float) -> None:
        split, bootstrap = basis.name, basis.bootstrap

        @cache
        def score(model: Model) -> float:
            return float(np.nan_to_num(bootstrap.truth.score(model.probabilities[split])))

        self.exploratory = split == "test"
        self.can_compare = bootstrap.support.is_enough
        """Whether the split has enough cases for a paired interval."""
        self.best_run = max(models.runs, key=score)
        self.best_level1 = max(models.level1, key=score)

        unfitted = [model for model in models.fusions if not model.rule.fitted]
        points = [*models.runs, *unfitted]
        front = pareto_front([model.cost.train_seconds for model in points], [score(model) for model in points])
        self.front = [points[index] for index in front]
        """The Pareto front of score against training time."""

        self.cheaper = [m for m in unfitted if m.cost.train_seconds < models.headline.cost.train_seconds * (1 - 1e-9)]
        self.cheapest_match: tuple[Model, Difference] | None = None
        """The cheapest fusion that is shown to be within the margin of the headline."""
        for model in sorted(self.cheaper, key=lambda model: model.cost.train_seconds):
            gap = bootstrap.difference(basis.score(model), basis.score(models.headline))
            if gap.low >= -margin:
                self.cheapest_match = model, gap
                break
