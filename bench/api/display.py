"""A sweep's progress: live bars on a terminal, plain lines anywhere else."""

import math
from collections.abc import Sequence
from time import monotonic

from bench.analysis.metrics import METRIC_NAMES
from bench.api.terminal import Bars, Terminal
from bench.data.audit import describe_audit
from bench.data.manifest import SPLITS
from bench.sweep.planning import Design, PlannedRun
from bench.sweep.progress import Progress
from bench.text import counted, duration

_MOST_FINDINGS_SHOWN = 12


class Display(Bars, Progress):
    def __init__(self, terminal: Terminal) -> None:
        super().__init__(terminal)
        self._best, self._left = -math.inf, ""

    def decoding(self, done: int, total: int) -> None:
        self.show(f"Decoding images: {done:,} of {total:,}", done / total)

    def planned(self, design: Design, runs: Sequence[PlannedRun]) -> None:
        dataset, say = design.dataset, self._terminal.say
        self._metric, self._metric_name = design.validation_metric, METRIC_NAMES[dataset.task.metric]
        self._done, self._total = sum(run.is_done for run in runs), len(runs)
        state = f"{self._done:,} done, {self._total - self._done:,} to do"
        say(f"{design.study.name}: {counted(self._total, 'run')}, {state}", "bold")
        sizes = ", ".join(f"{count:,} {split}" for split in SPLITS if (count := len(dataset.split(split))))
        say(f"Images: {sizes}. Classes: {', '.join(dataset.task.classes)}.")
        for line in describe_audit(dataset.audit):
            say(f"  {line}")
        for finding in dataset.audit.findings[:_MOST_FINDINGS_SHOWN]:
            say(f"    {'left out: ' * finding.dropped}{finding}", "yellow")
        if (more := len(dataset.audit.findings) - _MOST_FINDINGS_SHOWN) > 0:
            say(f"    and {more:,} more, which the report lists", "yellow")
        for run in runs:
            if run.is_done and run.stored:
                self._note_score(run.stored.metrics)

    def started(self, run: PlannedRun) -> None:
        self._name, self._started = run.expected.name, monotonic()
        self.advanced("starting", 0, None)

    def advanced(self, phase: str, fraction: float, seconds_left: float | None) -> None:
        if seconds_left is not None:
            self._left = f"about {duration(seconds_left)} left"
        standing = ", ".join([f"{self._done} of {self._total} runs", *self._standing()])
        self.show(f"{self._name}: {phase} {fraction:.0%}", fraction, (standing, self._done / self._total))

    def ended(self, run: PlannedRun, metrics: dict[str, float], failure: str | None) -> None:
        self._done += 1
        head = f"[{self._done:>{len(str(self._total))}}/{self._total}] {run.expected.name}: "
        if failure:
            self._terminal.say(f"{head}FAILED, {failure}", "red")
            return
        parts = [f"{'scored again' if run.is_trained else 'trained'} in {duration(monotonic() - self._started)}"]
        if not math.isnan(score := self._note_score(metrics)):
            parts.append(f"validation {self._metric_name} {100 * score:.1f}")
        standing = self._standing() if not self._terminal.is_terminal and self._done < self._total else []
        self._terminal.say(head + ", ".join(parts) + f" ({', '.join(standing)})" * bool(standing))

    def _note_score(self, metrics: dict[str, float]) -> float:
        score = metrics.get(self._metric or "", math.nan)
        self._best = max(self._best, score)
        return score

    def _standing(self) -> list[str]:
        best = f"best validation score {100 * self._best:.1f}" * math.isfinite(self._best)
        return [part for part in (best, self._left) if part]
