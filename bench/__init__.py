"""lesionbench: benchmark skin-lesion classifiers. Each `bench` command is also a function here.

A study is a YAML file, or a dict with the same keys. `help(bench.run)` describes a function.

>>> study = bench.init("demo")
>>> report = bench.run(study).report
>>> report.tables["runs"]
>>> bench.predict(study, "photos")
"""

import importlib
from typing import TYPE_CHECKING, Any

from bench.errors import Refused
from bench.version import __version__ as __version__

if TYPE_CHECKING:
    from bench.api.cleaning import clean
    from bench.api.explaining import explain
    from bench.api.exporting import export
    from bench.api.fetching import fetch
    from bench.api.loading import load
    from bench.api.planning import plan
    from bench.api.predicting import predict
    from bench.api.reports import report
    from bench.api.running import run
    from bench.api.scoring import score
    from bench.api.server import ui
    from bench.api.statuses import status
    from bench.api.templates import init

__all__ = [
    "Refused",
    "clean",
    "explain",
    "export",
    "fetch",
    "init",
    "load",
    "plan",
    "predict",
    "report",
    "run",
    "score",
    "status",
    "ui",
]

_MODULES = {
    "clean": "cleaning",
    "explain": "explaining",
    "export": "exporting",
    "fetch": "fetching",
    "init": "templates",
    "load": "loading",
    "plan": "planning",
    "predict": "predicting",
    "report": "reports",
    "run": "running",
    "score": "scoring",
    "status": "statuses",
    "ui": "server",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `bench --help` imports no scientific library, and no command waits for another's.
    if name in _MODULES:
        return getattr(importlib.import_module(f"bench.api.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'bench' has no attribute {name!r}")
