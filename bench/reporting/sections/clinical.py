"""The headline model as a clinician would read it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from bench.analysis import clinical as readouts
from bench.analysis.analysis import Analysis
from bench.analysis.support import FEWEST_CASES
from bench.metrics import METRICS, Truth
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Number, Paragraph, Row, Table
from bench.reporting.sections import columns


def clinical(analysis: Analysis) -> Iterator[Block]:
    truth, probabilities = analysis.truth, analysis.probabilities
    classes = truth.task.classes
    scores = [
        f"{wording.metric_name(bootstrap.truth.task)} {wording.score_phrase(bootstrap.score(probabilities))}"
        for bootstrap in (analysis.bootstrap.scoring(metric=metric) for metric in METRICS)
    ]
    yield Paragraph(f"{analysis.headline.name} on the {analysis.split} images: {wording.joined(scores)}.")
    yield _classes(analysis)
    if validation := analysis.predictions.validation:
        yield _thresholds(analysis, validation.truth)
    curves = dict(named_roc(classes[index], truth, probabilities, index) for index in truth.scored)
    if 0 < len(curves) <= 20:
        yield Figure("roc", "ROC curves, each class against the rest", partial(figures.roc_curves, curves))
    counts = pd.DataFrame(readouts.confusion(truth, probabilities), classes, [*classes, "(tied)"])
    counts = counts if counts.iloc[:, -1].any() else counts.iloc[:, :-1]
    note = f"Counts of images, shaded by their share of the row. {analysis.headline.decision_rule}"
    yield Figure("confusion", "Confusion matrix", partial(figures.confusion_matrix, counts), note)
    yield from _calibration(analysis)
    yield _subgroups(analysis)


def named_roc(
    name: str, truth: Truth, probabilities: np.ndarray, index: int
) -> tuple[str, tuple[np.ndarray, np.ndarray]]:
    """Of one class against the rest, with its label for a legend."""
    label = f"{name} (AUC {wording.percent_text(truth.class_auc(probabilities, index))})"
    return label, readouts.roc_curve(truth.labels == index, probabilities[:, index])


def _rates(point: readouts.OperatingPoint) -> Row:
    rates = {"Sensitivity": point.sensitivity, "Specificity": point.specificity, "Precision": point.precision}
    return {title: wording.percent(rate) for title, rate in rates.items()}


def _classes(analysis: Analysis) -> Table:
    rows: list[Row] = []
    for index, name in enumerate(analysis.truth.task.classes):
        images = wording.count((analysis.truth.labels == index).sum())
        own = readouts.against_the_rest(name, analysis.probabilities, analysis.bootstrap)
        rows.append({"Class": name, "Images": images, "AUC": wording.score_cell(own.auc), **_rates(own.at_half)})
    priors = " under equal class priors" if analysis.headline.has_equal_priors else ""
    note = (
        f"By the ISIC rule, a class is called when its probability{priors} is above 0.5. "
        "Sensitivity and AUC are undefined for a class with no image here, and precision for one that is never called."
    )
    return Table("classes", "Each class against the rest", rows, note)


def _risks(analysis: Analysis) -> dict[str, np.ndarray]:
    return {split: analysis.headline.risks(values) for split, values in analysis.headline.probabilities.items()}


def _thresholds(analysis: Analysis, validation: Truth) -> Table:
    truth, risks = analysis.truth, _risks(analysis)
    rows: list[Row] = []
    for index in validation.scored:
        threshold = readouts.sensitive_threshold(validation.labels == index, risks["validation"][:, index])
        point = readouts.operating_point(truth.labels == index, risks[analysis.split][:, index], threshold)
        cell = Number(threshold, f"{threshold:.3g}")
        rows.append({"Class": truth.task.classes[index], "Threshold": cell, **_rates(point)})
    note = f"Thresholds are set on validation; the figures are from the test set. {analysis.headline.risk_basis}"
    return Table("thresholds", f"At a threshold set for {readouts.TARGET_SENSITIVITY:.0%} sensitivity", rows, note)


def _calibration(analysis: Analysis) -> Iterator[Block]:
    risks = _risks(analysis)
    versions = {"As predicted": risks[analysis.split]}
    if validation := analysis.predictions.validation:
        temperature = readouts.fit_temperature(validation.truth.labels, risks["validation"])
        name = f"Temperature {temperature:.2f}, fitted on validation"
        versions[name] = readouts.tempered(risks[analysis.split], temperature)
    results = {name: readouts.calibration(analysis.truth.labels, values) for name, values in versions.items()}
    draw = partial(figures.reliability, results["As predicted"].bins)
    note = "Ten bins of the top probability; a dot's area grows with its images."
    yield Figure("calibration", "Confidence against accuracy", draw, note)
    rows: list[Row] = [
        {
            "Probabilities": name,
            "Expected calibration error (%)": wording.percent(result.error),
            "Brier score": Number(result.brier, f"{result.brier:.3f}"),
            "Log loss": Number(result.log_loss, f"{result.log_loss:.3f}"),
        }
        for name, result in results.items()
    ]
    yield Table("calibration", "Calibration", rows, analysis.headline.risk_basis)


def _subgroups(analysis: Analysis) -> Table:
    groups = readouts.subgroups(analysis.predictions.reported, analysis.probabilities, analysis.settings.resamples)
    rows: list[Row] = [
        {
            "Attribute": wording.heading(group.column),
            "Value": group.value,
            "Images": wording.count(len(group.truth.labels)),
            "Rarest class": wording.count(int(np.unique_counts(group.truth.labels).counts.min())),
            columns.score_title(analysis): wording.score_cell(group.score),
            "Classes absent": ", ".join(group.truth.absent),
        }
        for group in groups
    ]
    note = (
        "A score leaves out absent classes, so such rows are not comparable with the others. "
        f"A score that rests on fewer than {FEWEST_CASES} independent cases of a class has no interval."
    )
    return Table("subgroups", "Subgroups", rows, note)
