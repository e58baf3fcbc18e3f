"""Write a study to MLflow. A run is FINISHED only after all its files are stored."""

import contextlib
import json
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from bench.results import FORMAT_VERSION, ExpectedRun, RunResult, Snapshot, StoredRun, probabilities_to_csv
from bench.text import digest
from bench.tracking import layout
from bench.tracking.artifacts import upload
from bench.tracking.location import Location, without_password
from bench.tracking.ownership import lease, this_process
from bench.tracking.reader import Reader
from bench.tracking.store import connect, ensure_experiment
from bench.version import __version__

_CURVE_INTERVAL_SECONDS = 10


class Writer(Reader):
    @classmethod
    @contextlib.contextmanager
    def owning(cls, location: Location, study: str) -> Iterator["Writer"]:
        """The caller holds the study's lock, so any run still RUNNING belongs to a dead process."""
        client = connect(location)
        writer = cls(client, location, ensure_experiment(client, location, study))
        with contextlib.nullcontext() if location.database else lease(client, writer.experiment_id):
            for run in writer.search("attributes.status = 'RUNNING'"):
                if layout.KIND in run.data.tags:
                    writer.end(run.info.run_id, "KILLED", "its process was killed")
            yield writer

    def log_snapshot(self, snapshot: Snapshot) -> None:
        text = snapshot.model_dump_json()
        key, now = digest(text), str(time.time_ns())
        if same := [run for run in self.study_runs() if run.data.tags[layout.KEY] == key]:
            self.client.set_tag(same[-1].info.run_id, layout.USED_AT, now)
            return
        run_id = self.begin("study", {layout.KIND: layout.STUDY, layout.KEY: key, layout.USED_AT: now})
        self.log_files(run_id, {layout.SNAPSHOT: text.encode()})
        self.end(run_id, "FINISHED")

    def log_rescoring(self, run: StoredRun, expected: ExpectedRun, result: RunResult) -> None:
        """The cell keeps its one run. Its earlier probabilities are kept beside the new ones."""
        if run.evaluation_key:
            earlier = self.artifact(run.run_id, layout.PROBABILITIES)
            self.log_files(run.run_id, {f"earlier-{run.evaluation_key[:12]}-{layout.PROBABILITIES}": earlier})
            self.client.set_tag(run.run_id, layout.EVALUATION_KEY, "")
        outdated = [name for name in run.metrics if name.startswith(("test_", "validation_", "train_set_"))]
        dropped = {name: "" for name in run.provenance if name.startswith("evaluated.")}
        result = replace(result, provenance={**dropped, **result.provenance})
        blanks = dict.fromkeys(outdated - result.metrics.keys(), math.nan)  # MLflow cannot delete a metric
        self.log_result(run.run_id, expected, result, _metrics(blanks))

    def log_result(self, run_id: str, expected: ExpectedRun, result: RunResult, earlier: list[Metric]) -> None:
        weights = {layout.WEIGHTS: result.weights} if result.weights else {}
        self.log_files(run_id, {layout.PROBABILITIES: probabilities_to_csv(result.probabilities).encode(), **weights})
        self.client.log_batch(run_id, [*earlier, *_metrics(result.metrics)], tags=_tags(result.provenance))
        self.client.set_tag(run_id, layout.EVALUATION_KEY, expected.evaluation_key)

    def log_report(self, study_run: str, files: Mapping[str, bytes], metrics: Mapping[str, float]) -> None:
        run = self.client.get_run(study_run)
        self.log_files(study_run, files)
        current = {**dict.fromkeys(run.data.metrics, math.nan), **metrics}
        changed = {name: value for name, value in current.items() if str(value) != str(run.data.metrics.get(name))}
        self.client.log_batch(study_run, _metrics(changed))

    def begin(self, name: str, tags: Mapping[str, str], params: Mapping[str, Any] | None = None) -> str:
        ours = {
            layout.FORMAT: str(FORMAT_VERSION),
            layout.OWNER: json.dumps(this_process()),
            "version.lesionbench": __version__,
        }
        info = self.client.create_run(self.experiment_id, tags={**ours, **tags}, run_name=name).info
        run_id: str = info.run_id
        self._artifact_uris[run_id] = info.artifact_uri
        self.client.log_batch(run_id, params=[Param(key, str(value)) for key, value in (params or {}).items()])
        return run_id

    def end(self, run_id: str, status: str, reason: str = "") -> None:
        if reason := without_password(reason):
            self.client.log_batch(run_id, tags=_tags({layout.REASON: reason, "mlflow.note.content": reason}))
        self.client.set_terminated(run_id, status)

    def log_files(self, run_id: str, files: Mapping[str, bytes]) -> None:
        upload(self.client, run_id, self.artifact_uri(run_id), files)


class RunLog:
    """One training run, from RUNNING to its end."""

    def __init__(self, writer: Writer, expected: ExpectedRun, provenance: Mapping[str, str]) -> None:
        self._writer, self._expected = writer, expected
        self._tags = {layout.KIND: layout.TRAINING, layout.KEY: expected.key, **provenance}
        self._curves: list[Metric] = []
        self._begin()

    def _begin(self) -> None:
        self.run_id = self._writer.begin(self._expected.name[:240], self._tags, self._expected.settings)
        self._sent, self._sent_at = 0, time.monotonic()

    def epoch(self, number: int, curves: Mapping[str, float]) -> None:
        self._curves += _metrics(curves, number)
        if time.monotonic() - self._sent_at > _CURVE_INTERVAL_SECONDS:
            self._send_curves()

    def finish(self, result: RunResult) -> None:
        try:
            self._writer.log_result(self.run_id, self._expected, result, self._curves[self._sent :])
        except MlflowException:
            if not self._writer.is_deleted(self.run_id):
                raise
            self._begin()  # it was deleted in the UI while it trained
            self._writer.log_result(self.run_id, self._expected, result, self._curves)
        self._writer.end(self.run_id, "FINISHED")

    def prune(self, reason: str) -> None:
        """MLflow has no pruned status, and readers expect a FINISHED run to have probabilities."""
        with contextlib.suppress(MlflowException):
            self._writer.client.update_run(self.run_id, name=f"{self._expected.name[:230]} (pruned)")
        self.abandon("KILLED", reason)

    def abandon(self, status: str, reason: str) -> None:
        self._send_curves()
        with contextlib.suppress(MlflowException):  # the next start marks it KILLED
            # Ctrl-C can land just after FINISHED was written.
            if self._writer.client.get_run(self.run_id).info.status == "RUNNING":
                self._writer.end(self.run_id, status, reason)

    def _send_curves(self) -> None:
        self._sent_at = time.monotonic()
        with contextlib.suppress(MlflowException):  # they are sent again with the result
            self._writer.client.log_batch(self.run_id, self._curves[self._sent :])
            self._sent = len(self._curves)


def _metrics(values: Mapping[str, float], step: int = 0) -> list[Metric]:
    now = time.time_ns() // 10**6
    return [Metric(key, float(value), now, step) for key, value in values.items()]


def _tags(values: Mapping[str, str]) -> list[RunTag]:
    return [RunTag(key, value) for key, value in values.items()]
