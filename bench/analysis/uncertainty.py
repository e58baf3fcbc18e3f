"""Test-set noise: bootstrap intervals, and paired comparisons by DeLong's method or the bootstrap.

An interval that the cases cannot support is NaN, and so is its p-value.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from statistics import NormalDist
from typing import Any

import numpy as np

from bench.analysis.support import Support, case_numbers
from bench.metrics import MANY_CLASSES, PERCENT, DecisionMetric, RankingMetric, Scale, Truth, decisions

_MOST_DRAWN_AT_ONCE = 2**19  # another value gives other resamples
_MOST_SCORED_AT_ONCE = 2**23
_MOST_CASES_AT_ONCE = 2**18  # so that a metric's sums for each case stay in the processor's cache
_LARGE_STRATUM = 10_000
_Z95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Score:
    value: float
    scale: Scale
    resampled: np.ndarray
    allowance: np.ndarray
    """How far cases of a kind that the set lacks could lower it, and raise it: (2, term)."""
    influence: np.ndarray | None
    """Each image's share in the error of the score, for DeLong's method; None where that does not apply."""
    right: np.ndarray | None = None
    """Whether each image is classified right, for metrics that count decisions."""
    bias: float = 0
    """How far its resamples lie above the truth on average, for metrics that few cases flatter."""

    @cached_property
    def interval(self) -> tuple[float, float]:
        down, up = _widened(_percentile_widths(self.value, self.resampled), self.allowance)
        low, high = np.clip([self.value - down - self.bias, self.value + up], 0, self.scale.best)
        return float(low), float(high)

    @property
    def is_supported(self) -> bool:
        return not np.isnan(self.interval[0])

    @property
    def numbers(self) -> dict[str, float]:
        return {"value": self.value, "low": self.interval[0], "high": self.interval[1]}

    def headline(self, name: str, metric: str) -> dict[str, str | float]:
        return {"name": name, "metric": metric, **self.numbers}

    @classmethod
    def mean(cls, scores: Sequence["Score"]) -> "Score":
        def mean_of(parts: list[Any]) -> np.ndarray | None:
            return None if parts[0] is None else np.mean(parts, axis=0)

        return cls(
            float(np.mean([score.value for score in scores])),
            scores[0].scale,
            np.mean([score.resampled for score in scores], axis=0),
            np.mean([score.allowance for score in scores], axis=0),
            mean_of([score.influence for score in scores]),
            mean_of([score.right for score in scores]),
            float(np.mean([score.bias for score in scores])),
        )


@dataclass(frozen=True)
class Difference:
    value: float
    low: float
    high: float
    p: float
    scale: Scale = PERCENT

    @property
    def numbers(self) -> dict[str, float]:
        return {"value": self.value, "low": self.low, "high": self.high, "p": self.p}

    @property
    def is_supported(self) -> bool:
        return not np.isnan(self.low)

    @property
    def is_significant(self) -> bool:
        return self.p < 0.05

    def __neg__(self) -> "Difference":
        return replace(self, value=-self.value, low=-self.high, high=-self.low)


class Bootstrap:
    """One set of resamples for every model, so that any two can be compared in pairs."""

    def __init__(self, truth: Truth, groups: np.ndarray, resamples: int) -> None:
        """Lesions or patients are drawn whole, within each class; `groups` is "" where unknown."""
        self.truth = truth
        self._cluster = cluster = case_numbers(groups)
        self.is_clustered = cluster.max() + 1 < len(cluster)
        # A cluster with several labels is drawn with its rarest. Ties go by position, not by the classes' order.
        _, first, label, counts = np.unique(truth.labels, return_index=True, return_inverse=True, return_counts=True)
        rarity = np.argsort(np.lexsort((first, counts)))[label]
        stratum = np.full(cluster.max() + 1, rarity.max())
        np.minimum.at(stratum, cluster, rarity)
        self.support = Support(truth, cluster)
        # Each class is ranked in each resample, so very many classes get fewer resamples, and take no longer.
        self.resamples = min(resamples, max(100, resamples * MANY_CLASSES // len(truth.task.classes)))
        self._blocks = cache(partial(_weights, stratum, cluster, self.resamples))

    @property
    def uses_delong(self) -> bool:
        metric = self.truth.metric
        return isinstance(metric, RankingMetric) and metric.influence is not None and not self.is_clustered

    def scoring(self, **changes: object) -> "Bootstrap":
        """The same resamples, with another `metric` or other `scored` classes."""
        other = copy.copy(self)
        other.truth = replace(self.truth, task=self.truth.task.model_copy(update=changes))
        other.support = Support(other.truth, self._cluster)
        return other

    def score(self, probabilities: np.ndarray) -> Score:
        truth, metric, influence, right = self.truth, self.truth.metric, None, None
        if len(truth.scored) > 1:
            probabilities = np.asfortranarray(probabilities)  # each class's column is read several times
        resampled = np.full(self.resamples, np.nan)
        if self.support.is_enough:
            resampled = np.concatenate([truth.scores(probabilities, each.astype(np.int32)) for each in self._blocks()])
        if isinstance(metric, DecisionMetric):
            right = (decisions(probabilities) == truth.labels).astype(float)
        elif metric.influence and self.uses_delong and self.support.is_enough:
            by_class = [metric.influence(truth.labels == k, probabilities[:, k]) for k in truth.scored]
            influence = np.mean(by_class, axis=0)
        value, allowance = truth.score(probabilities), self.support.allowance(probabilities)
        bias = 0.0
        if isinstance(metric, RankingMetric) and metric.bias and self.support.is_enough:
            bias = (1 + metric.bias) * max(float(np.nanmean(resampled)) - value, 0)
        return Score(value, metric.scale, resampled, allowance, influence, right, bias)

    def difference(self, one: Score, other: Score) -> Difference:
        """`one` minus `other`, on the same images."""
        value, scale = one.value - other.value, one.scale
        if not self.support.is_enough:
            return Difference(value, np.nan, np.nan, np.nan, scale)
        if one.influence is not None and other.influence is not None:
            gap, labels = one.influence - other.influence, self.truth.labels
            strata = [gap[labels == label] for label in np.unique(labels)]
            error = sum(len(part) * part.var(ddof=1) for part in strata if len(part) > 1) ** 0.5
            widths, p = np.full(2, _Z95 * error), 0.0
        else:
            gaps = one.resampled - other.resampled
            tail = min((gaps <= 1e-12).sum(), (gaps >= -1e-12).sum())
            widths, p = _percentile_widths(value, gaps), 2 * (tail + 1) / (np.isfinite(gaps).sum() + 1)
        allowance = one.allowance + other.allowance[::-1]
        if one.right is not None and other.right is not None:
            # The bootstrap's p is too small where models disagree on few cases, so a sign test's least p is the floor.
            p = max(p, 2.0 ** (1 - len(np.unique(self._cluster[one.right != other.right]))))
        else:
            # Correlated models also err alike on unseen cases, so their difference needs less widening.
            # The exponent 3 comes from simulation: with 1, coverage falls to 89% where a few cases are missed outright.
            likeness = _correlation(one.resampled, other.resampled) * (1 - self.support.unseen) ** 3
            allowance *= min(1.0, 2 * (1 - likeness)) ** 0.5
        down, up = _widened(widths, allowance).tolist()
        # So that p is never under 0.05 while the interval holds zero.
        p = max(p, 2 * NormalDist().cdf(-_Z95 * abs(value) / (down if value > 0 else up)))
        return Difference(value, max(value - down, -scale.best), min(value + up, scale.best), float(min(1.0, p)), scale)


def holm(differences: Sequence[Difference], family: int = 0) -> list[Difference]:
    """The same differences, with p-values corrected for being a family, or a part of one of that size."""
    order = np.argsort([difference.p for difference in differences], kind="stable")
    steps = [(max(family, len(order)) - rank) * differences[index].p for rank, index in enumerate(order.tolist())]
    adjusted = np.minimum(np.maximum.accumulate(steps), 1)[np.argsort(order)]
    return [replace(difference, p=float(p)) for difference, p in zip(differences, adjusted, strict=True)]


def with_holm[HasDifference: Any](records: Sequence[HasDifference], family: int = 0) -> list[HasDifference]:
    """The same records, with each one's `difference` corrected likewise."""
    differences = holm([record.difference for record in records], family)
    return [replace(record, difference=difference) for record, difference in zip(records, differences, strict=True)]


