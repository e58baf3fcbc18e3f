"""A run's files, wherever MLflow keeps them: in a folder, behind its server, or in a cloud bucket."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from bench.errors import Refused, first_line, missing_library
from bench.tracking.location import without_password
from bench.tracking.store import Store, mlflow_error


def local_folder(uri: str) -> Path | None:
    if uri.startswith("file:"):
        return Path(url2pathname(urlparse(uri).path))
    return Path(uri) if uri.startswith("/") else None


def download(store: Store, run_id: str, uri: str, name: str) -> bytes:
    try:
        content = _read(store, run_id, uri, name)
    except Exception as error:
        raise _unreachable(uri, error) from None
    if content is None:
        raise Refused(
            f"{name} of the MLflow run {run_id} is missing from {without_password(uri)}; "
            "put it back or, if it is lost for good, delete that run in the MLflow UI to have it made again"
        )
    return content


def upload(store: Store, run_id: str, uri: str, files: Mapping[str, bytes]) -> None:
    if local_folder(uri):  # so a report that has not changed needs no MLflow
        files = {name: content for name, content in files.items() if _read(store, run_id, uri, name) != content}
    if not files:
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        try:
            store.client.log_artifacts(run_id, folder)
        except mlflow_error():  # the run may have been deleted, and the caller then makes it again
            raise
        except Exception as error:
            raise _unreachable(uri, error) from None


def _read(store: Store, run_id: str, uri: str, name: str) -> bytes | None:
    """None only if the store answers that it has no such file."""
    if local := local_folder(uri):
        with contextlib.suppress(FileNotFoundError):
            return (local / name).read_bytes()
        return None
    try:
        with tempfile.TemporaryDirectory() as folder:
            return Path(store.client.download_artifacts(run_id, name, folder)).read_bytes()
    except (OSError, mlflow_error()):
        if name in [file.path for file in store.client.list_artifacts(run_id)]:
            raise
    return None


def _unreachable(uri: str, error: Exception) -> Refused:
    """Each cloud's client raises errors of its own, with no base class in common."""
    place = f"MLflow's files at {without_password(uri)}"
    if isinstance(error, ImportError):
        return missing_library(place, error)
    cause = without_password(first_line(error))[:400]
    return Refused(f"{place} cannot be reached: {cause}. Finished runs are kept; try again once that is mended")
