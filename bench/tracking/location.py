"""Where the store is, and the locks beside it. Nothing here imports MLflow, so it answers at once."""

import os
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

from filelock import FileLock, Timeout

from bench.errors import Refused
from bench.text import slug

_SQLITE = "sqlite:///"
# Other stores, such as a cloud vendor's, have a different UI, so our links to runs would be wrong.
_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql")


def ui_port() -> int:
    """The port that a report's links lead to. MLflow reads the same variable."""
    text = os.environ.get("MLFLOW_PORT") or "5000"
    if not text.isdecimal() or not 0 < int(text) < 2**16:
        raise Refused(f'MLFLOW_PORT is "{text}", which is no port; give a number from 1 to 65535, or unset it')
    return int(text)


def without_password(text: str) -> str:
    """The text, with no user, password or query in its addresses."""
    return re.sub(r"(://)(?:[^/]*@)?(?:\S*@)?([^?\s]*)\S*", r"\1\2", text)


@dataclass(frozen=True)
class Location:
    uri: str
    database: Path | None
    """The SQLite file, unless the store is a server."""

    @classmethod
    def current(cls) -> Self:
        uri = os.environ.get("MLFLOW_TRACKING_URI") or _SQLITE + "mlflow.db"
        if uri.startswith(_SQLITE):
            return cls.of_file(Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).resolve())
        fix = "use sqlite:///FILE, another SQL database or an MLflow server, or unset it"
        if re.match(r"databricks(-uc)?(:|$)|https://[^/]*\.(azuredatabricks\.net|databricks\.com)(/|$)", uri):
            raise Refused(f"MLFLOW_TRACKING_URI names Databricks, which is not supported; {fix}")
        if uri.startswith("file:") or "://" not in uri:
            raise Refused(f"MLFLOW_TRACKING_URI is the folder {uri.rpartition('@')[2]}; {fix}")
        if (scheme := re.split("[+:]", uri)[0]) not in _SCHEMES:
            raise Refused(f'MLFLOW_TRACKING_URI has the scheme "{scheme}", which is not supported; {fix}')
        return cls(uri, None)

    @classmethod
    def of_file(cls, database: Path) -> Self:
        return cls(_SQLITE + "".join(quote(c) if c in "%?" else c for c in database.as_posix()), database)

    @property
    def exists(self) -> bool:
        return self.database is None or self.database.exists()

    @property
    def label(self) -> str:
        """Fit to print or put in a report: it has no password."""
        return str(self.database) if self.database else without_password(self.uri).rstrip("/")

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    def run_url(self, experiment_id: str, run_id: str) -> str:
        return f"{self._ui(None)}/#/experiments/{experiment_id}/runs/{run_id}?workflowType=machine_learning"

    def view_url(self, experiment_id: str, view: str, port: int | None = None) -> str:
        page = f"{self._ui(port)}/#/experiments/{experiment_id}/runs"
        return f"{page}?workflowType=machine_learning&viewStateShareKey={view}"

    def _ui(self, port: int | None) -> str:
        return self.label if self.is_server else f"http://127.0.0.1:{port or ui_port()}"

    def side_file(self, name: str) -> Path:
        folder = (self.database.parent if self.database else Path.cwd()) / "mlruns" / "bench"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Refused(f"cannot write to {folder}: {error.strerror}") from None
        return folder / name

    def store_lock(self) -> FileLock:
        return FileLock(self.side_file(".store.lock"))

    def study_lock(self, study: str) -> AbstractContextManager[object]:
        """The system releases it when its process dies, so it is never stale. The short wait outlasts `is_locked`."""
        try:
            return FileLock(self.side_file(f"{slug(study)}.lock")).acquire(timeout=0.5)
        except Timeout:
            raise Refused(
                f'the study "{study}" is already running in another process; wait for it or stop it first'
            ) from None

    def is_locked(self, study: str) -> bool:
        try:
            with FileLock(self.side_file(f"{slug(study)}.lock"), blocking=False):
                return False
        except Timeout:
            return True