def _weights(stratum: np.ndarray, cluster: np.ndarray, resamples: int) -> list[np.ndarray]:
    """How often each image is in each resample, in (image, resample) blocks that are scored in turn."""
    rng, drawn = np.random.default_rng(0), np.zeros((resamples, len(stratum)), np.int8)
    sizes = np.unique_counts(stratum).counts
    step = max(32, _MOST_DRAWN_AT_ONCE // len(cluster))
    for start in range(0, resamples, step):
        for block in np.split(drawn[start : start + step], sizes.cumsum()[:-1], axis=1):
            if (size := block.shape[1]) > _LARGE_STRATUM:  # the same law, several times as fast
                for row in block:
                    row[:] = np.bincount(rng.integers(size, size=size), minlength=size)
            else:
                block[:] = rng.multinomial(size, np.full(size, 1 / size), len(block))
    columns = np.argsort(np.argsort(stratum, kind="stable"))[cluster]
    cases = len(cluster) // len(sizes) if len(sizes) > 2 else int(np.unique_counts(stratum[cluster]).counts.min())
    step = max(32, min(_MOST_SCORED_AT_ONCE // len(cluster), _MOST_CASES_AT_ONCE // cases))
    return [drawn[start : start + step].T.take(columns, 0) for start in range(0, resamples, step)]


def _percentile_widths(value: float, resampled: np.ndarray) -> np.ndarray:
    """How far the 95% percentile interval extends below the value, and above."""
    finite = resampled[np.isfinite(resampled)]
    ends = np.quantile(finite, [0.025, 0.975]) if len(finite) else np.full(2, np.nan)
    return np.maximum((ends - value) * [-1, 1], 0)


def _widened(widths: np.ndarray, allowance: np.ndarray) -> np.ndarray:
    """Add in quadrature, as for independent errors, so that the widening is negligible on a large set."""
    return np.sqrt(widths**2 + (allowance**2).sum(1))


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    """0 where either never varies, as a perfect score does not."""
    pairs = np.array([one, other])[:, np.isfinite(one + other)]
    return float(np.corrcoef(pairs)[0, 1]) if pairs.std(1).min() > 1e-12 else 0.0
