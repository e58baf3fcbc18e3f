"""The smartphone paper's Tables 2 to 5, confusion matrices and ROC curves: each setting on its own."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from bench.analysis import clinical
from bench.analysis.analysis import Analysis
from bench.analysis.models import Model
from bench.metrics import PERCENT, log_loss
from bench.papers import PAPERS
from bench.papers.record import PublishedResult
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Row, Table
from bench.reporting.sections import columns
from bench.reporting.sections.clinical import roc

_MOST_DRAWN = 9


def networks(analysis: Analysis) -> Iterator[Block]:
    """For two classes, where the study replicates a paper with such tables, or scores its training images."""
    predictions, models, truth = analysis.predictions, analysis.models.level1, analysis.truth
    replicated = [PAPERS[preset] for preset in predictions.values("preset") if preset in PAPERS]
    is_wanted = "train" in predictions.splits or any("test" in paper.tables for paper in replicated)
    classes = truth.task.classes
    if len(classes) != 2 or not is_wanted:
        return
    disease = classes.index(truth.task.scored[-1])
    for name, title in (("train", "training"), (analysis.split, analysis.split)):
        if name in predictions.splits:
            papers = [_published(analysis, model, name) for model in models]
            rows = [_row(analysis, model, name, disease, paper) for model, paper in zip(models, papers, strict=True)]
            note = f"Sensitivity and precision are for {classes[disease]}."
            if any(model.has_equal_priors for model in models):
                note += " A model with equal class priors decides under those; its loss is at the training prevalence."
            if paper := next(filter(None, papers), None):
                note += f" {paper.note}"
            note = f"{note} {columns.confounding_note(analysis)}".strip()
            yield Table(f"{name}_scores", f"Each setting on the {title} images", rows, note)
    if 1 < len(models) <= _MOST_DRAWN and truth.scored:
        named = {predictions.name(model.settings): model.probabilities[analysis.split] for model in models}
        curves = {name: roc(truth, each, disease) for name, each in named.items()}
        yield Figure("roc_settings", "ROC curves of each setting", partial(figures.roc_curves, curves))
        counts = {
            name: pd.DataFrame(clinical.confusion(truth, each)[:, :2], classes, classes) for name, each in named.items()
        }
        rules = {model.decision_rule for model in models}
        note = rules.pop() if len(rules) == 1 else "Each setting decides under its own class priors."
        draw = partial(figures.confusion_matrices, counts)
        yield Figure("confusion_settings", "Confusion matrices of each setting", draw, note)


def _published(analysis: Analysis, model: Model, split: str) -> PublishedResult | None:
    is_augmented = model.first.settings["augmentation"] != "none"
    return columns.published(analysis, f"{split}, augmented" if is_augmented else split, [model])


def _row(analysis: Analysis, model: Model, split: str, disease: int, paper: PublishedResult | None) -> Row:
    probabilities, truth = model.probabilities[split], analysis.predictions.splits[split].truth
    theirs = {"accuracy": paper.value, **paper.others} if paper else {}
    point = clinical.operating_point(truth.labels == disease, probabilities[:, disease])
    settings = model.settings or {"architecture": model.first.settings["architecture"]}
    row = columns.setting_columns(analysis.predictions, settings)
    loss = log_loss(truth.labels, model.risks(probabilities))
    row["Loss"] = wording.beside_paper(loss, f"{loss:.2f}", theirs.get("loss"), scale=1)
    rates = {"accuracy": truth.score(probabilities, "accuracy"), **point}
    for key in ("accuracy", "sensitivity", "precision"):
        row[key.capitalize()] = wording.beside_paper(rates[key], PERCENT.text(rates[key]), theirs.get(key))
    return row
