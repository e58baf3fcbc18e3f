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
from bench.metrics import METRICS, PERCENT, Truth, average_precision, decisions, lacks_positive
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Number, Row, Table
from bench.reporting.sections import columns
from bench.text import joined, listed, slug

_MOST_CLASS_ROWS = 25
_MOST_CURVES = 10
_MOST_IN_MATRIX = 15
_MOST_MISTAKES = 10
RATE_HEADINGS = {"Precision": "PPV"}


def clinical(analysis: Analysis, evaluation: Evaluation) -> Iterator[Block]:
    headline, validation = analysis.headline, analysis.predictions.validation
    blocks = [
        _metrics(headline, evaluation),
        _classes(headline, evaluation),
        *([_thresholds(headline, evaluation, validation.truth)] if validation else []),
        *_curves(headline, evaluation),
        *_confusion(headline, evaluation),
        *([_decisions(headline, evaluation)] if len(evaluation.truth.task.classes) > 2 else []),
        *_calibration(headline, evaluation, validation),
        _subgroups(analysis, evaluation),
    ]
    return (of_set(evaluation, block) for block in blocks)


def of_set(evaluation: Evaluation, block: Block) -> Block:
    """An external set's tables and figures carry its name."""
    if not evaluation.truth.is_external or not isinstance(block, Table | Figure):
        return block
    name, title = f"external_{slug(evaluation.name)}_{block.name}", f"{evaluation.name}: {block.title}"
    return replace(block, name=name, title=title)


def roc(truth: Truth, probabilities: np.ndarray, index: int) -> figures.Curve:
    """Of one class against the rest."""
    area = f"AUC {PERCENT.text(truth.class_auc(probabilities, index))}"
    return figures.Curve(*readouts.roc_curve(truth.labels == index, probabilities[:, index]), area)


def _metrics(headline: Model, evaluation: Evaluation) -> Table:
    task = evaluation.truth.task
    rows: list[Row] = [
        {"Metric": wording.metric_title(each.truth.task), "Score": wording.score_cell(each.score(headline))}
        for each in (evaluation.scoring(metric=metric) for metric in METRICS)
    ]
    notes = [wording.range_note(name) for name, metric in METRICS.items() if metric.scale != PERCENT]
    if asked := [metric.name for name, metric in METRICS.items() if lacks_positive(task, name)]:
        notes.append(f"The {joined(asked)} depend on which class is the disease; name it in data.positive.")
    return Table("metrics", f"{headline.name} by every metric", rows, " ".join(notes))


def commonest(truth: Truth, classes: list[int]) -> list[int]:
    return sorted(classes, key=lambda index: -truth.counts[index])


def _by_class(name: str, title: str, truth: Truth, rows: dict[int, Row], note: str) -> Table:
    """Of many classes, a page shows the commonest."""
    if len(rows) <= _MOST_CLASS_ROWS:
        return Table(name, title, list(rows.values()), note, renamed=RATE_HEADINGS)
    ordered = [rows[index] for index in commonest(truth, list(rows))]
    return Table(name, title, ordered, f"{note} The commonest classes come first.", _MOST_CLASS_ROWS, RATE_HEADINGS)


def rate_columns(evaluation: Evaluation, index: int, called: np.ndarray) -> Row:
    rates = readouts.rates(evaluation.truth.labels == index, called, evaluation.split.cases)
    return {title: wording.interval_cell(rate.value, rate.low, rate.high) for title, rate in rates.items()}


def _rates_note(rows: dict[int, Row]) -> str:
    cells = [cell for row in rows.values() for cell in row.values() if isinstance(cell, Number)]
    note = "PPV and NPV hold only where each class is as common as in these images."
    if any(cell.defined is None for cell in cells):
        note += " A rate is undefined where it would be a share of no images."
    if any(cell.more and cell.defined is not None and not cell.aside for cell in cells):
        note += f" A rate that rests on fewer than {FEWEST_CASES} independent cases has no interval."
    return note


def _classes(headline: Model, evaluation: Evaluation) -> Table:
    truth, probabilities = evaluation.truth, headline.probabilities[evaluation.name]
    rows: dict[int, Row] = {
        index: {
            "Class": name,
            "Images": wording.count(truth.counts[index]),
            "AUC": wording.score_cell(evaluation.scoring(metric="auc", scored=(name,)).score(headline)),
            **rate_columns(evaluation, index, probabilities[:, index] > readouts.ISIC_THRESHOLD),
        }
        for index, name in enumerate(truth.task.classes)
    }
    priors = ", taking all classes to be equally common," if headline.has_equal_priors else ""
    note = f"Rule: as in the ISIC challenges, an image is called a class if its probability{priors} is above 0.5. "
    if len(rows) > 2:
        note += "An image may then be called nothing, so these figures can differ from the confusion matrix. "
    note += (
        "Sensitivity is the share of a class's images that are called it, and specificity the share of the others "
        "that are not. PPV is how often that call is right, and NPV how often its absence is. F1 is the harmonic mean "
        f"of sensitivity and PPV. {_rates_note(rows)}"
    )
    return _by_class("classes", "Each class against the rest, at a probability above 0.5", truth, rows, note)


