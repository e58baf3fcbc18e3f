"""`bench score`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.analysis.submission import score_submission
from bench.analysis.uncertainty import Score
from bench.api.terminal import Terminal
from bench.metrics import METRICS, RankingMetric
from bench.text import counted, to_json


def score(truth: str | Path, predictions: str | Path, *, quiet: bool = False) -> dict[str, Any]:
    """Score the CSV file `predictions` against `truth`, the ground-truth CSV of ISIC 2017 or 2018.

    The result has `headline` (as in a report's `results.json`), `images`, `classes` and `warnings`. An undefined score
    or an interval that the images cannot support is None, and `warnings` says why. `quiet` prints nothing. Raises
    `Refused` if a file cannot be read or the two do not match.

    >>> scores = bench.score("truth.csv", "submission.csv")
    >>> scores["headline"]["value"]
    """
    card, terminal = score_submission(Path(truth), Path(predictions)), Terminal(quiet)
    metric = METRICS[card.metric]
    title = f"Mean {metric.name}" if isinstance(metric, RankingMetric) else metric.name.capitalize()
    terminal.say(f"{title} {_with_interval(card.score)} on {counted(card.images, 'image')}", "bold")
    rates = ("sensitivity", "specificity", "precision")
    rows = [
        [name, _with_interval(each.auc), *(_plain(getattr(each.at_half, rate), 3) for rate in rates)]
        for name, each in card.classes.items()
    ]
    terminal.table(["Class", "AUC (95% CI)", "Sens.", "Spec.", "Prec."], rows)
    if card.shortage:
        terminal.warn(card.shortage)
    classes = {
        name: {"auc": each.auc.value, "low": each.auc.interval[0], "high": each.auc.interval[1], **asdict(each.at_half)}
        for name, each in card.classes.items()
    }
    result = {
        "headline": card.score.headline(card.name, card.metric),
        "images": card.images,
        "warnings": [card.shortage] if card.shortage else [],
        "classes": classes,
    }
    return json.loads(to_json(result))


def _plain(value: float, digits: int) -> str:
    return f"{value:.{digits}f}".replace("nan", "undefined")


def _with_interval(score: Score) -> str:
    low, high = score.interval
    return _plain(score.value, 6) + (f" ({low:.3f} to {high:.3f})" if score.is_supported else "")
