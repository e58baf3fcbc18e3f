"""`bench score`"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.analysis.clinical import ISIC_THRESHOLD
from bench.analysis.predictions import Predictions
from bench.analysis.submission import Scorecard, Submission
from bench.analysis.uncertainty import Score
from bench.api.terminal import Terminal
from bench.data.reading import read_further
from bench.errors import Refused, suggestion
from bench.metrics import METRICS, RankingMetric
from bench.results import StoredStudy
from bench.study.data import SPLIT_NAMES
from bench.study.loading import load_source
from bench.text import counted, to_json


def score(
    truth: str | Path | Mapping[str, Any], predictions: str | Path, *, split: str | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Score the CSV file `predictions` against `truth`: a table of labels, a source, or the file of a study that ran.

    A source has the keys of a study's `data`, as a mapping or a YAML file. `split` picks one of a source's splits, or
    one of a study's sets in place of "test". The images that both have are scored, and `warnings` counts the others.

    The result has `headline` (as in a report's `results.json`), `images`, `classes` and `warnings`. An undefined score
    or an interval that the images cannot support is None, and `warnings` says why. `quiet` prints nothing. Raises
    `Refused` if a file cannot be read or the two share no image.

    >>> bench.score("truth.csv", "submission.csv")["headline"]["value"]
    >>> bench.score({"format": "isic2017", "path": "data/isic2017"}, "submission.csv", split="test")
    """
    card, terminal = _scorecard(truth, Submission(Path(predictions).expanduser()), split), Terminal(quiet)
    metric = METRICS[card.metric]
    title = f"Mean {metric.name}" if isinstance(metric, RankingMetric) else metric.name[0].upper() + metric.name[1:]
    part = f"{card.images:,} of the " if card.missing else ""
    images = part + counted(card.images + card.missing, "image")
    terminal.say(f"{title} {_with_interval(card.score)} on {images}", "bold")
    rows = [
        [name, _with_interval(auc), *(_decimal(rate, 3) for rate in rates.values())]
        for name, (auc, rates) in card.classes.items()
    ]
    terminal.table(["Class", "AUC (95% CI)", "Sens.", "Spec.", "Prec."], rows)
    for warning in card.warnings:
        terminal.warn(warning)
    classes = {
        name: {"auc": auc.value, "low": auc.interval[0], "high": auc.interval[1], "threshold": ISIC_THRESHOLD, **rates}
        for name, (auc, rates) in card.classes.items()
    }
    result = {
        "headline": card.score.headline(card.name, card.metric),
        "images": card.images,
        "warnings": card.warnings,
        "classes": classes,
    }
    return json.loads(to_json(result))


def _scorecard(truth: str | Path | Mapping[str, Any], submission: Submission, split: str | None) -> Scorecard:
    if source := load_source(truth):
        manifest = read_further(source, None, 0, "source")
        if split:
            splits = dict(iter(manifest.rows.groupby("split")))
            manifest = manifest.with_rows(_pick(splits, SPLIT_NAMES.get(split.lower(), split)))
        return submission.against_source(manifest, source)
    path = Path(str(truth)).expanduser()
    if path.suffix not in (".yaml", ".yml"):
        if split:
            raise Refused("a split needs a study's file, or a source such as {format: table, path: labels.csv}")
        return submission.against_table(path)

    from bench.api.studies import open_stored  # a table or a source needs no store
    from bench.tracking.location import Location
    from bench.tracking.store import store_errors

    with store_errors(location := Location.current()):
        _, snapshot = open_stored(path, location)
    predictions = Predictions([StoredStudy(snapshot, {}, {})])  # the labels need no run's probabilities
    if predictions.is_sealed and split not in (None, *predictions.splits):
        raise Refused("the study has score_test: false, so only its validation images can be scored")
    chosen = _pick(predictions.splits, split or predictions.reported_split)
    return submission.against(chosen.rows, chosen.truth)


def _pick[Images](splits: Mapping[str, Images], name: str) -> Images:
    if name not in splits:
        choices = suggestion(name, filter(None, splits)) if any(splits) else "it has no splits"
        raise Refused(f'the truth has no set "{name}" that can be scored; {choices}')
    return splits[name]


def _decimal(value: float, digits: int) -> str:
    return f"{value:.{digits}f}".replace("nan", "undefined")


def _with_interval(score: Score) -> str:
    low, high = score.interval
    return _decimal(score.value, 6) + (f" ({low:.3f} to {high:.3f})" if score.is_supported else "")
