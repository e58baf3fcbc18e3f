"""Open the MLflow store: create it safely, and repair it after a move or a copy."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.telemetry import set_telemetry_client
from sqlalchemy.exc import SQLAlchemyError

from bench.errors import Refused, first_line, missing_library
from bench.files import atomic_write
from bench.tracking.location import Location, without_password

# The folder that held both the database and mlruns/ when the experiment's paths were last right.
_HOME = "bench.home"


@contextlib.contextmanager
def store_errors(location: Location) -> Iterator[None]:
    logger = logging.getLogger("mlflow.store.db.utils")  # it prints the traceback of each error that it raises
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    except (MlflowException, SQLAlchemyError, sqlite3.Error) as error:
        of_database = getattr(error.__cause__, "orig", None)
        cause = without_password(first_line(of_database or error))[:400]
        raise Refused(f"the MLflow store at {location.label} cannot be used: {cause}") from None
    finally:
        logger.disabled = was_disabled


def connect(location: Location) -> MlflowClient:
    set_telemetry_client()  # the program may have imported MLflow before telemetry was turned off
    if database := location.database:
        with location.store_lock():
            if not database.exists():
                _create(database)
            _repair_paths(database)
    try:
        return MlflowClient(location.uri)
    except ImportError as error:
        raise missing_library(f"the MLflow store at {location.label}", error) from None


def ensure_experiment(client: MlflowClient, location: Location, name: str) -> str:
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "active":
            return experiment.experiment_id
        # A deleted experiment keeps its name. It stays in the bin under another, and can still be restored.
        client.restore_experiment(experiment.experiment_id)
        client.rename_experiment(experiment.experiment_id, f"{name} (deleted, {experiment.experiment_id})")
        client.delete_experiment(experiment.experiment_id)
    tags = {"mlflow.experimentKind": "custom_model_development"}
    if not location.database:
        return client.create_experiment(name, tags=tags)
    with location.store_lock():
        experiment_id = client.create_experiment(name, tags={**tags, _HOME: "unset"})
        _repair_paths(location.database)
    return experiment_id


def _create(database: Path) -> None:
    """MLflow cannot open a half-made database, so it is made under another name."""
    with atomic_write(database, f".{database.name}.new") as draft:
        SqlAlchemyStore(Location.of_file(draft).uri, (database.parent / "mlruns").as_uri()).engine.dispose()


def _repair_paths(database: Path) -> None:
    """MLflow stores absolute paths. Point those of our experiments at the `mlruns` beside the database."""
    home = database.parent
    with contextlib.closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        query = "SELECT experiment_id FROM experiment_tags WHERE key = ? AND value != ?"
        for (experiment,) in connection.execute(query, (_HOME, str(home))).fetchall():
            names = {"id": experiment, "root": (home / "mlruns" / str(experiment)).as_uri(), "home": str(home)}
            for statement in (
                "UPDATE experiments SET artifact_location = :root WHERE experiment_id = :id",
                "UPDATE runs SET artifact_uri = :root || '/' || run_uuid || '/artifacts' WHERE experiment_id = :id",
                f"UPDATE experiment_tags SET value = :home WHERE experiment_id = :id AND key = '{_HOME}'",
            ):
                connection.execute(statement, names)
