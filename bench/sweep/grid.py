"""A grid: one Optuna trial per cell, and none is ever pruned."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState, create_trial

from bench.results import StoredRun
from bench.sweep.jobs import stored_metrics
from bench.sweep.journal import labels, new_study
from bench.sweep.placement import Placement
from bench.sweep.planning import PlannedRun, StudyPlan
from bench.sweep.scheduler import RunEnd, Scheduler, SweepStatus
from bench.tracking.reader import Reader


class Grid(Scheduler):
    def __init__(
        self,
        study_plan: StudyPlan,
        stored: Mapping[str, StoredRun],
        journal: Path | None = None,
        reader: Reader | None = None,
    ) -> None:
        """With nothing held out, Optuna is told the training time."""
        study, self._score = study_plan.study, study_plan.validation_metric
        self._study_plan, self.stored, self.runs = study_plan, stored, study_plan.plan(stored)
        self.to_check = [run for run in self.runs if not run.is_done]
        self._placement, self._done, self._best = Placement(self.to_check), 0, -math.inf
        self._objective = self._score or "train_seconds"
        self._axes = [*dict.fromkeys([*study.sweep, *study.axes]), "repeat", *(["fold"] if study.data.folds else [])]
        params = [self._params(run) for run in self.runs]
        self._space: dict[str, BaseDistribution] = {
            axis: CategoricalDistribution(list(dict.fromkeys(each[axis] for each in params))) for axis in self._axes
        }
        self._study = new_study(
            journal,
            study.name,
            {self._objective: "maximize" if self._score else "minimize"},
            sampler=optuna.samplers.RandomSampler(),
            pruner=optuna.pruners.NopPruner(),
        )
        self._asked: dict[str, optuna.Trial] = {}
        self._countdown: Any = None
        for run, each in zip(self.runs, params, strict=True):
            if run.is_done:
                state, value = self._count(stored_metrics(study_plan, run, reader))
                if journal:
                    trial = create_trial(
                        state=state, value=value, params=each, distributions=self._space, user_attrs=_attributes(run)
                    )
                    self._study.add_trial(trial)

    @property
    def is_over(self) -> bool:
        return self._placement.is_over

    def prepare(self, profiles: Mapping[object, Any]) -> None:
        from bench.sweep.forecast import Countdown  # it imports torch

        self._countdown = Countdown(self._study_plan.dataset, self.to_check, profiles)

    def take(self, worker: str, workers: int) -> PlannedRun | None:
        # A lone worker gains nothing from the longest first, so it keeps the file's order.
        run = self._placement.take(worker, self._countdown.work_left if workers > 1 else lambda group: 0)
        if run:
            self._study.enqueue_trial(self._params(run), _attributes(run))
            self._asked[run.expected.key] = self._study.ask(self._space)
            self._countdown.start(run)
        return run

    def advance(self, run: PlannedRun, phase: str, fraction: float) -> None:
        self._countdown.advance(run, phase, fraction)

    def end(self, run: PlannedRun, run_end: RunEnd) -> None:
        state, value = self._count({} if isinstance(run_end, Exception) else run_end)
        self._study.tell(self._asked.pop(run.expected.key), value, state)
        self._placement.end(run)
        self._countdown.end(run)

    def status(self, workers: int = 1) -> SweepStatus:
        seconds = self._countdown and self._countdown.seconds_left()
        best = self._best if self._score and math.isfinite(self._best) else None
        return SweepStatus(self._done, len(self.runs), "run", best, seconds and seconds / workers)

    def _count(self, metrics: Mapping[str, float]) -> tuple[TrialState, float | None]:
        value = metrics.get(self._objective, math.nan)
        self._done, self._best = self._done + 1, max(self._best, value)
        return (TrialState.FAIL, None) if math.isnan(value) else (TrialState.COMPLETE, value)

    def _params(self, run: PlannedRun) -> dict[str, Any]:
        return dict(zip(self._axes, labels([run.expected.settings[axis] for axis in self._axes]), strict=True))


def _attributes(run: PlannedRun) -> dict[str, str]:
    return {"key": run.expected.key, "name": run.expected.name}
