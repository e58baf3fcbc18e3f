"""The paper's Tables III and IV, the other strategies, and the equal-size control."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import pandas as pd

from bench.analysis.analysis import Analysis
from bench.analysis.models import Model
from bench.fusion import STRATEGIES
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Paragraph, Row, Table
from bench.reporting.sections import columns
from bench.text import counted, joined

_MOST_DRAWN = 30


def fusion(analysis: Analysis) -> Iterator[Block]:
    models = analysis.models
    if len(models.runs) == 1 and not models.declared:
        return
    if not analysis.predictions.is_search:
        yield from _three_levels(analysis)
    yield _against_headline(analysis, "studies", "Each study's own fusion", models.per_study)
    if models.strategies:
        title = f"Strategies over {'the best trials' if analysis.predictions.is_search else 'the members of level 3'}"
        yield _against_headline(analysis, "strategies", title, [*models.level3, *models.strategies])
    yield _against_headline(analysis, "declared", "Declared fusions", models.declared)
    by_reason = defaultdict(list)
    for name, reason in models.left_out.items():
        by_reason[reason].append(name)
    yield from (Paragraph(f"{', '.join(names)}: {reason}.", "Left out.") for reason, names in by_reason.items())
    if len({member.recipe.has_equal_priors for member in analysis.predictions.finished}) > 1:
        yield Paragraph("Members that assume different class priors are given the same ones before they are fused.")
    higher_levels = {model.members for model in models.fusions if model.kind != "level 1"}
    best = None if analysis.choices.best_level1.members in higher_levels else analysis.choices.best_level1
    drawn = [model for model in analysis.against_headline if model.kind not in ("run", "level 1") or model is best]
    if drawn and analysis.bootstrap.support.is_enough:
        yield _forest(analysis, drawn[-_MOST_DRAWN:])
    yield _controls(analysis)


def _three_levels(analysis: Analysis) -> Iterator[Block]:
    models = analysis.models
    steps = {
        "repeats and optimisers": columns.fused_over(models.level1, ["repeat", "optimiser"]),
        "resolutions": columns.fused_over(models.level2, ["resolution"]),
        "networks": columns.fused_over(models.level3, models.network_axes),
    }
    text = "Runs are fused in three levels. " + " ".join(
        f"Level {level} averages probabilities over {over}."
        if over
        else f"Level {level} is for {usual}, which do not vary here."
        for level, (usual, over) in enumerate(steps.items(), 1)
    )
    if left_out := joined([f"{resolution} px" for resolution in models.unfused_resolutions]):
        text += f" Like the paper, levels 2 and 3 leave out {left_out}."
    yield Paragraph(text)
    lower = models.level2 if models.network_axes else []
    yield _levels(analysis, "levels", "Levels 2 and 3" if lower else "Level 3", lower)
    if models.per_resolution:
        yield _levels(analysis, "per_resolution", "All networks fused at one resolution", models.per_resolution)


def _levels(analysis: Analysis, name: str, title: str, lower: list[Model]) -> Table:
    models = [*lower, *analysis.models.level3]
    papers = [columns.published(analysis, model.kind, [model]) for model in models]
    rows = [
        {"Fusion": model.name, **columns.size_column(model), **columns.score_columns(analysis, [model], paper)}
        for model, paper in zip(models, papers, strict=True)
    ]
    return Table(name, title, rows, columns.paper_note(analysis, papers))


def _against_headline(analysis: Analysis, name: str, title: str, models: list[Model]) -> Table:
    differences = analysis.against_headline
    rows: list[Row] = [
        {
            "Fusion": STRATEGIES[model.strategy].title if model.kind == "level 3" else model.name,
            **columns.size_column(model),
            "Training time": wording.seconds(model.cost.train_seconds),
            columns.score_title(analysis): wording.score_cell(analysis.score(model)),
            **columns.difference_columns(differences.get(model)),
        }
        for model in models
    ]
    note = (
        f"Paired differences are by {columns.test_name(analysis.bootstrap)}, with p corrected over all "
        f"{counted(len(analysis.rivals), 'comparison')} with the headline."
    )
    if any(model.rule.fitted for model in models):
        note += (
            " Weights, selections and stackers are fitted on validation predictions. A selection's time is that "
            "of the members it keeps, though all had to be trained to find them."
        )
    return Table(name, title, rows, note)


def _forest(analysis: Analysis, models: list[Model]) -> Figure:
    table = pd.DataFrame({"name": model.name, **wording.plotted(analysis.against_headline[model])} for model in models)
    margin = analysis.scale.factor * analysis.margin
    draw = partial(figures.forest, table, f"Minus the headline{wording.in_points(analysis.scale)}", margin)
    note = f"Paired differences in score, with 95% intervals. The band is ±{margin:g}, the margin."
    return Figure("fusions", "Fusions against the headline", draw, note)


def _controls(analysis: Analysis) -> Table:
    rows: list[Row] = [
        {
            **columns.setting_columns(analysis.predictions, control.settings),
            "Members": wording.count(control.size),
            "One resolution": wording.score_cell(control.same),
            "Mixed resolutions": wording.score_cell(control.mixed),
            **columns.difference_columns(control.difference, "Difference"),
        }
        for control in analysis.controls
    ]
    kinds = ("seed" if control.varied == "repeat" else "optimiser and seed" for control in analysis.controls)
    varied = " or ".join(dict.fromkeys(kinds))
    note = (
        f"Mean scores of ensembles of equal size, whose members differ either in {varied} or in resolution. "
        "Both sides use the same runs equally often."
    )
    return Table("mixing", "Is mixing resolutions better than more seeds?", rows, note)
