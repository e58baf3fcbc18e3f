"""The pairs of models that `report.compare` names: their paired differences on one set, overall and by class."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bench.analysis.evaluation import Evaluation
from bench.analysis.models import Model
from bench.analysis.named_models import NamedModels
from bench.analysis.uncertainty import Difference, Score, with_holm
from bench.metrics import METRICS, RankingMetric


@dataclass(frozen=True)
class Pair:
    """As the study file names it."""

    names: tuple[str, ...]
    models: tuple[Model, ...]
    absences: tuple[str, ...]
    """For each model that cannot be made, the reason."""

    @classmethod
    def of(cls, named: NamedModels, names: Sequence[str]) -> "Pair":
        found = [(name, named.find(name)) for name in names]
        return cls(
            tuple(model.name if model else name for name, model in found),
            tuple(model for _, model in found if model),
            tuple(named.why_absent(name) for name, model in found if not model),
        )

    def why_not(self, evaluation: Evaluation) -> str:
        """Why the two cannot be compared on this set; empty if they can."""
        return "; ".join([*self.absences, *filter(None, map(evaluation.why_not, self.models))])


@dataclass(frozen=True)
class Comparison:
    pair: Pair
    part: str
    """The class or the metric that it is about; empty for the study's whole score."""
    scores: tuple[Score, Score]
    difference: Difference
    """First minus second, with its p-value adjusted for the family."""
    raw_p: float


def compare(pairs: Sequence[Pair], parts: Mapping[str, Evaluation]) -> list[Comparison]:
    """Every declared pair counts in Holm's family, so that a failed run cannot lower the others' p-values."""
    found = []
    for pair, (name, part) in itertools.product(dict.fromkeys(pairs), parts.items()):
        if not pair.why_not(part):
            first, second = map(part.score, pair.models)
            difference = part.bootstrap.difference(first, second)
            found.append(Comparison(pair, name, (first, second), difference, difference.p))
    return with_holm(found, len(pairs) * len(parts))


def by_class(evaluation: Evaluation) -> dict[str, Evaluation]:
    """The parts of the score: a ranking metric for each class against the rest, or else each class's sensitivity."""
    truth, resamples = evaluation.truth, evaluation.bootstrap.resamples
    classes = {truth.task.classes[index]: index for index in truth.in_score}
    if isinstance(truth.metric, RankingMetric):
        # With two classes, the score is already one's against the other.
        return {name: evaluation.scoring(scored=(name,)) for name in classes if len(truth.task.classes) > 2}
    # A class's sensitivity is the accuracy on its own images, which an external set of one class would not have.
    split = replace(evaluation.split, truth=replace(truth, is_external=False))
    return {
        name: Evaluation(evaluation.name, split, resamples, only=truth.labels == index).scoring(metric="accuracy")
        for name, index in classes.items()
    }


def by_metric(evaluation: Evaluation) -> dict[str, Evaluation]:
    """In each metric but the study's own."""
    others = (name for name in METRICS if name != evaluation.truth.task.metric and evaluation.truth.has_score(name))
    return {name: evaluation.scoring(metric=name) for name in others}
