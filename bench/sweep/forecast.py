"""Check the networks of the runs to do, and tell how long those will take."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

from bench.data.dataset import Dataset
from bench.data.decoding import Square
from bench.study import Recipe
from bench.sweep.jobs import Translator
from bench.sweep.planning import PlannedRun
from bench.training.device import choose_device, choose_devices, describe
from bench.training.estimate import Estimate, estimate
from bench.training.fisher.descriptors import Describer
from bench.training.network import Profile, checked_network


def check_networks(dataset: Dataset, runs: Sequence[PlannedRun]) -> dict[object, Profile]:
    """Build each group's network once, so that a bad name, size or file is refused before any training."""
    recipes = {run.cell.recipe.group_key: run.cell.recipe for run in runs}
    return {key: _profile(dataset, recipe) for key, recipe in recipes.items()}


def _profile(dataset: Dataset, recipe: Recipe) -> Profile:
    if recipe.method == "finetune":
        return checked_network(recipe).profile
    describer = Describer(recipe, choose_device("cpu"))
    sizes = dataset.rows[["width", "height"]].median()
    side = round(math.sqrt(math.prod(Square(recipe.fisher_frame, "frame").size(*sizes))))
    return Profile(frozen_flops=describer.flops_per_pixel * side**2, features=describer.width, resolution=side)


def estimate_groups(
    dataset: Dataset, runs: Sequence[PlannedRun], device: str
) -> tuple[str, int, dict[object, Estimate]]:
    """The first device's name, how many such devices share the work, and an estimate by group."""
    devices, profiles = choose_devices(device), check_networks(dataset, runs)
    chosen, count = devices[0], 1 if devices[0].type == "cpu" else len(devices)  # CPU workers divide the cores
    jobs = [Translator(dataset, run).job(b"stored" if run.is_trained else None) for run in runs]
    estimates = estimate(jobs, profiles, dataset.rows["split"].value_counts().to_dict(), chosen)
    return describe(chosen), count, dict(zip(profiles, estimates, strict=True))


class Countdown:
    """Time left: each run's arithmetic, at the pace that its group, its architecture or the study has kept."""

    def __init__(self, dataset: Dataset, runs: Sequence[PlannedRun], profiles: Mapping[object, Profile]) -> None:
        counts = dataset.rows["split"].value_counts()
        trained, held_out = counts["train"], counts.sum() - counts["train"]
        self._work: dict[str, tuple[float, float]] = {}
        self._marks: dict[str, tuple[float, float]] = {}
        self._left: dict[Any, float] = defaultdict(float)
        self._spent: dict[object, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for run in runs:
            recipe, profile = run.cell.recipe, profiles[run.cell.recipe.group_key]
            views = 0 if run.is_trained else trained * recipe.train_views
            per_view = 3 * profile.trunk_flops + (0 if recipe.stores_activations else profile.frozen_flops) + 1e6
            own = per_view * (views * recipe.epochs + held_out * recipe.test_views / 3)
            if recipe.method != "finetune":
                own = profile.frozen_flops * (trained * (not run.is_trained) + held_out)
            opens_group = recipe.stores_activations and recipe.group_key not in self._left
            shared = opens_group * profile.frozen_flops * (views + held_out * recipe.test_views)
            self._work[run.expected.key] = shared, own
            self._left[recipe.group_key] += shared + own

    def work_left(self, group: object) -> float:
        return self._left[group]

    def start(self, run: PlannedRun) -> None:
        done, _ = self._marks.get(run.expected.key, (0.0, 0.0))  # more than 0 if it lost a worker
        self._marks[run.expected.key] = done, monotonic()

    def advance(self, run: PlannedRun, phase: str, fraction: float) -> None:
        key, group = run.expected.key, run.cell.recipe.group_key
        (shared, own), (before, marked), now = self._work[key], self._marks[key], monotonic()
        work = max((shared + own * fraction if phase == "training" else shared * fraction) - before, 0)
        for scope in (group, group[0], None):
            self._spent[scope][0] += now - marked
            self._spent[scope][1] += work
        self._left[group] -= work
        self._marks[key] = before + work, now

    def seconds_left(self) -> float | None:
        if self._spent[None][0] < 1 or not self._spent[None][1]:
            return None
        total = 0.0
        for group, work in self._left.items():
            seconds, done = next(self._spent[scope] for scope in (group, group[0], None) if self._spent[scope][1])
            total += max(work, 0) * seconds / done
        return total
