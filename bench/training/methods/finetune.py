"""Fine-tuning. The runs of a group share their frozen layers' activations."""

from collections.abc import Mapping, Sequence
from functools import partial
from time import monotonic

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from bench.study import Recipe
from bench.training.checkpoint import Checkpointer
from bench.training.device import Clock, place, seeded
from bench.training.fingerprint import require_same_weights
from bench.training.group import Group, Groups
from bench.training.job import TRAINING, Events, Images, Job, Outcome, Pixels, ScoreJob, TrainJob
from bench.training.loop import divide_by_priors, predict
from bench.training.memory import PeakMemory
from bench.training.methods import Estimate, Runner, Timing, finetune_cost
from bench.training.methods.familiar import Familiar, fit_familiar, sample_rows, watching
from bench.training.network import checked_network
from bench.training.profile import Profile
from bench.training.stages import fit_in_stages

# A run that is over sooner pays nothing.
SECONDS_BETWEEN_CHECKPOINTS = 60


class FineTuning(Runner):
    def __init__(self, pixels: Pixels, device: torch.device, neighbours: int) -> None:
        super().__init__(pixels, device, neighbours)
        self._groups = Groups(pixels, device, neighbours)
        self._just_trained: tuple[bytes, Group, nn.Sequential, None] | None = None

    def train(self, job: TrainJob, events: Events) -> Outcome:
        group = self._groups.for_job(job)
        self.peak = PeakMemory(self.device)
        model, familiar, costs = group.retrying(_Training(job, group, events, self.peak).run)
        if job.recipe.shifts_priors:
            divide_by_priors(model, np.bincount(job.labels, minlength=job.classes).clip(1))
        provenance = {
            "precision": str(group.dtype).removeprefix("torch."),
            "frozen_through": group.network.frozen_through,
            "fingerprint": group.network.fingerprint,
        }
        self._just_trained = (weights := _saved(model.state_dict() | familiar)), group, model, None
        return Outcome({}, costs, provenance, weights)

    def score(self, job: ScoreJob, events: Events) -> Outcome:
        (group, model, familiar), views = self._load(job), job.recipe.test_views
        clock, frozen_seconds, probabilities, unfamiliarity = Clock(self.device), 0.0, {}, {}
        for name, images in job.evaluate.items():
            with watching(model, group.network.watched, familiar if job.wants_unfamiliarity else None) as seen:
                probabilities[name], seconds_per_image = _predict(model, images, job.recipe, group, clock, events)
            frozen_seconds += seconds_per_image * len(images.rows)
            if seen:  # each image's first view, in the last attempt
                unfamiliarity[name] = torch.cat(seen)[-len(images.rows) * views :: views].numpy()
        count = sum(map(len, probabilities.values()))
        costs = {"evaluation_seconds": clock.seconds, "inference_frozen_seconds": frozen_seconds / count}
        weights = None if job.priors is None else _saved(safetensors.torch.load(job.weights) | model.state_dict())
        return Outcome(probabilities, costs, weights=weights, unfamiliarity=unfamiliarity)

    @classmethod
    def profile(cls, recipe: Recipe, image_size: tuple[int, int]) -> Profile:
        return checked_network(recipe).profile

    @classmethod
    def estimate(
        cls, jobs: Sequence[Job], profile: Profile, images: Mapping[str, int], timing: Timing | None
    ) -> Estimate:
        return finetune_cost.estimate(jobs, profile, images, timing)

    def _load(self, job: ScoreJob) -> tuple[Group, nn.Sequential, Familiar | None]:
        last, self._just_trained = self._just_trained, None
        if last and last[0] is job.weights:
            return last[1:]
        group = self._groups.for_job(job)
        require_same_weights(group.network.fingerprint, job.fingerprint, job.recipe.architecture)
        model = group.retrying(lambda: place(group.network.trainable(job.recipe, job.classes, 0), self.device))
        familiar = Familiar.take_from(state := safetensors.torch.load(job.weights))
        model.load_state_dict(state)
        if job.priors is not None:
            divide_by_priors(model, job.priors)
        return group, model, familiar


class _Training:
    def __init__(self, job: TrainJob, group: Group, events: Events, peak: PeakMemory) -> None:
        self._job, self._group, self._events, self._peak = job, group, events, peak
        self._checkpoint, self._epochs_reported = job.checkpoint, 0

    def run(self) -> tuple[nn.Sequential, dict[str, Tensor], dict[str, float]]:
        """The model, what is familiar to it, and its costs. Called again, it goes on from the last checkpoint."""
        job, group = self._job, self._group
        with seeded(job.seed, group.device):
            model = place(group.network.trainable(job.recipe, job.classes, job.seed), group.device)
            costs = self._fit(model)
        source, images = group.unwarped(job.train.split, job.recipe), job.train.rows[sample_rows(job.labels)]
        with watching(model, group.network.watched, nn.Identity()) as seen:
            predict(model, source, torch.tensor(images), first_view_only=True)
        return model, fit_familiar(torch.cat(seen)), costs

    def _fit(self, model: nn.Sequential) -> dict[str, float]:
        job, group, events = self._job, self._group, self._events
        clock, watching, held_out = Clock(group.device), Clock(group.device), job.evaluate.get("validation")
        source = group.for_training(job.train.split, job.recipe, events.advance)
        images, labels = torch.tensor(job.train.rows), torch.tensor(job.labels)
        advance = partial(events.advance, TRAINING)
        checkpointer, saved_at = Checkpointer(model, clock, self._checkpoint), monotonic()
        options = {
            "dtype": group.dtype,
            "clock": clock,
            "checkpointer": checkpointer,
            "replays": group.replays(job.recipe),
        }
        for curves in fit_in_stages(
            model, source, images, labels, job.recipe, seed=job.seed, advance=advance, **options
        ):
            checkpointer.epochs += 1
            if checkpointer.epochs > self._epochs_reported:
                validation = None
                if held_out:
                    validation = _predict(model, held_out, job.recipe, group, watching, events, first_view_only=True)[0]
                self._peak.sample()
                events.epoch(curves, validation)
                self._epochs_reported = checkpointer.epochs
                if monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
                    self._checkpoint, saved_at = checkpointer.dump(), monotonic()
                    events.checkpoint(self._checkpoint)
        return {
            "train_seconds": clock.seconds,
            "frozen_seconds": source.clock.seconds,
            "curve_seconds": watching.seconds,
            "stored_fraction": source.stored_rows / source.rows,
        }


def _predict(
    model: nn.Module, images: Images, recipe: Recipe, group: Group, clock: Clock, events: Events, **options: bool
) -> tuple[np.ndarray, float]:
    """The probabilities, and the seconds that storing one image's activations took."""

    def attempt() -> tuple[np.ndarray, float]:
        store = group.for_evaluation(images.split, recipe, events.advance)
        with clock.running():
            probabilities = predict(model, store, torch.tensor(images.rows), **options)
        return probabilities, store.clock.seconds * store.views / store.rows

    return group.retrying(attempt)


def _saved(state: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in state.items()})
