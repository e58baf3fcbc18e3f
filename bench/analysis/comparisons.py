"""The pairs of models that `report.compare` names: their paired differences on one set, overall and by class."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bench.analysis.evaluation import Evaluation
from bench.analysis.models import Model
from bench.analysis.roster import Roster
from bench.analysis.uncertainty import Bootstrap, Difference, Score, holm
from bench.metrics import METRICS, RankingMetric

_Scorer = tuple[str, Bootstrap, Callable[[Model], Score]]


@dataclass(frozen=True)
class Pair:
    """As the study file names it. A model that cannot be made is None."""

    names: tuple[str, str]
    models: tuple[Model | None, Model | None]
    absences: tuple[str, ...]

    @classmethod
    def of(cls, roster: Roster, names: Sequence[str]) -> "Pair":
        first, second = map(roster.find, names)
        absences = tuple(roster.why_absent(name) for name in names if not roster.find(name))
        return cls((first.name if first else names[0], second.name if second else names[1]), (first, second), absences)

    def why_not(self, evaluation: Evaluation) -> str:
        """Why the two cannot be compared on this set; empty if they can."""
        return "; ".join([*self.absences, *filter(None, (evaluation.why_not(each) for each in self.models if each))])


@dataclass(frozen=True)
class Comparison:
    first: Model
    second: Model
    scores: tuple[Score, Score]
    difference: Difference
    """First minus second, with its p-value adjusted for the family."""
    raw_p: float
    part: str = ""
    """The class or the metric that it is about, if it is not the study's whole score."""


def compare(pairs: Sequence[Pair], evaluation: Evaluation) -> dict[Pair, Comparison]:
    """Every declared pair counts in Holm's family, so that a failed run cannot lower the others' p-values."""
    found = {
        pair: _comparison(pair, evaluation.bootstrap, evaluation.score)
        for pair in pairs
        if not pair.why_not(evaluation)
    }
    return dict(zip(found, _adjusted(list(found.values()), len(pairs)), strict=True))


def compare_by_class(pairs: Sequence[Pair], evaluation: Evaluation) -> list[Comparison]:
    """The parts of the score: a ranking metric for each class against the rest, or else each class's sensitivity."""
    return _by_part(pairs, evaluation, _class_scorers(evaluation))


def compare_by_metric(pairs: Sequence[Pair], evaluation: Evaluation) -> list[Comparison]:
    """In each metric but the study's own."""
    truth = evaluation.truth
    others = (name for name in METRICS if name != truth.task.metric and truth.has_score(name))
    scorers = (
        (name, evaluation.bootstrap.scoring(metric=name), partial(evaluation.score, metric=name)) for name in others
    )
    return _by_part(pairs, evaluation, scorers)


def _by_part(pairs: Sequence[Pair], evaluation: Evaluation, scorers: Iterator[_Scorer]) -> list[Comparison]:
    possible = [pair for pair in pairs if not pair.why_not(evaluation)]
    parts = list(scorers) if possible else []
    found = [
        replace(_comparison(pair, bootstrap, score), part=name) for pair in possible for name, bootstrap, score in parts
    ]
    return _adjusted(found, len(pairs) * len(parts))


def _class_scorers(evaluation: Evaluation) -> Iterator[_Scorer]:
    truth, split = evaluation.truth, evaluation.split
    is_ranking = isinstance(truth.metric, RankingMetric)
    if is_ranking and len(truth.task.classes) == 2:  # the score is already one class's against the other
        return
    for index in truth.in_score:
        name, rows = truth.task.classes[index], np.ones(len(truth.labels), bool)
        if is_ranking:
            bootstrap = evaluation.bootstrap.scoring(scored=(name,))
        else:  # a class's sensitivity is the accuracy on its own images
            part = split.only(rows := truth.labels == index)
            groups, resamples = part.rows["group"].to_numpy(), evaluation.bootstrap.resamples
            bootstrap = Bootstrap(replace(part.truth, is_external=False), groups, resamples).scoring(metric="accuracy")

        def score(model: Model, bootstrap: Bootstrap = bootstrap, rows: np.ndarray = rows) -> Score:
            return bootstrap.score(model.as_scored(evaluation.name, bootstrap.truth)[rows])

        yield name, bootstrap, score


def _comparison(pair: Pair, bootstrap: Bootstrap, score: Callable[[Model], Score]) -> Comparison:
    first, second = filter(None, pair.models)
    scores = score(first), score(second)
    difference = bootstrap.difference(*scores)
    return Comparison(first, second, scores, difference, difference.p)


def _adjusted(found: list[Comparison], family: int) -> list[Comparison]:
    differences = holm([each.difference for each in found], family)
    return [replace(each, difference=difference) for each, difference in zip(found, differences, strict=True)]
