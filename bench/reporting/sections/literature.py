"""The paper's Table V, and where this study departs from the paper."""

from collections.abc import Iterator

from bench.analysis import baselines
from bench.analysis.analysis import Analysis
from bench.analysis.departures import from_emuoyibofarhe, from_mahbod, from_pan
from bench.analysis.metrics import METRIC_NAMES
from bench.reporting import wording
from bench.reporting.blocks import Block, Bullets, Paragraph, Row, Table
from bench.reporting.sections import columns

_PAPERS = {
    "mahbod2020": ("Mahbod et al.", from_mahbod),
    "pan2018": ("Pan and Xia.", from_pan),
    "emuoyibofarhe2020": ("Emuoyibofarhe et al.", from_emuoyibofarhe),
}


def literature(analysis: Analysis) -> Iterator[Block]:
    known = analysis.literature
    named = [row for row in known.rows if row.name]
    if ranked := [row for row in named if not known.objection(row)]:
        yield _ranking(analysis, ranked)
    if context := [row for row in named if known.objection(row)]:
        reasons = {row.name: wording.capital(str(known.objection(row))) for row in context}
        shared = next(iter(reasons.values())) if len(set(reasons.values())) == 1 else ""
        rows: list[Row] = [
            {
                "Method": row.name,
                "Metric": METRIC_NAMES[row.metric],
                "Published": wording.published(row.value),
                **{f"AUC {name}": wording.published(value) for name, value in row.classes.items() if not row.value},
                "Why it is not ranked": "" if shared else reasons[row.name],
                "Extra data": row.extra_data,
                "Hardware": row.hardware,
            }
            for row in context
        ]
        yield Table("context", "Published results that are context only", rows, shared and f"{shared}.")
    if named:
        sources: dict[str, list[str]] = {}
        for row in named:
            sources.setdefault(row.citation, []).append(row.name)
        yield Paragraph("", "Sources.")
        yield Bullets([f"{'; '.join(names)}: {citation}." for citation, names in sources.items()])
    for preset, (authors, departures) in _PAPERS.items():
        # The main paper is the yardstick of its data set, whatever the recipe.
        if known.covers(preset) and preset in ("mahbod2020", *analysis.predictions.values("preset")):
            yield Paragraph("", f"Departures from {authors}")
            yield Bullets(departures(analysis.predictions))


def _ranking(analysis: Analysis, published: list[baselines.PublishedResult]) -> Table:
    predictions, ours = analysis.predictions, analysis.score(analysis.headline).value
    scores = columns.score_columns(analysis, [analysis.headline])
    extra = (
        "melanomas of ISIC 2016"
        if any(study.data.extra_melanomas for study in predictions.studies)
        else "none declared"
    )
    devices = dict.fromkeys(run.provenance["device"] for member in analysis.headline.members for run in member.runs)
    rows: list[tuple[float, Row]] = [
        (
            ours,
            {
                "Method": f"This study: {analysis.headline.name}",
                **{columns.score_title(analysis): "", "Difference": "", **scores},
                "Extra data": extra,
                "Hardware": "; ".join(devices),
            },
        )
    ]
    for row in published:
        value = (row.value or 0) / 100
        cells: Row = {
            "Method": row.name,
            **{f"AUC {name}": wording.published(auc) for name, auc in row.classes.items() if f"AUC {name}" in scores},
            columns.score_title(analysis): wording.published(row.value),
            "Difference": wording.points(ours - value),
            "Extra data": row.extra_data,
            "Hardware": row.hardware,
        }
        rows.append((value, cells))
    title = f"Results on {baselines.BENCHMARKS[str(analysis.literature.official)].title}"
    note = (
        "Differences are ours minus theirs. Published figures come with no predictions, so no paired test is possible."
    )
    return Table("literature", title, [row for _, row in sorted(rows, key=lambda pair: -pair[0])], note)
