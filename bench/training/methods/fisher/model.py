"""Fit, store and apply the whole Fisher-vector model. It is stored as plain tensors."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from bench.data.decoding import Resize
from bench.machine import free_memory
from bench.study import Recipe
from bench.text import byte_size
from bench.training.device import CPU, Clock, seconds_of, tuned
from bench.training.fingerprint import require_same_weights
from bench.training.job import TRAINING, Events, Images, Job, Outcome, ScoreJob, TrainJob, scoring_phase, trained_images
from bench.training.memory import PeakMemory, release_memory
from bench.training.methods import Estimate, Runner, Timing
from bench.training.methods.familiar import Familiar, fit_familiar, sample_rows, summarised
from bench.training.methods.fisher import classifier
from bench.training.methods.fisher.descriptors import Describer
from bench.training.methods.fisher.encoding import Encoder, Mixture, fit_mixture
from bench.training.profile import Profile

Advance = Callable[[float], None]

_SAMPLED_DESCRIPTORS = 100_000
# The mixture's images are described once if their descriptors fit in this, and otherwise again.
_KEPT_DESCRIPTOR_BYTES = 2**30


class FisherVectors(Runner):
    _just_trained: tuple[bytes, Describer, dict[str, Tensor]] | None = None

    def train(self, job: TrainJob, events: Events) -> Outcome:
        self.peak, clock = PeakMemory(self.device), Clock(self.device)
        describer, state = self._load(job.recipe, job.parent_weights)
        frames, advance = self._frames(job.train, job.recipe), partial(events.advance, TRAINING)
        with clock.running():
            state |= describer.retrying(partial(_fit, job, describer, frames, self.device, advance, self.peak))
        self._just_trained = (weights := safetensors.torch.save(state)), describer, state
        provenance = {"descriptor_layer": describer.layer, "fingerprint": describer.fingerprint}
        costs = {"train_seconds": clock.seconds, "frozen_seconds": 0.0}
        return Outcome({}, costs, provenance, weights)

    def score(self, job: ScoreJob, events: Events) -> Outcome:
        describer, state = self._load(job.recipe, job.weights)
        require_same_weights(describer.fingerprint, job.fingerprint, job.recipe.architecture)
        clock, scores, unfamiliarity, weights = Clock(self.device), {}, {}, None
        with clock.running():
            for name, images in job.evaluate.items():
                frames, advance = self._frames(images, job.recipe), partial(events.advance, scoring_phase(name))
                work = partial(svm_scores, state, describer, frames, self.device, advance)
                scores[name], distances = describer.retrying(work)
                if distances is not None and job.wants_unfamiliarity:
                    unfamiliarity[name] = distances
        on_validation = job.calibration if job.recipe.kind.calibrated_on == "validation" else None
        if on_validation and "calibration" not in state:
            state["calibration"] = torch.tensor(classifier.fit_calibration(scores["validation"], on_validation.labels))
            weights = safetensors.torch.save(state)
        calibration = state["calibration"].numpy()
        probabilities = {name: classifier.calibrated(each, calibration) for name, each in scores.items()}
        if on_validation and "validation" in scores:
            probabilities["validation"] = classifier.cross_calibrated(scores["validation"], *on_validation)
        return Outcome(probabilities, {"evaluation_seconds": clock.seconds}, {}, weights, unfamiliarity)

    @classmethod
    def profile(cls, recipe: Recipe, image_size: tuple[int, int]) -> Profile:
        describer = Describer(recipe, CPU)
        side = round(math.sqrt(math.prod(Resize(recipe.fisher_frame, "frame").size(*image_size))))
        return Profile(frozen_flops=describer.flops_per_pixel * side**2, features=describer.width, resolution=side)

    @classmethod
    def estimate(
        cls, jobs: Sequence[Job], profile: Profile, images: Mapping[str, int], timing: Timing | None
    ) -> Estimate:
        """Only the descriptors are counted. How long the mixture takes to converge cannot be told beforehand."""
        rate = _seconds_per_frame(jobs[0].recipe, profile.resolution, timing.device) if timing else profile.frozen_flops
        phases, memory, weights = [], 0, 0
        for job in jobs:
            scored = {scoring_phase(name): rate * len(part.rows) for name, part in job.evaluate.items()}
            phases.append({TRAINING: rate * trained_images(job), **scored})
            size = 2 * job.recipe.fisher_components * profile.features
            memory, weights = max(memory, memory_needed(trained_images(job), size)), weights + 4 * size * job.classes
        return Estimate(phases, memory + 2 * _KEPT_DESCRIPTOR_BYTES, weights)

    def _load(self, recipe: Recipe, weights: bytes | None) -> tuple[Describer, dict[str, Tensor]]:
        last, self._just_trained = self._just_trained, None
        if last and last[0] is weights:
            return last[1:]
        release_memory(self.device)
        stored = safetensors.torch.load(weights) if weights else {}
        state = {name: tensor for name, tensor in stored.items() if not name.startswith("head.")}
        return Describer(recipe, self.device, state), state

    def _frames(self, images: Images, recipe: Recipe) -> list[np.ndarray]:
        everything = self.pixels.frames(images.split, recipe.fisher_frame)
        return [everything[row] for row in images.rows]


def _seconds_per_frame(recipe: Recipe, side: int, device: torch.device) -> float:
    count = 4 if device.type == "cpu" else 32
    frames = list(np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8))
    with tuned(device):
        describer = Describer(recipe, device)
        return describer.retrying(lambda: seconds_of(lambda: sum(map(len, describer.describe(frames))), device)) / count


def svm_scores(
    state: dict[str, Tensor], describer: Describer, frames: Sequence[np.ndarray], device: torch.device, advance: Advance
) -> tuple[np.ndarray, np.ndarray | None]:
    """(image, class) and each image's unfamiliarity, from a stored model. Vectors are dropped once they are scored."""
    encode = Encoder(Mixture(*(state[f"mixture.{name}"] for name in Mixture._fields)), device)
    weight, bias = state["svm.weight"].to(device), state["svm.bias"].to(device)
    order = _by_shape(range(len(frames)), frames)
    familiar = Familiar.take_from(dict(state))
    scores: list[Tensor] = []
    distances: list[Tensor] = []
    for descriptors in describer.describe([frames[row] for row in order]):
        scores += torch.nn.functional.linear(encode(descriptors), weight, bias)
        distances += familiar(summarised(descriptors)) if familiar else []
        advance(len(scores) / len(frames))
    back = np.argsort(order)
    return torch.stack(scores).cpu().numpy()[back], torch.stack(distances).numpy()[back] if familiar else None


