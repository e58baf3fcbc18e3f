"""One fine-tuning run: train, or load stored weights, then predict."""

from functools import partial
from time import monotonic

import numpy as np
import safetensors.torch
import torch
from torch import nn

from bench.training.checkpoint import Checkpointer
from bench.training.device import Clock, PeakMemory
from bench.training.group import Group
from bench.training.job import TRAINING, Events, Job, Outcome
from bench.training.loop import equalise_priors, predict
from bench.training.stages import fit_in_stages

# A run that is over sooner pays nothing.
SECONDS_BETWEEN_CHECKPOINTS = 60


def run_finetune(job: Job, group: Group, events: Events) -> Outcome:
    peak = PeakMemory(group.device)
    model = group.network.trainable(job.recipe, job.classes, job.seed).to(group.device)
    if job.weights:
        model.load_state_dict(safetensors.torch.load(job.weights))
        return Outcome(*_evaluate(group, model, job, events))
    costs = _train(group, model, job, events, peak)
    if job.recipe.priors == "equal" and job.recipe.balance == "none":
        equalise_priors(model, torch.tensor(job.labels))
    probabilities, evaluation_costs = _evaluate(group, model, job, events)
    state = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    provenance = {"precision": str(group.dtype).removeprefix("torch."), "frozen_through": group.network.frozen_through}
    measurements = {**costs, **evaluation_costs, "peak_memory_bytes": peak.sample()}
    return Outcome(probabilities, measurements, provenance, safetensors.torch.save(state))


def _train(group: Group, model: nn.Sequential, job: Job, events: Events, peak: PeakMemory) -> dict[str, float]:
    recipe, clock, watching = job.recipe, Clock(group.device), Clock(group.device)
    source = group.for_training(job.train.split, recipe, events.advance)
    images, labels = torch.tensor(job.train.rows), torch.tensor(job.labels)
    advance = partial(events.advance, TRAINING)
    checkpointer, saved_at = Checkpointer(model, clock, job.checkpoint), monotonic()
    options = {"dtype": group.dtype, "clock": clock, "checkpointer": checkpointer}
    for curves in fit_in_stages(model, source, images, labels, recipe, seed=job.seed, advance=advance, **options):
        validation = None
        if held_out := job.evaluate.get("validation"):
            store = group.for_evaluation(held_out.split, recipe, events.advance)
            with watching.running():
                validation = predict(model, store, torch.tensor(held_out.rows), first_view_only=True)
        peak.sample()
        events.epoch(curves, validation)
        checkpointer.epochs += 1
        if monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
            events.checkpoint(checkpointer.dump())
            saved_at = monotonic()
    return {
        "train_seconds": clock.seconds,
        "frozen_seconds": source.clock.seconds,
        "alone_seconds": clock.seconds + source.clock.seconds,
        "curve_seconds": watching.seconds,
        "stored_fraction": source.stored_rows / source.rows,
    }


def _evaluate(
    group: Group, model: nn.Module, job: Job, events: Events
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    clock, frozen_seconds, probabilities = Clock(group.device), 0.0, {}
    for name, images in job.evaluate.items():
        store = group.for_evaluation(images.split, job.recipe, events.advance)
        frozen_seconds += store.clock.seconds * len(images.rows) * store.views / store.rows
        with clock.running():
            probabilities[name] = predict(model, store, torch.tensor(images.rows))
    count = sum(map(len, probabilities.values()))
    return probabilities, {
        "evaluation_seconds": clock.seconds,
        "inference_seconds": (clock.seconds + frozen_seconds) / count,
        "inference_frozen_seconds": frozen_seconds / count,
    }
