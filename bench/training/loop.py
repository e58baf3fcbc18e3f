"""The one training loop, and prediction. Both draw batches from `Activations`, stored or not."""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from bench.study import Recipe
from bench.training.checkpoint import Checkpointer
from bench.training.device import Clock, arithmetic, cudnn_benchmark, send
from bench.training.graphs import Replayed, Step
from bench.training.job import Diverged
from bench.training.losses import create_loss
from bench.training.optimisers import LearningRate, create_optimiser, learning_rates
from bench.training.store import Activations


class Batches(Protocol):
    views: int

    def rows_of(self, images: Tensor) -> Tensor: ...

    def take(self, rows: Tensor, generator: torch.Generator | None = None) -> Tensor: ...


def fit(
    model: nn.Sequential,
    source: Batches,
    images: Tensor,
    labels: Tensor,
    recipe: Recipe,
    *,
    seed: int,
    dtype: torch.dtype,
    clock: Clock,
    advance: Callable[[float], None] = lambda fraction: None,
    checkpointer: Checkpointer | None = None,
    replays: bool = False,
) -> Iterator[dict[str, float]]:
    """Train on `images` of `source`, yielding each epoch's curves while the clock is stopped.

    With `replays`, steps are replayed from a CUDA graph.
    """
    device = clock.device
    rows, targets = source.rows_of(images), labels.repeat_interleave(source.views)
    counts = torch.bincount(labels, minlength=len(_output_bias(model)))
    rarity = len(labels) / (len(counts) * counts.clamp(min=1).to(torch.get_default_dtype()))
    class_weights = rarity.to(device) if recipe.balance == "weighted-loss" else None
    criterion = create_loss(recipe, class_weights)
    optimiser = create_optimiser(model, recipe)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    generator = torch.Generator().manual_seed(seed)
    sizes = batch_sizes(len(rows), recipe.batch_size)
    done = checkpointer.enter_stage(recipe.epochs, optimiser, scaler, generator) if checkpointer else 0
    learning_rate = LearningRate(optimiser, device)

    def step(activations: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        with arithmetic(device, dtype):
            logits = model(activations)
            loss = criterion(logits, wanted)
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        return loss.detach(), logits.detach().argmax(1)

    take_step: Step = Replayed(step, learning_rate.capturing) if replays else step
    for epoch in range(done, recipe.epochs):
        with clock.running(), cudnn_benchmark():
            model.train()
            rates = learning_rates(recipe, epoch, len(sizes))
            if recipe.balance == "sampling":
                order = torch.multinomial(rarity[targets], len(rows), replacement=True, generator=generator)
            else:
                order = torch.randperm(len(rows), generator=generator)
            truth = send(targets[order], device)
            losses, guesses = [], []
            for batch, wanted, rate in zip(rows[order].split(sizes), truth.split(sizes), rates, strict=True):
                learning_rate.set(rate)
                loss, guess = take_step(source.take(batch, generator), wanted)
                losses.append(loss)
                guesses.append(guess)
                # A CPU can afford to look at every step; a GPU would have to wait for it.
                if loss.is_cpu and not math.isfinite(losses[-1]):
                    break
                advance((epoch + len(losses) / len(sizes)) / recipe.epochs)
            mean_loss = torch.stack(losses).mean().item()
        if not math.isfinite(mean_loss):
            raise Diverged(f"the loss became {mean_loss} in epoch {epoch + 1}; try a lower learning_rate")
        accuracy = (torch.cat(guesses) == truth).float().mean().item()
        yield {"epoch_train_loss": mean_loss, "epoch_train_accuracy": accuracy, "epoch_learning_rate": max(rates)}


def divide_by_priors(model: nn.Sequential, priors: np.ndarray) -> None:
    """Divide each class's probability by its prior, through the bias, so that the stored weights include it."""
    bias = _output_bias(model)
    bias.data -= torch.tensor(priors, dtype=torch.get_default_dtype()).log().to(bias)


def _output_bias(model: nn.Sequential) -> Tensor:
    return list(model.parameters())[-1]


def batch_sizes(rows: int, batch_size: int) -> list[int]:
    """A last batch of one joins the one before, because BatchNorm cannot train on it."""
    full, rest = divmod(rows, batch_size)
    if rest == 1 and full:
        return [batch_size] * (full - 1) + [batch_size + 1]
    return [batch_size] * full + ([rest] if rest else [])


@torch.no_grad()
def predict(model: nn.Module, source: Activations, images: Tensor, first_view_only: bool = False) -> np.ndarray:
    """(image, class) probabilities, averaged over the views."""
    model.eval()
    rows = images * source.views if first_view_only else source.rows_of(images)
    passes = []
    for some in rows.split(source.pass_rows):
        activations = source.take(some)
        with arithmetic(activations.device, activations.dtype):
            passes.append(model(activations).softmax(1, dtype=torch.get_default_dtype()))
        del activations  # or it would lie beside the next pass's frozen layers
    per_view = torch.cat(passes)
    probabilities = per_view.view(len(images), -1, per_view.shape[1]).mean(1).cpu().numpy()
    if not np.isfinite(probabilities).all():
        raise Diverged("the predictions are not finite; try a lower learning_rate")
    return probabilities
