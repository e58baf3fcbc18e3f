"""The smartphone paper's Tables 2 to 5, confusion matrices and ROC curves: each setting on its own."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from bench.analysis import clinical
from bench.analysis.analysis import Analysis
from bench.analysis.metrics import log_loss
from bench.analysis.models import Model
from bench.analysis.predictions import Split
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Row, Table
from bench.reporting.sections import columns

_PAPER_TABLES = {("train", False): "2", ("test", False): "3", ("train", True): "4", ("test", True): "5"}
_MOST_DRAWN = 9


def networks(analysis: Analysis) -> Iterator[Block]:
    """For two classes, where the study has that paper's preset or scores its training images."""
    predictions, models, truth = analysis.predictions, analysis.models.level1, analysis.truth
    if len(truth.task.classes) != 2 or not (
        "train" in predictions.splits or "emuoyibofarhe2020" in predictions.values("preset")
    ):
        return
    disease = truth.task.classes.index(truth.task.scored[-1])
    for name, title in (("train", "training"), (analysis.split, analysis.split)):
        if split := predictions.splits.get(name):
            rows = [_row(analysis, model, name, split, disease) for model in models]
            note = f"Sensitivity and precision are for {truth.task.classes[disease]}."
            if any(model.has_equal_priors for model in models):
                note += " A model with equal class priors decides under those; its loss is at the training prevalence."
            if analysis.literature.covers("emuoyibofarhe2020"):
                note += " Paper: Tables 2 to 5 of Emuoyibofarhe et al., for context only: their split is unpublished."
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


def _row(analysis: Analysis, model: Model, name: str, split: Split, disease: int) -> Row:
    member, probabilities, truth = model.members[0], model.probabilities[name], split.truth
    table = _PAPER_TABLES.get((name, member.recipe.augmentation != "none"), "")
    paper = analysis.literature.cell("emuoyibofarhe2020", table, member.settings)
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
