"""Train what a study lacks. This process alone talks to Optuna and MLflow."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from bench.results import StoredRun
from bench.study import Study
from bench.sweep.jobs import Translator, with_cost_of
from bench.sweep.planning import Design, PlannedRun, design_study
from bench.sweep.progress import Progress
from bench.sweep.trials import Trials
from bench.text import slug
from bench.tracking.location import Location
from bench.tracking.reader import Reader
from bench.tracking.writer import RunLog, Writer
from bench.training.job import RunFailed

if TYPE_CHECKING:
    from bench.sweep.forecast import Countdown
    from bench.training.trainer import Trainer


@dataclass
class Tally:
    """Runs by name."""

    reused: list[str] = field(default_factory=list)
    trained: list[str] = field(default_factory=list)
    rescored: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """With the reason."""


def run_sweep(study: Study, location: Location, device: str, progress: Progress) -> Tally:
    """The caller holds the study's lock."""
    design = design_study(study, progress.decoding)
    reader = Reader.open(location, study.name)
    runs = design.plan(reader.runs() if reader else {})
    to_do = [run for run in runs if not run.is_done]
    # Refusals come before anything is stored, and torch is imported only when there is work.
    tools = _training_tools(design, to_do, device) if to_do else None
    progress.planned(design, runs)
    with Writer.owning(location, study.name) as writer:
        if not location.database:  # another machine may have finished runs before we had the lease
            runs = design.plan(writer.runs())
        writer.log_snapshot(design.snapshot())
        tally = Tally(reused=[run.expected.name for run in runs if run.is_done])
        trials = Trials(location.side_file(f"{slug(study.name)}.optuna.log"), study, runs, design.validation_metric)
        if tools:
            try:
                _work_through(trials, design, writer, *tools, progress, tally)
            finally:
                tools[0].release()
    return tally


def _training_tools(design: Design, to_do: list[PlannedRun], device: str) -> tuple["Trainer", "Countdown"]:
    from bench.sweep.forecast import Countdown, check_networks
    from bench.training.device import choose_device
    from bench.training.trainer import Trainer

    trainer = Trainer(design.dataset, choose_device(device))
    return trainer, Countdown(design.dataset, to_do, check_networks(design.dataset, to_do))


def _work_through(
    trials: Trials,
    design: Design,
    writer: Writer,
    trainer: "Trainer",
    countdown: "Countdown",
    progress: Progress,
    tally: Tally,
) -> None:
    for trial, run in trials.ask():
        progress.started(run)
        countdown.start(run)
        attempt, metrics = _Attempt(run, Translator(design.dataset, run), writer, countdown, progress), {}
        try:
            metrics = attempt.rescore(trainer) if run.is_trained else attempt.train(trainer)
            (tally.rescored if run.is_trained else tally.trained).append(run.expected.name)
        except RunFailed as failure:
            tally.failed[run.expected.name] = str(failure)
        finally:
            trials.tell(trial, metrics)
        attempt.advance("training", 1)
        progress.ended(run, metrics, tally.failed.get(run.expected.name))


@dataclass
class _Attempt:
    """One run, and the trainer's events on their way to MLflow and the screen."""

    run: PlannedRun
    translator: Translator
    writer: Writer
    countdown: "Countdown"
    progress: Progress
    epochs: int = 0

    def train(self, trainer: "Trainer") -> dict[str, float]:
        self._log = RunLog(self.writer, self.run.expected, self.translator.provenance())
        try:
            parent = self._parent()
            job = self.translator.job(tuned_weights=self.writer.weights(parent) if parent else None)
            result = self.translator.result(trainer.run(job, self))
            result = with_cost_of(parent, result) if parent else result
            self._log.finish(result)
        except KeyboardInterrupt:
            self._log.abandon("KILLED", "interrupted")
            raise
        except Exception as error:
            self._log.abandon("FAILED", str(error) or type(error).__name__)
            raise
        return result.metrics

    def _parent(self) -> StoredRun | None:
        if not (key := self.run.expected.parent_key):
            return None
        parent = self.writer.runs(key).get(key)
        if not parent or parent.status != "FINISHED":
            raise RunFailed("the fine-tuning run that it starts from did not finish")
        return parent

    def rescore(self, trainer: "Trainer") -> dict[str, float]:
        assert self.run.stored
        result = self.translator.result(trainer.run(self.translator.job(self.writer.weights(self.run.stored)), self))
        self.writer.log_rescoring(self.run.stored, self.run.expected, result)
        return {**self.run.stored.metrics, **result.metrics}

    def advance(self, phase: str, fraction: float) -> None:
        self.countdown.advance(phase, fraction)
        self.progress.advanced(phase, fraction, self.countdown.seconds_left())

    def epoch(self, curves: dict[str, float], validation: np.ndarray | None) -> None:
        self.epochs += 1
        self._log.epoch(self.epochs, {**curves, **({} if validation is None else self.translator.curves(validation))})
