"""Fit, store and apply the whole Fisher-vector model. It is stored as plain tensors."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from bench.machine import free_memory
from bench.text import byte_size
from bench.training.device import CPU, Clock
from bench.training.fingerprint import require_same_weights
from bench.training.fisher import classifier
from bench.training.fisher.descriptors import Describer
from bench.training.fisher.encoding import Encoder, Mixture, fit_mixture
from bench.training.job import TRAINING, Events, Images, Job, Outcome, Pixels, keeping, scoring_phase
from bench.training.memory import PeakMemory

Advance = Callable[[float], None]

_SAMPLED_DESCRIPTORS = 100_000
# The mixture's images are described once if their descriptors fit in this, and otherwise again.
_KEPT_DESCRIPTOR_BYTES = 2**30


def run_fisher(job: Job, pixels: Pixels, device: torch.device, events: Events, machine: dict[str, str]) -> Outcome:
    """`machine` is the provenance that all its runs share."""

    def frames(images: Images) -> list[np.ndarray]:
        everything = pixels.frames(images.split, job.recipe.fisher_frame)
        return [everything[row] for row in images.rows]

    def score() -> dict[str, np.ndarray]:
        return {
            name: svm_scores(state, describer, frames(images), device, partial(events.advance, scoring_phase(name)))
            for name, images in job.evaluate.items()
        }

    peak, training, evaluating = PeakMemory(device), Clock(device), Clock(device)
    state = safetensors.torch.load(stored) if (stored := job.weights or job.tuned_weights) else {}
    state = {name: tensor for name, tensor in state.items() if not name.startswith("head.")}
    describer, trained = Describer(job.recipe, device, state), Outcome({}, {})
    require_same_weights(describer.fingerprint, job.fingerprint, job.recipe.architecture)
    if not job.weights:
        fit = partial(_fit, job, describer, frames(job.train), device, partial(events.advance, TRAINING), peak)
        with training.running():
            state |= describer.retrying(fit)
        clocks = {"train_seconds": training.seconds, "alone_seconds": training.seconds, "frozen_seconds": 0.0}
        provenance = {
            "precision": "float32",
            "descriptor_layer": describer.layer,
            "fingerprint": describer.fingerprint,
            **machine,
        }
        trained = Outcome({}, {**clocks, "peak_memory_bytes": peak.sample()}, provenance, safetensors.torch.save(state))
    with keeping(trained, events) if trained.weights else nullcontext(), evaluating.running():
        scores = describer.retrying(score)
    on_validation = job.calibration if job.recipe.method == "finetune-fisher" else None
    if on_validation and "calibration" not in state:
        state["calibration"] = torch.tensor(classifier.fit_calibration(scores["validation"], on_validation.labels))
        trained = replace(trained, weights=safetensors.torch.save(state))
    probabilities = {name: classifier.calibrated(each, state["calibration"].numpy()) for name, each in scores.items()}
    if on_validation and "validation" in scores:
        probabilities["validation"] = classifier.cross_calibrated(scores["validation"], *on_validation)
    measurements = {
        "evaluation_seconds": evaluating.seconds,
        "inference_seconds": evaluating.seconds / sum(map(len, scores.values())),
        "inference_frozen_seconds": 0.0,
    }
    return replace(trained, probabilities=probabilities, measurements={**trained.measurements, **measurements})


def svm_scores(
    state: dict[str, Tensor], describer: Describer, frames: Sequence[np.ndarray], device: torch.device, advance: Advance
) -> np.ndarray:
    """(image, class), from a stored model. Vectors are dropped as soon as they are scored."""
    encode = Encoder(Mixture(*(state[f"mixture.{name}"] for name in Mixture._fields)), device)
    weight, bias = state["svm.weight"].to(device), state["svm.bias"].to(device)
    order = _by_shape(range(len(frames)), frames)
    scores: list[Tensor] = []
    for descriptors in describer.describe([frames[row] for row in order]):
        scores += torch.nn.functional.linear(encode(descriptors), weight, bias)
        advance(len(scores) / len(frames))
    return torch.stack(scores).cpu().numpy()[np.argsort(order)]


def _by_shape(rows: Iterable[int], frames: Sequence[np.ndarray]) -> list[int]:
    """Frames of one shape go together, so that they can share batches."""
    return sorted(rows, key=lambda row: frames[row].shape)


def memory_needed(images: int, vector_size: int) -> int:
    """The vectors, and their inner products in single and double precision."""
    return 4 * images * vector_size + 14 * images**2


def _fit(
    job: Job,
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
    vectors = torch.empty(len(frames), encode.size)
    rest = describe(order[sum(map(len, kept)) :])
    for batch in itertools.chain((kept.pop(0) for _ in range(len(kept))), rest):
        vectors[order[done : done + len(batch)]] = encode(batch.to(device)).cpu()
        done += len(batch)
    assert job.calibration
    folds = job.calibration.folds if recipe.method == "fisher" else None
    state = fit_classifier(vectors, job.labels, job.classes, recipe.svm_c, folds, device)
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
