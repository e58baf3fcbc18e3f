"""The MLflow store. MLflow is imported only to write, or to read a store that is not a SQLite file."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from bench.errors import Refused, first_line
from bench.tracking.database import Database
from bench.tracking.location import Location, without_password
from bench.tracking.records import ExperimentRecord, RunRecord

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from bench.tracking.connection import Remote


class Store:
    def __init__(self, location: Location) -> None:
        """Repairs the paths of a store that was moved or copied. Creates nothing."""
        self.location = location
        if location.database and location.exists:
            with location.store_lock():
                Database(location.database).repair_paths()

    @cached_property
    def client(self) -> "MlflowClient":
        from bench.tracking.connection import connect

        return connect(self.location)

    def experiments(self, name: str | None = None) -> list[ExperimentRecord]:
        """Those that are not deleted: all, or the one with this name."""
        return self._source.experiments(name) if self.location.exists else []

    def runs(self, experiment_ids: Sequence[str], tags: Mapping[str, str]) -> list[RunRecord]:
        """Those that have these tags and are not deleted, oldest first."""
        return self._source.runs(experiment_ids, tags) if experiment_ids else []

    def ensure_experiment(self, name: str) -> str:
        if found := self.experiments(name):
            return found[0].id
        from bench.tracking.connection import create_experiment

        return create_experiment(self.client, self.location, name)

    @cached_property
    def _source(self) -> "Database | Remote":
        if self.location.database:
            return Database(self.location.database)
        from bench.tracking.connection import Remote

        return Remote(self.client)


def mlflow_error() -> type[Exception]:
    """For an `except` clause, which is evaluated only once something has been raised."""
    from mlflow.exceptions import MlflowException

    return MlflowException


@contextlib.contextmanager
def store_errors(location: Location) -> Iterator[None]:
    logger = logging.getLogger("mlflow.store.db.utils")  # it prints the traceback of each error that it raises
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    except Exception as error:
        # By name, so that a refusal does not wait for these libraries to be imported.
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if not isinstance(error, sqlite3.Error) and kinds.isdisjoint({"MlflowException", "SQLAlchemyError"}):
            raise
        of_database = getattr(error.__cause__, "orig", None)
        cause = without_password(first_line(of_database or error))[:400]
        raise Refused(f"the MLflow store at {location.label} cannot be used: {cause}") from None
    finally:
        logger.disabled = was_disabled
