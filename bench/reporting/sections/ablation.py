"""An ablation's table: the baseline, and each change alone."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from bench.analysis.ablation import Arm
from bench.analysis.analysis import Analysis
from bench.analysis.confounders import confounders
from bench.analysis.evaluation import Evaluation
from bench.analysis.predictions import Predictions
from bench.reporting import wording
from bench.reporting.blocks import Block, Row, Table
from bench.reporting.sections import columns
from bench.reporting.sections.clinical import of_set
from bench.study import Study
from bench.study.schema import BASELINE
from bench.text import counted, joined, plain, slug


def ablation(analysis: Analysis) -> Iterator[Block]:
    predictions = analysis.predictions
    for study in (study for study in predictions.studies if study.ablation):
        name = f"ablation_{slug(study.name)}" if predictions.is_joint else "ablation"
        title = predictions.labelled(study, "Ablation of the baseline, one change at a time")
        for evaluation in analysis.evaluations:
            if found := analysis.ablations.get((study.name, evaluation.name)):
                rows = [_row(analysis, evaluation, arm) for arm in found]
                yield of_set(evaluation, Table(name, title, rows, " ".join(_notes(analysis, evaluation, study, found))))


def what_the_changes_did(analysis: Analysis) -> str:
    """For the summary of a study that is an ablation."""
    found = analysis.ablations[analysis.predictions.studies[0].name, analysis.split]
    gaps = {arm.name: arm.difference for arm in found if arm.difference and arm.difference.is_supported}
    if not gaps:
        return ""
    clear = [f"{name}, at {wording.difference_phrase(gap)}" for name, gap in gaps.items() if gap.is_significant]
    noise = f"the noise of seeds and {analysis.split} images (Holm-corrected)"
    if not clear:
        return f"No change to the baseline stands out from {noise}."
    return f"Beyond {noise}, the baseline's score is changed by {'; and by '.join(clear)}."


def ablation_methods(predictions: Predictions, study: Study) -> Iterator[str]:
    """For the methods paragraph, after its account of the baseline."""
    if changes := "; ".join(f"{_settings(predictions, change)} ({name})" for name, change in study.ablation.items()):
        yield f"An ablation changed the baseline in one way at a time, by setting {changes}."
        if study.repeats > 1:
            yield "Its intervals combine the images' with Student's interval over the seeds, as a root sum of squares."


def _settings(predictions: Predictions, change: Mapping[str, Any]) -> str:
    def text(key: str, value: Any) -> str:
        return (
            f"[{', '.join(f'{each:g}' for each in value)}]" if isinstance(value, list) else predictions.text(key, value)
        )

    return joined([f"{key.replace('_', ' ')} to {text(key, value)}" for key, value in change.items()])


def _row(analysis: Analysis, evaluation: Evaluation, arm: Arm) -> Row:
    row: Row = {"Change": arm.name, "Seeds": wording.count(len(arm.runs))}
    if analysis.predictions.validation and not evaluation.truth.is_external:
        mean = fmean(analysis.validation_score(run) or 0 for run in arm.runs)
        row[columns.score_title(analysis, "Validation")] = wording.scaled(mean, analysis.scale)
    row[columns.score_title_on(analysis, evaluation)] = wording.score_cell(arm.score)
    row |= columns.spread_column([evaluation.score(run) for run in arm.runs])
    return row | columns.difference_columns(arm.difference, "Minus baseline") if arm.difference else row


def _notes(analysis: Analysis, evaluation: Evaluation, study: Study, found: list[Arm]) -> Iterator[str]:
    yield (
        f"Means of single models' scores over seeds, and differences{wording.in_points(analysis.scale)} between models "
        f"of the same seed. The 95% intervals cover both the sampling of {evaluation.name} images and, by Student's t, "
        f"the variation between seeds. Holm p is adjusted for {counted(len(study.ablation), 'change')}."
    )
    if study.data.folds and evaluation.name != "validation":
        yield f"A seed's model predicts these images by the mean of its {study.data.folds} folds' probabilities."
    if any(len(arm.runs) < 2 for arm in found):
        yield "One seed says nothing of that variation, so it gives no interval; that takes repeats of 2 or more."
    if missing := [name for name in study.arms if name not in {arm.name for arm in found}]:
        yield f"No run of {joined(missing)} is finished."
    baseline = next((arm.runs[0].first for arm in found if arm.name == BASELINE), None)
    for arm in (arm for arm in found if arm.name != BASELINE):
        change, member = study.ablation[arm.name], arm.runs[0].first
        if len(change) > 1 or not plain(arm.name).startswith(next(iter(change))):
            yield f'"{arm.name}" sets {_settings(analysis.predictions, change)}.'
        # A preset may tie other settings to the changed one, as a learning rate to the optimiser.
        others = [confounders(key, [(member, baseline)]) for key in change] if baseline else [{}]
        if shared := [name for name in others[0] if all(name in each for each in others)]:
            yield f'"{arm.name}" also changes {joined(shared)}.'