def _thresholds(headline: Model, evaluation: Evaluation, validation: Truth) -> Table:
    truth, target = evaluation.truth, f"{readouts.TARGET_SENSITIVITY:.0%}"
    known, risks = (headline.risks(headline.probabilities[name]) for name in ("validation", evaluation.name))
    rows: dict[int, Row] = {}
    for index in validation.scored:
        threshold = readouts.sensitive_threshold(validation.labels == index, known[:, index])
        rates = rate_columns(evaluation, index, risks[:, index] > threshold)
        rows[index] = {"Class": truth.task.classes[index], "Threshold": Number(threshold, f"{threshold:.3g}"), **rates}
    source = "this external set" if truth.is_external else "the test set"
    note = (
        "Rule: an image is flagged for a class if its probability is above the threshold, even if another class is "
        f"more probable. This is for screening, where a miss costs more than a false alarm. Each threshold caught at "
        f"least {target} of that class's validation images. The figures are from {source}, so the sensitivity can "
        f"differ from {target}. {headline.risk_basis} {_rates_note(rows)}"
    )
    return _by_class("thresholds", f"At a threshold set for {target} sensitivity", truth, rows, note)


def _decisions(headline: Model, evaluation: Evaluation) -> Table:
    truth, called = evaluation.truth, decisions(headline.probabilities[evaluation.name])
    rows: dict[int, Row] = {
        index: {"Class": name, **rate_columns(evaluation, index, called == index)}
        for index, name in enumerate(truth.task.classes)
    }
    note = f"These are the confusion matrix's rates. {headline.decision_rule} {_rates_note(rows)}"
    return _by_class("decisions", "Each class against the rest, by the model's decision", truth, rows, note)


def _curves(headline: Model, evaluation: Evaluation) -> Iterator[Figure]:
    truth, probabilities = evaluation.truth, headline.probabilities[evaluation.name]
    drawn, which = truth.scored, ""
    if len(drawn) > _MOST_CURVES:
        drawn, which = commonest(truth, drawn)[:_MOST_CURVES], f"The {_MOST_CURVES} commonest classes. "
    if not drawn:
        return
    curves = {truth.task.classes[index]: roc(truth, probabilities, index) for index in drawn}
    note = f"{which}Each point is one threshold: more cases are caught upwards, with more false alarms to the right."
    draw = partial(figures.roc_curves, curves)
    yield Figure("roc", "ROC curves, each class against the rest", draw, f"{note} The dotted line is chance.")
    curves = {}
    for index in drawn:
        positive, scores = truth.labels == index, probabilities[:, index]
        area = f"AP {PERCENT.text(float(average_precision(positive, scores, truth.once)[0]))}"
        curves[truth.task.classes[index]] = figures.Curve(*readouts.precision_recall_curve(positive, scores), area)
    note = (
        f"{which}Each point is one threshold: how often a call is right, against the share of cases that are caught. "
        "AP is the average precision. A dotted line is chance, which is the class's share of the images."
    )
    draw = partial(figures.precision_recall_curves, curves, (truth.counts[drawn] / len(truth.labels)).tolist())
    yield Figure("precision_recall", "Precision-recall curves, each class against the rest", draw, note)


def _confusion(headline: Model, evaluation: Evaluation) -> Iterator[Figure | Table]:
    truth, names = evaluation.truth, [*evaluation.truth.task.classes, "(tied)"]
    counts = readouts.confusion(truth, headline.probabilities[evaluation.name])
    drawn = pd.DataFrame(counts, names[:-1], names)
    note = (
        "A row is what the images truly are, and a column is what the model called them, so the diagonal counts "
        f"the right calls. Shading is by the share of the row. {headline.decision_rule}"
    )
    if is_cut := len(counts) > _MOST_IN_MATRIX:
        kept = commonest(truth, list(range(len(counts))))[: _MOST_IN_MATRIX - 1]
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
    note = (
        "When the model gives its most probable class 80%, that class should be right for 80% of such images. "
        "Dots under the dotted line mean that it is too sure, and dots above it that it is too cautious. "
        "Images are grouped in steps of 10%, and a larger dot has more of them."
    )
    if headline.has_equal_priors:
        note += " The most probable class is not always the model's decision, which favours rare classes."
    yield Figure("calibration", "Calibration: can the probabilities be taken at face value?", draw, note)
    rows: list[Row] = [
        {
            "Probabilities": name,
            "Expected calibration error (%)": wording.scaled(result.error),
            "Brier score": Number(result.brier, f"{result.brier:.3f}"),
            "Log loss": Number(result.log_loss, f"{result.log_loss:.3f}"),
        }
        for name, result in results.items()
    ]
    note = (
        "Lower is better, and 0 is perfect. The calibration error is the mean gap between the highest probability "
        "and how often its class is right. "
        "The Brier score and the log loss also rise as the model tells classes apart less well."
    )
    if validation:
        note += " A temperature above 1 makes every probability less extreme, and one below 1 more so."
    yield Table("calibration", "Calibration", rows, f"{note} {headline.risk_basis}")


def _subgroups(analysis: Analysis, evaluation: Evaluation) -> Table:
    groups = list(readouts.subgroups(evaluation, analysis.headline, analysis.settings.resamples))
    title = columns.score_title_on(analysis, evaluation)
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
    note = '"Rarest class" counts the images of the subgroup\'s smallest class.'
    if any(group.truth.absent for group in groups):
        note += " A score leaves out absent classes, so such rows are not comparable with the others."
    if not all(group.score.is_supported for group in groups):
        note += f" A score with no interval has too many classes with fewer than {FEWEST_CASES} independent cases."
    if any(group.column == "skin_tone" for group in groups):
        note += " Skin tones are the data set's own codes; scales differ between data sets, even in their direction."
    return Table("subgroups", "Subgroups", rows, note)
