"""Everything that a report picks out, from the predictions of one split.

That split is validation. Where a study has none, it is the test split, and the picks are exploratory.
"""

from dataclasses import dataclass

import numpy as np

from bench.analysis.models import Model, Models
from bench.analysis.uncertainty import Bootstrap, Difference
from bench.results.trials import pareto_front


@dataclass(frozen=True)
class Choices:
    exploratory: bool
    best_run: Model
    best_level1: Model
    front: list[Model]
    """The Pareto front of score against training time."""
    match: tuple[Model, Difference] | None
    """The cheapest fusion that is shown to be within the margin of the headline."""
    has_cheaper: bool
    can_compare: bool
    """Whether the split has enough cases for a paired interval."""


def choose(models: Models, split: str, bootstrap: Bootstrap, margin: float) -> Choices:
    def merit(model: Model) -> float:
        return float(np.nan_to_num(bootstrap.truth.score(model.probabilities[split])))

    headline = models.headline
    fair = [model for model in models.fusions if not model.rule.fitted]
    points = [*models.runs, *fair]
    front = pareto_front([model.cost.train_seconds for model in points], [merit(model) for model in points])
    cheaper = [m for m in fair if m.cost.train_seconds < headline.cost.train_seconds * (1 - 1e-9)]
    reference, match = bootstrap.score(headline.probabilities[split]), None
    for model in sorted(cheaper, key=lambda model: model.cost.train_seconds):
        gap = bootstrap.difference(bootstrap.score(model.probabilities[split]), reference)
        if gap.low >= -margin:
            match = model, gap
            break
    return Choices(
        exploratory=split == "test",
        best_run=max(models.runs, key=merit),
        best_level1=max(models.level1, key=merit),
        front=[points[index] for index in front],
        match=match,
        has_cheaper=bool(cheaper),
        can_compare=bootstrap.support.is_enough,
    )
