"""Fit, store and apply a probe. Only its head is stored: the standardisation and the linear layer."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from bench.data.decoding import Resize
from bench.machine import free_memory
from bench.study import Recipe
from bench.text import byte_size
from bench.training.device import CPU, Clock, seconds_of, seeded, tuned
from bench.training.failures import retrying
from bench.training.fingerprint import require_same_weights
from bench.training.job import (
    FROZEN_LAYERS,
    TRAINING,
    Diverged,
    Events,
    Images,
    Job,
    Outcome,
    ScoreJob,
    TrainJob,
    scoring_phase,
    trained_images,
)
from bench.training.memory import PeakMemory
from bench.training.methods import Estimate, Runner, Timing
from bench.training.methods.familiar import Familiar, fit_familiar, sample_rows
from bench.training.methods.probe.features import LEAST_VARIANCE, OUT_OF_FOLD, Extractor, ProbeNetwork
from bench.training.methods.probe.regression import Fit, Regression
from bench.training.profile import Profile, pass_rows


class Probe(Runner):
    _held: tuple[object, Extractor] | None = None

    def train(self, job: TrainJob, events: Events) -> Outcome:
        self.peak, clock, extractor = PeakMemory(self.device), Clock(self.device), self._extractor(job.recipe)
        if (needed := 4 * len(job.labels) * extractor.network.profile.features) > (free := free_memory()):
            raise MemoryError(f"the probe's features need {byte_size(needed)}, and {byte_size(free)} is free")
        features, frozen_seconds = self._features(job.recipe, job.train, partial(events.advance, FROZEN_LAYERS))
        head = extractor.network.trainable(job.recipe, job.classes, job.seed).eval()
        familiar = fit_familiar(features[sample_rows(job.labels)])
        with clock.running(), seeded(job.seed, self.device):
            variance, mean = torch.var_mean(features, 0, correction=0)
            features.sub_(mean).div_((variance + LEAST_VARIANCE).sqrt())
            fit, devices = partial(_fit, job, features, partial(events.advance, TRAINING)), [CPU, self.device]
            fitted = retrying(lambda: fit(devices[-1]), lambda: devices.pop() != CPU, self.device)
        state = {**head.state_dict(), **familiar, "0.running_mean": mean, "0.running_var": variance}
        state |= {"1.weight": fitted.weight.cpu(), "1.bias": fitted.bias.cpu(), OUT_OF_FOLD: fitted.out_of_fold.cpu()}
        costs = {"train_seconds": clock.seconds, "frozen_seconds": frozen_seconds, "probe_c": fitted.c}
        precision = str(extractor.dtype).removeprefix("torch.")
        provenance = {"fingerprint": extractor.network.fingerprint, "precision": precision}
        return Outcome({}, costs, provenance, safetensors.torch.save(state))

    @torch.no_grad()
    def score(self, job: ScoreJob, events: Events) -> Outcome:
        network, state = self._extractor(job.recipe).network, safetensors.torch.load(job.weights)
        require_same_weights(network.fingerprint, job.fingerprint, job.recipe.architecture)
        head, out_of_fold = network.trainable(job.recipe, job.classes, 0).eval(), state.pop(OUT_OF_FOLD)
        familiar, unfamiliarity = Familiar.take_from(state), {}
        head.load_state_dict(state)
        clock, frozen_seconds, pooled, probabilities = Clock(CPU), 0.0, 0, {}
        for name, images in job.evaluate.items():
            if images.wants_out_of_fold:
                logits = out_of_fold[images.rows]
            else:
                features, seconds = self._features(job.recipe, images, partial(events.advance, scoring_phase(name)))
                frozen_seconds, pooled = frozen_seconds + seconds, pooled + len(features)
                with clock.running():
                    logits = torch.cat([head(block) for block in features.split(4096)])
                if familiar and job.wants_unfamiliarity:
                    unfamiliarity[name] = torch.cat([familiar(block) for block in features.split(4096)]).numpy()
            probabilities[name] = logits.softmax(1).numpy()
        costs = {"evaluation_seconds": clock.seconds, "inference_frozen_seconds": frozen_seconds / max(pooled, 1)}
        return Outcome(probabilities, costs, unfamiliarity=unfamiliarity)

    @classmethod
    def profile(cls, recipe: Recipe, image_size: tuple[int, int]) -> Profile:
        return ProbeNetwork(recipe).profile

    @classmethod
    def estimate(
        cls, jobs: Sequence[Job], profile: Profile, images: Mapping[str, int], timing: Timing | None
    ) -> Estimate:
        """As if no features were cached yet. The first job pays for those that the group shares."""
        rate = _seconds_per_image(jobs[0].recipe, timing.device) if timing else profile.frozen_flops
        phases: list[dict[str, float]] = []
        counted = {split: np.zeros(count, bool) for split, count in images.items()}
        for job in jobs:
            parts = {FROZEN_LAYERS: job.train} if isinstance(job, TrainJob) else {}
            phases.append({})
            for phase, part in (parts | {scoring_phase(name): each for name, each in job.evaluate.items()}).items():
                phases[-1][phase] = rate * (~counted[part.split][part.rows]).sum()
                counted[part.split][part.rows] = True
            # About a hundred passes over the features, forwards and back, for the five folds and the whole.
            flops = 100 * 4 * 6 * job.classes * trained_images(job) * profile.features
            phases[-1][TRAINING] = flops * rate / profile.frozen_flops
        memory = 4 * profile.features * max(map(trained_images, jobs))
        working = profile.working_bytes(1, 4, timing.device if timing else CPU)
        return Estimate(phases, memory + working, sum(4 * profile.features * (job.classes + 28) for job in jobs))

    def _extractor(self, recipe: Recipe) -> Extractor:
        if not self._held or self._held[0] != recipe.group_key:
            self._held = None  # the two need not fit in memory together
            self._held = recipe.group_key, Extractor(recipe, self.device)
        return self._held[1]

    def _features(self, recipe: Recipe, images: Images, advance: Callable[[float], None]) -> tuple[Tensor, float]:
        pixels = self.pixels.pixels(images.split, Resize(recipe.resolution, recipe.fit))
        features, seconds = self._extractor(recipe).features(pixels, images.rows, advance)
        if not features.sum().isfinite():
            raise Diverged("the network's features are not finite")
        return features, seconds


def _fit(job: TrainJob, features: Tensor, advance: Callable[[float], None], device: torch.device) -> Fit:
    assert job.calibration
    regression, folds = Regression(features, torch.tensor(job.labels), job.classes, device), job.calibration.folds
    return regression.cross_validated(torch.tensor(folds), job.recipe.probe_c, job.recipe.has_equal_priors, advance)


def _seconds_per_image(recipe: Recipe, device: torch.device) -> float:
    shape = (
        max(pass_rows(recipe.resolution, device) // recipe.probe_views, 1),
        recipe.resolution,
        recipe.resolution,
        3,
    )
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    with tuned(device):
        return seconds_of(partial(Extractor(recipe, device).compute, pixels), device) / len(pixels)
