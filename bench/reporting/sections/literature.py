"""The paper's Table V, and where this study departs from the paper."""

from collections.abc import Iterator

from bench.analysis import baselines
from bench.analysis.analysis import Analysis
from bench.analysis.departures import departures
from bench.metrics import METRICS
from bench.reporting import wording
from bench.reporting.blocks import Block, Bullets, Paragraph, Row, Table
from bench.reporting.sections import columns


def literature(analysis: Analysis) -> Iterator[Block]:
    known = analysis.literature
    if known.ranked:
        yield _ranking(analysis)
    context = [row for row in known.named if known.why_not_ranked(row)]
    reasons = {row.name: wording.capital(str(known.why_not_ranked(row))) for row in context}
    shared = next(iter(reasons.values())) if len(set(reasons.values())) == 1 else ""
    rows: list[Row] = [
        {
            "Method": row.name,
            "Metric": METRICS[row.metric].name,
            "Published": wording.published(row.value, METRICS[row.metric].scale),
            **{f"AUC {name}": wording.published(value) for name, value in row.classes.items() if not row.value},
            "Why it is not ranked": "" if shared else reasons[row.name],
            "Extra data": row.extra_data,
            "Hardware": row.hardware,
        }
        for row in context
    ]
    yield Table("context", "Published results that are context only", rows, shared and f"{shared}.")
    if known.named:
        sources: dict[str, list[str]] = {}
        for row in known.named:
            sources.setdefault(row.citation, []).append(row.name)
        yield Paragraph("", "Sources.")
        yield Bullets([f"{'; '.join(names)}: {citation}." for citation, names in sources.items()])
    for authors, lines in listed_departures(analysis).items():
        yield Paragraph("", f"Departures from {authors}.")
        yield Bullets(lines)


def listed_departures(analysis: Analysis) -> dict[str, list[str]]:
    """By the paper's authors."""
    return {
        paper.source.authors.rstrip("."): departures(analysis.predictions, preset, paper.setup)
        for preset, paper in analysis.literature.papers.items()
        if paper.setup and (paper.is_reference or preset in analysis.predictions.values("preset"))
    }


def _ranking(analysis: Analysis) -> Table:
    predictions, ours = analysis.predictions, analysis.score(analysis.headline).value
    scores = columns.score_columns(analysis, [analysis.headline])
    extra = dict.fromkeys(source.format for study in predictions.studies for source in study.data.also)
    devices = dict.fromkeys(run.provenance["device"] for member in analysis.headline.members for run in member.runs)
    own: Row = {
        "Method": f"This study: {analysis.headline.name}",
        **{columns.score_title(analysis): "", "Difference": "", **scores},
        "Extra data": ", ".join(extra) or "none declared",
        "Hardware": "; ".join(devices),
    }
    rows = [(ours, own)]
    for row in analysis.literature.ranked:
        value = (row.value or 0) / 100
        by_class = {columns.class_title(analysis, name): each for name, each in row.classes.items()}
        cells: Row = {
            "Method": row.name,
            **{title: wording.published(each, analysis.scale) for title, each in by_class.items() if title in scores},
            columns.score_title(analysis): wording.published(row.value, analysis.scale),
            "Difference": wording.points(ours - value, analysis.scale),
            "Extra data": row.extra_data,
            "Hardware": row.hardware,
        }
        rows.append((value, cells))
    title = f"Results on {baselines.BENCHMARKS[str(analysis.literature.official)].title}"
    note = (
        "Differences are ours minus theirs. Published figures come with no predictions, so no paired test is possible."
    )
    return Table("literature", title, [row for _, row in sorted(rows, key=lambda pair: -pair[0])], note)
