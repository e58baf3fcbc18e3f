"""`bench run`"""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bench.api.display import Display
from bench.api.studies import read_study
from bench.api.terminal import Terminal
from bench.tracking.location import Location

if TYPE_CHECKING:
    from bench.api.reports import Report


@dataclass(frozen=True)
class Sweep:
    """Runs by name, and the report."""

    reused: list[str]
    trained: list[str]
    rescored: list[str]
    pruned: list[str]
    failed: dict[str, str]
    """With the reason."""
    report: "Report"


def run(study: str | Path, device: str = "auto", *, ray: str | None = None, quiet: bool = False) -> Sweep:
    """Train what MLflow lacks of a study, then write its report. Calling it again resumes.

    `ray` is the address of a Ray cluster to train on, or "local" to start one.
    """
    settings, location, terminal = read_study(study), Location.current(), Terminal(quiet)
    with location.study_lock(settings.name):
        # These take seconds to import, and a refusal of the file or the lock should not wait for them.
        from bench.api.reports import report
        from bench.sweep.runner import run_sweep
        from bench.tracking.store import store_errors

        with Display(terminal) as display, store_errors(location):
            tally = run_sweep(settings, location, device, display, ray)
        written = report(settings, quiet=quiet)
    terminal.say(f"Browse the runs: bench ui {shlex.quote(str(study))}")
    return Sweep(**vars(tally), report=written)
