"""Score against cost, and the paper's Table VI."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

import pandas as pd

from bench.analysis.analysis import Analysis
from bench.analysis.cost import Cost
from bench.analysis.models import Model
from bench.analysis.predictions import grouped
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Number, Paragraph, Row, Table
from bench.reporting.sections import columns
from bench.text import byte_size, duration


def cost(analysis: Analysis) -> Iterator[Block]:
    members = analysis.predictions.finished
    runs = [run for member in members for run in member.runs]
    decoding = sum(own[0].runs[0].metrics["decode_seconds"] for _, own in grouped(members, ["study"]))
    machines = "; ".join(dict.fromkeys(f"{run.provenance['device']}, in {run.provenance['precision']}" for run in runs))
    has_search = any(study.search for study in analysis.predictions.studies)
    what = "Training, without the trials that were not picked," if has_search else "Training"
    yield Paragraph(
        f"{what} took {duration(Cost.of(members).train_seconds)} in all, on {machines}. "
        "A run's time is what it would take alone, frozen layers included; a fusion counts shared frozen layers once. "
        f"Decoding the images ({duration(decoding)} of processor time, once) and evaluation are not counted."
    )
    if len(analysis.models.runs) > 1 and analysis.choices.front:
        yield from _front(analysis)
    yield _times(analysis, machines)


def _front(analysis: Analysis) -> Iterator[Block]:
    choices, models, title = analysis.choices, analysis.models, columns.score_title(analysis)
    basis = "of test scores (exploratory)" if choices.exploratory else "chosen on validation"

    def point(model: Model) -> dict[str, object]:
        kind = "Headline" if model is analysis.headline else "Fusion" if len(model.members) > 1 else "Single run"
        return {"seconds": model.cost.train_seconds, "kind": kind, **wording.plotted(analysis.score(model))}

    points = pd.DataFrame(map(point, [*models.runs, *models.fusions, analysis.headline]))
    if points["value"].notna().all():
        front = pd.DataFrame(map(point, choices.front))
        label = wording.axis_title(title, analysis.scale)
        draw = partial(figures.cost_against_score, points, front, label, f"Pareto front {basis}")
        yield Figure("cost", "Score against training time", draw)
    rows: list[Row] = [
        {
            "Model": model.name,
            **columns.size_column(model),
            "Training time": wording.seconds(model.cost.train_seconds),
            "Inference per image": wording.seconds(model.cost.inference_seconds),
            **columns.validation_column(analysis, model),
            title: wording.score_cell(analysis.score(model)),
        }
        for model in dict.fromkeys([*choices.front, analysis.headline])
    ]
    split = "test" if choices.exploratory else "validation"
    note = f"Each model on the front beats every cheaper one on the {split} images."
    yield Table("pareto", f"The Pareto front {basis}, and the headline", rows, note)


def _times(analysis: Analysis, machines: str) -> Table:
    rows, paper_note = [], ""
    for model in analysis.models.level1:
        costs = [run.cost for run in analysis.models.runs_of(model)]
        alone, peak = (fmean(cost.train_seconds for cost in costs), max(cost.peak_memory_bytes for cost in costs))
        row: Row = {
            **columns.cell_columns(analysis, model),
            "One run alone": wording.seconds(alone),
            "Per run in the grid": wording.seconds(model.cost.train_seconds / len(costs)),
        }
        if paper := columns.published(analysis, "time", [model]):
            paper_note, minutes = paper.note, paper.others["minutes"]
            row["Paper"] = Number(60 * minutes, f"{minutes:,.0f} min")
        row["Inference per image"] = wording.seconds(fmean(cost.inference_seconds for cost in costs))
        rows.append({**row, "Peak memory": Number(peak, byte_size(peak))})
    note = f"Ours: {machines}. Inference covers all views of an image, in batches. Memory includes stored activations."
    if any(len(member.runs) > 1 for member in analysis.predictions.finished):
        note += " A run's time here is that of all its folds."
    return Table("times", "Training time, inference time and memory", rows, f"{note} {paper_note}".strip())
