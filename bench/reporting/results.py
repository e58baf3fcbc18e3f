"""`results.json`: every number of the report, with scores from 0 to 1."""

from dataclasses import asdict, fields
from typing import Any

from bench.analysis.analysis import Analysis
from bench.analysis.clinical import confusion
from bench.analysis.cost import Cost
from bench.analysis.models import Model
from bench.metrics import METRICS
from bench.reporting.blocks import Document, Paragraph, Table
from bench.reporting.tables import records
from bench.study.code import Code

_FORMAT = 1


def results(document: Document, analysis: Analysis | None) -> dict[str, Any]:
    return {
        "format": _FORMAT,
        "study": document.title,
        "warnings": list(document.warnings),
        **(_of_analysis(analysis) if analysis else {"headline": None, "external": {}, "models": [], "comparisons": []}),
        "summary": [f"{b.lead} {b.text}" for b in document.sections[0].blocks if analysis and isinstance(b, Paragraph)],
        "tables": {block.name: records(block) for block in document.blocks if isinstance(block, Table)},
    }


def _of_analysis(analysis: Analysis) -> dict[str, Any]:
    choices, models, headline = analysis.choices, analysis.models, analysis.headline
    metric = analysis.predictions.task.metric
    return {
        "headline": analysis.score(headline).headline(headline.name, metric),
        "external": {each.name: each.score(headline).headline(headline.name, metric) for each in analysis.external},
        "metrics": {name: analysis.reported.scoring(metric=name).score(headline).numbers for name in METRICS},
        "scored_on": analysis.split,
        "classes": analysis.predictions.task.classes,
        "choices": {
            "exploratory": choices.exploratory,
            "best_run": choices.best_run.name,
            "best_level1": choices.best_level1.name,
            "pareto_front": [model.name for model in choices.front],
            "cheapest_match": choices.cheapest_match
            and {"name": choices.cheapest_match[0].name, **choices.cheapest_match[1].numbers},
            "weights": {
                model.name: {analysis.predictions.member_name(member): share for member, share in model.weights.items()}
                for model in models.fusions
                if model.rule.fitted and model.weights
            },
        },
        "left_out": models.left_out | analysis.named.left_out,
        "confusion": confusion(analysis.truth, analysis.probabilities).tolist(),
        "models": [_model(analysis, model) for model in (*models.listed, *analysis.named.outside)],
        "comparisons": _comparisons(analysis),
    }


def _comparisons(analysis: Analysis) -> list[dict[str, Any]]:
    """One for each declared pair, with no numbers where it cannot be made."""
    found = {each.pair: each.difference.numbers for each in analysis.comparisons[analysis.split]}
    unknown = dict.fromkeys(["value", "low", "high", "p"])
    return [{"first": pair.names[0], "second": pair.names[1], **found.get(pair, unknown)} for pair in analysis.pairs]


def _model(analysis: Analysis, model: Model) -> dict[str, Any]:
    """A model with predictions from elsewhere has no known cost, and no score on a set that it does not cover."""
    score = None if analysis.reported.why_not(model) else analysis.score(model)
    difference, is_own = analysis.against_headline.get(model), model not in analysis.named.outside
    return {
        "name": model.name,
        "kind": model.kind,
        "settings": {
            key: analysis.predictions.text(key, value) if key == "weights" or Code.parse(value) else value
            for key, value in model.settings.items()
            if key in (*analysis.predictions.axes, "repeat")
        },
        "members": len(model.members),
        "members_wanted": model.wanted,
        "test": None if analysis.predictions.is_sealed else score and score.numbers,
        "validation": score and score.value if analysis.predictions.is_sealed else analysis.validation_score(model),
        "minus_headline": difference and difference.numbers,
        **(asdict(model.cost) if is_own else dict.fromkeys(field.name for field in fields(Cost))),
    }
