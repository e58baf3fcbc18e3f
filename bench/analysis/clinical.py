"""Read-outs of one model: operating points, confusion, calibration and subgroups."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd

from bench.analysis.evaluation import Evaluation
from bench.analysis.models import Model
from bench.analysis.support import FEWEST_CASES
from bench.analysis.uncertainty import Score
from bench.metrics import LEAST_PROBABILITY, Truth, decisions, log_loss

ISIC_THRESHOLD = 0.5
TARGET_SENSITIVITY = 0.9
_MOST_SUBGROUPS = 16
_AGE_BANDS = {"under 40": 40, "40 to 59": 60, "60 and over": 200}


@dataclass(frozen=True)
class Rate:
    value: float
    low: float = np.nan
    high: float = np.nan


@dataclass(frozen=True)
class Calibration:
    error: float
    """The mean gap between confidence and accuracy, over ten equal-width bins."""
    brier: float
    log_loss: float
    bins: pd.DataFrame


@dataclass(frozen=True)
class Subgroup:
    column: str
    value: str
    truth: Truth
    score: Score


def rates(positive: np.ndarray, called: np.ndarray, cases: np.ndarray) -> dict[str, Rate]:
    """Of calling one class against the rest. `cases` numbers the images, alike for those of one lesion or patient."""
    right = positive == called
    found = {
        "Sensitivity": _proportion(right[positive], cases[positive]),
        "Specificity": _proportion(right[~positive], cases[~positive]),
        "Precision": _proportion(right[called], cases[called]),
        "NPV": _proportion(right[~called], cases[~called]),
    }
    # F1 rises with the share of right calls among the images that have the class or are called it.
    overlap = _proportion(right[positive | called], cases[positive | called])
    found["F1"] = Rate(*(2 * share / (1 + share) for share in astuple(overlap)))
    if np.isnan(found["Sensitivity"].low + found["Specificity"].low):  # the other three rest on both of these
        found |= {name: Rate(found[name].value) for name in ("Precision", "NPV", "F1")}
    return found


def _proportion(flags: np.ndarray, cases: np.ndarray) -> Rate:
    """Korn and Graubard's interval: Clopper and Pearson's, on as many independent images as would vary as much."""
    _, case, sizes = np.unique(cases, return_inverse=True, return_counts=True)
    share, count = _share(flags), len(flags)
    if len(sizes) < FEWEST_CASES:
        return Rate(share)
    from scipy.special import betaincinv, stdtrit  # slow to import, and `bench status` imports this module

    effective = float(count)
    if len(sizes) < count:
        variance = ((np.bincount(case, flags) - share * sizes) ** 2).sum() / count**2 * len(sizes) / (len(sizes) - 1)
        effective = share * (1 - share) / variance if variance > 0 else count**2 / (sizes**2).sum()
        effective = min(count, effective * (stdtrit(count - 1, 0.975) / stdtrit(len(sizes) - 1, 0.975)) ** 2)
    hits, misses = share * effective, (1 - share) * effective
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0
    return Rate(share, float(low), float(betaincinv(hits + 1, misses, 0.975)) if misses else 1.0)


def operating_point(positive: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """The rates that the ISIC challenges give, at their threshold and without intervals."""
    called = scores > ISIC_THRESHOLD
    flags = {"sensitivity": called[positive], "specificity": ~called[~positive], "precision": positive[called]}
    return {name: _share(each) for name, each in flags.items()}


def sensitive_threshold(positive: np.ndarray, scores: np.ndarray) -> float:
    """The highest threshold that finds the target share of these cases."""
    return float(np.nextafter(np.quantile(scores[positive], 1 - TARGET_SENSITIVITY, method="lower"), -1))


def roc_curve(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates. scikit-learn has this, but importing it would slow every small report."""
    order = np.argsort(-scores)
    last_of_tie = np.r_[np.diff(scores[order]) != 0, True]
    false, true = (np.r_[0, np.cumsum(side[order])[last_of_tie] / side.sum()] for side in (~positive, positive))
    return false, true


def precision_recall_curve(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Recall and precision. Each precision holds back to the recall before it."""
    false, true = roc_curve(positive, scores)
    found, wrong = true[1:] * positive.sum(), false[1:] * (~positive).sum()
    precision = found / (found + wrong)
    return true, np.r_[precision[0], precision]


def confusion(truth: Truth, probabilities: np.ndarray) -> np.ndarray:
    """Counts by true class and called class; the last column holds the ties."""
    counts = np.zeros((len(truth.task.classes), len(truth.task.classes) + 1), int)
    np.add.at(counts, (truth.labels, decisions(probabilities)), 1)
    return counts


def calibration(labels: np.ndarray, probabilities: np.ndarray) -> Calibration:
    table = pd.DataFrame({"confidence": probabilities.max(1), "accuracy": decisions(probabilities) == labels})
    grouping = table.groupby(np.minimum(table["confidence"] * 10, 9).astype(int))
    bins = grouping.mean().assign(images=grouping.size())
    error = np.average((bins["confidence"] - bins["accuracy"]).abs(), weights=bins["images"])
    brier = ((probabilities - np.eye(probabilities.shape[1])[labels]) ** 2).sum(1).mean()
    return Calibration(float(error), float(brier), log_loss(labels, probabilities), bins)


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    powers = np.maximum(probabilities, LEAST_PROBABILITY) ** (1 / temperature)
    return powers / powers.sum(1, keepdims=True)


def fit_temperature(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return float(min(np.geomspace(0.2, 5, 81), key=lambda t: log_loss(labels, tempered(probabilities, t))))


def in_years(ages: pd.Series) -> pd.Series | None:
    """None where the data gives bands, such as "40-49"."""
    years = pd.to_numeric(ages, errors="coerce")
    return years if years.notna().sum() > (ages != "").sum() / 2 else None


def subgroups(evaluation: Evaluation, model: Model, resamples: int) -> Iterator[Subgroup]:
    for column, values in evaluation.split.metadata.items():
        order = sorted(set(values))
        if column == "age" and (ages := in_years(values)) is not None:
            bands = pd.cut(ages, [0, *_AGE_BANDS.values()], right=False, labels=list(_AGE_BANDS))
            values = bands.astype(object).fillna("")
            order = [band for band in (*_AGE_BANDS, "") if (values == band).any()]
        # A column with a value for every few images, such as a name, would put individuals in the report.
        is_grouping = 1 < len(order) <= min(_MOST_SUBGROUPS, len(values) / 10)
        for value in sorted(order, key=lambda value: value == "") if is_grouping else []:
            part = Evaluation(evaluation.name, evaluation.split, resamples, only=(values == value).to_numpy())
            yield Subgroup(str(column), value or "unknown", part.truth, part.score(model))


def _share(flags: np.ndarray) -> float:
    return float(flags.mean()) if len(flags) else np.nan
