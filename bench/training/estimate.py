"""Predict a list of jobs' time, memory and disk, by timing a few real steps on random pixels."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import psutil
import torch

from bench.study import Recipe
from bench.training.device import Clock, release_memory, seeded, training_dtype, tuned
from bench.training.fisher.descriptors import Describer
from bench.training.job import Job
from bench.training.loop import fit, predict
from bench.training.network import Network, Profile
from bench.training.store import Activations, Room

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
        if group[0].recipe.method != "finetune":
            estimates.append(_estimate_fisher(group, profile, device, base))
            continue
        recipe = max((job.recipe for job in group), key=lambda recipe: recipe.batch_size)
        side = min(recipe.resolution, _LARGEST_TIMED_ON_CPU) if device.type == "cpu" else recipe.resolution
        batch = min(recipe.batch_size, 64) if device.type == "cpu" else recipe.batch_size
        timed = time_steps(recipe.model_copy(update={"resolution": side, "batch_size": batch}))
        scale = (recipe.resolution / side) ** 2
        rates = Rates(timed.frozen * scale, timed.train * scale, timed.predict * scale)
        estimates.append(_estimate_group(group, profile, rates, images, device, base))
    return estimates


def _estimate_group(
    jobs: list[Job], profile: Profile, rates: Rates, images: Mapping[str, int], device: torch.device, base: int
) -> Estimate:
    itemsize = training_dtype(jobs[0].recipe.precision, device).itemsize
    working = profile.working_bytes(max(job.recipe.batch_size for job in jobs), itemsize)
    room = Room.measure(device, working)
    held = dict.fromkeys(("device", "host", "disk"), 0)
    seconds = 0.0

    @functools.cache
    def stored(split: str, views: int, itemsize: int) -> float:
        nonlocal seconds
        rows = left = images[split] * views
        row_bytes = profile.activation_values * itemsize
        for tier in held if jobs[0].recipe.freeze != "none" else ():
            granted = room.claim(tier, left, row_bytes)
            held[tier] += granted * row_bytes
            left -= granted
        seconds += (rows - left) * rates.frozen
        return 1 - left / rows

    fraction = 1.0
    for job in jobs:
        recipe, spent = job.recipe, _SECONDS_PER_RUN
        if not job.weights:
            fraction = 0 if recipe.warp_source else stored(job.train.split, recipe.train_views, itemsize)
            views = len(job.train.rows) * recipe.train_views * recipe.epochs
            spent += views * (rates.train + (1 - fraction) * rates.frozen)
            first_stage = recipe.head_epochs if recipe.warp_source else min(recipe.head_epochs, 1)
            spent += views / recipe.epochs * first_stage * (rates.predict + (1 - fraction) * rates.frozen)
        for name, part in job.evaluate.items():
            views = len(part.rows) * (recipe.test_views + recipe.epochs * (name == "validation" and not job.weights))
            spent += views * (rates.predict + (1 - stored(part.split, recipe.test_views, 4)) * rates.frozen)
        seconds += spent
    memory = base + working + held["device" if device.type == "cuda" else "host"]
    weights = sum(4 * profile.trunk_parameters for job in jobs if not job.weights)
    return Estimate(seconds, memory, held["disk"], weights, fraction)


def _estimate_fisher(jobs: list[Job], profile: Profile, device: torch.device, base: int) -> Estimate:
    from bench.training.fisher.model import memory_needed  # scikit-learn takes a second to import

    count = 4 if device.type == "cpu" else 32
    frames = list(
        np.random.default_rng(0).integers(0, 256, (count, profile.resolution, profile.resolution, 3), np.uint8)
    )
    with tuned(device):
        describer = Describer(jobs[0].recipe, device)
        for clock in (Clock(device), Clock(device)):  # the first pass warms up
            with clock.running():
                list(describer.describe(frames))
    seconds, memory, weights = 0.0, 0, 0
    for job in jobs:
        trained, size = 0 if job.weights else len(job.train.rows), 2 * job.recipe.fisher_components * profile.features
        seconds += (trained + sum(len(part.rows) for part in job.evaluate.values())) * clock.seconds / count
        seconds += _SECONDS_PER_MIXTURE * min(trained / 250, 1) * size / 65_536
        memory, weights = max(memory, memory_needed(trained, size)), weights + 4 * size * job.classes
    return Estimate(seconds, base + memory + _FISHER_WORKING_BYTES, 0, weights, 0)


def _time_steps(recipe: Recipe, device: torch.device, steps: int) -> Rates:
    count, dtype = steps * recipe.batch_size, training_dtype(recipe.precision, device)
    pixels = np.random.default_rng(0).integers(0, 256, (count, recipe.resolution, recipe.resolution, 3), np.uint8)
    images, clock = torch.arange(count), Clock(device)
    # The rate only has to keep the weights finite.
    brief = recipe.model_copy(update={"epochs": 4, "learning_rate": 1e-8, "head_lr_factor": 1.0})
    with tuned(device), seeded(0, device):
        network = Network(recipe)
        model = network.trainable(recipe, 2, 0).to(device)
        frozen = []
        for _ in range(2):  # the first pass warms up
            source = Activations(network.frozen.to(device), pixels, 1, dtype, device)
            source.fill(Room(**{"device" if device.type == "cuda" else "host": 2**62}))
            frozen.append(source.clock.seconds)
        marks = [clock.seconds for _ in fit(model, source, images, images % 2, brief, seed=0, dtype=dtype, clock=clock)]
        exact = Activations(network.frozen, pixels, 1, torch.float32, device)
        exact.fill(Room(**{"device" if device.type == "cuda" else "host": 2**62}))
        predict(model, exact, images)
        started = perf_counter()
        predict(model, exact, images)
        predicting = perf_counter() - started
    release_memory(device)
    return Rates(frozen[-1] / count, float(np.median(np.diff(marks))) / count, predicting / count)
