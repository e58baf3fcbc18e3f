"""Check the networks of the runs to do, and tell how long those will take."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

from bench.data.dataset import Dataset
from bench.data.decoding import Resize
from bench.study import Recipe
from bench.sweep.jobs import JobBuilder
from bench.sweep.planning import PlannedRun
from bench.training.device import CPU, tuned
from bench.training.estimate import Estimate, estimate
from bench.training.fisher.descriptors import Describer
from bench.training.job import FROZEN_LAYERS, TRAINING, scoring_phase
from bench.training.network import checked_network
from bench.training.profile import Profile
from bench.training.selection import Warn, choose_device, choose_devices, describe


@tuned(CPU)
def check_networks(dataset: Dataset, runs: Sequence[PlannedRun]) -> dict[object, Profile]:
    """Build each group's network once, so that a bad name, size or file is refused before any training."""
    recipes = {run.cell.recipe.group_key: run.cell.recipe for run in runs}
    return {key: _profile(dataset, recipe) for key, recipe in recipes.items()}


def _profile(dataset: Dataset, recipe: Recipe) -> Profile:
    if recipe.method == "finetune":
        return checked_network(recipe).profile
    describer = Describer(recipe, CPU)
    sizes = dataset.rows[["width", "height"]].median()
    side = round(math.sqrt(math.prod(Resize(recipe.fisher_frame, "frame").size(*sizes))))
    return Profile(frozen_flops=describer.flops_per_pixel * side**2, features=describer.width, resolution=side)


def estimate_groups(
    dataset: Dataset, runs: Sequence[PlannedRun], device: str, warn: Warn
) -> tuple[str, int, dict[object, Estimate]]:
    """The first device's name, how many such devices share the work, and an estimate by group."""
    devices, profiles = choose_devices(device, warn), check_networks(dataset, runs)
    chosen = choose_device(device, warn) if len(devices) > 1 else devices[0]  # one of several is not tried yet
    count = 1 if chosen.type == "cpu" else len(devices)  # CPU workers divide the cores
    jobs = [JobBuilder(dataset, run).job(b"stored" if run.only_scores else None) for run in runs]
    estimates = estimate(jobs, profiles, dataset.rows["split"].value_counts().to_dict(), chosen)
    return describe(chosen), count, dict(zip(profiles, estimates, strict=True))


class Countdown:
    """Time left: each run's arithmetic, at the pace that its group, its architecture or the study has kept."""

    def __init__(self, dataset: Dataset, runs: Sequence[PlannedRun], profiles: Mapping[object, Profile]) -> None:
        counts = dataset.rows["split"].value_counts().to_dict()
        self._phases: dict[str, dict[str, float]] = {}
        self._done: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._marks: dict[str, float] = {}
        self._left: dict[Any, float] = defaultdict(float)
        self._spent: dict[object, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for run in runs:
            group = run.cell.recipe.group_key
            self._phases[run.expected.key] = phases = _work(run, profiles[group], counts, group not in self._left)
            self._left[group] += sum(phases.values())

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


def _work(run: PlannedRun, profile: Profile, counts: Mapping[str, int], opens_group: bool) -> dict[str, float]:
    """A run's arithmetic by phase. The first of a group computes the frozen layers for all."""
    recipe, trained = run.cell.recipe, 0 if run.only_scores else counts["train"]
    scored = {split: count for split, count in counts.items() if split != "train"}
    if recipe.method != "finetune":
        images = {TRAINING: trained, **{scoring_phase(split): count for split, count in scored.items()}}
        return {phase: profile.frozen_flops * count for phase, count in images.items()}
    if run.cell.fold is not None:
        scored["train"] = counts["train"]  # the held-out fold lies among them
    views, frozen = trained * recipe.train_views, profile.frozen_flops
    per_view = 3 * profile.trunk_flops + (0 if recipe.stores_activations else frozen) + 1e6
    return {
        FROZEN_LAYERS: opens_group * recipe.stores_activations * frozen * views,
        TRAINING: per_view * views * recipe.epochs,
        **{scoring_phase(split): opens_group * frozen * count * recipe.test_views for split, count in scored.items()},
        "trained layers": (profile.trunk_flops + 1e6) * sum(scored.values()) * recipe.test_views,
    }
