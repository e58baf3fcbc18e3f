"""What fine-tuning costs: each phase's views, at rates that are timed on random pixels or counted in arithmetic."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from bench.study import Recipe
from bench.training.device import Clock, place, seconds_of, seeded, training_dtype, tuned
from bench.training.failures import retrying
from bench.training.graphs import may_replay
from bench.training.job import FROZEN_LAYERS, TRAINING, Job, TrainJob, scoring_phase
from bench.training.loop import fit, predict
from bench.training.memory import TIERS, MemoryBudget, own_tier, release_memory
from bench.training.methods import Estimate, Timing
from bench.training.network import Network
from bench.training.profile import Profile
from bench.training.store import Activations

# A CPU's time follows the arithmetic, so larger sizes are scaled from this one rather than waited for.
_LARGEST_TIMED_ON_CPU = 224
_HEAD_FLOPS = 1e6  # stands for a step's overhead, which is all there is when everything is frozen


class Rates(NamedTuple):
    """The cost of one view."""

    frozen: float
    train: float
    frozen_for_scoring: float
    predict: float


def estimate(jobs: Sequence[Job], profile: Profile, images: Mapping[str, int], timing: Timing | None) -> Estimate:
    if not timing:
        frozen, trunk = profile.frozen_flops, profile.trunk_flops
        rates = Rates(frozen, 3 * trunk + _HEAD_FLOPS, frozen, trunk + _HEAD_FLOPS)
        itemsize = 4 if jobs[0].recipe.precision == "float32" else 2  # most devices train in 16 bits
        return Estimate(_phases(jobs, profile, rates, images, itemsize, MemoryBudget(host=2**62))[0])
    recipe, device = max((job.recipe for job in jobs), key=lambda recipe: recipe.batch_size), timing.device
    side, batch = recipe.resolution, recipe.batch_size
    if device.type == "cpu":
        side, batch = min(side, _LARGEST_TIMED_ON_CPU), min(batch, 64)
    if (smaller := recipe.model_copy(update={"resolution": side, "batch_size": batch})) not in timing.known:
        timing.known[smaller] = _time_steps(smaller, device, timing.steps)
    timed, fitting = timing.known[smaller]
    rates = Rates(*(rate * (recipe.resolution / side) ** 2 for rate in timed))
    itemsize = training_dtype(recipe.precision, device).itemsize
    working = profile.working_bytes(recipe.batch_size, itemsize, device)
    phases, held, fraction = _phases(jobs, profile, rates, images, itemsize, MemoryBudget.measure(device, working))
    weights = 4 * profile.trunk_parameters * sum(isinstance(job, TrainJob) for job in jobs)
    largest_batch = fitting if fitting < batch else None
    return Estimate(phases, working + held[own_tier(device)], weights, held["disk"], fraction, largest_batch)


def _phases(
    jobs: Sequence[Job], profile: Profile, rates: Rates, images: Mapping[str, int], itemsize: int, budget: MemoryBudget
) -> tuple[list[dict[str, float]], Counter[str], float]:
    """Each job's cost by phase, the bytes that stores hold in each tier, and the stored share of the training rows."""
    held: Counter[str] = Counter()
    costs: list[dict[str, float]] = []
    stores: dict[tuple[str, int, int], tuple[float, float]] = {}

    def store(split: str, views: int, phase: str) -> tuple[float, float]:
        """The share of its rows that are stored, and the mean cost of one. The first job to need it fills it."""
        rows = left = images[split] * views
        size, computing = (itemsize, rates.frozen) if phase == FROZEN_LAYERS else (4, rates.frozen_for_scoring)
        if (key := (split, views, size)) in stores:  # in float32, a held-out fold is scored from the training store
            return stores[key]
        row_bytes, reading = profile.activation_values * size, 0.0
        for tier in TIERS if jobs[0].recipe.freeze != "none" else ():
            if granted := budget.claim(tier, left, row_bytes, lambda: computing):
                held[tier] += granted * row_bytes
                reading += granted * row_bytes * budget.read_seconds(tier)
                left -= granted
        costs[-1][phase] += (rows - left) * computing + reading
        stores[key] = 1 - left / rows, (reading + left * computing) / rows
        return stores[key]

    fraction = 1.0
    for job in jobs:
        recipe, epochs = job.recipe, 0
        costs.append(defaultdict(float))
        if isinstance(job, TrainJob):
            fraction, fetch = (0, rates.frozen)
            if not recipe.warp_source:
                fraction, fetch = store(job.train.split, recipe.train_views, FROZEN_LAYERS)
            views, epochs = len(job.train.rows) * recipe.train_views, recipe.epochs
            first_stage = recipe.head_epochs if recipe.warp_source else min(recipe.head_epochs, 1)
            costs[-1][TRAINING] += views * (epochs * (rates.train + fetch) + first_stage * (rates.predict + fetch))
        for name, part in job.evaluate.items():
            views = len(part.rows) * (recipe.test_views + (epochs if name == "validation" else 0))
            fetch = store(part.split, recipe.test_views, scoring_phase(part.split))[1]
            costs[-1]["trained layers"] += views * (rates.predict + fetch)
    return costs, held, fraction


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
    replays = may_replay(recipe, device, network.profile.working_bytes(count, dtype.itemsize, device))
    epochs = fit(model, source, images, images % 2, brief, seed=0, dtype=dtype, clock=clock, replays=replays)
    marks = [clock.seconds for _ in epochs]
    training = source.clock.seconds / count, float(np.median(np.diff(marks))) / len(images)
    source = stored(min(count, source.pass_rows), torch.float32)
    predicting = seconds_of(lambda: predict(model, source, torch.arange(source.rows)), device)
    return Rates(*training, source.clock.seconds / source.rows, predicting / source.rows)
