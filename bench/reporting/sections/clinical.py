"""The headline model on one set of images, as a clinician would read it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bench.analysis import clinical as readouts
from bench.analysis.analysis import Analysis
from bench.analysis.evaluation import Evaluation
from bench.analysis.models import Model
from bench.analysis.predictions import Split
from bench.analysis.support import FEWEST_CASES
from bench.metrics import METRICS, PERCENT, Truth, lacks_positive
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Number, Row, Table
from bench.reporting.sections import columns
from bench.text import joined, listed, slug

_MOST_CLASS_ROWS = 25
_MOST_CURVES = 10
_MOST_IN_MATRIX = 15
_MOST_MISTAKES = 10


def clinical(analysis: Analysis, evaluation: Evaluation) -> Iterator[Block]:
    headline, validation = analysis.headline, analysis.predictions.validation
    blocks = [
        _metrics(headline, evaluation),
        _classes(headline, evaluation),
        *([_thresholds(headline, evaluation, validation.truth)] if validation else []),
        *_roc(headline, evaluation),
        *_confusion(headline, evaluation),
        *_calibration(headline, evaluation, validation),
        _subgroups(analysis, evaluation),
    ]
    return (of_external(evaluation, block) if evaluation.truth.is_external else block for block in blocks)


def of_external[Titled: Table | Figure](evaluation: Evaluation, block: Titled) -> Titled:
    name, title = f"external_{slug(evaluation.name)}_{block.name}", f"{evaluation.name}: {block.title}"
    return replace(block, name=name, title=title)


def named_roc(
    name: str, truth: Truth, probabilities: np.ndarray, index: int
) -> tuple[str, tuple[np.ndarray, np.ndarray]]:
    """Of one class against the rest, with its label for a legend."""
    label = f"{figures.short(name, 48)} (AUC {PERCENT.text(truth.class_auc(probabilities, index))})"
    return label, readouts.roc_curve(truth.labels == index, probabilities[:, index])


def _metrics(headline: Model, evaluation: Evaluation) -> Table:
    task = evaluation.truth.task
    rows: list[Row] = [
        {
            "Metric": wording.capital(wording.metric_name(task.model_copy(update={"metric": metric}))),
            "Score": wording.score_cell(evaluation.score(headline, metric)),
        }
        for metric in METRICS
    ]
    notes = [wording.range_note(name) for name, metric in METRICS.items() if metric.scale != PERCENT]
    if asked := [metric.name for name, metric in METRICS.items() if lacks_positive(task, name)]:
        notes.append(f"The {joined(asked)} depend on which class is the disease; name it in data.positive.")
    return Table("metrics", f"{headline.name} by every metric", rows, " ".join(notes))


def _commonest(truth: Truth, classes: list[int]) -> list[int]:
    return sorted(classes, key=lambda index: -truth.counts[index])


def _by_class(name: str, title: str, truth: Truth, rows: dict[int, Row], note: str) -> Table:
    """Of many classes, a page shows the commonest."""
    if len(rows) <= _MOST_CLASS_ROWS:
        return Table(name, title, list(rows.values()), note)
    ordered = [rows[index] for index in _commonest(truth, list(rows))]
    return Table(name, title, ordered, f"{note} The commonest classes come first.", _MOST_CLASS_ROWS)


def _rates(point: readouts.OperatingPoint) -> Row:
    rates = {"Sensitivity": point.sensitivity, "Specificity": point.specificity, "Precision": point.precision}
    return {title: wording.scaled(rate) for title, rate in rates.items()}


def _classes(headline: Model, evaluation: Evaluation) -> Table:
    truth = evaluation.truth
    rows: dict[int, Row] = {}
    for index, name in enumerate(truth.task.classes):
        images = wording.count(truth.counts[index])
        own = readouts.against_the_rest(name, headline.probabilities[evaluation.name], evaluation.bootstrap)
        rows[index] = {"Class": name, "Images": images, "AUC": wording.score_cell(own.auc), **_rates(own.at_half)}
    priors = " under equal class priors" if headline.has_equal_priors else ""
    note = (
        f"By the ISIC rule, a class is called when its probability{priors} is above 0.5. "
        "Sensitivity and AUC are undefined for a class with no image here, and precision for one that is never called."
    )
    return _by_class("classes", "Each class against the rest", truth, rows, note)


def _thresholds(headline: Model, evaluation: Evaluation, validation: Truth) -> Table:
    truth = evaluation.truth
    known, risks = (headline.risks(headline.probabilities[name]) for name in ("validation", evaluation.name))
    rows: dict[int, Row] = {}
    for index in validation.scored:
        threshold = readouts.sensitive_threshold(validation.labels == index, known[:, index])
        point = readouts.operating_point(truth.labels == index, risks[:, index], threshold)
        cell = Number(threshold, f"{threshold:.3g}")
        rows[index] = {"Class": truth.task.classes[index], "Threshold": cell, **_rates(point)}
    source = "this external set" if truth.is_external else "the test set"
    note = f"Thresholds are set on validation; the figures are from {source}. {headline.risk_basis}"
    title = f"At a threshold set for {readouts.TARGET_SENSITIVITY:.0%} sensitivity"
    return _by_class("thresholds", title, truth, rows, note)


def _roc(headline: Model, evaluation: Evaluation) -> Iterator[Figure]:
    truth, probabilities = evaluation.truth, headline.probabilities[evaluation.name]
    drawn, note = truth.scored, ""
    if len(drawn) > _MOST_CURVES:
        drawn, note = _commonest(truth, drawn)[:_MOST_CURVES], f"The {_MOST_CURVES} commonest classes."
    if curves := dict(named_roc(truth.task.classes[index], truth, probabilities, index) for index in drawn):
        yield Figure("roc", "ROC curves, each class against the rest", partial(figures.roc_curves, curves), note)


def _confusion(headline: Model, evaluation: Evaluation) -> Iterator[Figure | Table]:
    truth, names = evaluation.truth, [*evaluation.truth.task.classes, "(tied)"]
    counts = readouts.confusion(truth, headline.probabilities[evaluation.name])
    drawn = pd.DataFrame(counts, names[:-1], names)
    note = f"Counts of images, shaded by their share of the row. {headline.decision_rule}"
    if is_cut := len(counts) > _MOST_IN_MATRIX:
        kept = _commonest(truth, list(range(len(counts))))[: _MOST_IN_MATRIX - 1]
        drawn = drawn.iloc[kept, kept]
        drawn.insert(len(kept), "(others)", truth.counts[kept] - drawn.sum(axis=1), allow_duplicates=True)
        note = f"The {len(kept)} commonest of {len(counts):,} classes. {note}"
    elif not counts[:, -1].any():
        drawn = drawn.iloc[:, :-1]
    yield Figure("confusion", "Confusion matrix", partial(figures.confusion_matrix, drawn), note)
    if is_cut or truth.is_external:
        mistakes = [(label, called) for label, called in np.argwhere(counts).tolist() if label != called]
        rows: list[Row] = [
            {
                "True class": names[label],
                "Decision": names[called],
                "Images": wording.count(counts[label, called]),
                "Share of the class (%)": wording.scaled(float(counts[label, called] / truth.counts[label])),
            }
            for label, called in sorted(mistakes, key=lambda pair: -counts[pair])
        ]
        yield Table("confusion", "The commonest mistakes", rows, most_shown=_MOST_MISTAKES)


def _calibration(headline: Model, evaluation: Evaluation, validation: Split | None) -> Iterator[Figure | Table]:
    risks = headline.risks(headline.probabilities[evaluation.name])
    versions = {"As predicted": risks}
    if validation:
        known = headline.risks(headline.probabilities["validation"])
        temperature = readouts.fit_temperature(validation.truth.labels, known)
        versions[f"Temperature {temperature:.2f}, fitted on validation"] = readouts.tempered(risks, temperature)
    results = {name: readouts.calibration(evaluation.truth.labels, values) for name, values in versions.items()}
    draw = partial(figures.reliability, results["As predicted"].bins)
    note = "Ten bins of the top probability; a dot's area grows with its images."
    yield Figure("calibration", "Confidence against accuracy", draw, note)
    rows: list[Row] = [
        {
            "Probabilities": name,
            "Expected calibration error (%)": wording.scaled(result.error),
            "Brier score": Number(result.brier, f"{result.brier:.3f}"),
            "Log loss": Number(result.log_loss, f"{result.log_loss:.3f}"),
        }
        for name, result in results.items()
    ]
    yield Table("calibration", "Calibration", rows, headline.risk_basis)


def _subgroups(analysis: Analysis, evaluation: Evaluation) -> Table:
    probabilities = analysis.headline.probabilities[evaluation.name]
    groups = readouts.subgroups(evaluation.split, probabilities, analysis.settings.resamples)
    title = columns.score_title(analysis, "External" if evaluation.truth.is_external else "")
    rows: list[Row] = [
        {
            "Attribute": wording.heading(group.column),
            "Value": group.value,
            "Images": wording.count(len(group.truth.labels)),
            "Rarest class": wording.count(int(np.unique_counts(group.truth.labels).counts.min())),
            title: wording.score_cell(group.score),
            "Classes absent": listed(group.truth.absent, 4),
        }
        for group in groups
    ]
    note = (
        "A score leaves out absent classes, so such rows are not comparable with the others. "
        f"A score that rests on fewer than {FEWEST_CASES} independent cases of a class has no interval."
    )
    if any(group.column == "skin_tone" for group in groups):
        note += " Skin tones are the data set's own codes; scales differ between data sets, even in their direction."
    return Table("subgroups", "Subgroups", rows, note)
