"""The answers, in sentences computed from the numbers."""

import math
from collections import Counter
from collections.abc import Iterator

from bench.analysis.analysis import Analysis
from bench.analysis.evaluation import Evaluation
from bench.analysis.uncertainty import Difference
from bench.metrics import metric_name
from bench.reporting import wording
from bench.reporting.blocks import Block, Paragraph
from bench.reporting.sections.ablation import what_the_changes_did
from bench.reporting.sections.columns import confounding_note, fused_over
from bench.reporting.sections.external import classes_scored, why_no_score
from bench.reporting.sections.literature import listed_departures
from bench.reporting.sections.search import what_mattered
from bench.reporting.wording import difference_phrase
from bench.text import counted, duration, joined


def summary(analysis: Analysis) -> Iterator[Block]:
    yield Paragraph(_result(analysis), "Result.")
    if analysis.external:
        yield Paragraph(" ".join(_external(analysis, each) for each in analysis.external), "External sets.")
    if math.isnan(analysis.score(analysis.headline).value):
        return
    answers = {
        "What matters.": what_mattered(analysis.predictions) if analysis.predictions.is_search else _axes(analysis),
        "Was fusion worth it?": _fusion(analysis),
        "Cheapest match.": _cheapest_match(analysis),
        "Against the literature.": _literature(analysis),
    }
    yield from (Paragraph(text, lead) for lead, text in answers.items() if text)


def _result(analysis: Analysis) -> str:
    predictions, headline, history = analysis.predictions, analysis.headline, analysis.history
    members = f" ({headline.size} members)" if headline.wanted > 1 and not predictions.is_search else ""
    text = (
        f"{headline.name}{members} has a {analysis.split} {metric_name(predictions.task)} of "
        f"{wording.score_phrase(analysis.score(headline))} on {counted(len(analysis.truth.labels), 'image')}, "
        f"after {duration(headline.cost.train_seconds)} of training."
    )
    sentences = list(_caveats(analysis))
    if any(member.settings["trial"] is not None for member in headline.members):
        sentences.insert(0, "Validation scores picked it from a search, whose other trials are not in that time.")
    elif len(predictions.members) == 1:
        if headline.first.recipe.kind.depends_on_seed:
            sentences.insert(0, "It has one seed (n = 1), so the spread over seeds is unknown.")
    elif headline.rule.fitted:
        sentences.insert(0, "It was fitted on validation predictions.")
    elif not sentences:
        sentences.append("It was fixed in advance, not picked by a score.")
    if history.external_changed:
        sentences.append("An external set was changed or removed after its score could be seen.")
    if history.was_sealed and not predictions.is_sealed and not predictions.is_joint:
        sentences.append(f"The study first ran without test scores, which were asked for on {history.unsealed}.")
    return " ".join([text, *sentences])


def _external(analysis: Analysis, evaluation: Evaluation) -> str:
    truth, images = evaluation.truth, counted(len(evaluation.truth.labels), "image")
    if reason := why_no_score(truth):
        return f"{evaluation.name}: no score on its {images}, as {reason}."
    over = f", scored for {classes_scored(truth)} only" if truth.lacks_scored else ""
    return f"{evaluation.name}: {wording.score_phrase(evaluation.score(analysis.headline))} on {images}{over}."


def _caveats(analysis: Analysis) -> Iterator[str]:
    """Why the headline is not simply the model that the study set out to score."""
    history, headline = analysis.history, analysis.headline
    if fault := analysis.models.headline_fault:
        yield f"It is a stand-in, because {fault}."
    elif headline.untrained:
        yield f"It is a stand-in for the headline, which lacks {counted(headline.untrained, 'member')}."
    if analysis.predictions.is_joint:
        yield "The studies were put together after they ran, when their scores could be seen."
    elif history.headline_changed or history.design_changed:
        what = "The choice of headline was" if history.headline_changed else "The study's settings were"
        yield (
            f"{what} changed after {analysis.split} scores could first be seen, on {history.first_scored}, "
            "so those may have had a part in it."
        )


