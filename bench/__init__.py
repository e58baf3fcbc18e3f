"""lesionbench: each `bench` command is also a function here."""

from typing import TYPE_CHECKING, Any

from bench.errors import Refused
from bench.version import __version__ as __version__

if TYPE_CHECKING:
    from bench.api import export, fetch, init, plan, predict, report, run, score, ui

__all__ = ["Refused", "export", "fetch", "init", "plan", "predict", "report", "run", "score", "ui"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `bench --help` imports no scientific library.
    if name in __all__:
        from bench import api

        return getattr(api, name)
    raise AttributeError(f"module 'bench' has no attribute {name!r}")
