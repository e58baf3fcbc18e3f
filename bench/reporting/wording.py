"""How numbers are printed: scores as percentages, differences as points."""

import math
from collections.abc import Sequence

from bench.analysis.uncertainty import Difference, Score
from bench.metrics import METRICS, RankingMetric
from bench.reporting.blocks import Number, TableCell
from bench.results import Task
from bench.text import duration


def is_by_class(task: Task) -> bool:
    """Whether each class has a score of its own to show. With two classes, the task's score is that of the disease."""
    return isinstance(METRICS[task.metric], RankingMetric) and len(task.classes) > 2


def metric_name(task: Task) -> str:
    name = METRICS[task.metric].name
    return f"mean {name}" if is_by_class(task) and len(task.scored) > 1 else name


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def heading(setting: str) -> str:
    return capital(setting.replace("_", " "))


def joined(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def percent_text(value: float, digits: int = 1) -> str:
    return "undefined" if math.isnan(value) else f"{100 * value:.{digits}f}"


def points_text(value: float) -> str:
    if math.isnan(value):
        return "undefined"
    return "0.0" if abs(value) < 0.0005 else f"{100 * value:+.1f}".replace("-", "−")


def score_phrase(score: Score) -> str:
    low, high = map(percent_text, score.interval)
    return percent_text(score.value) + (f" (95% CI {low} to {high})" if score.is_supported else "")


def difference_phrase(difference: Difference) -> str:
    low, high = points_text(difference.low), points_text(difference.high)
    return f"{points_text(difference.value)} points" + (f" (95% CI {low} to {high})" if difference.is_supported else "")


def percent(value: float | None, digits: int = 1) -> TableCell:
    return "" if value is None else Number(value, percent_text(value, digits))


def published(value: float | None) -> TableCell:
    """With the digits that its source printed."""
    return "" if value is None else Number(round(value / 100, 6), str(value))


def beside_paper(value: float, text: str, theirs: float | None, scale: int = 100) -> Number:
    """`theirs` is as the paper printed it, `scale` times ours."""
    if not theirs:
        return Number(value, text)
    return Number(value, text, f"paper {theirs}", {"paper": round(theirs / scale, 6)})


def points(value: float) -> Number:
    return Number(value, points_text(value))


def count(value: int, text: str | None = None) -> Number:
    return Number(int(value), text or f"{value:,}")


def seconds(value: float) -> Number:
    return Number(value, f"{1000 * value:.3g} ms" if value < 0.9995 else duration(value))


def plotted(score: Score) -> dict[str, float]:
    """As percentages, under the names that figures read."""
    low, high = score.interval
    return {"value": 100 * score.value, "low": 100 * low, "high": 100 * high}


def score_cell(score: Score) -> Number:
    low, high = score.interval
    aside = f"{percent_text(low)} to {percent_text(high)}" if score.is_supported else ""
    return Number(score.value, percent_text(score.value), aside, {"low": low, "high": high})


def difference_cell(difference: Difference) -> Number:
    low, high = difference.low, difference.high
    aside = f"{points_text(low)} to {points_text(high)}" if difference.is_supported else ""
    return Number(difference.value, points_text(difference.value), aside, {"low": low, "high": high})


def p_cell(p: float) -> Number:
    if math.isnan(p):
        return Number(p, "")
    return Number(p, "< 0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}")
