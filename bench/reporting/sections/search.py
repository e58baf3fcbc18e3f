"""A search's history, what mattered in it, and its Pareto front. Every score here is from validation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from bench.analysis.predictions import Predictions
from bench.metrics import metric_name
from bench.reporting import figures, wording
from bench.reporting.blocks import Block, Figure, Paragraph, Row, Table
from bench.reporting.sections import columns
from bench.results import Trial
from bench.results.trials import pareto_trials
from bench.study import Study
from bench.text import counted, duration, joined


def search(predictions: Predictions) -> Iterator[Block]:
    study, trials = predictions.studies[0], predictions.stored[0].trials
    if not predictions.is_search or not trials:
        return
    title = f"Validation {metric_name(predictions.task)}"
    label = wording.axis_title(title, predictions.scale)
    yield Paragraph(_overview(study, trials))
    points = pd.DataFrame(
        {"number": t.number, "value": predictions.scale.factor * t.score, "state": t.state, "seconds": t.train_seconds}
        for t in trials
        if t.score is not None
    )
    if len(points):
        note = "A pruned trial is drawn at its last epoch's score." if (points["state"] == "pruned").any() else ""
        yield Figure("history", "The search's history", partial(figures.history, points, label), note)
    rows: list[Row] = [
        {"Setting": wording.heading(name), "Importance (%)": wording.scaled(share, more_digits=-1)}
        for name, share in predictions.importances.items()
    ]
    note = (
        "Shares of what a random forest explains of the trials' ranks, with pruned and failed trials last. "
        "With few trials they are rough, and they favour ranges over choices."
    )
    yield Table("importance", "Which settings mattered", rows, note)
    if front := pareto_trials(trials):
        on_front = points[points["number"].isin([trial.number for trial in front])].sort_values("seconds")
        draw = partial(figures.trial_front, points[points["state"] == "complete"], on_front, label)
        yield Figure("trial_front", "Complete trials against their training time", draw)
        rows = [_row(study, predictions, trial, title) for trial in front]
        yield Table("trial_front", "The trials' Pareto front", rows, "Each beats every quicker trial.")
    rows = [{**_row(study, predictions, trial, title), "State": trial.reason or trial.state} for trial in trials]
    yield Table("trials", "Every trial", rows)


def what_mattered(predictions: Predictions) -> str:
    trials = predictions.stored[0].trials
    shares = [f"{name.replace('_', ' ')} ({share:.0%})" for name, share in predictions.importances.items()]
    return f"Over {counted(len(trials), 'trial')}, by rough importance: {joined(shares[:3])}." if shares else ""


def _overview(study: Study, trials: Sequence[Trial]) -> str:
    assert study.search
    states = Counter("unfinished" if trial.state == "running" else trial.state for trial in trials)
    times = " and training times" if study.search.weighs_time else ""
    sampler = {"tpe": "TPE", "random": "Random sampling"}[study.search.sampler]
    return (
        f"{sampler} made {counted(len(trials), 'trial')} in {duration(max(trial.ended_at for trial in trials))}: "
        f"{joined([f'{count:,} {state}' for state, count in states.items()])}. Only validation scores"
        f"{times} steered it, so the best of them are flattered. "
        "The other sections cover the trials that validation picked."
    )


def _row(study: Study, predictions: Predictions, trial: Trial, title: str) -> Row:
    return {
        "Trial": wording.count(trial.number),
        **columns.setting_columns(predictions, study.trial_settings(trial.choices)),
        title: wording.scaled(trial.score, predictions.scale),
        "Training time": wording.seconds(trial.train_seconds) if trial.train_seconds else "",
    }
