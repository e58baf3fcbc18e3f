"""`bench ui`"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field

import psutil

from bench.api.studies import GivenStudy, is_name, open_stored
from bench.api.terminal import Terminal
from bench.errors import Refused
from bench.study import load_study
from bench.tracking import layout
from bench.tracking.browsing import mark_superseded, save_views
from bench.tracking.location import Location, ui_port
from bench.tracking.reader import Reader
from bench.tracking.store import store_errors
from bench.tracking.writer import Writer

_HOST = "127.0.0.1"
_STARTUP_SECONDS = 120


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes] | None = field(default=None, repr=False)
    """None when MLFLOW_TRACKING_URI names a server that is already running."""

    def stop(self) -> None:
        if self.process:
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self.process.pid).children(recursive=True):
                    child.terminate()
            self.process.terminate()
            self.process.wait()


def ui(study: GivenStudy | None = None, port: int | None = None, *, wait: bool = True, quiet: bool = False) -> Server:
    """Serve the MLflow UI on loopback, and link to the runs of `study`, a file or name (by default, the latest).

    `port` defaults to the first free one from 5000, and `quiet` prints nothing. It serves until interrupted; with
    `wait=False` it returns once it is up. The result has the `url` and `stop()`. Raises `Refused` if the study has not
    run, the port is taken or the UI does not start.

    >>> server = bench.ui("study.yaml", wait=False)
    >>> server.stop()
    """
    location, terminal = Location.current(), Terminal(quiet)
    with store_errors(location):
        experiment_id = _prepare(study, location)
    port = None if location.is_server else _free_port(port)
    server = Server(location.view_url(experiment_id, layout.RUNS_VIEW, port))
    if port:
        terminal.say("Starting MLflow...")
        server = _start(location, server.url, port)
    try:
        terminal.say(f"Runs: {server.url}", "bold")
        terminal.say(f"By fusion: {location.view_url(experiment_id, layout.NESTED_VIEW, port)}")
        if port and port != ui_port():
            fix = f"For this port, rebuild it with MLFLOW_PORT={port}."
            terminal.warn(f"A report's links lead to port {ui_port()}. {fix}")
        if wait and server.process:
            terminal.say("Press Ctrl-C to stop.")
            with contextlib.suppress(KeyboardInterrupt):
                server.process.wait()
            server.stop()
    except BaseException:  # such as a signal or a closed pipe, which would leave MLflow running
        server.stop()
        raise
    return server


def _prepare(study: GivenStudy | None, location: Location) -> str:
    """The id of the study's experiment, once that has the views which the links open."""
    if not study:
        if not (readers := Reader.open_all(location)):
            raise Refused(f"{location.label} holds no study; run one first, or change to the folder where it ran")
        reader, snapshot = readers[-1], readers[-1].snapshot()
    else:
        reader, snapshot = open_stored(study if is_name(study) else load_study(study).name, location)
    assert snapshot
    mark_superseded(writer := Writer.of(reader), snapshot)
    save_views(writer, snapshot)
    return reader.experiment_id


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else range(ui_port(), ui_port() + 20):
        with contextlib.suppress(OSError, OverflowError), socket.create_server((_HOST, port)):
            return port
    raise Refused(f"port {wanted or ui_port()} is not free; choose another with --port")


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
