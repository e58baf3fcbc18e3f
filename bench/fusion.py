"""Fusion strategies. Each takes what may be known without the test labels, and returns a rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench.metrics import LEAST_PROBABILITY, Truth, log_loss

_GREEDY_ROUNDS = 20


class Unavailable(Exception):
    """The strategy cannot be used here, for the reason given."""


@dataclass(frozen=True)
class Evidence:
    """Validation or out-of-fold predictions."""

    probabilities: np.ndarray
    """(member, image, class)"""
    truth: Truth
    metadata: pd.DataFrame


@dataclass(frozen=True)
class Rule:
    """A fitted fusion."""

    apply: Callable[[np.ndarray, Any], np.ndarray]
    """(member, image, class) probabilities and the images' metadata to (image, class) probabilities."""
    weights: np.ndarray | None = None
    """Per member, where the rule is a weighted mean. A member of weight 0 is not needed."""
    fitted: bool = False
    """Fitted on validation predictions, which therefore flatter it."""
    is_stacker: bool = False
    """A classifier of its own, whose class priors do not come from its members."""
    needs_metadata: bool = False
    coefficients: np.ndarray | None = None
    """A stacker's, from which `stacker` makes the rule again."""


class Strategy(NamedTuple):
    title: str
    fit: Callable[[int, Evidence | None], Rule]
    """From the number of members, and the evidence if the study has any."""


def mean(count: int, evidence: Evidence | None) -> Rule:
    return Rule(lambda members, _: members.mean(0), np.full(count, 1 / count))


def geometric(count: int, evidence: Evidence | None) -> Rule:
    return Rule(lambda members, _: _normalised(np.exp(_logs(members).mean(0))))


def rank(count: int, evidence: Evidence | None) -> Rule:
    """Order the images of each class by their mean rank, and hand out the mean probabilities in that order.

    Normalising the ranks across classes instead would change that order, and with it the AUC.
    """

    def combine(members: np.ndarray, _: pd.DataFrame) -> np.ndarray:
        ranks = sum(pd.DataFrame(member).rank() for member in members)
        places = pd.DataFrame(ranks).rank(method="min").to_numpy(int) - 1
        return np.take_along_axis(np.sort(members.mean(0), axis=0), places, axis=0)

    return Rule(combine)


def vote(count: int, evidence: Evidence | None) -> Rule:
    def combine(members: np.ndarray, _: pd.DataFrame) -> np.ndarray:
        ballots = _normalised((members == members.max(2, keepdims=True)).astype(float))
        # The mean probability, worth less than one vote, breaks ties.
        return _normalised(ballots.sum(0) + members.mean(0) / 2)

    return Rule(combine)


def weighted(count: int, evidence: Evidence | None) -> Rule:
    """The mixture weights of least validation log loss, by expectation maximisation."""
    evidence = _required(evidence)
    labels, image_weights = evidence.truth.labels, _image_weights(evidence.truth)
    right = np.maximum(evidence.probabilities[:, np.arange(len(labels)), labels], LEAST_PROBABILITY)
    weights = np.full(count, 1 / count)
    for _ in range(200):
        weights = _normalised(weights * (right @ (image_weights / (weights @ right))))
    return weighted_mean(weights)


def greedy(count: int, evidence: Evidence | None) -> Rule:
    """Caruana's ensemble selection: keep adding, with replacement, the member that helps most."""
    evidence = _required(evidence)
    members, truth = evidence.probabilities, evidence.truth
    total, picks, best_scores = np.zeros_like(members[0]), [], []
    for size in range(1, _GREEDY_ROUNDS + 1):
        options = [
            (np.nan_to_num(truth.score(trial)), -round(log_loss(truth.labels, trial), 12))
            for trial in (total + members) / size
        ]
        best_scores.append(max(options))
        picks.append(options.index(best_scores[-1]))
        total += members[picks[-1]]
    kept = picks[: best_scores.index(max(best_scores)) + 1]
    return weighted_mean(np.bincount(kept, minlength=count) / len(kept))


def stacking(count: int, evidence: Evidence | None) -> Rule:
    return _stacked(_required(evidence), [])


def stacking_metadata(count: int, evidence: Evidence | None) -> Rule:
    evidence = _required(evidence)
    if not (columns := [name for name, values in evidence.metadata.items() if values[values != ""].nunique() > 1]):
        raise Unavailable("the validation images have no metadata such as age or sex")
    return _stacked(evidence, columns)


