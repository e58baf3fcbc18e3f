"""Who is running a study on a tracking server, where no file lock reaches."""

import contextlib
import json
import socket
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import psutil

from bench.errors import Refused
from bench.tracking import layout
from bench.tracking.store import mlflow_error

if TYPE_CHECKING:
    from mlflow import MlflowClient

HEARTBEAT_SECONDS = 30
SILENT_SECONDS = 300


def this_process() -> dict[str, Any]:
    process = psutil.Process()
    return {"host": socket.gethostname(), "pid": process.pid, "started": round(process.create_time())}


def is_alive(owner: dict[str, Any]) -> bool:
    if owner["host"] != socket.gethostname():
        return time.time() - owner["heartbeat"] < SILENT_SECONDS
    try:
        process = psutil.Process(owner["pid"])
        return abs(process.create_time() - owner["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def lease(client: "MlflowClient", experiment_id: str) -> Iterator[None]:
    def refuse_if_owned() -> None:
        experiment = client.get_experiment(experiment_id)
        owner = json.loads(experiment.tags.get(layout.OWNER) or "{}")
        if owner and not this_process().items() <= owner.items() and is_alive(owner):
            raise Refused(
                f'the study "{experiment.name}" is already running on {owner["host"]} (process {owner["pid"]}); '
                f"wait for it or stop it first. If that machine is down, try again in {SILENT_SECONDS // 60} minutes"
            )

    def set_owner(owner: dict[str, Any]) -> None:
        with contextlib.suppress(mlflow_error()):  # a missed beat is made up by the next
            client.set_experiment_tag(experiment_id, layout.OWNER, json.dumps(owner))

    def beat() -> None:
        while not stopped.wait(HEARTBEAT_SECONDS):
            set_owner({**this_process(), "heartbeat": time.time()})

    refuse_if_owned()
    set_owner({**this_process(), "heartbeat": time.time()})
    time.sleep(1)  # if two start together, the later write wins, and the other sees it and refuses
    refuse_if_owned()
    stopped = threading.Event()
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        stopped.set()
        heart.join(5)
        set_owner({})
