"""The study's models on test sets from elsewhere."""

from collections.abc import Iterator

import numpy as np

from bench.analysis.analysis import Analysis
from bench.analysis.evaluation import Evaluation
from bench.metrics import Truth
from bench.reporting import wording
from bench.reporting.blocks import Block, Paragraph, Row, Table, TableCell
from bench.reporting.sections import columns
from bench.reporting.sections.clinical import clinical, of_set
from bench.text import counted, listed


def external(analysis: Analysis) -> Iterator[Block]:
    predictions = analysis.predictions
    if missing := [name for name in predictions.unshared if name not in predictions.external]:
        yield Paragraph(
            f"{listed(missing)}: the studies have not all scored the same images under the same labels.", "Left out."
        )
    yield _overview(analysis)
    for evaluation in analysis.external:
        yield Paragraph(" ".join(_description(analysis, evaluation)), f"{evaluation.name}.")
        if not why_no_score(evaluation.truth):
            yield of_set(evaluation, _models(analysis, evaluation))
        yield from clinical(analysis, evaluation)


def classes_scored(truth: Truth) -> str:
    names = [truth.task.classes[index] for index in truth.in_score]
    return listed(names) if len(names) <= 4 else counted(len(names), "class", "classes")


def why_no_score(truth: Truth) -> str:
    if truth.has_score(truth.task.metric):
        return ""
    if np.count_nonzero(truth.counts) == 1:
        return f"all are {truth.task.classes[truth.labels[0]]}"
    return "none is of a scored class"


def _overview(analysis: Analysis) -> Table:
    title = columns.score_title(analysis)
    rows: list[Row] = [
        {
            "Set": evaluation.name,
            "Images": wording.count(len(evaluation.truth.labels)),
            "Scored classes": "" if why_no_score(evaluation.truth) else classes_scored(evaluation.truth),
            columns.score_title(analysis, "External"): wording.score_cell(evaluation.score(analysis.headline)),
            f"{title}, same classes": _on_same_classes(analysis, evaluation.truth),
        }
        for evaluation in analysis.external
    ]
    note = (
        '"Same classes" scores only those test images whose class the set has. Probabilities are not renormalised '
        "for the classes that a set lacks. Nothing was trained, fitted or chosen on an external set."
    )
    return Table("external", f"{analysis.headline.name} on each external set", rows, note)


def _on_same_classes(analysis: Analysis, truth: Truth) -> TableCell:
    chosen = truth.counts[analysis.truth.labels] > 0
    if why_no_score(truth) or not chosen.any():
        return ""
    if chosen.all():
        return wording.score_cell(analysis.score(analysis.headline))
    part = Evaluation(analysis.split, analysis.reported.split, analysis.settings.resamples, only=chosen)
    return wording.score_cell(part.score(analysis.headline))


def _description(analysis: Analysis, evaluation: Evaluation) -> Iterator[str]:
    truth = evaluation.truth
    yield f"It has {counted(len(truth.labels), 'image')}."
    if unshared := analysis.predictions.unshared[evaluation.name]:
        yield f"Those are the ones that every study scores; one study has {unshared:,} more."
    if reason := why_no_score(truth):
        yield f"It has no score, as {reason}."
        return
    if truth.absent:
        yield f"None is {listed(truth.absent)}, though the models can still call an image that."
    if truth.lacks_scored:
        yield f"It is scored for {listed([truth.task.classes[index] for index in truth.in_score])} only."
    if reason := evaluation.bootstrap.support.why_no_interval("images"):
        yield reason


def _models(analysis: Analysis, evaluation: Evaluation) -> Table:
    headline = analysis.headline
    differences = evaluation.against(headline, analysis.rivals)
    rows: list[Row] = [
        {
            "Model": model.name,
            columns.score_title(analysis): wording.score_cell(analysis.score(model)),
            columns.score_title(analysis, "External"): wording.score_cell(evaluation.score(model)),
            **columns.difference_columns(differences.get(model)),
        }
        for model in ([headline, *differences] if differences else [])
    ]
    note = f"Paired differences are on this set, by {columns.test_name(evaluation.bootstrap)}."
    return Table("models", "The fusions and the best run", rows, note)
