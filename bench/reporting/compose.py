"""Put the sections in order, under the warnings that a reader must see first."""

from collections import Counter
from collections.abc import Iterable, Iterator

from bench.analysis.analysis import Analysis
from bench.analysis.history import History
from bench.analysis.predictions import Predictions
from bench.metrics import PERCENT
from bench.reporting import wording
from bench.reporting.blocks import Block, Document, Pictures, Section, Table
from bench.reporting.sections import record
from bench.reporting.sections.ablation import ablation
from bench.reporting.sections.clinical import clinical
from bench.reporting.sections.comparisons import comparisons
from bench.reporting.sections.cost import cost
from bench.reporting.sections.external import external
from bench.reporting.sections.folds import folds
from bench.reporting.sections.fusion import fusion
from bench.reporting.sections.gallery import gallery
from bench.reporting.sections.grid import grid
from bench.reporting.sections.literature import literature
from bench.reporting.sections.methods import methods
from bench.reporting.sections.networks import networks
from bench.reporting.sections.search import search
from bench.reporting.sections.summary import summary
from bench.text import counted, joined, listed


def compose(predictions: Predictions, analysis: Analysis | None, pictures: Pictures | None) -> Document:
    parts: dict[str, Iterable[Block]] = {"Search": search(predictions)}
    if analysis:
        parts = {
            "Summary": summary(analysis),
            "Search": search(predictions),
            "Comparisons": comparisons(analysis),
            "Ablation": ablation(analysis),
            "Folds": folds(analysis),
            "Settings compared": [] if predictions.is_search or predictions.is_ablation else grid(analysis),
            "Each setting": networks(analysis),
            "Fusion": fusion(analysis),
            "Cost": cost(analysis),
            "Published results": [] if predictions.is_sealed else literature(analysis),
            "Clinical read-outs": clinical(analysis, analysis.reported),
            "External sets": external(analysis),
            "Gallery": gallery(analysis, pictures) if pictures else [],
        }
    parts |= {"Data and audit": record.data(predictions), "Runs": record.runs(predictions, analysis)}
    parts["Methods"] = methods(analysis) if analysis else []
    states = Counter(record.state(stored, run) for stored in predictions.stored for run in stored.snapshot.runs)
    sizes = [
        counted(states["finished"], "run"),
        counted(len(predictions.task.classes), "class", "classes"),
        counted(len(predictions.reported.rows), f"{predictions.reported_split} image"),
    ]
    return Document(
        title=" + ".join(study.name for study in predictions.studies),
        subtitle=f"A lesionbench report on {joined(sizes)}. {_units(predictions)}",
        warnings=list(_warnings(predictions, analysis, states)),
        sections=[Section(title, blocks) for title, part in parts.items() if (blocks := _without_empty_tables(part))],
    )


def _units(predictions: Predictions) -> str:
    if predictions.scale == PERCENT:
        return "Scores are percentages, differences are points, and ranges are 95% intervals."
    return f"{wording.range_note(predictions.task.metric)} Other scores are percentages, and ranges are 95% intervals."


def _without_empty_tables(blocks: Iterable[Block]) -> list[Block]:
    """So that a section need not ask whether a table has any rows."""
    return [block for block in blocks if not isinstance(block, Table) or block.rows]


def _warnings(predictions: Predictions, analysis: Analysis | None, states: Counter[str]) -> Iterator[str]:
    if predictions.is_synthetic:
        yield "These images are synthetic. The scores say nothing about real lesions, and no published figure is shown."
    if predictions.is_sealed:
        day = History(predictions).unsealed
        state = f"Test scores are withheld here, but could be seen on {day}" if day else "The test set is sealed"
        yield f"{state}. These are validation scores, which flatter whatever is chosen by them."
    if predictions.is_search and not predictions.members:
        yield "No trial is complete, so there is nothing to score."
    if missing := [f"{count:,} {state}" for state, count in states.items() if state != "finished"]:
        finished = f"{states['finished']:,} of {counted(states.total(), 'run')} finished"
        yield f"Only {finished}: {joined(missing)}. The report lists them under Runs."
    repeats = [finding for stored in predictions.stored for finding in stored.snapshot.audit.findings]
    if kept := sum(finding.kind != "conflict" and not finding.dropped for finding in repeats):
        yield f"The study keeps {counted(kept, 'repeat')} of held-out images, so its scores are optimistic."
    split = predictions.reported_split
    if absent := listed(predictions.reported.truth.absent):
        yield f"No {split} image is {absent}. An absent class's scores are undefined; means omit it."
    if analysis and (reason := analysis.bootstrap.support.why_no_interval(f"{split} images")):
        yield reason
