"""lesionbench: each `bench` command is also a function here."""

import importlib
from typing import TYPE_CHECKING, Any

from bench.errors import Refused
from bench.version import __version__ as __version__

if TYPE_CHECKING:
    from bench.api.exporting import export
    from bench.api.fetching import fetch
    from bench.api.loading import load
    from bench.api.planning import plan
    from bench.api.predicting import predict
    from bench.api.reports import report
    from bench.api.running import run
    from bench.api.scoring import score
    from bench.api.server import ui
    from bench.api.templates import init

__all__ = ["Refused", "export", "fetch", "init", "load", "plan", "predict", "report", "run", "score", "ui"]

_MODULES = {
    "export": "exporting",
    "fetch": "fetching",
    "init": "templates",
    "load": "loading",
    "plan": "planning",
    "predict": "predicting",
    "report": "reports",
    "run": "running",
    "score": "scoring",
    "ui": "server",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `bench --help` imports no scientific library, and no command waits for another's.
    if name in _MODULES:
        return getattr(importlib.import_module(f"bench.api.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'bench' has no attribute {name!r}")
