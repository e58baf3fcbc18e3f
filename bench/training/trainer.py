"""Run jobs one after another on one device, keeping the current group's activations."""

from functools import partial

import numpy as np
import safetensors.torch
import timm
import torch
from torch import nn

from bench.training.device import Clock, PeakMemory, describe, release_memory, seeded, tuned
from bench.training.group import Group, Pixels
from bench.training.job import Events, Job, Outcome, RunFailed
from bench.training.loop import Diverged, fit, predict


class Trainer:
    def __init__(self, pixels: Pixels, device: torch.device) -> None:
        self._pixels, self._device = pixels, device
        self._group: Group | None = None

    def run(self, job: Job, events: Events) -> Outcome:
        try:
            with tuned(self._device), seeded(job.seed, self._device):
                return self._run(job, events)
        except Diverged as error:
            raise RunFailed(f"diverged: {error}") from None
        except (MemoryError, RuntimeError, ValueError) as error:
            detail = " ".join(str(error).split())[:300]
        # Out here the traceback, which holds the run's tensors, is gone.
        self.release()
        if not detail or any(sign in detail.lower() for sign in ("memory", "allocate", "is free")):
            raise RunFailed(f"out of memory: {detail or 'on the host'}; try a smaller batch_size or resolution")
        raise RunFailed(detail)

    def release(self) -> None:
        if self._group:
            self._group = None
            release_memory(self._device)

    def _run(self, job: Job, events: Events) -> Outcome:
        if not (self._group and self._group.serves(job.recipe)):
            self.release()
            self._group = Group(job.recipe, self._pixels, self._device)
        group, peak = self._group, PeakMemory(self._device)
        model = group.network.trainable(job.recipe, job.classes, job.seed).to(self._device)
        if job.weights:
            model.load_state_dict(safetensors.torch.load(job.weights))
            return Outcome(*_evaluate(group, model, job, events))
        costs = _train(group, model, job, events, peak)
        probabilities, evaluation_costs = _evaluate(group, model, job, events)
        state = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
        provenance = {
            "device": describe(self._device),
            "precision": str(group.dtype).removeprefix("torch."),
            "frozen_through": group.network.frozen_through,
            "version.torch": torch.__version__,
            "version.timm": timm.__version__,
        }
        measurements = {**costs, **evaluation_costs, "peak_memory_bytes": peak.sample()}
        return Outcome(probabilities, measurements, provenance, safetensors.torch.save(state))


def _train(group: Group, model: nn.Sequential, job: Job, events: Events, peak: PeakMemory) -> dict[str, float]:
    recipe, clock, watching = job.recipe, Clock(group.device), Clock(group.device)
    source = group.activations(job.train.split, recipe.train_views, group.dtype, events.advance)
    images, labels = torch.tensor(job.train.rows), torch.tensor(job.labels)
    advance = partial(events.advance, "training")
    for curves in fit(
        model, source, images, labels, recipe, seed=job.seed, dtype=group.dtype, clock=clock, advance=advance
    ):
        validation = None
        if held_out := job.evaluate.get("validation"):
            store = group.activations(held_out.split, recipe.test_views, torch.get_default_dtype(), events.advance)
            with watching.running():
                validation = predict(model, store, torch.tensor(held_out.rows), first_view_only=True)
        peak.sample()
        events.epoch(curves, validation)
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
        store = group.activations(images.split, job.recipe.test_views, torch.get_default_dtype(), events.advance)
        frozen_seconds += store.clock.seconds * len(images.rows) * store.views / store.rows
        with clock.running():
            probabilities[name] = predict(model, store, torch.tensor(images.rows))
    count = sum(map(len, probabilities.values()))
    return probabilities, {
        "evaluation_seconds": clock.seconds,
        "inference_seconds": (clock.seconds + frozen_seconds) / count,
        "inference_frozen_seconds": frozen_seconds / count,
    }
