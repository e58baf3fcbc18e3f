"""Predict a list of jobs' time, memory and disk, by timing a few real steps on random pixels."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
import psutil
import torch

from bench.errors import Refused
from bench.study import Recipe
from bench.training.device import Clock, place, seconds_of, seeded, training_dtype, tuned
from bench.training.failures import diagnose, retrying
from bench.training.fisher.descriptors import Describer
from bench.training.job import Diverged, Job
from bench.training.loop import fit, predict
from bench.training.memory import TIERS, MemoryBudget, own_tier, release_memory
from bench.training.network import Network
from bench.training.profile import Profile
from bench.training.store import Activations

# A CPU's time follows the arithmetic, so larger sizes are scaled from this one rather than waited for.
_LARGEST_TIMED_ON_CPU = 224
_SECONDS_PER_RUN = 0.2
# Rough figures for the paper's mixture, which is fitted on the CPU, and for the descriptors that are kept for it.
_SECONDS_PER_MIXTURE = 40
_FISHER_WORKING_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Rates:
    """Seconds per view."""

    frozen: float
    train: float
    frozen_for_scoring: float
    predict: float


@dataclass(frozen=True)
class Estimate:
    seconds: float
    memory_bytes: int
    """On the device that trains."""
    spilled_bytes: int
    """Activations that go to disk while their group runs."""
    weights_bytes: int
    stored_fraction: float
    largest_batch: int | None = None
    """The batch that did fit in the device's memory, if the group's own did not."""


def estimate(
    jobs: Sequence[Job],
    profiles: Mapping[object, Profile],
    images: Mapping[str, int],
    device: torch.device,
    steps: int | None = None,
) -> list[Estimate]:
    """One estimate per group. `images` counts each split; each group is timed for four rounds of `steps` steps."""
    steps = steps or (1 if device.type == "cpu" else 10)
    time_steps = functools.cache(functools.partial(_time_steps, device=device, steps=steps))
    base = psutil.Process().memory_info().rss if device.type != "cuda" else 0
    estimates = []
    for key, members in itertools.groupby(jobs, lambda job: job.recipe.group_key):
        group, profile = list(members), profiles[key]
        try:
            if group[0].recipe.method != "finetune":
                estimates.append(_estimate_fisher(group, profile, device, base))
                continue
            recipe = max((job.recipe for job in group), key=lambda recipe: recipe.batch_size)
            side = min(recipe.resolution, _LARGEST_TIMED_ON_CPU) if device.type == "cpu" else recipe.resolution
            batch = min(recipe.batch_size, 64) if device.type == "cpu" else recipe.batch_size
            timed, fitting = time_steps(recipe.model_copy(update={"resolution": side, "batch_size": batch}))
        except (Diverged, MemoryError, RuntimeError, ValueError) as error:
            raise Refused(f"{group[0].recipe.architecture} cannot be timed: {diagnose(error, device)}") from None
        rates = Rates(*(rate * (recipe.resolution / side) ** 2 for rate in astuple(timed)))
        whole = _estimate_group(group, profile, rates, images, device, base)
        estimates.append(replace(whole, largest_batch=fitting if fitting < batch else None))
    return estimates


def _estimate_group(
    jobs: list[Job], profile: Profile, rates: Rates, images: Mapping[str, int], device: torch.device, base: int
) -> Estimate:
    itemsize = training_dtype(jobs[0].recipe.precision, device).itemsize
    working = profile.working_bytes(max(job.recipe.batch_size for job in jobs), itemsize, device)
    budget = MemoryBudget.measure(device, working)
    held = dict.fromkeys(TIERS, 0)
    seconds = 0.0

    @functools.cache
    def store(split: str, views: int, itemsize: int) -> tuple[float, float]:
        """The share of its rows that are stored, and the mean seconds to read or recompute one."""
        nonlocal seconds
        rows = left = images[split] * views
        row_bytes, reading = profile.activation_values * itemsize, 0.0
        computing = rates.frozen_for_scoring if itemsize == 4 else rates.frozen
        for tier in TIERS if jobs[0].recipe.freeze != "none" else ():
            if granted := budget.claim(tier, left, row_bytes, lambda: computing):
                held[tier] += granted * row_bytes
                reading += granted * row_bytes * budget.read_seconds(tier)
                left -= granted
        seconds += (rows - left) * computing + reading
        return 1 - left / rows, (reading + left * computing) / rows

    fraction = 1.0
    for job in jobs:
        recipe, spent = job.recipe, _SECONDS_PER_RUN
        if not job.weights:
            fraction, fetch = (
                (0, rates.frozen) if recipe.warp_source else store(job.train.split, recipe.train_views, itemsize)
            )
            views = len(job.train.rows) * recipe.train_views
            first_stage = recipe.head_epochs if recipe.warp_source else min(recipe.head_epochs, 1)
            spent += views * (recipe.epochs * (rates.train + fetch) + first_stage * (rates.predict + fetch))
        for name, part in job.evaluate.items():
            views = len(part.rows) * (recipe.test_views + recipe.epochs * (name == "validation" and not job.weights))
            spent += views * (rates.predict + store(part.split, recipe.test_views, 4)[1])
        seconds += spent
    weights = sum(4 * profile.trunk_parameters for job in jobs if not job.weights)
    return Estimate(seconds, base + working + held[own_tier(device)], held["disk"], weights, fraction)


def _estimate_fisher(jobs: list[Job], profile: Profile, device: torch.device, base: int) -> Estimate:
    from bench.training.fisher.model import memory_needed  # scikit-learn takes a second to import

    count = 4 if device.type == "cpu" else 32
    frames = list(
        np.random.default_rng(0).integers(0, 256, (count, profile.resolution, profile.resolution, 3), np.uint8)
    )
    with tuned(device, shapes_repeat=False):
        describer = Describer(jobs[0].recipe, device)
        describing = describer.retrying(lambda: seconds_of(lambda: sum(map(len, describer.describe(frames))), device))
    seconds, memory, weights = 0.0, 0, 0
    for job in jobs:
        trained, size = 0 if job.weights else len(job.train.rows), 2 * job.recipe.fisher_components * profile.features
        seconds += (trained + sum(len(part.rows) for part in job.evaluate.values())) * describing / count
        seconds += _SECONDS_PER_MIXTURE * min(trained / 250, 1) * size / 65_536
        memory, weights = max(memory, memory_needed(trained, size)), weights + 4 * size * job.classes
    return Estimate(seconds, base + memory + _FISHER_WORKING_BYTES, 0, weights, 0)


def _time_steps(recipe: Recipe, device: torch.device, steps: int) -> tuple[Rates, int]:
    """The rates, and the batch size that they were timed at: the recipe's, unless that does not fit."""

    def halve_batch() -> bool:
        nonlocal recipe
        recipe = recipe.model_copy(update={"batch_size": recipe.batch_size // 2})
        return recipe.batch_size >= 2

    with tuned(device), seeded(0, device):
        rates = retrying(lambda: _time_batch(recipe, device, steps), halve_batch, device)
    release_memory(device)
    return rates, recipe.batch_size


def _time_batch(recipe: Recipe, device: torch.device, steps: int) -> Rates:
    """Every step reads the same one batch, so timing takes no more memory than training does."""
    count, dtype, network = recipe.batch_size, training_dtype(recipe.precision, device), Network(recipe)
    pixels = np.random.default_rng(0).integers(0, 256, (count, recipe.resolution, recipe.resolution, 3), np.uint8)
    frozen, model = place(network.frozen, device), place(network.trainable(recipe, 2, 0), device)

    def stored(images: int, dtype: torch.dtype) -> Activations:
        for _ in range(2):  # the first pass warms up
            source = Activations(frozen, pixels[:images], 1, dtype, device)
            source.fill(MemoryBudget(device=2**62) if own_tier(device) == "device" else MemoryBudget(host=2**62))
        return source

    source, images, clock = stored(count, dtype), torch.arange(count).repeat(steps), Clock(device)
    # The rate only has to keep the weights finite.
    brief = recipe.model_copy(update={"epochs": 4, "learning_rate": 1e-8, "head_lr_factor": 1.0})
    marks = [clock.seconds for _ in fit(model, source, images, images % 2, brief, seed=0, dtype=dtype, clock=clock)]
    training = source.clock.seconds / count, float(np.median(np.diff(marks))) / len(images)
    source = stored(min(count, source.pass_rows), torch.float32)
    predicting = seconds_of(lambda: predict(model, source, torch.arange(source.rows)), device)
    return Rates(*training, source.clock.seconds / source.rows, predicting / source.rows)
