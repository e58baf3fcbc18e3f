"""Scores along the study's axes: the paper's Tables I and II, and what each axis explains."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from bench.analysis.analysis import Analysis
from bench.analysis.models import Model
from bench.analysis.predictions import grouped
from bench.papers.record import PublishedResult
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Row, Table
from bench.reporting.sections import columns

_PAPERS_EXAMPLE = 128  # the resolution at which Mahbod et al. compare optimisers


def grid(analysis: Analysis) -> Iterator[Block]:
    predictions, level1 = analysis.predictions, analysis.models.level1
    papers = [columns.published(analysis, "level 1", [model]) for model in level1]
    if len(level1) > 1:
        yield _level1_figure(analysis, papers)
    rows = [
        {
            **columns.cell_columns(analysis, model),
            **columns.size_column(model),
            **columns.score_columns(analysis, [model], paper),
            **columns.validation_column(analysis, model),
        }
        for model, paper in zip(level1, papers, strict=True)
    ]
    confounding = columns.confounding_note(analysis)
    note = f"{columns.paper_note(analysis, papers)} {confounding}".strip()
    over = columns.fused_over(level1, ["repeat", "optimiser"])
    yield Table("level1", f"Level 1: each setting{f', fused over {over}' if over else ''}", rows, note)
    if columns.fused_over(level1, ["optimiser"]):
        yield _optimisers(analysis)
    yield _contrasts(analysis)
    rows = [
        {"Source": wording.heading(source), "Share of variance (%)": wording.scaled(share)}
        for source, share in analysis.variance.items()
    ]
    note = f"Sums of squares of {len(analysis.models.runs)} runs' {analysis.split} scores. {confounding}".strip()
    if "study" in predictions.axes:
        note += " The study's share includes that of any setting that differs only between studies."
    yield Table("variance", "What explains the differences between runs", rows, note)
    if columns.fused_over(level1, ["repeat"]):
        yield _seeds(analysis)


def _level1_figure(analysis: Analysis, papers: list[PublishedResult | None]) -> Figure:
    predictions, axes = analysis.predictions, analysis.models.cell_axes
    across = "resolution" if "resolution" in axes else axes[-1]
    points = [
        {
            "order": predictions.values(across).index(model.settings[across]),
            "x": predictions.text(across, model.settings[across]),
            "line": predictions.name({axis: model.settings[axis] for axis in axes if axis != across}) or "This study",
            **wording.plotted(analysis.score(model)),
            "paper": paper.value if paper and not analysis.literature.why_not_ranked(paper) else np.nan,
        }
        for model, paper in zip(analysis.models.level1, papers, strict=True)
    ]
    table, title = pd.DataFrame(points).sort_values("order", kind="stable"), columns.score_title(analysis)
    draw = partial(figures.axis_lines, table, wording.heading(across), wording.axis_title(title, analysis.scale))
    note = "Each point is a setting at level 1."
    if analysis.bootstrap.support.is_enough:
        note += " Bars are 95% intervals."
    return Figure("level1", f"{title} by {across.replace('_', ' ')}", draw, note)


def _optimisers(analysis: Analysis) -> Table:
    predictions, rows, papers = analysis.predictions, [], []
    fusions = [model for model in analysis.models.level1 if "optimiser" not in model.first.recipe.ignored]
    finished = {model.first.settings["resolution"] for model in fusions}
    resolution = _PAPERS_EXAMPLE if _PAPERS_EXAMPLE in finished else max(finished)
    for fusion in fusions:
        shared = fusion.first.settings
        if shared["resolution"] != resolution:
            continue
        runs = analysis.models.runs_of(fusion)
        lines: list[tuple[str, list[Model], PublishedResult | None]] = [
            (predictions.name(where), some, columns.published(analysis, "optimiser", some))
            for where, some in grouped(runs, ["optimiser"])
        ]
        lines.append(("All: mean of scores", runs, None))
        lines.append(("All: fused", [fusion], columns.published(analysis, "level 1", [fusion])))
        network = columns.setting_columns(predictions, {axis: shared[axis] for axis in analysis.models.network_axes})
        for name, models, paper in lines:
            size = wording.count(sum(len(model.members) for model in models))
            rows.append({**network, "Optimiser": name, "n": size, **columns.score_columns(analysis, models, paper)})
            papers.append(paper)
    note = "An optimiser's row is the mean of its runs' scores; a fused row scores their mean probabilities. "
    return Table("optimisers", f"Optimisers at {resolution} px", rows, note + columns.paper_note(analysis, papers))


def _contrasts(analysis: Analysis) -> Table:
    text = analysis.predictions.text
    rows: list[Row] = [
        {
            "Setting": wording.heading(contrast.axis),
            "Comparison": f"{text(contrast.axis, contrast.value)} − {text(contrast.axis, contrast.other)}",
            "Also differs in": ", ".join(f"{name} {how}".strip() for name, how in contrast.confounders.items()),
            "Pairs of runs": wording.count(contrast.pairs),
            **columns.difference_columns(contrast.difference, "Difference"),
        }
        for contrast in analysis.contrasts
    ]
    note = (
        f"Mean differences{wording.in_points(analysis.scale)} between runs that agree on the other axes. Intervals, by "
        f"{columns.test_name(analysis.bootstrap)}, cover {analysis.split}-set noise "
        "and are not corrected for multiplicity."
    )
    return Table("contrasts", "The effect of each setting", rows, note)


def _seeds(analysis: Analysis) -> Table:
    rows, scale = [], analysis.scale
    for where, runs in grouped(analysis.models.runs, analysis.predictions.axes or ["architecture"]):
        scores = [analysis.score(run) for run in runs]
        error = np.mean([score.resampled.std() if score.is_supported else np.nan for score in scores])
        rows.append(
            {
                **columns.setting_columns(analysis.predictions, where),
                "n": wording.count(len(runs)),
                columns.score_title(analysis): wording.scaled(analysis.mean_score(runs).value, scale),
                **columns.spread_column(scores),
                f"{analysis.split.capitalize()}-set SE": wording.scaled(float(error), scale, 1),
            }
        )
    note = (
        f"The standard deviation over repeats, and a single run's bootstrap standard error{wording.in_points(scale)}."
    )
    return Table("seeds", f"Spread over seeds, apart from {analysis.split}-set noise", rows, note)