def _axes(analysis: Analysis) -> str:
    if analysis.predictions.is_ablation:
        return what_the_changes_did(analysis)
    if not analysis.bootstrap.support.is_enough:
        return confounding_note(analysis)
    predictions, clear, unclear = analysis.predictions, [], []
    for axis in sorted(predictions.axes, key=lambda axis: -analysis.variance.get(axis, 0)):
        contrasts = [contrast for contrast in analysis.contrasts if contrast.axis == axis]
        significant = [contrast for contrast in contrasts if contrast.difference.is_significant]
        if not significant:
            if contrasts:
                unclear.append(axis.replace("_", " "))
            continue
        widest = max(significant, key=lambda contrast: abs(contrast.difference.value))
        better, worse, gap = widest.value, widest.other, widest.difference
        if gap.value < 0:
            better, worse, gap = worse, better, -gap
        share = analysis.variance.get(axis)
        role = "matters" if share is None else f"explains {share:.0%} of the variance between runs"
        pair = f"{predictions.text(axis, better)} over {predictions.text(axis, worse)}"
        causes = wording.heading(axis)
        if any(contrast.confounders for contrast in contrasts):
            causes += ", with what changes along with it,"
        clear.append(f"{causes} {role}; the widest clear gap is {pair}, {difference_phrase(gap)}.")
    if unclear:
        clear.append(f"No difference in {' or '.join(unclear)} stands out from {analysis.split}-set noise.")
    if note := confounding_note(analysis):
        clear.append(note)
    has_seeds = fused_over(analysis.models.level1, ["repeat"]) and all(each.repeats > 1 for each in predictions.studies)
    if clear and not has_seeds and any(member.recipe.kind.depends_on_seed for member in predictions.members):
        clear.append("With one seed per setting (n = 1), part of any gap may be the seeds' luck.")
    return " ".join(clear)


def _fusion(analysis: Analysis) -> str:
    headline, choices = analysis.headline, analysis.choices
    if len(headline.members) == 1 or not analysis.bootstrap.support.is_enough:
        return ""
    members = analysis.models.runs_of(headline)
    gain = analysis.bootstrap.difference(analysis.score(headline), analysis.mean_score(members))
    ratio = headline.cost.train_seconds * len(members) / sum(run.cost.train_seconds for run in members)
    text = f"Against its average member, the headline is {_gain_and_cost(gain, ratio)}."
    best = choices.best_level1
    if best not in analysis.against_headline or analysis.predictions.is_ablation:
        return text
    gain = -analysis.against_headline[best]
    verdict = f"that may be {analysis.split}-set noise"
    if gain.is_significant:
        verdict = "a clear gain" if gain.value > 0 else "the headline is clearly worse"
    basis = "the test set, so exploratory" if choices.exploratory else "validation"
    return (
        f"{text} Against the best single setting ({best.name.removeprefix('Level 1: ')}; best on {basis}), it is "
        f"{_gain_and_cost(gain, headline.cost.train_seconds / best.cost.train_seconds)}: {verdict}, "
        f"allowing for {counted(len(analysis.rivals), 'comparison')}."
    )


def _gain_and_cost(gain: Difference, ratio: float) -> str:
    times = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.1f}"
    return f"{difference_phrase(gain)} for {times}× the training time"


def _cheapest_match(analysis: Analysis) -> str:
    choices = analysis.choices
    margin = wording.margin_phrase(analysis.margin, analysis.scale)
    basis = "the test set (exploratory)" if choices.exploratory else "validation"
    if not choices.cheaper:
        return ""
    if not choices.can_compare:
        return f"Inconclusive: {basis} has too few cases for an interval."
    if not choices.cheapest_match:
        return f"Inconclusive: on {basis}, no cheaper fusion is shown to be at most {margin} below the headline."
    model, gap = choices.cheapest_match
    share = model.cost.train_seconds / analysis.headline.cost.train_seconds
    on_test = analysis.against_headline.get(model)
    return (
        f"{model.name} needs {share:.0%} of the headline's training time and is shown on {basis} to be at most "
        f"{margin} below it: {difference_phrase(gap)}."
    ) + (f" On the test set it is {difference_phrase(on_test)}." if on_test and analysis.predictions.validation else "")


def _literature(analysis: Analysis) -> str:
    if analysis.predictions.is_synthetic or analysis.predictions.is_sealed:
        return ""
    ranked = sorted(analysis.literature.ranked, key=lambda row: -(row.value or 0))
    if not ranked:
        context = " Those listed below are context only." if analysis.literature.named else ""
        return f"No published result on record has these test images and this metric, so none is ranked.{context}"
    score, values = analysis.score(analysis.headline), [(row.value or 0) / 100 for row in ranked]
    if not score.is_supported:
        return ""
    low, high = score.interval
    places = Counter("above" if value > high else "below" if value < low else "inside" for value in values)
    listed = "; the departures are listed beside the comparison" if listed_departures(analysis) else ""
    where = joined([f"{counted(count, 'lies', 'lie')} {place}" for place, count in places.items()])
    return (
        f"On these test images, the headline's {score.scale.text(score.value)} "
        f"ranks {1 + sum(v > score.value for v in values)} "
        f"of {len(values) + 1}; the best published is {wording.published(ranked[0].value, score.scale)} "
        f"({ranked[0].name}). Of the published figures, {where} our 95% interval. "
        f"Training data and recipes differ{listed}."
    )
