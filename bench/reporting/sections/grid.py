"""Scores along the study's axes: the paper's Tables I and II, and what each axis explains."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from bench.analysis import baselines
from bench.analysis.findings import Findings
from bench.analysis.models import Model
from bench.analysis.pool import grouped
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Number, Row, Table
from bench.reporting.sections import columns

_PAPERS_EXAMPLE = 128


def grid(findings: Findings) -> Iterator[Block]:
    pool, level1 = findings.pool, findings.models.level1
    papers = [findings.literature.level1(model.members[0].settings) for model in level1]
    if len(level1) > 1:
        yield _level1_figure(findings, papers)
    axes = columns.cell_axes(findings)
    rows = [
        {
            **columns.setting_columns(pool, {axis: model.members[0].settings[axis] for axis in axes}),
            **columns.size_column(model),
            **columns.score_columns(findings, [model], paper),
            **columns.validation_column(findings, model),
        }
        for model, paper in zip(level1, papers, strict=True)
    ]
    confounding = columns.confounding_note(findings)
    note = f"{columns.paper_note(findings, '', papers)} {confounding}".strip()
    yield Table("level1", "Level 1: each setting, fused over repeats and optimisers", rows, note)
    if "optimiser" in pool.axes:
        yield _optimisers(findings)
    if findings.contrasts:
        yield _contrasts(findings)
    if findings.variance:
        rows = [
            {"Source": wording.heading(k), "Share of variance (%)": wording.percent(v)}
            for k, v in findings.variance.items()
        ]
        note = f"Sums of squares of {len(findings.models.runs)} runs' {findings.split} scores. {confounding}".strip()
        if "study" in pool.axes:
            note += " The study's share includes that of any setting that differs only between studies."
        yield Table("variance", "What explains the differences between runs", rows, note)
    if len(pool.values("repeat")) > 1:
        yield _seeds(findings)


def _level1_figure(findings: Findings, papers: list[baselines.Row | None]) -> Figure:
    pool, axes = findings.pool, findings.models.cell_axes
    across = "resolution" if "resolution" in axes else axes[-1]
    points = [
        {
            "order": pool.values(across).index(model.settings[across]),
            "x": pool.text(across, model.settings[across]),
            "line": pool.name({axis: model.settings[axis] for axis in axes if axis != across}) or "This study",
            "value": 100 * findings.score(model).value,
            "low": 100 * findings.score(model).interval[0],
            "high": 100 * findings.score(model).interval[1],
            "paper": paper.value if paper and not findings.literature.objection(paper) else np.nan,
        }
        for model, paper in zip(findings.models.level1, papers, strict=True)
    ]
    table, title = pd.DataFrame(points).sort_values("order", kind="stable"), columns.score_title(findings)
    draw = partial(figures.axis_lines, table, wording.heading(across), f"{title} (%)")
    note = "Level 1 fusions; bars are 95% intervals." if findings.bootstrap.support.is_enough else "Level 1 fusions."
    return Figure("level1", f"{title} by {across.replace('_', ' ')}", draw, note)


def _optimisers(findings: Findings) -> Table:
    pool, rows, papers = findings.pool, [], []
    finished = {model.members[0].settings["resolution"] for model in findings.models.level1}
    resolution = _PAPERS_EXAMPLE if _PAPERS_EXAMPLE in finished else max(finished)
    for fusion in findings.models.level1:
        shared = fusion.members[0].settings
        if shared["resolution"] != resolution:
            continue
        runs = [run for run in findings.models.runs if run.members[0] in fusion.members]
        lines: list[tuple[str, list[Model], baselines.Row | None]] = [
            (pool.name(where), some, findings.literature.cell("mahbod2020", "I", some[0].settings))
            for where, some in grouped(runs, ["optimiser"])
        ]
        lines += [
            ("All: mean of scores", runs, None),
            ("All: fused", [fusion], findings.literature.cell("mahbod2020", "II", shared)),
        ]
        for name, models, paper in lines:
            rows.append(
                {
                    **columns.setting_columns(pool, {axis: shared[axis] for axis in findings.models.network_axes}),
                    "Optimiser": name,
                    "n": wording.count(sum(len(model.members) for model in models)),
                    **columns.score_columns(findings, models, paper),
                }
            )
            papers.append(paper)
    note = "An optimiser's row is the mean of its runs' scores; a fused row scores their mean probabilities. "
    return Table("optimisers", f"Optimisers at {resolution} px", rows, note + columns.paper_note(findings, "I", papers))


def _contrasts(findings: Findings) -> Table:
    text = findings.pool.text
    rows: list[Row] = [
        {
            "Setting": wording.heading(contrast.axis),
            "Comparison": f"{text(contrast.axis, contrast.value)} − {text(contrast.axis, contrast.other)}",
            "Also differs in": ", ".join(f"{name} {how}".strip() for name, how in contrast.confounders.items()),
            "Pairs of runs": wording.count(contrast.pairs),
            "Difference": wording.difference_cell(contrast.difference),
            "Holm p": wording.p_cell(contrast.difference),
        }
        for contrast in findings.contrasts
    ]
    note = (
        "Mean differences in points between runs that agree on the other axes. Intervals, by "
        f"{columns.test_name(findings)}, cover {findings.split}-set noise and are not corrected for multiplicity."
    )
    return Table("contrasts", "The effect of each setting", rows, note)


def _seeds(findings: Findings) -> Table:
    rows = []
    for where, runs in grouped(findings.models.runs, findings.pool.axes or ["architecture"]):
        scores = [findings.score(run) for run in runs]
        spread = np.std([score.value for score in scores], ddof=1) if len(runs) > 1 else None
        rows.append(
            {
                **columns.setting_columns(findings.pool, where),
                "n": wording.count(len(runs)),
                columns.score_title(findings): wording.percent(findings.mean_score(runs).value),
                "SD over seeds": Number(None, "n = 1") if spread is None else wording.percent(float(spread), 2),
                f"{findings.split.capitalize()}-set SE": wording.percent(
                    float(np.mean([score.resampled.std() if score.is_supported else np.nan for score in scores])), 2
                ),
            }
        )
    note = "The standard deviation over repeats, and a single run's bootstrap standard error, in points."
    return Table("seeds", f"Spread over seeds, apart from {findings.split}-set noise", rows, note)
