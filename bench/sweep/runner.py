"""Train what a study lacks. This process alone talks to Optuna and MLflow."""

import contextlib
from dataclasses import dataclass, field

from bench.results.runs import Tally
from bench.study import Study
from bench.sweep.attempt import Attempt
from bench.sweep.causes import causes
from bench.sweep.grid import Grid
from bench.sweep.planning import PlannedRun, StudyPlan
from bench.sweep.progress import Progress
from bench.sweep.retries import Retries
from bench.sweep.reuse import StoredWork
from bench.sweep.scheduler import Scheduler
from bench.sweep.search import Search
from bench.text import slug
from bench.tracking.browsing import mark_superseded
from bench.tracking.history import record_look
from bench.tracking.location import Location
from bench.tracking.trial_log import TrialLog
from bench.tracking.unfinished import Unfinished
from bench.tracking.writer import Writer
from bench.training.job import JobEnd, MachineFault, Pruned, RunFailed
from bench.workers import Workers, open_workers


def read_scheduler(work: StoredWork) -> Grid | Search:
    """What is done and to do. It records nothing."""
    study_plan = work.study_plan
    return Search(study_plan, work.runs, work.trials) if study_plan.study.search else Grid(study_plan, work.runs)


def run_sweep(study: Study, location: Location, device: str, progress: Progress, ray: str | None = None) -> Tally:
    """The caller holds the study's lock."""
    work = StoredWork(study, location, progress.decoding, progress.comparing)
    study_plan, notes = work.study_plan, work.notes
    work.adopt()
    with contextlib.ExitStack() as stack:
        # Refusals come before the study is logged, and torch is imported only when there is work.
        as_read, workers = read_scheduler(work), None
        if not as_read.is_over:
            workers = stack.enter_context(open_workers(study_plan.dataset, device, ray, progress.warn))
            from bench.sweep.forecast import check_networks

            profiles = check_networks(study_plan.dataset, as_read.to_check)
        writer = stack.enter_context(Writer.owning(location, study.name))
        scheduler = _recording_scheduler(study_plan, writer, as_read)
        progress.planned(study_plan, scheduler.status(), [*notes, *causes(study_plan, as_read.runs)])
        snapshot = writer.log_snapshot(study_plan.snapshot(), study_plan.inputs)
        mark_superseded(writer, snapshot)
        tally = Tally(reused=[run.expected.name for run in scheduler.runs if run.is_done])
        unfinished = Unfinished(location, study.name)
        if workers:
            scheduler.prepare(profiles)
            _Sweep(study_plan, scheduler, workers, writer, unfinished, progress, tally).work()
        if not tally.failed:
            unfinished.clear()
    return tally


def _recording_scheduler(study_plan: StudyPlan, writer: Writer, as_read: Grid | Search) -> Scheduler:
    journal = writer.location.side_file(f"{slug(study_plan.study.name)}.optuna.log")
    if isinstance(as_read, Search):
        log = TrialLog(writer, study_plan.search_key)
        return Search(study_plan, writer.runs(), log.trials.values(), writer, journal, log.write)
    # On a server, another machine may have finished runs before we had the lease.
    return Grid(study_plan, as_read.stored if writer.location.database else writer.runs(), journal, writer)


@dataclass
class _Sweep:
    study_plan: StudyPlan
    scheduler: Scheduler
    workers: Workers
    writer: Writer
    unfinished: Unfinished
    progress: Progress
    tally: Tally
    attempts: dict[str, Attempt] = field(default_factory=dict)
    retries: Retries = field(default_factory=Retries)

    def work(self) -> None:
        try:
            while not self.scheduler.is_over:
                for worker in sorted(self.workers.idle(), key=self.retries.is_suspect):
                    while worker not in self.attempts and (run := self._next_for(worker)):
                        self._start(worker, run)
                if (self.attempts or not self.scheduler.is_over) and (ended := self.workers.wait()):
                    self._end(*ended)
        except BaseException as error:
            was_stopped = isinstance(error, KeyboardInterrupt)
            reason = "interrupted" if was_stopped else str(error) or type(error).__name__
            for attempt in self.attempts.values():
                attempt.abandon("KILLED" if was_stopped else "FAILED", reason)
            raise

    def _next_for(self, worker: str) -> PlannedRun | None:
        if self.retries.is_suspect(worker) and self.attempts:  # it gets work only while no other has any
            return None
        return self.retries.take(worker, self.workers.count) or self.scheduler.take(worker, self.workers.count)

    def _start(self, worker: str, run: PlannedRun) -> None:
        self.attempts[worker] = attempt = Attempt(
            run, self.study_plan, self.writer, self.unfinished, self.scheduler, self._show
        )
        self.progress.started(run)
        self._show(run, "starting", 0)
        try:
            self.workers.start(worker, attempt.begin(), attempt)
        except RunFailed as failure:
            self._end(worker, failure)

    def _end(self, worker: str, job_end: JobEnd) -> None:
        run = self.attempts[worker].run
        run_end, name = self.attempts[worker].conclude(job_end), run.expected.name
        was_scored_only = self.attempts.pop(worker).uses_twin or run.is_trained
        if not isinstance(run_end, RunFailed):
            self.retries.clear(worker)
        elif isinstance(run_end, MachineFault) and self.retries.add(run, worker, run_end, self.workers.count):
            self.progress.handed_on(run, run_end)
            return
        self.scheduler.end(run, run_end)
        if not isinstance(run_end, Exception) and not self.tally.trained and not self.tally.rescored:
            record_look(self.writer, self.study_plan.snapshot())  # MLflow shows its scores from now on
        if isinstance(run_end, RunFailed):
            self.tally.failed[name] = str(run_end)
        else:
            finished = self.tally.rescored if was_scored_only else self.tally.trained
            (self.tally.pruned if isinstance(run_end, Pruned) else finished).append(name)
        self.progress.ended(run, run_end, self.scheduler.status(max(self.workers.count, 1)))

    def _show(self, run: PlannedRun, phase: str, fraction: float) -> None:
        self.progress.advanced(run, phase, fraction, self.scheduler.status(max(self.workers.count, 1)))
