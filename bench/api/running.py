"""`bench run`"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bench.api.studies import GivenStudy, read_study
from bench.api.terminal import Terminal
from bench.results.runs import Tally
from bench.tracking.location import Location

if TYPE_CHECKING:
    from bench.api.reports import Report


@dataclass(frozen=True, kw_only=True, repr=False)
class Sweep(Tally):
    """Runs by name, and the report."""

    report: "Report"

    def __repr__(self) -> str:
        counts = [f"{len(runs):,} {what}" for what, runs in vars(self).items() if what != "report" and runs]
        return f"<Sweep: {', '.join(counts) or 'no runs'}; report: {self.report!r}>"


def run(study: GivenStudy, device: str = "auto", *, ray: str | None = None, quiet: bool = False) -> Sweep:
    """Train the runs of `study`, a file or a dict, that MLflow lacks, then write its report. Calling it again resumes.

    `device` is "auto" (every GPU), "cpu", "mps" or a list such as "cuda:0,cuda:2". `ray` is a Ray cluster's
    "HOST:PORT", "auto", or "local" to start one. `quiet` prints nothing. The result has the `report`, and the run names
    `reused`, `trained`, `rescored`, `pruned` and `failed` (with reasons): a failed run raises nothing. Raises `Refused`
    if the study, its data, the device or the store cannot be used, or the study is already running.

    >>> sweep = bench.run("study.yaml")
    >>> sweep.failed, sweep.report.html
    """
    settings, location, terminal = read_study(study), Location.current(), Terminal(quiet)
    with location.study_lock(settings.name):
        # These take seconds to import, and a refusal of the file or the lock should not wait for them.
        from bench.api.display import Display
        from bench.api.reports import report
        from bench.sweep.runner import run_sweep
        from bench.tracking.store import store_errors

        with Display(terminal) as display, store_errors(location):
            tally = run_sweep(settings, location, device, display, ray)
        written = report(settings, quiet=quiet)
    name = settings.name if isinstance(study, Mapping) else str(study)
    terminal.say(f"Browse the runs: bench ui {shlex.quote(name)}")
    return Sweep(**vars(tally), report=written)