STRATEGIES = {
    "mean": Strategy("Arithmetic mean", mean),
    "geometric": Strategy("Geometric mean", geometric),
    "rank": Strategy("Rank mean", rank),
    "vote": Strategy("Majority vote", vote),
    "weighted": Strategy("Weighted mean", weighted),
    "greedy": Strategy("Greedy selection", greedy),
    "stacking": Strategy("Stacking", stacking),
    "stacking-metadata": Strategy("Stacking with metadata", stacking_metadata),
}


def reweighted(probabilities: Any, factors: Any) -> Any:
    """Bayes' rule for other class priors, on arrays or tensors whose last axis is the class."""
    return _normalised(probabilities * factors)


def _stacked(evidence: Evidence, columns: list[str]) -> Rule:
    """Logistic regression on the members' log-probabilities and the named metadata."""
    from sklearn.linear_model import LogisticRegression  # slow to import, and most commands never stack

    truth = evidence.truth
    if truth.absent:
        raise Unavailable(f"no validation image is {truth.absent[0]}, so a stacker could never predict it")
    known = {name: evidence.metadata[name] for name in columns}
    model = LogisticRegression(alpha=10, max_iter=2000, tol=1e-6)
    model.fit(_stacker_features(evidence.probabilities, evidence.metadata, known), truth.labels, _image_weights(truth))
    coefficients = np.c_[model.coef_, model.intercept_]
    # With two classes, scikit-learn fits the second against the first.
    return stacker(np.r_[0 * coefficients, coefficients] if len(coefficients) == 1 else coefficients, known)


def stacker(coefficients: np.ndarray, known: dict[str, pd.Series]) -> Rule:
    """Each class has a row of `coefficients`, which ends in its intercept. `known` is the metadata it was fitted on."""

    def apply(members: np.ndarray, metadata: pd.DataFrame) -> np.ndarray:
        logits = _stacker_features(members, metadata, known) @ coefficients[:, :-1].T + coefficients[:, -1]
        return _normalised(np.exp(logits - logits.max(1, keepdims=True)))

    return Rule(apply, fitted=True, is_stacker=True, needs_metadata=bool(known), coefficients=coefficients)


def _stacker_features(members: np.ndarray, metadata: pd.DataFrame, known: dict[str, pd.Series]) -> np.ndarray:
    logs = _logs(members)
    # Members are near copies of each other; this scale keeps the penalty as strong for 100 as for 2.
    centred = (logs - logs.mean(2, keepdims=True)) / np.sqrt(len(members))
    return np.hstack([*centred, *(_encoded(metadata[name], values) for name, values in known.items())])


def _encoded(values: pd.Series, known: pd.Series) -> np.ndarray:
    """Unknown values become 0: whether a value was recorded can tell the source, and so the label."""
    numbers = pd.to_numeric(known, errors="coerce")
    if numbers.count() >= 0.9 * (known != "").sum() and numbers.std() > 0:
        standardised = (pd.to_numeric(values, errors="coerce").to_numpy() - numbers.mean()) / numbers.std()
        return np.nan_to_num(standardised)[:, None]
    shares = known[known != ""].value_counts(normalize=True).sort_index().nlargest(20)
    column = values.to_numpy()[:, None]
    return ((column == shares.index.to_numpy()) - shares.to_numpy()) * (column != "")


def _required(evidence: Evidence | None) -> Evidence:
    if evidence is None:
        raise Unavailable("fitting needs validation or out-of-fold predictions, other than the ones that are reported")
    return evidence


def _image_weights(truth: Truth) -> np.ndarray:
    """Image weights. Where classes count equally in the metric, fitting must not restore their priors."""
    if not truth.wants_equal_priors:
        return np.ones(len(truth.labels))
    weights = 1 / np.bincount(truth.labels)[truth.labels]
    return weights / weights.mean()


def weighted_mean(weights: np.ndarray) -> Rule:
    return Rule(lambda members, _: np.tensordot(weights, members, 1), weights, fitted=True)


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, LEAST_PROBABILITY))


def _normalised(values: np.ndarray) -> np.ndarray:
    return values / values.sum(-1, keepdims=True)
