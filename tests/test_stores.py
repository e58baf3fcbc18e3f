"""Tracking stores and artifact stores that are not a local folder. None of these tests opens a connection."""

import sys

import pytest
from mlflow import MlflowClient
from mlflow.entities import FileInfo
from mlflow.exceptions import MlflowException

import bench
from bench.tracking.artifacts import download
from bench.tracking.location import Location, without_password
from bench.tracking.writer import Writer
from tests.helpers import mlflow_runs, sweep, write_study

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize(
    ("place", "module", "package"),
    [("s3://bucket/runs", "boto3", "boto3"), ("gs://bucket/runs", "google.cloud", "google-cloud-storage")],
)
def test_a_bucket_without_its_library_is_refused_before_training(monkeypatch, place, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    MlflowClient(Location.current().uri).create_experiment("tiny", place)
    with pytest.raises(bench.Refused, match=f"{place}.* pip install {package}$"):
        bench.run(write_study(), quiet=True)
    assert not mlflow_runs()


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("databricks", "Databricks, which is not supported"),
        ("databricks://profile", "Databricks, which is not supported"),
        ("databricks-uc", "Databricks, which is not supported"),
        ("azureml://region/mlflow", 'scheme "azureml"'),
        ("mysql+pymysql://me:secret@127.0.0.1:1/runs", "mysql.pymysql://127.0.0.1:1/runs .* pip install pymysql$"),
    ],
)
def test_a_tracking_store_that_cannot_work_is_refused(monkeypatch, uri, message):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(bench.Refused, match=message):
        bench.plan(write_study(), quiet=True)


class CredentialsError(Exception):
    """As a cloud's client would raise."""


class Remote:
    def __init__(self, error, listing):
        self.client, self._error, self._listing = self, error, listing

    def download_artifacts(self, *arguments):
        raise self._error

    def list_artifacts(self, run_id):
        if isinstance(self._listing, Exception):
            raise self._listing
        return [FileInfo(name, False, 1) for name in self._listing]


@pytest.mark.parametrize(
    ("error", "listing", "message"),
    [
        (MlflowException("503 from the server"), ["weights"], "cannot be reached: 503"),
        (ConnectionError("reset"), MlflowException("no route"), "cannot be reached: no route"),
        (CredentialsError("token expired"), [], "cannot be reached: token expired"),
        (MlflowException("404"), ["other"], "is missing from"),
    ],
)
def test_only_a_file_that_is_known_to_be_gone_suggests_deleting_its_run(error, listing, message):
    with pytest.raises(bench.Refused, match=message) as refusal:
        download(Remote(error, listing), "abc", "ftp://me:secret@host/runs", "weights")
    assert ("delete that run" in str(refusal.value)) == ("missing" in message) and "secret" not in str(refusal.value)


def test_a_local_file_that_cannot_be_read_is_not_called_missing(project):
    sweep(write_study())
    (table,) = project.glob("mlruns/*/*/artifacts/probabilities.csv")
    table.unlink()
    with pytest.raises(bench.Refused, match=r"is missing from .* delete that run"):
        bench.report("tiny", quiet=True)
    table.mkdir()
    with pytest.raises(bench.Refused, match="cannot be reached"):
        bench.report("tiny", quiet=True)


@pytest.mark.parametrize("secret", ["me:p@ss@", "me:pass word@", "me:pass/word@", "token@", ""])
def test_an_address_is_shown_without_its_secrets(secret):
    assert without_password(f"https://{secret}host:5000/path?sig=secret") == "https://host:5000/path"


def test_a_password_in_an_error_reaches_neither_the_terminal_nor_the_store(monkeypatch):
    def fail(*arguments):
        raise MlflowException("the request to http://me:secret@host/files failed")

    monkeypatch.setattr(Writer, "log_result", fail)
    with pytest.raises(bench.Refused, match="to http://host/files failed"):
        bench.run(write_study(), quiet=True)
    assert mlflow_runs()[0].data.tags["bench.reason"] == "the request to http://host/files failed"
