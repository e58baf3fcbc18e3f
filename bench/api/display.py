"""A sweep's progress: live bars on a terminal, plain lines anywhere else."""

import math
from time import monotonic

from bench.api.terminal import Bars, Terminal
from bench.data.audit import describe_audit
from bench.data.manifest import images_by_class
from bench.metrics import METRICS, Scale
from bench.results.sets import SCORE_PREFIXES
from bench.sweep.planning import PlannedRun, StudyPlan
from bench.sweep.progress import Progress
from bench.sweep.scheduler import RunEnd, SweepStatus
from bench.text import counted, duration
from bench.training.job import MachineFault, Pruned, WorkerLost

_MOST_FINDINGS_SHOWN = 12


class Display(Bars, Progress):
    def __init__(self, terminal: Terminal) -> None:
        super().__init__(terminal)
        self._started: dict[str, float] = {}

    def decoding(self, done: int, total: int) -> None:
        self.show(f"Decoding images: {done:,} of {total:,}", done / total)

    def comparing(self, done: int, total: int) -> None:
        self.show(f"Looking for related images: {done / total:.0%}", done / total)

    def warn(self, text: str) -> None:
        self._terminal.warn(text)

    def planned(self, study_plan: StudyPlan, status: SweepStatus, causes: list[str]) -> None:
        dataset, say = study_plan.dataset, self._terminal.say
        self._logged_as, self._metric = study_plan.validation_metric or "", METRICS[dataset.task.metric]
        done, total = status.done, status.total
        if total:
            state = f"{counted(total, status.unit)}, {done:,} done, {total - done:,} to do"
        else:
            state = f"{counted(done, 'trial')} done, {duration(status.seconds_left or 0)} left"
        say(f"{study_plan.study.name}: {state}", "bold")
        counts = images_by_class(dataset.rows, dataset.task.classes)
        self._terminal.table(
            ["Class", *(name.capitalize() if name in SCORE_PREFIXES else name for name in counts)],
            ([name, *(f"{count:,}" for count in row)] for name, *row in counts.itertuples()),
        )
        for line in describe_audit(dataset.audit):
            say(f"  {line}")
        for finding in dataset.audit.findings[:_MOST_FINDINGS_SHOWN]:
            self.warn(f"    left out: {finding}" if finding.dropped else f"    {finding}")
        if (more := len(dataset.audit.findings) - _MOST_FINDINGS_SHOWN) > 0:
            self.warn(f"    and {more:,} more, which the report lists")
        for cause in causes:
            self.warn(cause)

    def started(self, run: PlannedRun) -> None:
        self._started[run.expected.name] = monotonic()

    def advanced(self, run: PlannedRun, phase: str, fraction: float, status: SweepStatus) -> None:
        if run.expected.name != next(iter(self._started)):  # the bar follows the oldest run
            return
        count = f"{status.done} of {status.total} {status.unit}s" if status.total else counted(status.done, "trial")
        others = [f"{len(self._started)} running"] if len(self._started) > 1 else []
        overall = (
            ", ".join([count, *others, *_outlook(status, self._metric.scale)]),
            status.done / (status.total or math.inf),
        )
        self.show(f"{run.expected.name}: {phase} {fraction:.0%}", fraction, overall)

    def handed_on(self, run: PlannedRun, fault: MachineFault) -> None:
        del self._started[run.expected.name]
        what = "lost its worker" if isinstance(fault, WorkerLost) else "failed on one worker"
        self.warn(f"{run.expected.name} {what}, and goes to another: {fault}")

    def ended(self, run: PlannedRun, run_end: RunEnd, status: SweepStatus) -> None:
        done, total = status.done, status.total
        took = duration(monotonic() - self._started.pop(run.expected.name))
        head = (f"[{done:>{len(str(total))}}/{total}] " if total else f"[{done}] ") + f"{run.expected.name}: "
        if isinstance(run_end, Pruned):
            self._terminal.say(f"{head}{run_end}, in {took}", "dim")
        elif isinstance(run_end, Exception):
            self._terminal.say(f"{head}FAILED, {run_end}", "red")
        else:
            parts = [f"{'scored again' if run.only_scores else 'trained'} in {took}"]
            if not math.isnan(score := run_end.get(self._logged_as, math.nan)):
                parts.append(f"validation {self._metric.name} {self._metric.scale.text(score)}")
            outlook = _outlook(status, self._metric.scale) if not self._terminal.is_terminal and done != total else []
            self._terminal.say(head + ", ".join(parts) + (f" ({', '.join(outlook)})" if outlook else ""))


def _outlook(status: SweepStatus, scale: Scale) -> list[str]:
    best = [] if status.best is None else [f"best validation score {scale.text(status.best)}"]
    return best if status.seconds_left is None else [*best, f"about {duration(status.seconds_left)} left"]
