"""Each change of an ablation against the baseline, with intervals over both the test images and the seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bench.analysis.evaluation import Evaluation
from bench.analysis.models import Model
from bench.analysis.predictions import grouped
from bench.analysis.uncertainty import Bootstrap, Difference, Score, holm
from bench.study import Study
from bench.study.schema import BASELINE


@dataclass(frozen=True)
class Arm:
    name: str
    runs: list[Model]
    score: Score
    """The mean of its runs' scores."""
    difference: Difference | None
    """Minus the baseline, with Holm's p-value. None for the baseline, and with no seed that both have finished."""


def arms(study: Study, runs: Sequence[Model], evaluation: Evaluation) -> list[Arm]:
    """Those with a finished run. Runs of one repeat share their seed, so they are compared in pairs."""
    own = [run for run in runs if run.first.study is study and run.settings["ablation"] in study.arms]
    by_arm = {where["ablation"]: each for where, each in grouped(own, ["ablation"])}
    baseline = {run.settings["repeat"]: evaluation.score(run) for run in by_arm.get(BASELINE, [])}
    differences = {}
    for name, each in by_arm.items():
        paired = {run.settings["repeat"]: evaluation.score(run) for run in each if run.settings["repeat"] in baseline}
        if paired and name != BASELINE:
            others = [baseline[repeat] for repeat in paired]
            differences[name] = difference_over_seeds(evaluation.bootstrap, list(paired.values()), others)
    adjusted = dict(zip(differences, holm(list(differences.values()), len(study.ablation)), strict=True))
    scores = {name: score_over_seeds([evaluation.score(run) for run in each]) for name, each in by_arm.items()}
    return [Arm(name, each, scores[name], adjusted.get(name)) for name, each in by_arm.items()]


def score_over_seeds(scores: Sequence[Score]) -> Score:
    """Their mean. Student's interval over the seeds adds to the images' in quadrature; one seed gives no interval."""
    mean, values = Score.mean(scores), [score.value for score in scores]
    return replace(mean, allowance=np.c_[mean.allowance, np.full(2, _student(values, 0.05))])


def difference_over_seeds(bootstrap: Bootstrap, ones: Sequence[Score], others: Sequence[Score]) -> Difference:
    """The mean of the seeds' differences, widened likewise. Its p is the level at which the interval touches zero."""
    from scipy.optimize import brentq  # slow to import, and only an ablation needs it
    from scipy.special import ndtri

    mean = bootstrap.difference(Score.mean(ones), Score.mean(others))
    gaps = [one.value - other.value for one, other in zip(ones, others, strict=True)]
    if not mean.is_supported or len(gaps) < 2:
        return replace(mean, low=np.nan, high=np.nan, p=np.nan)
    sides = np.array([mean.value - mean.low, mean.high - mean.value])

    def widened(level: float) -> np.ndarray:
        return np.hypot(sides * ndtri(level / 2) / ndtri(0.025), _student(gaps, level))

    def beyond_zero(level: float) -> float:
        return float(widened(level)[int(mean.value < 0)] - abs(mean.value))

    least = max(mean.p, 1e-12)
    p = brentq(beyond_zero, least, 1) if beyond_zero(least) > 0 > beyond_zero(1) else least
    low, high = np.clip(mean.value + widened(0.05) * [-1, 1], -mean.scale.best, mean.scale.best).tolist()
    return replace(mean, low=low, high=high, p=float(p))


def _student(values: Sequence[float], level: float) -> float:
    """Half the width of Student's interval for their mean."""
    from scipy.special import stdtrit

    spread = np.std(values, ddof=1) if len(values) > 1 else np.nan
    return float(-stdtrit(len(values) - 1, level / 2) * spread / len(values) ** 0.5)
