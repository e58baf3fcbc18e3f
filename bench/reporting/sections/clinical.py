"""The headline model as a clinician would read it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from bench.analysis import clinical as readouts
from bench.analysis.analysis import Analysis
from bench.analysis.support import FEWEST_CASES
from bench.metrics import METRICS
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Number, Paragraph, Row, Table
from bench.reporting.sections import columns


def clinical(analysis: Analysis) -> Iterator[Block]:
    truth, probabilities = analysis.truth, analysis.headline.probabilities[analysis.split]
    classes = truth.task.classes
    scores = [
        f"{wording.metric_name(bootstrap.truth.task)} {wording.score_phrase(bootstrap.score(probabilities))}"
        for bootstrap in (analysis.bootstrap.scoring(metric=metric) for metric in METRICS)
    ]
    yield Paragraph(f"{analysis.headline.name} on the {analysis.split} images: {wording.joined(scores)}.")
    yield _classes(analysis)
    if rows := _sensitive_points(analysis):
        note = f"Thresholds are set on validation; the figures are from the test set. {analysis.headline.risk_basis}"
        yield Table("thresholds", f"At a threshold set for {readouts.TARGET_SENSITIVITY:.0%} sensitivity", rows, note)
    curves = {}
    for index in truth.scored:
        label = f"{classes[index]} (AUC {wording.percent_text(truth.class_auc(probabilities, index))})"
        curves[label] = readouts.roc_curve(truth.labels == index, probabilities[:, index])
    if 0 < len(curves) <= 20:
        yield Figure("roc", "ROC curves, each class against the rest", partial(figures.roc_curves, curves))
    counts = pd.DataFrame(readouts.confusion(truth, probabilities), classes, [*classes, "(tied)"])
    counts = counts if counts.iloc[:, -1].any() else counts.iloc[:, :-1]
    yield Figure(
        "confusion",
        "Confusion matrix",
        partial(figures.confusion_matrix, counts),
        f"Counts of images, shaded by their share of the row. {analysis.headline.decision_rule}",
    )
    yield from _calibration(analysis)
    if subgroups := readouts.subgroups(analysis.predictions.reported, probabilities, analysis.settings.resamples):
        yield _subgroups(analysis, subgroups)


def _point_columns(point: readouts.OperatingPoint) -> Row:
    return {
        name.capitalize(): wording.percent(getattr(point, name)) for name in ("sensitivity", "specificity", "precision")
    }


def _classes(analysis: Analysis) -> Table:
    truth, probabilities = analysis.truth, analysis.headline.probabilities[analysis.split]
    rows = [
        {
            "Class": name,
            "Images": wording.count((truth.labels == index).sum()),
            "AUC": wording.score_cell(analysis.bootstrap.scoring(metric="auc", scored=(name,)).score(probabilities)),
            **_point_columns(readouts.operating_point(truth.labels == index, probabilities[:, index])),
        }
        for index, name in enumerate(truth.task.classes)
    ]
    priors = " under equal class priors" if analysis.headline.has_equal_priors else ""
    note = (
        f"By the ISIC rule, a class is called when its probability{priors} is above 0.5. "
        "Sensitivity and AUC are undefined "
        "for a class with no image here, and precision for one that is never called."
    )
    return Table("classes", "Each class against the rest", rows, note)


def _risks(analysis: Analysis) -> dict[str, np.ndarray]:
    return {split: analysis.headline.risks(values) for split, values in analysis.headline.probabilities.items()}


def _sensitive_points(analysis: Analysis) -> list[Row]:
    validation, known, rows = analysis.predictions.validation, _risks(analysis), []
    if not validation:
        return []
    for index in validation.truth.scored:
        threshold = readouts.sensitive_threshold(validation.truth.labels == index, known["validation"][:, index])
        point = readouts.operating_point(analysis.truth.labels == index, known[analysis.split][:, index], threshold)
        rows.append(
            {
                "Class": analysis.truth.task.classes[index],
                "Threshold": Number(threshold, f"{threshold:.3g}"),
                **_point_columns(point),
            }
        )
    return rows


def _calibration(analysis: Analysis) -> Iterator[Block]:
    known, validation = _risks(analysis), analysis.predictions.validation
    versions = {"As predicted": known[analysis.split]}
    if validation:
        temperature = readouts.fit_temperature(validation.truth.labels, known["validation"])
        versions[f"Temperature {temperature:.2f}, fitted on validation"] = readouts.tempered(
            known[analysis.split], temperature
        )
    results = {name: readouts.calibration(analysis.truth.labels, values) for name, values in versions.items()}
    draw = partial(figures.reliability, results["As predicted"].bins)
    yield Figure(
        "calibration",
        "Confidence against accuracy",
        draw,
        "Ten bins of the top probability; a dot's area grows with its images.",
    )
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


def _subgroups(analysis: Analysis, subgroups: list[readouts.Subgroup]) -> Table:
    rows: list[Row] = [
        {
            "Attribute": wording.heading(group.column),
            "Value": group.value,
            "Images": wording.count(len(group.truth.labels)),
            "Rarest class": wording.count(int(np.unique_counts(group.truth.labels).counts.min())),
            columns.score_title(analysis): wording.score_cell(group.score),
            "Classes absent": ", ".join(group.truth.absent),
        }
        for group in subgroups
    ]
    note = (
        "A score leaves out absent classes, so such rows are not comparable with the others. "
        f"A score that rests on fewer than {FEWEST_CASES} independent cases of a class has no interval."
    )
    return Table("subgroups", "Subgroups", rows, note)
