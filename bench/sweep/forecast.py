"""Check the networks of the runs to do, and tell how long those will take."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

import psutil

from bench.data.dataset import Dataset
from bench.errors import Refused
from bench.study.code import describe_fault
from bench.sweep.jobs import JobBuilder
from bench.sweep.planning import PlannedRun, by_group
from bench.training.device import CPU, seeded, tuned
from bench.training.failures import diagnose
from bench.training.job import Diverged, Job, TrainJob
from bench.training.methods import Estimate, Timing, runner_of
from bench.training.profile import Profile
from bench.training.selection import Warn, choose_device, choose_devices, describe
from bench.training.users_code import try_on_a_batch


@tuned(CPU)
def check_networks(dataset: Dataset, runs: Sequence[PlannedRun]) -> dict[object, Profile]:
    with seeded(0, CPU):
        for recipe in {tuple(run.cell.recipe.code.items()): run.cell.recipe for run in runs}.values():
            try_on_a_batch(recipe, len(dataset.trained_classes))
    recipes = {run.cell.recipe.group_key: run.cell.recipe for run in runs}
    width, height = dataset.rows[["width", "height"]].median()
    return {key: runner_of(recipe).profile(recipe, (width, height)) for key, recipe in recipes.items()}


def estimate_groups(
    dataset: Dataset, runs: Sequence[PlannedRun], profiles: Mapping[object, Profile], device: str, warn: Warn
) -> tuple[str, int, dict[object, Estimate]]:
    """The first device's name, how many such devices share the work, and an estimate by group."""
    devices = choose_devices(device, warn)
    chosen = choose_device(device, warn) if len(devices) > 1 else devices[0]  # one of several is not tried yet
    count, steps = (1, 1) if chosen.type == "cpu" else (len(devices), 10)  # CPU workers divide the cores
    base = 0 if chosen.type == "cuda" else psutil.Process().memory_info().rss
    try:
        estimates = _estimates(dataset, runs, profiles, Timing(chosen, steps))
    except Exception as error:
        if not isinstance(error, Diverged | MemoryError | RuntimeError | ValueError) and not describe_fault(error):
            raise
        raise Refused(f"the study's networks cannot be timed: {diagnose(error, chosen)}") from None
    estimates = {key: replace(each, memory_bytes=base + each.memory_bytes) for key, each in estimates.items()}
    return describe(chosen), count, estimates


def _estimates(
    dataset: Dataset, runs: Sequence[PlannedRun], profiles: Mapping[object, Profile], timing: Timing | None
) -> dict[object, Estimate]:
    images = dataset.rows["split"].value_counts().to_dict()
    by_fold: dict[int | None, TrainJob] = {}  # a fold's jobs have the same images, which are slow to look up

    def job_of(run: PlannedRun) -> Job:
        if run.cell.fold not in by_fold:
            by_fold[run.cell.fold] = JobBuilder(dataset, replace(run, stored=None)).job()
        job = replace(by_fold[run.cell.fold], recipe=run.cell.recipe)
        return job.scoring(b"") if run.only_scores else job

    return {
        key: runner_of(group[0].cell.recipe).estimate([job_of(run) for run in group], profiles[key], images, timing)
        for key, group in by_group(runs).items()
    }


class Countdown:
    """Time left: each run's arithmetic, at the pace that its group, its architecture or the study has kept."""

    def __init__(self, dataset: Dataset, runs: Sequence[PlannedRun], profiles: Mapping[object, Profile]) -> None:
        self._phases: dict[str, dict[str, float]] = {}
        self._done: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._marks: dict[str, float] = {}
        self._spent: dict[object, list[float]] = defaultdict(lambda: [0.0, 0.0])
        estimates = _estimates(dataset, runs, profiles, None)
        self._left: dict[Any, float] = {key: estimate.seconds for key, estimate in estimates.items()}
        for key, group in by_group(runs).items():
            self._phases.update(zip((run.expected.key for run in group), estimates[key].phases, strict=True))

    def work_left(self, group: object) -> float:
        return self._left[group]

    def start(self, run: PlannedRun) -> None:
        self._marks[run.expected.key] = monotonic()

    def advance(self, run: PlannedRun, phase: str, fraction: float) -> None:
        key, group, now = run.expected.key, run.cell.recipe.group_key, monotonic()
        # A run that lost its worker goes over some of its work again.
        work = max(self._phases[key].get(phase, 0) * fraction - self._done[key][phase], 0)
        for scope in (group, group[0], None):
            self._spent[scope][0] += now - self._marks[key]
            self._spent[scope][1] += work
        self._left[group] -= work
        self._done[key][phase] += work
        self._marks[key] = now

    def end(self, run: PlannedRun) -> None:
        for phase in self._phases[run.expected.key]:
            self.advance(run, phase, 1)

    def seconds_left(self) -> float | None:
        if self._spent[None][0] < 1 or not self._spent[None][1]:
            return None
        total = 0.0
        for group, work in self._left.items():
            seconds, done = next(self._spent[scope] for scope in (group, group[0], None) if self._spent[scope][1])
            total += max(work, 0) * seconds / done
        return total
