"""The Optuna side of a grid: one trial per cell.

The journal is rebuilt from MLflow at each start, so a torn line, a stale lock or a widened grid never matters.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.storages.journal._file import BaseJournalFileLock
from optuna.trial import Trial, TrialState

from bench.study import Study
from bench.sweep.planning import PlannedRun


class _AlreadyLocked(BaseJournalFileLock):
    """The study's lock makes this process the only writer."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Trials:
    def __init__(self, journal: Path, study: Study, runs: Sequence[PlannedRun], score: str | None) -> None:
        """`score` names the validation metric. With nothing held out, Optuna is told the training time."""
        self._objective = score or "train_seconds"
        self._axes = [*dict.fromkeys([*study.sweep, *study.axes]), "repeat", *["fold"] * bool(study.data.folds)]
        self._space: dict[str, BaseDistribution] = {
            axis: CategoricalDistribution(list(dict.fromkeys(self._params(run)[axis] for run in runs)))
            for axis in self._axes
        }
        self._waiting = {run.expected.key: run for run in runs if not run.is_done}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal.unlink(missing_ok=True)
        self._study = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(journal), _AlreadyLocked())),
            study_name=study.name,
            direction="maximize" if score else "minimize",
            sampler=optuna.samplers.RandomSampler(),
            pruner=optuna.pruners.NopPruner(),
        )
        self._study.set_user_attr("objective", self._objective)
        for run in runs:
            attributes = {"key": run.expected.key, "name": run.expected.name}
            if run.is_done and run.stored:
                state, value = self._verdict(run.stored.metrics)
                params = self._params(run)
                self._study.add_trial(
                    optuna.trial.create_trial(
                        state=state, value=value, params=params, distributions=self._space, user_attrs=attributes
                    )
                )
            else:
                self._study.enqueue_trial(self._params(run), attributes)

    def ask(self) -> Iterator[tuple[Trial, PlannedRun]]:
        # With an empty queue Optuna would make up a trial, so we count.
        while self._waiting:
            trial = self._study.ask(self._space)
            yield trial, self._waiting.pop(trial.user_attrs["key"])

    def tell(self, trial: Trial, metrics: Mapping[str, float]) -> None:
        state, value = self._verdict(metrics)
        self._study.tell(trial, value, state)

    def _verdict(self, metrics: Mapping[str, float]) -> tuple[TrialState, float | None]:
        value = metrics.get(self._objective, math.nan)
        return (TrialState.FAIL, None) if math.isnan(value) else (TrialState.COMPLETE, value)

    def _params(self, run: PlannedRun) -> dict[str, str | float | None]:
        values = {axis: run.expected.settings[axis] for axis in self._axes}
        return {axis: str(value) if isinstance(value, list) else value for axis, value in values.items()}
