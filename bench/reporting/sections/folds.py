"""Cross-validation: each fold's score, their mean ± SD, and the pooled score."""

import math
from collections.abc import Iterator

from bench.analysis.analysis import Analysis
from bench.analysis.folds import Folds
from bench.metrics import metric_name
from bench.reporting import wording
from bench.reporting.blocks import Block, Number, Row, Table
from bench.text import joined


def folds(analysis: Analysis) -> Iterator[Block]:
    predictions, scale = analysis.predictions, analysis.scale
    designs = {(study.data.folds, study.seed) for study in predictions.studies}
    if len(designs) > 1 or not predictions.studies[0].data.folds or "validation" not in analysis.sets:
        return
    scorer, models = Folds(analysis.sets["validation"]), analysis.models
    compared = [model for pair in analysis.pairs for model in pair.models]
    wanted = [analysis.headline, *models.level3, *models.level1, *models.declared, *compared, *analysis.named.outside]
    # A fitted fusion has seen these labels. One model may go by several names, of which the first is kept.
    unfitted = [model for model in wanted if "validation" in model.probabilities and not model.rule.fitted]
    rows: dict[bytes, Row] = {}
    for model in unfitted:
        if (key := model.probabilities["validation"].tobytes()) not in rows:
            scores = scorer.score(model)
            text = (
                "undefined" if math.isnan(scores.mean) else f"{scale.text(scores.mean)} ± {scale.text(scores.spread)}"
            )
            rows[key] = {
                "Model": model.name,
                **{f"Fold {number}": wording.scaled(value, scale) for number, value in scores.each.items()},
                "Mean": Number(scores.mean, text, more={"SD": scores.spread}),
                "Pooled": wording.score_cell(scores.pooled),
            }
    note = (
        f"The {metric_name(predictions.task)} on each fold's held-out images, with the mean ± the sample "
        "standard deviation over folds. Pooled is the score of all those images together, with its 95% interval."
    )
    if predictions.repeats > 1:
        note += " A fusion is scored on the probabilities that it makes of all its seeds."
    if short := [str(number) for number, truth in scorer.truths.items() if truth.lacks_scored]:
        note += f" A scored class is absent from fold {joined(short)}, whose score is over the others, if it has one."
    yield Table(
        "folds", "Cross-validation: each fold's score", list(rows.values()), note, renamed={"Mean": "Mean ± SD"}
    )
