import pytest

from bench.analysis.analysis import Analysis
from bench.analysis.baselines import BENCHMARKS
from bench.analysis.predictions import Predictions
from bench.data.formats.layouts import LAYOUTS
from bench.metrics import METRICS
from bench.papers import PAPERS
from bench.papers.record import TABLE_KINDS
from bench.reporting.compose import compose
from bench.reporting.markdown import to_markdown
from bench.study import Recipe, ReportSettings
from tests.simulated import simulate


@pytest.mark.parametrize("name", PAPERS)
def test_every_paper_keeps_the_contract(name):
    paper = PAPERS[name]
    if paper.source.metric not in METRICS:
        pytest.skip(f"there is no metric {paper.source.metric}")
    assert paper.tables.keys() <= set(TABLE_KINDS) and all(row.metric in METRICS for row in paper.rows)
    for kind, rows in paper.tables.items():
        cells = [tuple(sorted(row.where.items())) for row in rows]
        assert kind == "overall" or len(set(cells)) == len(cells)
    for row in paper.rows:
        Recipe.model_validate({"preset": "modern", "architecture": "resnet18", **row.where})
    if paper.preset:
        Recipe.model_validate({"preset": name, "architecture": "resnet18", **paper.preset("resnet18", "sgdm")})
    assert not paper.setup or (paper.preset and paper.source.authors)

    recipe = {"preset": name if paper.preset else "modern", "epochs": 7}
    format = BENCHMARKS[paper.source.split].format or "table"
    classes = BENCHMARKS[paper.source.split].classes or LAYOUTS[format].classes
    stored = simulate(classes=classes, sweep={}, repeats=1, recipe=recipe, metric=paper.source.metric, format=format)
    analysis = Analysis(Predictions([stored]), ReportSettings(resamples=100))
    text = to_markdown(compose(analysis.predictions, analysis, None))
    named = [row.name for row in paper.rows if row.name]
    assert named and all(each in text for each in named)
    assert format == "table" or (analysis.literature.named == paper.rows and not analysis.literature.ranked)
    if paper.setup:
        assert paper.setup.always in text and text.count("Epochs: 7, against the paper's") == 1
