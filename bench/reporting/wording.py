"""How numbers are printed: scores as percentages and differences as points, or on the metric's own scale."""

import math
import re

from bench.analysis.uncertainty import Difference, Score
from bench.metrics import METRICS, PERCENT, Scale, metric_name
from bench.reporting.blocks import Number, TableCell
from bench.results import Task
from bench.results.sets import ImageSet
from bench.text import duration


def metric_title(task: Task) -> str:
    return capital(metric_name(task))


def range_note(metric: str) -> str:
    """For a metric that is not printed as a percentage."""
    name, scale = METRICS[metric].name, METRICS[metric].scale
    return f"The {name} runs from 0 to {scale.best:g}, and chance gives {scale.chance:g}."


def capital(text: str) -> str:
    """A word such as pAUC keeps its form."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def heading(setting: str) -> str:
    return capital(setting.replace("_", " "))


def set_title(name: str) -> str:
    if re.fullmatch(r"also\[\d+\]", name):
        return f"Further source: {name}"
    return f"External: {name}" if ImageSet(name).is_external else name.capitalize()


def points_text(value: float, scale: Scale) -> str:
    text = scale.text(abs(value))
    return text if math.isnan(value) or not float(text) else f"{'+' if value > 0 else '−'}{text}"


def in_points(scale: Scale) -> str:
    """The words after "differences" that give their unit, if they have one."""
    return " in points" if scale == PERCENT else ""


def axis_title(title: str, scale: Scale) -> str:
    return f"{title} (%)" if scale == PERCENT else title


def margin_phrase(margin: float, scale: Scale) -> str:
    amount = f"{scale.factor * margin:g}"
    return amount if scale != PERCENT else "1 point" if amount == "1" else f"{amount} points"


def score_phrase(score: Score) -> str:
    low, high = map(score.scale.text, score.interval)
    return score.scale.text(score.value) + (f" (95% CI {low} to {high})" if score.is_supported else "")


def difference_phrase(difference: Difference) -> str:
    cell, unit = difference_cell(difference), " points" if difference.scale == PERCENT else ""
    return cell.text + unit + (f" (95% CI {cell.aside})" if cell.aside else "")


def scaled(value: float | None, scale: Scale = PERCENT, more_digits: int = 0) -> TableCell:
    return "" if value is None else Number(value, scale.text(value, more_digits))


def published(value: float | None, scale: Scale = PERCENT) -> TableCell:
    """A percentage, with the digits that its source printed."""
    if value is None:
        return ""
    return Number(round(value / 100, 6), str(value) if scale == PERCENT else f"{value / 100 * scale.factor:g}")


def beside_paper(value: float, text: str, theirs: float | None, scale: int = 100) -> Number:
    """`theirs` is as the paper printed it, `scale` times ours."""
    if not theirs:
        return Number(value, text)
    return Number(value, text, f"paper {theirs}", {"paper": round(theirs / scale, 6)})


def points(value: float, scale: Scale) -> Number:
    return Number(value, points_text(value, scale))


def count(value: int, text: str | None = None) -> Number:
    return Number(int(value), text or f"{value:,}")


def seconds(value: float) -> Number:
    return Number(value, f"{1000 * value:.3g} ms" if value < 0.9995 else duration(value))


def plotted(score: Score | Difference) -> dict[str, float]:
    """As printed, under the names that figures read."""
    return {name: score.scale.factor * score.numbers[name] for name in ("value", "low", "high")}


def interval_cell(value: float, low: float, high: float, scale: Scale = PERCENT) -> Number:
    aside = "" if math.isnan(low) else f"{scale.text(low)} to {scale.text(high)}"
    return Number(value, scale.text(value), aside, {"low": low, "high": high})


def score_cell(score: Score) -> Number:
    return interval_cell(score.value, *score.interval, score.scale)


def difference_cell(difference: Difference) -> Number:
    low, high, scale = difference.low, difference.high, difference.scale
    aside = f"{points_text(low, scale)} to {points_text(high, scale)}" if difference.is_supported else ""
    return Number(difference.value, points_text(difference.value, scale), aside, {"low": low, "high": high})


def p_cell(p: float) -> Number:
    if math.isnan(p):
        return Number(p, "")
    return Number(p, "< 0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}")
