"""Read a SQLite store directly. Importing MLflow takes longer than most commands' whole work."""

import contextlib
import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bench.tracking import layout
from bench.tracking.records import ExperimentRecord, RunRecord


class Database:
    def __init__(self, file: Path) -> None:
        self._file = file

    def experiments(self, name: str | None = None) -> list[ExperimentRecord]:
        with self._transaction() as connection:
            query = "SELECT experiment_id, name FROM experiments WHERE lifecycle_stage = 'active'"
            tags = "SELECT key, value FROM experiment_tags WHERE experiment_id = ?"
            return [
                ExperimentRecord(str(number), known, dict(connection.execute(tags, [number])))
                for number, known in connection.execute(query).fetchall()
                if name in (None, known)
            ]

    def runs(self, experiment_ids: Sequence[str], tags: Mapping[str, str]) -> list[RunRecord]:
        has_tag = " AND EXISTS (SELECT 1 FROM tags WHERE run_uuid = runs.run_uuid AND key = ? AND value = ?)"
        query = (
            "SELECT run_uuid, CAST(experiment_id AS TEXT), name, status, start_time, end_time, artifact_uri FROM runs "
            f"WHERE lifecycle_stage = 'active' AND experiment_id IN ({', '.join('?' * len(experiment_ids))})"
            f"{has_tag * len(tags)} ORDER BY start_time, run_uuid DESC"
        )
        values = [*experiment_ids, *(part for tag in tags.items() for part in tag)]
        with self._transaction() as connection:
            return [_record(connection, row) for row in connection.execute(query, values).fetchall()]

    def repair_paths(self) -> None:
        """MLflow stores absolute paths. Point those of our experiments at the `mlruns` beside the database."""
        home = self._file.parent
        with contextlib.closing(sqlite3.connect(self._file, timeout=60)) as connection, connection:
            query = "SELECT experiment_id FROM experiment_tags WHERE key = ? AND value != ?"
            for (experiment,) in connection.execute(query, (layout.HOME, str(home))).fetchall():
                names = {"id": experiment, "root": (home / "mlruns" / str(experiment)).as_uri(), "home": str(home)}
                for statement in (
                    "UPDATE experiments SET artifact_location = :root WHERE experiment_id = :id",
                    "UPDATE runs SET artifact_uri = :root || '/' || run_uuid || '/artifacts' WHERE experiment_id = :id",
                    f"UPDATE experiment_tags SET value = :home WHERE experiment_id = :id AND key = '{layout.HOME}'",
                ):
                    connection.execute(statement, names)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(sqlite3.connect(self._file, timeout=60)) as connection:
            connection.execute("BEGIN")  # so that a run's status, tags and metrics are of one moment
            yield connection


def _record(connection: sqlite3.Connection, row: tuple[str, str, str, str, int, int | None, str]) -> RunRecord:
    tags = connection.execute("SELECT key, value FROM tags WHERE run_uuid = ?", row[:1])
    metrics = connection.execute("SELECT key, value, is_nan FROM latest_metrics WHERE run_uuid = ?", row[:1])
    return RunRecord(*row, dict(tags), {key: math.nan if is_nan else value for key, value, is_nan in metrics})
