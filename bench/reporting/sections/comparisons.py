"""The pairs that `report.compare` names, and the models of `report.predictions`, on each set."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np
from matplotlib.figure import Figure as Canvas

from bench.analysis.analysis import Analysis
from bench.analysis.clinical import roc_curve
from bench.analysis.comparisons import Comparison, Pair, by_class, by_metric, compare
from bench.analysis.evaluation import Evaluation
from bench.analysis.models import Model
from bench.fusion import STRATEGIES
from bench.metrics import PERCENT, RankingMetric, Truth, decisions
from bench.reporting import wording
from bench.reporting.blocks import Block, Figure, Paragraph, Row, Table
from bench.reporting.figures import wrapped
from bench.reporting.sections import columns
from bench.reporting.sections.clinical import RATE_HEADINGS, of_set, rate_columns
from bench.study.code import Code
from bench.text import counted, joined

_MOST_PANELS = 9
_MOST_FIGURES = 12
_DECISIONS = (
    "A model's decision is its most probable class under its own class priors, "
    "or the one that its file of predictions gives."
)
_LINES = (("-", "#0173b2"), ("--", "#d55e00"))  # they differ in print too


def comparisons(analysis: Analysis) -> Iterator[Block]:
    for evaluation in analysis.evaluations:
        if evaluation.truth.has_score(evaluation.truth.task.metric):
            yield from (of_set(evaluation, block) for block in _on_set(analysis, evaluation))
    yield _outside(analysis)
    if left_out := analysis.roster.left_out:
        yield Paragraph(" ".join(f"{name}: {reason}." for name, reason in left_out.items()), "Left out.")


def _on_set(analysis: Analysis, evaluation: Evaluation) -> Iterator[Block]:
    found, pairs = analysis.comparisons[evaluation.name], analysis.pairs
    if reasons := dict.fromkeys(filter(None, (pair.why_not(evaluation) for pair in pairs))):
        yield Paragraph(f"{'; '.join(reasons)}.", f"Not compared on the {evaluation.name} images.")
    if not found:
        return
    metric, unit = wording.metric_name(evaluation.truth.task), wording.in_points(analysis.scale)
    note = (
        f"Each model's {metric} on {counted(len(evaluation.truth.labels), f'{evaluation.name} image')}, and the first "
        f"minus the second{unit}, by {columns.test_name(evaluation.bootstrap)}. The 95% intervals are for these "
        "trained models, and leave out the variation between seeds. "
        f"Holm p is adjusted for {counted(len(pairs), 'pair')}."
    )
    models = dict.fromkeys(model for each in found for model in each.pair.models)
    note += "".join(f" {model.name} has only {model.size} members." for model in models if model.untrained)
    yield Table("comparisons", "Paired comparisons", list(map(_row, found)), note)
    metric = evaluation.truth.metric.name
    part = f"{metric} against the rest" if isinstance(evaluation.truth.metric, RankingMetric) else "sensitivity"
    note = f"Each class's {part}, and the first minus the second{unit}. Holm p is adjusted for every pair and class."
    rows = [_row(each, Class=each.part) for each in compare(pairs, by_class(evaluation))]
    yield Table("comparisons_by_class", "Paired comparisons by class", rows, note)
    others = compare(pairs, metrics := by_metric(evaluation))
    rows = [_row(each, Metric=wording.metric_title(metrics[each.part].truth.task)) for each in others]
    ranges = dict.fromkeys(wording.range_note(each.part) for each in others if each.difference.scale != PERCENT)
    note = " ".join([_DECISIONS, *ranges, "Holm p is adjusted for every pair and metric."])
    yield Table("comparisons_by_metric", "Paired comparisons in the other metrics", rows, note)
    yield _decisions(models, evaluation)
    for number, pair in enumerate(pairs[:_MOST_FIGURES], 1):
        if not pair.why_not(evaluation) and evaluation.truth.scored:
            yield _roc(number, pair, evaluation)


def _decisions(models: Iterable[Model], evaluation: Evaluation) -> Table:
    truth = evaluation.truth
    rows: list[Row] = [
        {"Model": model.name, "Class": truth.task.classes[index], **rate_columns(evaluation, index, called == index)}
        for model in models
        for called in [model.decisions.get(evaluation.name, decisions(model.probabilities[evaluation.name]))]
        for index in truth.scored
    ]
    title = "The compared models' decisions, each class against the rest"
    return Table("compared_decisions", title, rows, _DECISIONS, renamed=RATE_HEADINGS)


def _row(comparison: Comparison, **part: str) -> Row:
    return {
        "First": comparison.pair.names[0],
        "Second": comparison.pair.names[1],
        **part,
        "First's score": wording.score_cell(comparison.scores[0]),
        "Second's score": wording.score_cell(comparison.scores[1]),
        "Difference": wording.difference_cell(comparison.difference),
        "Raw p": wording.p_cell(comparison.raw_p),
        "Holm p": wording.p_cell(comparison.difference.p),
    }


def _roc(number: int, pair: Pair, evaluation: Evaluation) -> Figure:
    truth, (first, second) = evaluation.truth, pair.models
    scored = truth.scored[-1:] if len(truth.task.classes) == 2 else truth.scored
    shown = sorted(sorted(scored, key=lambda index: -truth.counts[index])[:_MOST_PANELS])
    note = "Each class against the rest." if len(truth.task.classes) > 2 else ""
    if len(shown) < len(scored):
        note = f"The {len(shown)} commonest of {len(scored)} classes, each against the rest."
    probabilities = {model.name: model.probabilities[evaluation.name] for model in (first, second)}
    draw = partial(_draw_curves, truth, shown, probabilities)
    return Figure(f"comparison_{number}", f"ROC curves of {first.name} and {second.name}", draw, note)


def _draw_curves(truth: Truth, classes: list[int], models: Mapping[str, np.ndarray]) -> Canvas:
    """A panel for each class, with both models' curves."""
    across = 1 if len(classes) == 1 else 2 if len(classes) in (2, 4) else 3
    down, width = math.ceil(len(classes) / across), (4.2, 5.8, 7.0)[across - 1]
    names = [wrapped(name, int(11 * width)) for name in models]
    legend_lines = sum(name.count("\n") + 1 for name in names)
    canvas = Canvas((width, down * (width / across + 0.25) + 0.25 * legend_lines), layout="constrained")
    for place, index in enumerate(classes):
        axes = canvas.add_subplot(down, across, place + 1)
        axes.plot([0, 1], [0, 1], ":", color="#8a93a0", linewidth=1)
        curves = [roc_curve(truth.labels == index, each[:, index]) for each in models.values()]
        lines = [
            axes.plot(*curve, dash, color=colour)[0] for curve, (dash, colour) in zip(curves, _LINES, strict=False)
        ]
        areas = [f"AUC {PERCENT.text(truth.class_auc(each, index))}" for each in models.values()]
        axes.legend(lines, areas, loc="lower right")
        axes.set_title(wrapped(truth.task.classes[index], 66 // across), fontsize=10.5)
        axes.set(xlim=(-0.01, 1), ylim=(0, 1.01), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
        axes.set(xlabel="1 − specificity", ylabel="" if place % across else "Sensitivity")
    canvas.legend(lines, names, loc="outside lower center")
    return canvas


def _outside(analysis: Analysis) -> Table:
    outside, metric = analysis.roster.outside, wording.metric_name(analysis.predictions.task)
    rows: list[Row] = []
    for model in [analysis.headline, *outside] if outside else []:
        row: Row = {"Model": model.name, "From": _origin(analysis, model), **columns.validation_column(analysis, model)}
        for each in analysis.evaluations:
            title = f"{each.name} {metric}" if each.truth.is_external else columns.score_title(analysis)
            row[title] = "not covered" if each.why_not(model) else wording.score_cell(each.score(model))
        rows.append(row)
    note = (
        "A file is scored on each set whose every image it has, and a fusion on the sets that all its parts cover. "
        "The report cannot tell what a model from a file was trained or chosen on."
    )
    return Table("predictions", "Models from files of predictions, alone and fused", rows, note)


def _origin(analysis: Analysis, model: Model) -> str:
    if model is analysis.headline:
        return "This study's headline"
    if model.parts:
        rule = code.label if (code := Code.parse(model.strategy)) else STRATEGIES[model.strategy].title
        return f"{rule} of {joined([part.name for part in model.parts])}"
    stored = analysis.predictions.stored[0].snapshot.predictions[model.name]
    return joined(list(dict.fromkeys(each.file for each in stored.values())))
