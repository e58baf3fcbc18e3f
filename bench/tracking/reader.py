"""Read a study back from MLflow."""

import contextlib
from collections.abc import Iterator

import pandas as pd
import safetensors.numpy
from mlflow import MlflowClient
from mlflow.entities import Run

from bench.errors import Refused
from bench.results import FORMAT_VERSION, ExpectedRun, Snapshot, StoredRun, StoredStudy, Trial, probabilities_from_csv
from bench.results.migration import read_snapshot
from bench.results.trials import best_first, pareto_trials
from bench.study import Study
from bench.study.code import Code
from bench.tracking import layout
from bench.tracking.artifacts import download
from bench.tracking.location import Location
from bench.tracking.store import connect


class Reader:
    def __init__(self, client: MlflowClient, location: Location, experiment_id: str) -> None:
        self.client, self.location, self.experiment_id = client, location, experiment_id
        self._artifact_uris: dict[str, str] = {}

    @classmethod
    def open(cls, location: Location, study: str) -> "Reader | None":
        """None when the study has never run. Creates nothing."""
        if not location.exists:
            return None
        client = connect(location)
        experiment = client.get_experiment_by_name(study)
        if not experiment or experiment.lifecycle_stage != "active":
            return None
        return cls(client, location, experiment.experiment_id)

    def search(self, condition: str) -> list[Run]:
        """Every match, oldest first."""
        runs: list[Run] = []
        token = None
        while page := self.client.search_runs([self.experiment_id], condition, page_token=token):
            runs += page
            if not (token := page.token):
                break
        if any(int(run.data.tags.get(layout.FORMAT, 0)) > FORMAT_VERSION for run in runs):
            raise Refused("this study was stored by a newer lesionbench; upgrade to open it")
        self._artifact_uris.update({run.info.run_id: run.info.artifact_uri for run in runs})
        return runs[::-1]

    def attempts(self, key: str | None = None) -> list[Run]:
        """Training runs however they ended, oldest first."""
        tag, value = (layout.KEY, key) if key else (layout.KIND, layout.TRAINING)
        return self.search(f"tags.`{tag}` = '{value}'")

    def runs(self, key: str | None = None) -> dict[str, StoredRun]:
        """By training key: the finished run, or else the latest attempt."""
        attempts = sorted(self.attempts(key), key=lambda run: run.info.status == "FINISHED")
        return {run.data.tags[layout.KEY]: self._stored(run) for run in attempts}

    def study_runs(self) -> list[Run]:
        """The runs that hold snapshots, the one used last at the end."""
        runs = self.search(f"tags.`{layout.KIND}` = '{layout.STUDY}' AND attributes.status = 'FINISHED'")
        return sorted(runs, key=lambda run: int(run.data.tags[layout.USED_AT]))

    def snapshots(self) -> Iterator[Snapshot]:
        """Latest first, each read when it is reached."""
        return map(self.snapshot_of, reversed(self.study_runs()))

    def snapshot(self) -> Snapshot | None:
        return next(self.snapshots(), None)

    def snapshot_of(self, run: Run) -> Snapshot:
        snapshot = read_snapshot(self.artifact(run.info.run_id, layout.SNAPSHOT))
        return snapshot.model_copy(update={"run_id": run.info.run_id})

    def search_run(self, key: str) -> Run | None:
        found = self.search(f"tags.`{layout.KIND}` = '{layout.SEARCH}' AND tags.`{layout.KEY}` = '{key}'")
        return found[-1] if found else None

    def trials(self, search_key: str) -> list[Trial]:
        tags = run.data.tags if (run := self.search_run(search_key)) else {}
        trials = (Trial.model_validate_json(text) for name, text in tags.items() if name.startswith(layout.TRIAL))
        return sorted(trials, key=lambda trial: trial.number)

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
        return self.artifact(run.run_id, layout.WEIGHTS)

    def artifact(self, run_id: str, name: str) -> bytes:
        return download(self.client, run_id, self.artifact_uri(run_id), name)

    def artifact_uri(self, run_id: str) -> str:
        return self._artifact_uris.get(run_id) or self.client.get_run(run_id).info.artifact_uri

    def _stored(self, run: Run) -> StoredRun:
        tags = run.data.tags
        return StoredRun(
            run_id=run.info.run_id,
            key=tags[layout.KEY],
            evaluation_key=tags.get(layout.EVALUATION_KEY, ""),
            status=run.info.status,
            reason=tags.get(layout.REASON, ""),
            metrics=dict(run.data.metrics),
            provenance={key: value for key, value in tags.items() if not key.startswith(("bench.", "mlflow."))},
            url=self.location.runs_url(self.experiment_id, run.info.run_id),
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


def latest_experiment(location: Location) -> str:
    """The id of the experiment in which a study's run began last."""
    if location.exists:
        client = connect(location)
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        if runs := client.search_runs(experiments, f"tags.`{layout.KIND}` != ''", max_results=1):
            return str(runs[0].info.experiment_id)
    raise Refused(f"{location.label} holds no study; run one first, or change to the folder where it ran")
