"""`bench ui`"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.api.studies import open_stored
from bench.api.terminal import Terminal
from bench.errors import Refused
from bench.study import load_study
from bench.tracking.location import UI_PORT, Location
from bench.tracking.reader import latest_experiment
from bench.tracking.store import store_errors

_HOST = "127.0.0.1"
_STARTUP_SECONDS = 120


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes] | None = None
    """None when MLFLOW_TRACKING_URI names a server that is already running."""

    def stop(self) -> None:
        if self.process:
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self.process.pid).children(recursive=True):
                    child.terminate()
            self.process.terminate()
            self.process.wait()


def ui(study: str | Path | None = None, port: int | None = None, *, wait: bool = True, quiet: bool = False) -> Server:
    """Serve the MLflow UI on loopback, and link to the runs of `study`, a file or name (by default, the latest).

    `port` defaults to the first free one from 5000, and `quiet` prints nothing. It serves until interrupted; with
    `wait=False` it returns once it is up. The result has the `url` and `stop()`. Raises `Refused` if the study has not
    run, the port is taken or the UI does not start.

    >>> server = bench.ui("study.yaml", wait=False)
    >>> server.stop()
    """
    location, terminal = Location.current(), Terminal(quiet)
    with store_errors(location):
        experiment_id = open_stored(_name(study), location)[0].experiment_id if study else latest_experiment(location)
    if location.is_server:
        server = Server(location.runs_url(experiment_id))
    else:
        port = _free_port(port)
        terminal.say("Starting MLflow...")
        server = _start(location, location.runs_url(experiment_id, port=port), port)
    terminal.say(f"Runs: {server.url}", "bold")
    if wait and server.process:
        terminal.say("Press Ctrl-C to stop.")
        try:
            with contextlib.suppress(KeyboardInterrupt):
                server.process.wait()
        finally:
            server.stop()
    return server


def _name(study: str | Path) -> str:
    return load_study(study).name if Path(study).is_file() else str(study)


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else range(UI_PORT, UI_PORT + 20):
        with contextlib.suppress(OSError, OverflowError), socket.create_server((_HOST, port)):
            return port
    raise Refused(f"port {wanted or UI_PORT} is not free; choose another with --port")


def _start(location: Location, url: str, port: int) -> Server:
    command = [sys.executable, "-m", "mlflow", "ui", "--host", _HOST, "--port", str(port), "--workers", "1"]
    # The address goes by the environment, since a command line would show its password to other users.
    environment = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        **os.environ,
        "MLFLOW_BACKEND_STORE_URI": location.uri,
    }
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        server, deadline = Server(url, process), time.monotonic() + _STARTUP_SECONDS
        try:
            while process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
                    return server
                time.sleep(0.2)
        except KeyboardInterrupt:
            server.stop()
            raise
        server.stop()
        log.seek(0)
        raise Refused(f"the MLflow UI did not start: {log.read().decode(errors='replace').strip()[-500:]}")