def _by_shape(rows: Iterable[int], frames: Sequence[np.ndarray]) -> list[int]:
    """Frames of one shape go together, so that they can share batches."""
    return sorted(rows, key=lambda row: frames[row].shape)


def memory_needed(images: int, vector_size: int) -> int:
    """The vectors, and their inner products in single and double precision."""
    return 4 * images * vector_size + 14 * images**2


def _fit(
    job: TrainJob,
    describer: Describer,
    frames: Sequence[np.ndarray],
    device: torch.device,
    advance: Advance,
    peak: PeakMemory,
) -> dict[str, Tensor]:
    recipe = job.recipe
    needed = memory_needed(len(frames), 2 * recipe.fisher_components * describer.width)
    if needed > (free := free_memory()):
        raise MemoryError(f"the Fisher vectors need {byte_size(needed)}, and {byte_size(free)} is free")
    rng, described = np.random.default_rng(job.seed), 0

    def describe(rows: list[int]) -> Iterator[Tensor]:
        nonlocal described
        for batch in describer.describe([frames[row] for row in rows]):
            described += len(batch)
            advance(min(described / len(frames), 1))
            yield batch

    drawn = rng.permutation(len(frames)).tolist()
    chosen, others = _by_shape(drawn[: recipe.fisher_images], frames), _by_shape(drawn[recipe.fisher_images :], frames)
    sample, kept, room = [], [], _KEPT_DESCRIPTOR_BYTES
    for batch in describe(chosen):
        sample += [
            image[rng.permutation(len(image))[: max(1, _SAMPLED_DESCRIPTORS // len(chosen))]].cpu() for image in batch
        ]
        if (room := room - batch.nbytes) >= 0:
            kept.append(batch.cpu())
    mixture = fit_mixture(torch.cat(sample), recipe.fisher_components, job.seed)
    del sample

    encode, order, done = Encoder(mixture, device), chosen + others, 0
    vectors, pooled = torch.empty(len(frames), encode.size), torch.empty(len(frames), 2 * describer.width)
    rest = describe(order[sum(map(len, kept)) :])
    for batch in itertools.chain((kept.pop(0) for _ in range(len(kept))), rest):
        vectors[order[done : done + len(batch)]] = encode(batch.to(device)).cpu()
        pooled[order[done : done + len(batch)]] = summarised(batch)
        done += len(batch)
    assert job.calibration
    folds = job.calibration.folds if recipe.kind.calibrated_on == "train" else None
    state = fit_classifier(vectors, job.labels, job.classes, recipe.svm_c, folds, device)
    state |= fit_familiar(pooled[sample_rows(job.labels)])
    peak.sample()
    return {**state, **{f"mixture.{name}": part for name, part in mixture._asdict().items()}}


def fit_classifier(
    vectors: Tensor, labels: np.ndarray, classes: int, cost: float, folds: np.ndarray | None, device: torch.device
) -> dict[str, Tensor]:
    """With `folds` it is also calibrated on these images, which is sound only if the network never saw them."""
    try:
        gram = classifier.inner_products(vectors, device)
    except torch.OutOfMemoryError:
        gram = classifier.inner_products(vectors, CPU)
    coefficients, intercepts = classifier.fit_svm(gram, labels, classes, cost)
    state = {"svm.weight": torch.from_numpy(coefficients) @ vectors, "svm.bias": torch.from_numpy(intercepts)}
    if folds is not None:
        scores = classifier.out_of_fold_scores(gram, labels, folds, classes, cost)
        state["calibration"] = torch.tensor(classifier.fit_calibration(scores, labels))
    return state
