"""The smartphone paper's Tables 2 to 5, confusion matrices and ROC curves: each setting on its own."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from bench.analysis import clinical
from bench.analysis.analysis import Analysis
from bench.analysis.models import Model
from bench.metrics import log_loss
from bench.papers import PAPERS
from bench.papers.record import PublishedResult
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Row, Table
from bench.reporting.sections import columns

_MOST_DRAWN = 9


def networks(analysis: Analysis) -> Iterator[Block]:
    """For two classes, where the study replicates a paper with such tables, or scores its training images."""
    predictions, models, truth = analysis.predictions, analysis.models.level1, analysis.truth
    replicated = [PAPERS[preset] for preset in predictions.values("preset") if preset in PAPERS]
    is_wanted = "train" in predictions.splits or any("test" in paper.tables for paper in replicated)
    if len(truth.task.classes) != 2 or not is_wanted:
        return
    disease = truth.task.classes.index(truth.task.scored[-1])
    for name, title in (("train", "training"), (analysis.split, analysis.split)):
        if name in predictions.splits:
            papers = [_published(analysis, model, name) for model in models]
            rows = [_row(analysis, model, name, disease, paper) for model, paper in zip(models, papers, strict=True)]
            note = f"Sensitivity and precision are for {truth.task.classes[disease]}."
            if any(model.has_equal_priors for model in models):
                note += " A model with equal class priors decides under those; its loss is at the training prevalence."
            if paper := next(filter(None, papers), None):
                note += f" {paper.note}"
            note = f"{note} {columns.confounding_note(analysis)}".strip()
            yield Table(f"{name}_scores", f"Each setting on the {title} images", rows, note)
    if 1 < len(models) <= _MOST_DRAWN and truth.scored:
        named = {predictions.name(model.settings): model.probabilities[analysis.split] for model in models}
        curves = {
            f"{name} (AUC {wording.percent_text(truth.class_auc(each, disease))})": clinical.roc_curve(
                truth.labels == disease, each[:, disease]
            )
            for name, each in named.items()
        }
        yield Figure("roc_settings", "ROC curves of each setting", partial(figures.roc_curves, curves))
        counts = {
            name: pd.DataFrame(clinical.confusion(truth, each)[:, :2], truth.task.classes, truth.task.classes)
            for name, each in named.items()
        }
        yield Figure(
            "confusion_settings", "Confusion matrices of each setting", partial(figures.confusion_matrices, counts)
        )


def _published(analysis: Analysis, model: Model, split: str) -> PublishedResult | None:
    settings = model.members[0].settings
    return analysis.literature.cell(split if settings["augmentation"] == "none" else f"{split}, augmented", settings)


def _row(analysis: Analysis, model: Model, split: str, disease: int, paper: PublishedResult | None) -> Row:
    member, probabilities, truth = (
        model.members[0],
        model.probabilities[split],
        analysis.predictions.splits[split].truth,
    )
    theirs = {"accuracy": paper.value, **paper.others} if paper else {}
    point = clinical.operating_point(truth.labels == disease, probabilities[:, disease])
    rates = {
        "accuracy": truth.score(probabilities, "accuracy"),
        "sensitivity": point.sensitivity,
        "precision": point.precision,
    }
    row = columns.setting_columns(
        analysis.predictions, model.settings or {"architecture": member.settings["architecture"]}
    )
    for key, value in {"loss": log_loss(truth.labels, model.risks(probabilities)), **rates}.items():
        text, scale = (f"{value:.2f}", 1) if key == "loss" else (wording.percent_text(value), 100)
        row[key.capitalize()] = wording.beside_paper(value, text, theirs.get(key), scale)
    return row
