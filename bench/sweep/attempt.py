"""One run on its way through a worker: its job, its events, and its record in MLflow."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bench.results import StoredRun
from bench.results.sets import EVALUATED, is_score
from bench.sweep.jobs import JobBuilder, with_cost_of
from bench.sweep.planning import PlannedRun, StudyPlan
from bench.sweep.scheduler import RunEnd, Scheduler
from bench.tracking.unfinished import Saved, Unfinished
from bench.tracking.writer import RunLog, Writer
from bench.training.job import Diverged, Job, JobEnd, Outcome, Pruned, RunFailed, WorkerLost


class Attempt:
    def __init__(
        self,
        run: PlannedRun,
        study_plan: StudyPlan,
        writer: Writer,
        unfinished: Unfinished,
        scheduler: Scheduler,
        show: Callable[[PlannedRun, str, float], None],
    ) -> None:
        self.run, self._jobs = run, JobBuilder(study_plan.dataset, run)
        self._trained_on = study_plan.input("train", run.cell.fold)
        self._writer, self._unfinished, self._scheduler, self._show = writer, unfinished, scheduler, show
        self._log: RunLog | None = None
        self._parent: StoredRun | None = None
        self._trained = Outcome({}, {})  # an earlier training, if this attempt only scores
        self._curves: list[dict[str, float]] = []
        self.uses_twin = False

    def begin(self) -> Job:
        job = replace(self._jobs.job(), is_trial=self._scheduler.is_trial(self.run))
        if (stored := self.run.stored) and self.run.is_trained:
            return job.scoring(self._writer.weights(stored), stored.fingerprint)
        self._log = RunLog(self._writer, self.run.expected, self._jobs.provenance(), [self._trained_on])
        for key, recipe in self.run.twins.items():
            if twin := self._finished(key):
                self._trained, self.uses_twin = _training_of(twin, weights := self._writer.weights(twin)), True
                power = job.recipe.shifts_priors - recipe.shifts_priors
                counts = np.bincount(job.labels, minlength=job.classes).clip(1)
                return job.scoring(weights, twin.fingerprint, counts ** float(power) if power else None)
        if parent := self.run.expected.parent_key:
            self._parent = self._finished(parent)
            if not self._parent:
                raise RunFailed("the fine-tuning run that it starts from did not finish")
            job = replace(job, parent_weights=self._writer.weights(self._parent))
        if not (saved := self._unfinished.load(self.run.expected.key)):
            return job
        for curves in saved.curves:
            with contextlib.suppress(Pruned):  # it got past these epochs before
                self._note(curves)
        if not saved.outcome:
            return replace(job, checkpoint=saved.content)
        self._trained = Outcome({}, weights=saved.content, **saved.outcome)
        return job.scoring(saved.content, self._trained.provenance.get("fingerprint", ""))

    def advance(self, phase: str, fraction: float) -> None:
        self._scheduler.advance(self.run, phase, fraction)
        self._show(self.run, phase, fraction)

    def epoch(self, curves: dict[str, float], validation: np.ndarray | None) -> None:
        self._note({**curves, **({} if validation is None else self._jobs.curves(validation))})

    def checkpoint(self, content: bytes) -> None:
        self._unfinished.save(self.run.expected.key, Saved(self._curves, content))

    def unscored(self, outcome: Outcome) -> None:
        kept = {"measurements": outcome.measurements, "provenance": outcome.provenance}
        self._unfinished.save(self.run.expected.key, Saved(self._curves, outcome.weights or b"", kept))

    def conclude(self, job_end: JobEnd) -> RunEnd:
        if isinstance(job_end, Outcome):
            metrics = self._store(job_end) if self._log else self._store_rescoring(job_end)
            self._unfinished.discard(self.run.expected.key)
            return metrics
        if isinstance(job_end, Diverged):
            self._unfinished.discard(self.run.expected.key)
        if self._log and isinstance(job_end, Pruned):
            self._log.prune(str(job_end))
        else:
            self.abandon("KILLED" if isinstance(job_end, WorkerLost) else "FAILED", str(job_end))
        return job_end

    def abandon(self, status: str, reason: str) -> None:
        if self._log:
            self._log.abandon(status, reason)

    def _finished(self, key: str) -> StoredRun | None:
        run = self._writer.runs(key).get(key)
        return run if run and run.has_weights else None

    def _note(self, curves: dict[str, float]) -> None:
        assert self._log
        self._curves.append(curves)
        self._log.epoch(len(self._curves), curves)
        self._scheduler.epoch(self.run, len(self._curves), curves)

    def _store(self, outcome: Outcome) -> dict[str, float]:
        assert self._log
        outcome = self._trained.updated(outcome)
        try:
            result = self._jobs.result(outcome)
            result = with_cost_of(self._parent, result) if self._parent else result
            self._log.finish(result)
        except BaseException:  # the store is away, or this process is being stopped: the training is not lost
            self.unscored(outcome)
            raise
        return result.metrics

    def _store_rescoring(self, outcome: Outcome) -> dict[str, float]:
        stored = self.run.stored
        assert stored
        result = self._jobs.result(outcome, self._writer.probabilities(stored) if self._jobs.unchanged else None)
        self._writer.log_rescoring(stored, self.run.expected, result)
        return {**stored.metrics, **result.metrics}


def _training_of(twin: StoredRun, weights: bytes) -> Outcome:
    """What a run tells of its training, which also holds for one that scores its weights another way."""
    costs = {name: value for name, value in twin.metrics.items() if not (is_score(name) or name.startswith("epoch_"))}
    provenance = {name: value for name, value in twin.provenance.items() if not name.startswith(EVALUATED)}
    return Outcome({}, costs, {**provenance, "trained_as": twin.trained_as}, weights)
