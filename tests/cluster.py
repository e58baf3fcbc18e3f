"""A Ray cluster on this machine, made with `ray start`."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil

from bench.workers.connection import private_cluster
from tests.helpers import free_port, kill_with_children

# Ray would trade 127.0.0.1 for the outside address, and leaves this one alone. Some of its servers listen on every
# interface whatever the address, so the cluster has a token.
HOST = "127.0.0.2"


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._port, self._nodes = folder, free_port(), {}
        self.address = f"{HOST}:{self._port}"
        self.environment = {**os.environ, **private_cluster(folder), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}

    def add(self, name):
        """A one-core node with a working directory and a cache of its own, as on another machine."""
        (self._folder / name).mkdir()
        head = ["--head", f"--port={self._port}", "--include-dashboard=false"]
        role = [f"--address={self.address}"] if self._nodes else head
        options = ["--block", "--num-cpus=1", f"--node-ip-address={HOST}", "--object-store-memory=500000000"]
        self._nodes[name] = node = psutil.Popen(
            [Path(sys.executable).with_name("ray"), "start", *options, *role],
            cwd=self._folder / name,
            env={**self.environment, "BENCH_CACHE": str(self._folder / name), "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.callback(self.kill, name)
        said = []
        assert any(said.append(line) or "Ray runtime started" in line for line in node.stdout), "".join(said)

    def kill(self, name):
        if node := self._nodes.pop(name, None):
            kill_with_children(node)
