"""MLflow's own client. It does all the writing, and reads any store that is not a SQLite file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.telemetry import set_telemetry_client
from mlflow.utils import get_results_from_paginated_fn

from bench.errors import missing_library
from bench.files import atomic_write
from bench.tracking import layout
from bench.tracking.database import Database
from bench.tracking.location import Location
from bench.tracking.records import ExperimentRecord, RunRecord

_PAGE = 1000


class Remote:
    """Reads as `Database` does."""

    def __init__(self, client: MlflowClient) -> None:
        self._client = client

    def experiments(self, name: str | None = None) -> list[ExperimentRecord]:
        if name is None:
            found = get_results_from_paginated_fn(
                lambda size, token: self._client.search_experiments(max_results=size, page_token=token), _PAGE
            )
        else:
            found = [self._client.get_experiment_by_name(name)]
        active = [each for each in found if each and each.lifecycle_stage == "active"]
        return [ExperimentRecord(each.experiment_id, each.name, dict(each.tags)) for each in active]

    def runs(self, experiment_ids: Sequence[str], tags: Mapping[str, str]) -> list[RunRecord]:
        ids, condition = list(experiment_ids), " AND ".join(f"tags.`{tag}` = '{text}'" for tag, text in tags.items())
        found = get_results_from_paginated_fn(
            lambda size, token: self._client.search_runs(ids, condition, max_results=size, page_token=token), _PAGE
        )
        return [_record(run) for run in reversed(found)]


def connect(location: Location) -> MlflowClient:
    set_telemetry_client()  # the program may have imported MLflow before telemetry was turned off
    if database := location.database:
        with location.store_lock():
            if not database.exists():
                _create(database)
    try:
        return MlflowClient(location.uri)
    except ImportError as error:
        raise missing_library(f"the MLflow store at {location.label}", error) from None


def create_experiment(client: MlflowClient, location: Location, name: str) -> str:
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "active":  # another machine has just made it
            return experiment.experiment_id
        # A deleted experiment keeps its name. It stays in the bin under another, and can still be restored.
        client.restore_experiment(experiment.experiment_id)
        client.rename_experiment(experiment.experiment_id, f"{name} (deleted, {experiment.experiment_id})")
        client.delete_experiment(experiment.experiment_id)
    tags = {"mlflow.experimentKind": "custom_model_development"}
    if not location.database:
        return client.create_experiment(name, tags=tags)
    with location.store_lock():
        experiment_id = client.create_experiment(name, tags={**tags, layout.HOME: "unset"})
        Database(location.database).repair_paths()
    return experiment_id


def _create(database: Path) -> None:
    """MLflow cannot open a half-made database, so it is made under another name."""
    with atomic_write(database, f".{database.name}.new") as draft:
        SqlAlchemyStore(Location.of_file(draft).uri, (database.parent / "mlruns").as_uri()).engine.dispose()


def _record(run: Run) -> RunRecord:
    info = run.info
    facts = info.run_id, info.experiment_id, info.run_name, info.status, info.start_time, info.end_time
    return RunRecord(*facts, info.artifact_uri, dict(run.data.tags), dict(run.data.metrics))
