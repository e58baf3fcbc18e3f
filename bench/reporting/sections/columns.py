"""Columns that several tables share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bench.analysis.analysis import Analysis
from bench.analysis.departures import paper_ran
from bench.analysis.evaluation import Evaluation
from bench.analysis.models import Model
from bench.analysis.predictions import Predictions
from bench.analysis.uncertainty import Bootstrap, Difference, Score
from bench.metrics import METRICS, is_by_class, metric_name
from bench.papers.record import PublishedResult
from bench.reporting import wording
from bench.reporting.blocks import Number, Row
from bench.text import joined

_MOST_CLASS_COLUMNS = 3
_FUSED_IN_PAPER = {
    "level 2": ["resolution"],
    "level 3": ["resolution", "architecture"],
    "all networks": ["architecture"],
}
_PLURALS = {
    **{axis: f"{axis}s" for axis in ("repeat", "optimiser", "resolution", "architecture", "method", "preset", "trial")},
    "study": "studies",
}


def setting_columns(predictions: Predictions, settings: Mapping[str, Any]) -> Row:
    row: Row = {}
    for axis, value in settings.items():
        text = predictions.text(axis, value)
        row[wording.heading(axis)] = Number(value, text) if isinstance(value, int | float) else text
    return row


def cell_columns(analysis: Analysis, model: Model) -> Row:
    """What names a level 1 fusion in a table."""
    axes = analysis.models.cell_axes or ["resolution"]
    axes = axes if "architecture" in axes else ["architecture", *axes]
    return setting_columns(analysis.predictions, {axis: model.first.settings[axis] for axis in axes})


def size_column(model: Model) -> Row:
    return {"Members": wording.count(len(model.members), model.size)}


def score_title(analysis: Analysis, split: str = "") -> str:
    return f"{split or analysis.split.capitalize()} {metric_name(analysis.predictions.task)}"


def score_title_on(analysis: Analysis, evaluation: Evaluation) -> str:
    return score_title(analysis, "External" if evaluation.truth.is_external else "")


def class_title(analysis: Analysis, name: str) -> str:
    return wording.capital(f"{analysis.truth.metric.name} {name}")


def validation_column(analysis: Analysis, model: Model) -> Row:
    score = analysis.validation_score(model)
    return {} if score is None else {score_title(analysis, "Validation"): wording.scaled(score, analysis.scale)}


def spread_column(scores: Sequence[Score]) -> Row:
    if len(scores) == 1:
        return {"SD over seeds": Number(None, "n = 1")}
    return {"SD over seeds": wording.scaled(float(np.std([each.value for each in scores], ddof=1)), scores[0].scale, 1)}


def difference_columns(difference: Difference | None, title: str = "Minus headline") -> Row:
    """The headline itself has no difference."""
    if difference is None:
        return {title: "headline", "Holm p": ""}
    return {title: wording.difference_cell(difference), "Holm p": wording.p_cell(difference.p)}


def score_columns(analysis: Analysis, models: Sequence[Model], paper: PublishedResult | None = None) -> Row:
    """The mean of the models' test scores, by class where that is readable, beside the paper's."""
    truth, row = analysis.truth, {}
    if is_by_class(truth.task) and len(truth.task.scored) <= _MOST_CLASS_COLUMNS:
        for name in truth.task.scored:
            index = truth.task.classes.index(name)
            value = float(np.mean([truth.class_score(model.probabilities[analysis.split], index) for model in models]))
            theirs = paper.classes.get(name) if paper and METRICS[paper.metric] == truth.metric else None
            row[class_title(analysis, name)] = wording.beside_paper(value, analysis.scale.text(value), theirs)
    score = analysis.mean_score(models)
    columns: Row = {score_title(analysis): wording.score_cell(score)}
    if paper and paper.value:
        columns["Paper"] = wording.published(paper.value, METRICS[paper.metric].scale)
        if not analysis.literature.why_not_ranked(paper):
            columns["Difference"] = wording.points(score.value - paper.value / 100, score.scale)
    return {**columns, **row}


def published(analysis: Analysis, kind: str, models: Sequence[Model]) -> PublishedResult | None:
    """The paper's figure for these models, if it ran them. Its test scores do not belong beside validation ones."""
    predictions, members = analysis.predictions, [member for model in models for member in model.members]
    paper = None if predictions.is_sealed else analysis.literature.cell(kind, members[0].settings)
    is_fused_alike = all(fused_over(models, [axis]) for axis in _FUSED_IN_PAPER.get(kind, []))
    return paper if paper and is_fused_alike and paper_ran(members, predictions) else None


def fused_over(models: Sequence[Model], axes: Sequence[str]) -> str:
    """The settings that differ within any of these models, as in "repeats and optimisers"."""
    varied = [axis for axis in axes if any(len({m.settings[axis] for m in model.members}) > 1 for model in models)]
    return joined([_PLURALS.get(axis, f"values of {axis.replace('_', ' ')}") for axis in varied])


def paper_note(analysis: Analysis, papers: Sequence[PublishedResult | None]) -> str:
    known = [paper for paper in papers if paper]
    if not known:
        return ""
    reason = analysis.literature.why_not_ranked(known[0])
    context = f" It is context only: {reason}." if reason else ""
    source = f"Paper: Table {known[0].table} of {known[0].authors.rstrip('.')}.{context}"
    return " ".join([source, *(paper.note for paper in known if paper.note)])


def confounding_note(analysis: Analysis) -> str:
    """A sentence for each axis whose arms differ in more than that setting."""
    sentences = []
    for axis in analysis.predictions.axes:
        contrasts = [contrast for contrast in analysis.contrasts if contrast.axis == axis]
        if others := list(dict.fromkeys(name for contrast in contrasts for name in contrast.confounders)):
            sentences.append(
                f"Runs that differ in {axis.replace('_', ' ')} also differ in {joined(others)}, "
                "so a gap between them may come from any of these."
            )
    return " ".join(sentences)


def test_name(bootstrap: Bootstrap) -> str:
    return "DeLong's method" if bootstrap.uses_delong else "the paired bootstrap"
