"""The pairs that `report.compare` names, and the models of `report.predictions`, on each set."""

from collections.abc import Iterable, Iterator
from functools import partial

from bench.analysis.analysis import Analysis
from bench.analysis.comparisons import Comparison, Pair, by_class, by_metric, compare
from bench.analysis.evaluation import Evaluation
from bench.analysis.models import Model
from bench.fusion import STRATEGIES
from bench.metrics import PERCENT, RankingMetric, decisions, metric_name
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Paragraph, Row, Table
from bench.reporting.sections import columns
from bench.reporting.sections.clinical import RATE_HEADINGS, commonest, of_set, rate_columns, roc
from bench.study.code import Code
from bench.text import counted, joined

_MOST_PANELS = 9
_MOST_FIGURES = 12
_DECISIONS = (
    "Each model decides by its own rule, such as the class that would be most probable if all were equally common. "
    "A model from a file of predictions keeps the decisions in that file."
)


def comparisons(analysis: Analysis) -> Iterator[Block]:
    for evaluation in analysis.evaluations:
        if evaluation.truth.has_score(evaluation.truth.task.metric):
            yield from (of_set(evaluation, block) for block in _on_set(analysis, evaluation))
    yield _outside(analysis)
    if left_out := analysis.named.left_out:
        yield Paragraph(" ".join(f"{name}: {reason}." for name, reason in left_out.items()), "Left out.")


def _on_set(analysis: Analysis, evaluation: Evaluation) -> Iterator[Block]:
    found, pairs = analysis.comparisons[evaluation.name], analysis.pairs
    if reasons := dict.fromkeys(filter(None, (pair.why_not(evaluation) for pair in pairs))):
        yield Paragraph(f"{'; '.join(reasons)}.", f"Not compared on the {evaluation.name} images.")
    if not found:
        return
    metric, unit = metric_name(evaluation.truth.task), wording.in_points(analysis.scale)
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
    truth = evaluation.truth
    scored = truth.scored[-1:] if len(truth.task.classes) == 2 else truth.scored
    shown = sorted(commonest(truth, scored)[:_MOST_PANELS])
    note = "Each class against the rest." if len(truth.task.classes) > 2 else ""
    if len(shown) < len(scored):
        note = f"The {len(shown)} commonest of {len(scored)} classes, each against the rest."
    panels = {
        truth.task.classes[index]: [roc(truth, model.probabilities[evaluation.name], index) for model in pair.models]
        for index in shown
    }
    draw = partial(figures.paired_roc_curves, panels, pair.names)
    return Figure(f"comparison_{number}", f"ROC curves of {joined(pair.names)}", draw, note)


def _outside(analysis: Analysis) -> Table:
    outside, metric = analysis.named.outside, metric_name(analysis.predictions.task)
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
