"""`bench plan`"""

import math
from dataclasses import dataclass
from time import monotonic

from bench.analysis.support import case_numbers, too_few_cases
from bench.api.display import Display
from bench.api.studies import GivenStudy, read_study
from bench.api.terminal import Terminal
from bench.results import Audit
from bench.study.recipe import GROUP_SETTINGS
from bench.sweep.causes import causes
from bench.sweep.planning import by_group, in_groups
from bench.sweep.reuse import StoredWork
from bench.sweep.runner import read_scheduler
from bench.sweep.search import Search
from bench.text import byte_size, duration
from bench.tracking.location import Location
from bench.tracking.store import store_errors


@dataclass(frozen=True, repr=False)
class Plan:
    done: list[str]
    to_do: list[str]
    seconds: float
    memory_bytes: int
    disk_bytes: int
    audit: Audit

    def __repr__(self) -> str:
        return f"<Plan: {len(self.done):,} done, {len(self.to_do):,} to do, about {duration(self.seconds)}>"


def plan(study: GivenStudy, device: str = "auto", *, quiet: bool = False) -> Plan:
    """Check `study`, a file or a dict, and its data, and estimate what is left to do. Nothing is trained or logged.

    `device` is as for `run`, and `quiet` prints nothing. The result has the run names `done` and `to_do`, the
    estimates `seconds`, `memory_bytes` and `disk_bytes`, and the leakage `audit`. Raises `Refused` if the study, its
    data or the device cannot be used.

    >>> plan = bench.plan("study.yaml")
    >>> len(plan.to_do), plan.seconds
    """
    settings, location, terminal = read_study(study), Location.current(), Terminal(quiet)
    with Display(terminal) as display, store_errors(location):
        work = StoredWork(settings, location, display.decoding, display.comparing)
        study_plan, dataset, scheduler = work.study_plan, work.study_plan.dataset, read_scheduler(work)
        display.planned(study_plan, status := scheduler.status(), [*work.notes, *causes(study_plan, scheduler.runs)])
        runs = in_groups([*scheduler.runs, *scheduler.preview()]) if isinstance(scheduler, Search) else scheduler.runs
        to_do = [run for run in runs if not run.is_done]
        names = [run.expected.name for run in runs if run.is_done], [run.expected.name for run in to_do]
    scored = dataset.evaluated_rows(None).query("split != 'train'")
    for name, rows in scored[scored["label"].isin(dataset.task.classes)].groupby("split"):
        if reason := too_few_cases(f"{name} images", rows["label"].to_numpy(), case_numbers(rows["group"])):
            terminal.warn(reason)
    if not to_do:
        terminal.say("Nothing is left to train.")
        return Plan(*names, 0, 0, 0, dataset.audit)

    started = monotonic()
    from bench.sweep.forecast import check_networks, estimate_groups  # it imports torch

    profiles = check_networks(dataset, to_do)
    start_up = monotonic() - started  # a run begins with the same steps
    machine, devices, estimates = estimate_groups(dataset, to_do, profiles, device, terminal.warn)
    rows, too_large = [], []
    for key, group in by_group(runs).items():
        name = settings.run_name(group[0].cell, GROUP_SETTINGS)
        done = sum(run.is_done for run in group)
        row = [name, str(done), str(len(group) - done)]
        if estimate := estimates.get(key):
            row += [duration(estimate.seconds), byte_size(estimate.memory_bytes), f"{estimate.stored_fraction:.0%}"]
            if estimate.largest_batch:
                too_large.append(f"{name} would run out of memory; a batch_size of {estimate.largest_batch} fits.")
        rows.append(row)
    terminal.table(["Group", "Done", "To do", "Time", "Memory", "Stored"], rows)
    for line in too_large:
        terminal.warn(line)
    sizes = dataset.rows.value_counts(["width", "height"]).items()
    pixels = sum(3 * count * math.prod(resize.size(*size)) for size, count in sizes for resize in dataset.resizes)
    weights = sum(estimate.weights_bytes for estimate in estimates.values())
    spilled = max(estimate.spilled_bytes for estimate in estimates.values())
    seconds = sum(estimate.seconds for estimate in estimates.values()) / min(devices, len(to_do))
    if isinstance(scheduler, Search):
        seconds = min(seconds, max(scheduler.seconds_allowed, 0)) if status.total else max(scheduler.seconds_allowed, 0)
        terminal.say("These are random trials, run to their end: the search will choose others, and may prune them.")
    seconds += start_up
    memory = max(estimate.memory_bytes for estimate in estimates.values())
    machine = f"{devices} × {machine}" if devices > 1 else machine
    terminal.say(f"About {duration(seconds)} on {machine}, with {byte_size(memory)} of memory.", "bold")
    terminal.say(
        f"Disk: {byte_size(weights)} of trained weights, {byte_size(pixels)} of cached pixels"
        + (f", and up to {byte_size(spilled)} of activations while a group runs" if spilled else "")
        + "."
    )
    return Plan(*names, seconds, memory, weights + pixels + spilled, dataset.audit)
