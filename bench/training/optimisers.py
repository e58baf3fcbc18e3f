"""The optimisers, as the papers mean them, and the schedule."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from bench.study import Recipe

Groups = list[dict[str, Any]]

_WARM_UP = 0.1


def sgdm(groups: Groups, recipe: Recipe) -> torch.optim.Optimizer:
    optimiser = torch.optim.SGD(groups, momentum=recipe.momentum, weight_decay=recipe.weight_decay, fused=True)
    # Fused SGD leaves its momentum unset for the first step to fill, and float16's loss scaling often skips that step.
    for parameter in _parameters(groups) if recipe.momentum else ():
        optimiser.state[parameter] = {"momentum_buffer": torch.zeros_like(parameter)}
    return optimiser


def adam(groups: Groups, recipe: Recipe) -> torch.optim.Optimizer:
    return torch.optim.Adam(groups, weight_decay=recipe.weight_decay, fused=True)


def adamw(groups: Groups, recipe: Recipe) -> torch.optim.Optimizer:
    return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)


def rmsprop(groups: Groups, recipe: Recipe) -> torch.optim.Optimizer:
    """torch has no fused RMSProp, but Adam is RMSProp once it has no momentum and its bias correction is over."""
    optimiser = torch.optim.Adam(groups, betas=(0.0, 0.9), weight_decay=recipe.weight_decay, fused=True)
    for parameter in _parameters(groups):
        optimiser.state[parameter] = {
            "step": torch.tensor(1e4, dtype=torch.float32, device=parameter.device),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }
    return optimiser


def _parameters(groups: Groups) -> list[nn.Parameter]:
    return [parameter for group in groups for parameter in group["params"]]


OPTIMISERS: dict[str, Callable[[Groups, Recipe], torch.optim.Optimizer]] = {
    "sgdm": sgdm,
    "rmsprop": rmsprop,
    "adam": adam,
    "adamw": adamw,
}


def create_optimiser(model: nn.Sequential, recipe: Recipe) -> torch.optim.Optimizer:
    trunk, head = model
    groups = [
        {"params": parameters, "factor": factor}
        for module, factor in ((trunk, 1.0), (head, recipe.head_lr_factor))
        if (parameters := list(module.parameters()))
    ]
    return OPTIMISERS[recipe.optimiser](groups, recipe)


def learning_rates(recipe: Recipe, epochs_done: int, steps: int) -> list[float]:
    """The backbone's, for each step of an epoch."""
    rate = recipe.learning_rate / 10 ** sum(epochs_done / recipe.epochs >= drop for drop in recipe.lr_drops)
    if recipe.schedule == "constant":
        return [rate] * steps
    progress = (epochs_done + (np.arange(steps) + 0.5) / steps) / recipe.epochs
    decay = (1 + np.cos(np.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2
    return (rate * np.where(progress < _WARM_UP, progress / _WARM_UP, decay)).tolist()


class LearningRate:
    """Sets an optimiser's rates. A CUDA graph would keep a number for good, so it reads them from tensors."""

    def __init__(self, optimiser: torch.optim.Optimizer, device: torch.device) -> None:
        self._optimiser, self._rate = optimiser, math.nan
        self._tensors = [torch.zeros((), dtype=torch.float32, device=device) for _ in optimiser.param_groups]

    def set(self, rate: float) -> None:
        if rate == self._rate:
            return
        self._rate = rate
        for group, tensor in zip(self._optimiser.param_groups, self._tensors, strict=True):
            group["lr"] = rate * group["factor"]
            if tensor.is_cuda:  # rounded alike, so that a step is the same whether or not it is replayed
                group["lr"] = float(np.float32(group["lr"]))
                tensor.fill_(group["lr"])

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        groups = self._optimiser.param_groups
        pairs = zip(groups, self._tensors, strict=True)
        self._optimiser.param_groups = [{**group, "lr": tensor, "capturable": True} for group, tensor in pairs]
        try:
            yield
        finally:
            self._optimiser.param_groups = groups
