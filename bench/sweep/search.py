"""A search: trials are sampled until the budget is spent. A trial is one run per repeat and fold."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from time import monotonic

import numpy as np

from bench.errors import Refused
from bench.metrics import Truth
from bench.results import StoredRun, Trial
from bench.study.search import MOST_TRIALS
from bench.sweep.jobs import stored_metrics
from bench.sweep.placement import Placement
from bench.sweep.planning import PlannedRun, StudyPlan
from bench.sweep.sampling import Sampler
from bench.sweep.scheduler import RunEnd, Scheduler, SweepStatus
from bench.tracking.reader import Reader
from bench.training.job import MachineFault, Pruned

_MOST_CURVE_POINTS = 100  # a trial's record must fit in an MLflow tag
_TRIALS_PREVIEWED = 10  # where the budget is time
_MOST_FAULTS_IN_A_ROW = 10  # a machine that fails every trial would otherwise be given ever more


@dataclass
class _OpenTrial:
    trial: Trial
    runs: list[PlannedRun]
    curve: dict[int, float] = field(default_factory=dict)
    results: list[Mapping[str, float]] = field(default_factory=list)

    @property
    def run(self) -> PlannedRun:
        return self.runs[len(self.results)]


class Search(Scheduler):
    def __init__(
        self,
        study_plan: StudyPlan,
        stored: Mapping[str, StoredRun],
        trials: Iterable[Trial],
        reader: Reader | None = None,
        journal: Path | None = None,
        record: Callable[[Trial], None] = lambda trial: None,
    ) -> None:
        assert study_plan.study.search
        self._study_plan, self._settings = study_plan, study_plan.study.search
        self._reader, self._record = reader, record
        self._metric = _steering_metric(study_plan)
        self._stored, self._trials = dict(stored), {trial.number: trial for trial in trials}
        self._sampler = Sampler(study_plan.study, self._metric, self._trials.values(), journal)
        unfinished = [trial for trial in self._trials.values() if trial.state == "running"]
        self._open = [_OpenTrial(trial, study_plan.plan_trial(trial.number, trial.choices)) for trial in unfinished]
        self._running: dict[str, _OpenTrial | None] = {}
        self._last_trial: dict[str, int] = {}
        self._spent_before = max((trial.ended_at for trial in self._trials.values()), default=0.0)
        self._faults_in_a_row = 0
        self._started: float | None = None
        self.runs = study_plan.plan_complete_trials(self._trials.values(), stored)
        self._repairs = Placement(run for run in self.runs if not run.is_done)

    @property
    def is_over(self) -> bool:
        return self._repairs.is_over and not self._open and not self._has_budget

    @property
    def seconds_allowed(self) -> float:
        return 60 * self._settings.minutes - self._spent if self._settings.minutes else math.inf

    @property
    def to_check(self) -> list[PlannedRun]:
        return self._study_plan.plan({})

    def preview(self) -> list[PlannedRun]:
        """Runs like those still to come. Only for a plan: the sampler is used up."""
        self._sampler.is_random = True
        while self._has_budget and (self._settings.trials or len(self._open) < _TRIALS_PREVIEWED):
            self._new_trial()
        runs = {run.expected.key: run for each in self._open for run in each.runs}
        return [run for each in runs.values() if not (run := self._study_plan.as_stored(each, self._stored)).is_done]

    def take(self, worker: str, workers: int) -> PlannedRun | None:
        self._started = self._started or monotonic()
        if run := self._repairs.take(worker):
            self._running[run.expected.key] = None
            return run
        while self._repairs.is_over:
            # Two trials can sample the same settings; the second waits for the first one's run.
            free = [each for each in self._open if each.run.expected.key not in self._running]
            if not free and not self._has_budget:
                break
            own = [each for each in free if each.trial.number == self._last_trial.get(worker)]
            each = next(iter([*own, *free]), None) or self._new_trial()
            if (run := self._study_plan.as_stored(each.run, self._stored)).is_done:
                self._reuse(each, run)
            elif run.expected.key not in self._running:
                self._running[run.expected.key], self._last_trial[worker] = each, each.trial.number
                return run
            else:
                break
        return None

    def is_trial(self, run: PlannedRun) -> bool:
        return self._running[run.expected.key] is not None

    def epoch(self, run: PlannedRun, number: int, curves: Mapping[str, float]) -> None:
        if (each := self._running[run.expected.key]) and self._is_behind(each, number, curves[f"epoch_{self._metric}"]):
            raise Pruned(f"pruned after epoch {number}")

    def end(self, run: PlannedRun, run_end: RunEnd) -> None:
        assert self._reader
        self._stored |= self._reader.runs(run.expected.key)
        if not isinstance(run_end, MachineFault):
            self._faults_in_a_row = 0
        if not (each := self._running.pop(run.expected.key)):
            self._repairs.end(run)
        elif isinstance(run_end, MachineFault):
            # It says nothing of the settings, so the trial stays unfinished and the next start takes it up.
            self._set_aside(each, reason=str(run_end)[:400])
            if not each.trial.reason:  # those that failed at an earlier start must not keep new trials from theirs
                self._faults_in_a_row += 1
        elif isinstance(run_end, Pruned):
            self._close(each, state="pruned", score=each.curve[max(each.curve)], reason=str(run_end))
        elif isinstance(run_end, Exception):
            self._close(each, state="failed", reason=str(run_end)[:400])
        else:
            self._add_result(each, run_end)

    def status(self, workers: int = 1) -> SweepStatus:
        done, total = len(self._trials) - len(self._open), self._settings.trials
        left = max(self.seconds_allowed, 0)
        if total and done:
            left = min(left, max(total - done, 0) * max(trial.ended_at for trial in self._trials.values()) / done)
        scores = [trial.score or 0.0 for trial in self._trials.values() if trial.state == "complete"]
        return SweepStatus(
            done, total and max(total, done), "trial", max(scores, default=None), left if left < math.inf else None
        )

    @property
    def _spent(self) -> float:
        return self._spent_before + (monotonic() - self._started if self._started else 0)

    @property
    def _has_budget(self) -> bool:
        if len(self._trials) >= (self._settings.trials or MOST_TRIALS) or self.seconds_allowed <= 0:
            return False
        if self._faults_in_a_row >= _MOST_FAULTS_IN_A_ROW:
            return False
        trials, most = self._trials.values(), self._sampler.combinations
        return len(trials) < most or len({tuple(trial.choices.values()) for trial in trials}) < most

    def _new_trial(self) -> _OpenTrial:
        number = max(self._trials, default=-1) + 1
        choices = self._sampler.ask(number)
        runs = self._study_plan.plan_trial(number, choices)
        keys = tuple(run.expected.key for run in runs)
        trial = Trial(number=number, choices=choices, keys=keys, weights=runs[0].expected.weights)
        self._trials[number] = trial
        self._record(trial)
        self._open.append(_OpenTrial(trial, runs))
        return self._open[-1]

    def _reuse(self, each: _OpenTrial, run: PlannedRun) -> None:
        assert self._reader and run.stored
        for number, score in sorted(self._reader.curve(run.stored, f"epoch_{self._metric}").items()):
            self._is_behind(each, number, score)
        self._add_result(each, stored_metrics(self._study_plan, run, self._reader))

    def _is_behind(self, each: _OpenTrial, epoch: int, score: float) -> bool:
        recipe = each.run.cell.recipe
        epochs = recipe.head_epochs + recipe.epochs
        step, last = len(each.results) * epochs + epoch, len(each.runs) * epochs
        if step % math.ceil(last / _MOST_CURVE_POINTS):
            return False
        each.curve[step] = round(score, 6)
        # After the last epoch there is nothing left to save.
        return self._sampler.is_behind(each.trial.number, step, each.curve[step]) and step < last

    def _add_result(self, each: _OpenTrial, metrics: Mapping[str, float]) -> None:
        each.results.append(metrics)
        if len(each.results) == len(each.runs):
            seconds = metrics["frozen_seconds"] + sum(result["train_seconds"] for result in each.results)
            score = fmean(result[self._metric] for result in each.results)
            self._close(each, state="complete", score=score, train_seconds=seconds)

    def _close(self, each: _OpenTrial, reason: str = "", **outcome: object) -> None:
        self._sampler.tell(self._set_aside(each, **outcome, reason=reason, curve=each.curve, ended_at=self._spent))

    def _set_aside(self, each: _OpenTrial, **changes: object) -> Trial:
        trial = each.trial.model_copy(update=changes)
        self._record(trial)
        self._trials[trial.number] = trial
        self._open = [other for other in self._open if other is not each]
        return trial


def _steering_metric(study_plan: StudyPlan) -> str:
    dataset = study_plan.dataset
    for fold in study_plan.folds:
        labels = dataset.evaluated_rows(fold, "validation")["label"]
        truth = Truth.of(dataset.task, labels)
        if labels.empty or math.isnan(truth.score(np.eye(len(dataset.task.classes))[truth.labels])):
            where = f"fold {fold}" if fold else "the validation split"
            raise Refused(f"a search is steered by validation scores, and {where} has too few classes to give one")
    assert study_plan.validation_metric
    return study_plan.validation_metric
