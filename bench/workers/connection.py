"""Join a Ray cluster, or start one that keeps to this machine."""

import contextlib
import importlib.util
import ipaddress
import logging
import os
import secrets
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from bench.data.dataset import Dataset
from bench.errors import Refused, first_line, missing_extra
from bench.machine import cache_folder
from bench.workers.remote import RemoteWorkers

_PACKAGE = Path(__file__).parents[1]
_TOKEN = secrets.token_hex(32)  # Ray reads it once per process


@contextlib.contextmanager
def on_ray(dataset: Dataset, device: str, address: str, warn: Callable[[str], None]) -> Iterator[RemoteWorkers]:
    if not importlib.util.find_spec("ray"):
        raise missing_extra("ray")
    if (device := device.lower()) not in ("auto", "cpu", "cuda"):
        raise Refused(f'with --ray the device is auto, cpu or cuda, not "{device}": the cluster chooses among its GPUs')
    with contextlib.ExitStack() as stack:
        variables = {"RAY_USAGE_STATS_ENABLED": "0"}
        if address == "local":
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            variables |= {"BENCH_CACHE": str(cache_folder()), **private_cluster(home)}
        elif address != "auto":
            _require_listener(address)
        # Ray's processes inherit these variables. They are then restored, since this process needs the real HOME.
        with _environment(variables):
            stack.enter_context(_connected(address))
        from bench.workers.cluster import Cluster

        yield stack.enter_context(contextlib.closing(Cluster(dataset, device, warn)))


def private_cluster(home: Path) -> dict[str, str]:
    """The variables for a cluster that binds to loopback, admits only its owner, and makes no outside request.

    Even with usage reports off, Ray's head asks cloud metadata addresses where it is, unless its home has this file.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "USERPROFILE": str(home),  # the home on Windows
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this means loopback on Linux too
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
    }


def _require_listener(address: str) -> None:
    """Refuse a dead address at once, since Ray would retry it for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.port or parts.path:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise Refused(f'--ray takes local, auto or the head\'s HOST:PORT, not "{address}"') from None
    except OSError as error:
        raise Refused(f"no Ray head answers at {address}: {error.strerror or error}") from None


@contextlib.contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray  # it reads the environment as it is imported

    if ray.is_initialized():
        raise Refused("this program is connected to Ray already; call ray.shutdown() first")
    if address == "local" and not ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
        raise Refused("Ray was imported before, and would listen on the network; run the study before importing it")
    # Nodes get the driver's code, so that no other version's results are stored under its keys.
    options = {"include_dashboard": False} if address == "local" else {"runtime_env": {"py_modules": [str(_PACKAGE)]}}
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise Refused(f"cannot use the Ray cluster at {address}: {first_line(error)}") from None
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)  # Ray's own handler would skip our clean stop
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.pop(name) for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
