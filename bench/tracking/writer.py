"""Write a study to MLflow. A run is FINISHED only after all its files are stored."""

import contextlib
import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from bench.results import FORMAT_VERSION, ExpectedRun, RunResult, Snapshot, StoredRun, probabilities_to_csv
from bench.results.sets import EVALUATED, Input, is_score
from bench.text import digest
from bench.tracking import layout
from bench.tracking.artifacts import upload
from bench.tracking.location import Location, without_password
from bench.tracking.ownership import lease, this_process
from bench.tracking.reader import Reader
from bench.tracking.records import RunRecord
from bench.tracking.store import Store, mlflow_error
from bench.version import __version__

_CURVE_INTERVAL_SECONDS = 10


class Point(NamedTuple):
    key: str
    value: float
    timestamp: int
    step: int


class Writer(Reader):
    @classmethod
    def of(cls, reader: Reader) -> Self:
        """For what needs no lock, such as a report's files."""
        writer = cls(reader.store, reader.experiment_id, reader.name)
        writer._last_read = reader._last_read
        writer._artifact_uris = reader._artifact_uris
        return writer

    @classmethod
    @contextlib.contextmanager
    def owning(cls, location: Location, study: str) -> Iterator["Writer"]:
        """The caller holds the study's lock, so any run still RUNNING belongs to a dead process."""
        store = Store(location)
        writer = cls(store, store.ensure_experiment(study), study)
        with contextlib.nullcontext() if location.database else lease(writer.client, writer.experiment_id):
            for run in writer.records():
                if run.status == "RUNNING":
                    writer.end(run.id, "KILLED", "its process was killed")
            yield writer

    def log_snapshot(self, snapshot: Snapshot, inputs: Sequence[Input] = ()) -> Snapshot:
        """Gives it back with the id of its run."""
        text, known = snapshot.model_dump_json(), self.study_runs()
        key, now = digest(text), str(time.time_ns())
        if same := [run for run in known if run.key == key]:
            if (run_id := same[-1].id) != known[-1].id:
                self.client.set_tag(run_id, layout.USED_AT, now)
        else:
            run_id = self.begin("study", {layout.KIND: layout.STUDY, layout.KEY: key, layout.USED_AT: now})
            self.log_inputs(run_id, inputs)
            self.log_files(run_id, {layout.SNAPSHOT: text.encode()})
            self.end(run_id, "FINISHED")
        self._last_read = snapshot.model_copy(update={"run_id": run_id})
        return self._last_read

    def log_rescoring(self, run: StoredRun, expected: ExpectedRun, result: RunResult) -> None:
        """The cell keeps its one run. Its earlier probabilities are kept beside the new ones."""
        if run.evaluation_key:
            earlier = self.artifact(run.run_id, layout.PROBABILITIES)
            self.log_files(run.run_id, {f"earlier-{run.evaluation_key[:12]}-{layout.PROBABILITIES}": earlier})
            self.client.set_tag(run.run_id, layout.EVALUATION_KEY, "")
        dropped = {name: "" for name in run.provenance if name.startswith(EVALUATED)}
        result = replace(result, provenance={**dropped, **result.provenance})
        blanks = {name: math.nan for name in run.metrics if is_score(name) and name not in result.metrics}
        self.log_result(run.run_id, expected, result, points(blanks))  # MLflow cannot delete a metric

    def log_result(self, run_id: str, expected: ExpectedRun, result: RunResult, earlier: list[Point]) -> None:
        weights = {layout.WEIGHTS: result.weights} if result.weights else {}
        self.log_files(run_id, {layout.PROBABILITIES: probabilities_to_csv(result.probabilities).encode(), **weights})
        self.log(run_id, [*earlier, *points(result.metrics)], result.provenance)
        self.client.set_tag(run_id, layout.EVALUATION_KEY, expected.evaluation_key)

    def log_report(self, study_run: str, files: Mapping[str, bytes], metrics: Mapping[str, float]) -> None:
        self.log_files(study_run, files)
        for run in self.study_runs():
            if run.id == study_run:
                self.replace_metrics(run, metrics)

    def replace_metrics(self, run: RunRecord, metrics: Mapping[str, float]) -> None:
        current = {**dict.fromkeys(run.metrics, math.nan), **metrics}  # MLflow cannot delete a metric
        if changed := {name: value for name, value in current.items() if str(value) != str(run.metrics.get(name))}:
            self.log(run.id, points(changed))

    def begin(self, name: str, tags: Mapping[str, str], started: int | None = None) -> str:
        ours = {
            layout.FORMAT: str(FORMAT_VERSION),
            layout.OWNER: json.dumps(this_process()),
            layout.STATE: layout.CURRENT,
            "version.lesionbench": __version__,
        }
        info = self.client.create_run(self.experiment_id, started, {**ours, **tags}, name[: layout.LONGEST_NAME]).info
        run_id: str = info.run_id
        self._artifact_uris[run_id] = info.artifact_uri
        return run_id

    def end(self, run_id: str, status: str, reason: str = "") -> None:
        if reason := without_password(reason):
            self.log(run_id, tags={layout.REASON: reason, layout.NOTE: reason})
        self.client.set_terminated(run_id, status)

    def log(
        self,
        run_id: str,
        metrics: Sequence[Point] = (),
        tags: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        self.client.log_batch(
            run_id,
            [Metric(*point) for point in metrics],
            [Param(key, str(value)) for key, value in (params or {}).items()],
            [RunTag(key, value) for key, value in (tags or {}).items()],
        )

    def log_inputs(self, run_id: str, inputs: Sequence[Input]) -> None:
        from mlflow.entities import Dataset, DatasetInput, InputTag

        datasets = []
        for each in inputs:
            kind, source = ("local", json.dumps({"uri": each.path})) if each.path else ("code", '{"tags": {}}')
            profile = json.dumps({"num_rows": sum(each.counts.values()), "classes": each.counts})
            dataset = Dataset(each.name[: layout.LONGEST_NAME], each.digest, kind, source, profile=profile)
            datasets.append(DatasetInput(dataset, [InputTag("mlflow.data.context", each.role)]))
        self.client.log_inputs(run_id, datasets)

    def log_files(self, run_id: str, files: Mapping[str, bytes]) -> None:
        upload(self.store, run_id, self.artifact_uri(run_id), files)

    def set_tag(self, name: str, value: str) -> None:
        """On the experiment."""
        self.client.set_experiment_tag(self.experiment_id, name, value)


class RunLog:
    """One training run, from RUNNING to its end."""

    def __init__(
        self, writer: Writer, expected: ExpectedRun, provenance: Mapping[str, str], inputs: Sequence[Input] = ()
    ) -> None:
        self._writer, self._expected, self._inputs = writer, expected, inputs
        self._tags = {layout.KIND: layout.TRAINING, layout.KEY: expected.key, **provenance}
        self._curves: list[Point] = []
        self._begin()

    def _begin(self) -> None:
        self.run_id = self._writer.begin(self._expected.name, self._tags)
        self._writer.log(self.run_id, params=self._expected.settings)
        self._writer.log_inputs(self.run_id, self._inputs)
        self._sent, self._sent_at = 0, time.monotonic()

    def epoch(self, number: int, curves: Mapping[str, float]) -> None:
        self._curves += points(curves, number)
        if time.monotonic() - self._sent_at > _CURVE_INTERVAL_SECONDS:
            self._send_curves()

    def finish(self, result: RunResult) -> None:
        try:
            self._writer.log_result(self.run_id, self._expected, result, self._curves[self._sent :])
        except mlflow_error():
            if not self._writer.is_deleted(self.run_id):
                raise
            self._begin()  # it was deleted in the UI while it trained
            self._writer.log_result(self.run_id, self._expected, result, self._curves)
        self._writer.end(self.run_id, "FINISHED")

    def prune(self, reason: str) -> None:
        """MLflow has no pruned status, and readers expect a FINISHED run to have probabilities."""
        with contextlib.suppress(mlflow_error()):
            self._writer.client.update_run(self.run_id, name=f"{self._expected.name[: layout.LONGEST_NAME]} (pruned)")
        self.abandon("KILLED", reason)

    def abandon(self, status: str, reason: str) -> None:
        self._send_curves()
        with contextlib.suppress(mlflow_error()):  # the next start marks it KILLED
            # Ctrl-C can land just after FINISHED was written.
            if self._writer.client.get_run(self.run_id).info.status == "RUNNING":
                self._writer.end(self.run_id, status, reason)

    def _send_curves(self) -> None:
        self._sent_at = time.monotonic()
        with contextlib.suppress(mlflow_error()):  # they are sent again with the result
            self._writer.log(self.run_id, self._curves[self._sent :])
            self._sent = len(self._curves)


def points(values: Mapping[str, float], step: int = 0) -> list[Point]:
    now = time.time_ns() // 10**6
    return [Point(key, float(value), now, step) for key, value in values.items()]
