"""One fine-tuning run: train, or load stored weights, then predict."""

from functools import partial
from time import monotonic

import numpy as np
import safetensors.torch
import torch
from torch import nn

from bench.training.checkpoint import Checkpointer
from bench.training.device import Clock, place, seeded
from bench.training.fingerprint import require_same_weights
from bench.training.group import Group
from bench.training.job import TRAINING, Events, Images, Job, Outcome, keeping
from bench.training.loop import equalise_priors, predict
from bench.training.memory import PeakMemory
from bench.training.stages import fit_in_stages

# A run that is over sooner pays nothing.
SECONDS_BETWEEN_CHECKPOINTS = 60


def run_finetune(job: Job, group: Group, events: Events, machine: dict[str, str]) -> Outcome:
    """`machine` is the provenance that all its runs share."""
    run = _Run(job, group, events)
    if job.weights:
        require_same_weights(group.network.fingerprint, job.fingerprint, job.recipe.architecture)
        model = group.retrying(run.new_model)
        model.load_state_dict(safetensors.torch.load(job.weights))
        if job.priors_shift:
            equalise_priors(model, torch.tensor(job.labels), job.priors_shift)
        return Outcome(*run.evaluate(model), weights=_saved(model) if job.priors_shift else None)
    model, costs = group.retrying(run.train)
    if job.recipe.shifts_priors:
        equalise_priors(model, torch.tensor(job.labels))
    weights, precision = _saved(model), str(group.dtype).removeprefix("torch.")
    frozen = {"frozen_through": group.network.frozen_through, "fingerprint": group.network.fingerprint}
    provenance = {"precision": precision, **frozen, **machine}
    with keeping(Outcome({}, {**costs, "peak_memory_bytes": run.peak.sample()}, provenance, weights), events):
        probabilities, evaluation_costs = run.evaluate(model)
    measurements = {**costs, **evaluation_costs, "peak_memory_bytes": run.peak.sample()}
    return Outcome(probabilities, measurements, provenance, weights)


def _saved(model: nn.Module) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()})


class _Run:
    def __init__(self, job: Job, group: Group, events: Events) -> None:
        self._job, self._group, self._events = job, group, events
        self._checkpoint, self._epochs_reported = job.checkpoint, 0
        self.peak = PeakMemory(group.device)

    def new_model(self) -> nn.Sequential:
        job, group = self._job, self._group
        return place(group.network.trainable(job.recipe, job.classes, job.seed), group.device)

    def train(self) -> tuple[nn.Sequential, dict[str, float]]:
        """The model and its costs. Called again, it goes on from the last checkpoint to the same result."""
        with seeded(self._job.seed, self._group.device):
            model = self.new_model()
            return model, self._fit(model)

    def evaluate(self, model: nn.Module) -> tuple[dict[str, np.ndarray], dict[str, float]]:
        clock, frozen_seconds, probabilities = Clock(self._group.device), 0.0, {}
        for name, images in self._job.evaluate.items():
            probabilities[name], seconds_per_image = self._predict(model, images, clock)
            frozen_seconds += seconds_per_image * len(images.rows)
        count = sum(map(len, probabilities.values()))
        return probabilities, {
            "evaluation_seconds": clock.seconds,
            "inference_seconds": (clock.seconds + frozen_seconds) / count,
            "inference_frozen_seconds": frozen_seconds / count,
        }

    def _fit(self, model: nn.Sequential) -> dict[str, float]:
        job, group, events = self._job, self._group, self._events
        clock, watching, held_out = Clock(group.device), Clock(group.device), job.evaluate.get("validation")
        source = group.for_training(job.train.split, job.recipe, events.advance)
        images, labels = torch.tensor(job.train.rows), torch.tensor(job.labels)
        advance = partial(events.advance, TRAINING)
        checkpointer, saved_at = Checkpointer(model, clock, self._checkpoint), monotonic()
        options = {"dtype": group.dtype, "clock": clock, "checkpointer": checkpointer}
        for curves in fit_in_stages(
            model, source, images, labels, job.recipe, seed=job.seed, advance=advance, **options
        ):
            checkpointer.epochs += 1
            if checkpointer.epochs > self._epochs_reported:
                validation = self._predict(model, held_out, watching, first_view_only=True)[0] if held_out else None
                self.peak.sample()
                events.epoch(curves, validation)
                self._epochs_reported = checkpointer.epochs
                if monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
                    self._checkpoint, saved_at = checkpointer.dump(), monotonic()
                    events.checkpoint(self._checkpoint)
        return {
            "train_seconds": clock.seconds,
            "frozen_seconds": source.clock.seconds,
            "alone_seconds": clock.seconds + source.clock.seconds,
            "curve_seconds": watching.seconds,
            "stored_fraction": source.stored_rows / source.rows,
        }

    def _predict(
        self, model: nn.Module, images: Images, clock: Clock, first_view_only: bool = False
    ) -> tuple[np.ndarray, float]:
        """The probabilities, and the seconds that storing one image's activations took."""

        def attempt() -> tuple[np.ndarray, float]:
            store = self._group.for_evaluation(images.split, self._job.recipe, self._events.advance)
            with clock.running():
                probabilities = predict(model, store, torch.tensor(images.rows), first_view_only)
            return probabilities, store.clock.seconds * store.views / store.rows

        return self._group.retrying(attempt)
