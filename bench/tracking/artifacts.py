"""A run's files, wherever MLflow keeps them: in a folder, behind its server, or in a cloud bucket."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from bench.errors import Refused, first_line, missing_library
from bench.tracking.location import without_password


def download(client: MlflowClient, run_id: str, uri: str, name: str) -> bytes:
    try:
        content = _read(client, run_id, uri, name)
    except Exception as error:
        raise _unreachable(uri, error) from None
    if content is None:
        raise Refused(
            f"{name} of the MLflow run {run_id} is missing from {without_password(uri)}; "
            "put it back or, if it is lost for good, delete that run in the MLflow UI to have it made again"
        )
    return content


def upload(client: MlflowClient, run_id: str, uri: str, files: Mapping[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        try:
            client.log_artifacts(run_id, folder)
        except MlflowException:  # the run may have been deleted, and the caller then makes it again
            raise
        except Exception as error:
            raise _unreachable(uri, error) from None


def _read(client: MlflowClient, run_id: str, uri: str, name: str) -> bytes | None:
    """None only if the store answers that it has no such file."""
    if uri.startswith(("file:", "/")):  # spares a query and a copy for each of a study's runs
        with contextlib.suppress(FileNotFoundError):
            return Path(local_file_uri_to_path(uri), name).read_bytes()
        return None
    try:
        with tempfile.TemporaryDirectory() as folder:
            return Path(client.download_artifacts(run_id, name, folder)).read_bytes()
    except (OSError, MlflowException):
        if name in [file.path for file in client.list_artifacts(run_id)]:
            raise
    return None


def _unreachable(uri: str, error: Exception) -> Refused:
    """Each cloud's client raises errors of its own, with no base class in common."""
    place = f"MLflow's files at {without_password(uri)}"
    if isinstance(error, ImportError):
        return missing_library(place, error)
    cause = without_password(first_line(error))[:400]
    return Refused(f"{place} cannot be reached: {cause}. Finished runs are kept; try again once that is mended")
