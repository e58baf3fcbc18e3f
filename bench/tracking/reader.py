"""Read a study back from MLflow."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Self

import pandas as pd
import safetensors.numpy

from bench.errors import Refused
from bench.results import FORMAT_VERSION, ExpectedRun, Snapshot, StoredRun, StoredStudy, Trial, probabilities_from_csv
from bench.results.migration import read_snapshot
from bench.results.trials import best_first, pareto_trials
from bench.study import Study
from bench.study.code import Code
from bench.tracking import layout
from bench.tracking.artifacts import download
from bench.tracking.location import Location
from bench.tracking.ownership import is_alive
from bench.tracking.records import RunRecord
from bench.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient


class Reader:
    def __init__(self, store: Store, experiment_id: str, name: str) -> None:
        self.store, self.location, self.experiment_id, self.name = store, store.location, experiment_id, name
        self._artifact_uris: dict[str, str] = {}
        self._last_read: Snapshot | None = None

    @classmethod
    def open(cls, location: Location, study: str) -> Self | None:
        """None when the study has never run. Creates nothing."""
        store = Store(location)
        return next((cls(store, each.id, each.name) for each in store.experiments(study)), None)

    @classmethod
    def open_all(cls, location: Location) -> list[Self]:
        """Every study in the store, the one that ran last at the end."""
        store = Store(location)
        readers = [cls(store, each.id, each.name) for each in store.experiments()]
        used = {reader: int(runs[-1].tags[layout.USED_AT]) for reader in readers if (runs := reader.study_runs())}
        return sorted(used, key=used.__getitem__)

    @classmethod
    def running(cls, location: Location) -> list[str]:
        """The names of the studies that are running."""
        store = Store(location)
        return [each.name for each in store.experiments() if cls(store, each.id, each.name).is_running()]

    def is_running(self) -> bool:
        owner = json.loads(self.tags().get(layout.OWNER) or "{}")
        return bool(owner and is_alive(owner)) or self.location.is_locked(self.name)

    @property
    def client(self) -> "MlflowClient":
        return self.store.client

    def tags(self) -> dict[str, str]:
        """The experiment's."""
        return next((each.tags for each in self.store.experiments(self.name)), {})

    def records(self, kind: str | None = None, key: str | None = None) -> list[RunRecord]:
        """The study's runs, oldest first, without those that other programs logged beside them."""
        tags = {tag: value for tag, value in {layout.KEY: key, layout.KIND: kind}.items() if value}
        runs = [run for run in self.store.runs([self.experiment_id], tags) if run.kind]
        if any(int(run.tags.get(layout.FORMAT, 0)) > FORMAT_VERSION for run in runs):
            raise Refused("this study was stored by a newer lesionbench; upgrade to open it")
        self._artifact_uris.update({run.id: run.artifact_uri for run in runs})
        return runs

    def attempts(self, key: str | None = None) -> list[RunRecord]:
        """Training runs however they ended, oldest first."""
        return self.records(layout.TRAINING, key)

    @staticmethod
    def best_attempts(attempts: Iterable[RunRecord]) -> dict[str, RunRecord]:
        """By training key: the finished run, or else the latest attempt."""
        return {run.key: run for run in sorted(attempts, key=lambda run: (run.is_finished, run.has_weights))}

    def runs(self, key: str | None = None) -> dict[str, StoredRun]:
        return {key: self.stored(run) for key, run in self.best_attempts(self.attempts(key)).items()}

    def study_runs(self) -> list[RunRecord]:
        """The runs that hold snapshots, the one used last at the end."""
        runs = [run for run in self.records(layout.STUDY) if run.is_finished]
        return sorted(runs, key=lambda run: int(run.tags[layout.USED_AT]))

    def snapshots(self) -> Iterator[Snapshot]:
        """Latest first, each read when it is reached."""
        return map(self.snapshot_of, reversed(self.study_runs()))

    def snapshot(self) -> Snapshot | None:
        return next(self.snapshots(), None)

    def snapshot_of(self, run: RunRecord) -> Snapshot:
        if not self._last_read or self._last_read.run_id != run.id:
            snapshot = read_snapshot(self.artifact(run.id, layout.SNAPSHOT))
            self._last_read = snapshot.model_copy(update={"run_id": run.id})
        return self._last_read

    def search_run(self, key: str) -> RunRecord | None:
        return next(reversed(self.records(layout.SEARCH, key)), None)

    def trials(self, search_key: str) -> list[Trial]:
        tags = run.tags if (run := self.search_run(search_key)) else {}
        trials = (Trial.model_validate_json(text) for name, text in tags.items() if name.startswith(layout.TRIAL))
        return sorted(trials, key=lambda trial: trial.number)

    def keys(self, snapshot: Snapshot) -> set[str]:
        """The training keys of its runs: in a search, those of every trial."""
        if snapshot.search:
            return {key for trial in self.trials(snapshot.search.key) for key in trial.keys}
        return {run.key for run in snapshot.runs}

    def curve(self, run: StoredRun, metric: str) -> dict[int, float]:
        return {point.step: point.value for point in self.client.get_metric_history(run.run_id, metric)}

    def is_deleted(self, run_id: str) -> bool:
        return bool(self.client.get_run(run_id).info.lifecycle_stage != "active")

    def stored_study(self, snapshot: Snapshot) -> StoredStudy:
        stored, trials = self.runs(), self.trials(snapshot.search.key) if snapshot.search else []
        if snapshot.search:
            snapshot = snapshot.model_copy(update={"runs": _runs_of_best(snapshot, trials)})
        runs = {expected.key: stored[expected.key] for expected in snapshot.runs if expected.key in stored}
        probabilities = {
            expected.key: self.probabilities(run)
            for expected in snapshot.runs
            if (run := runs.get(expected.key)) and run.is_done(expected)
        }
        fused = {}
        if any(Code.parse(fusion["strategy"]) for fusion in snapshot.study["report"]["fusions"]):
            with contextlib.suppress(Refused):  # no report has stored them yet
                fused = safetensors.numpy.load(self.artifact(snapshot.run_id, layout.FUSED))
        return StoredStudy(snapshot, runs, probabilities, tuple(trials), fused=fused)

    def probabilities(self, run: StoredRun) -> pd.DataFrame:
        return probabilities_from_csv(self.artifact(run.run_id, layout.PROBABILITIES).decode())

    def weights(self, run: StoredRun) -> bytes:
        if run.is_cleaned:
            raise Refused("`bench clean` has deleted this model's weights; `bench run` its study to train it again")
        return self.artifact(run.run_id, layout.WEIGHTS)

    def artifact(self, run_id: str, name: str) -> bytes:
        return download(self.store, run_id, self.artifact_uri(run_id), name)

    def artifact_uri(self, run_id: str) -> str:
        return self._artifact_uris.get(run_id) or self.client.get_run(run_id).info.artifact_uri

    def stored(self, run: RunRecord) -> StoredRun:
        tags = run.tags
        return StoredRun(
            run_id=run.id,
            key=tags[layout.KEY],
            evaluation_key=tags.get(layout.EVALUATION_KEY, ""),
            status=run.status,
            reason=tags.get(layout.REASON, ""),
            metrics=dict(run.metrics),
            provenance={key: value for key, value in tags.items() if not key.startswith(("bench.", "mlflow."))},
            url=self.location.run_url(self.experiment_id, run.id),
            parent_url=run.parent_id and self.location.run_url(self.experiment_id, run.parent_id),
            is_cleaned=layout.CLEANED in run.tags,
        )


def _runs_of_best(snapshot: Snapshot, trials: list[Trial]) -> tuple[ExpectedRun, ...]:
    """A report scores only the trials that validation picked, so that nobody chooses among trials by test score."""
    study = Study.model_validate(snapshot.study)
    assert study.search and snapshot.search
    picked = [*best_first(trials)[: study.search.fuse], *(pareto_trials(trials) if study.search.weighs_time else [])]
    return tuple(
        ExpectedRun.of(
            study.run_name(cell), cell.settings, key, snapshot.search.evaluated[cell.fold or 0], trial.weights
        ).in_trial(trial.number)
        for trial in {trial.number: trial for trial in picked}.values()
        for cell, key in zip(study.trial_cells(trial.choices), trial.keys, strict=True)
    )
