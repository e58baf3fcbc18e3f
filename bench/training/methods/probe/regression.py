"""Logistic regression on far more features than images, with its penalty chosen by cross-validation.

Pooled layers are strongly correlated, which costs L-BFGS hundreds of steps. With their main directions scaled down it
needs about thirty, and the folds share each pass over the features.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_MAIN_DIRECTIONS = 128
_TOLERANCE = 1e-5  # of the loss per image
_MOST_OUTPUTS = 64  # folds times classes, in one pass
_TYPICAL_CURVATURE = 0.1  # p (1 - p)


class Fit(NamedTuple):
    weight: Tensor
    """(class, feature)"""
    bias: Tensor
    c: float
    out_of_fold: Tensor
    """(image, class) logits, each from a fit without that image's fold."""


def cross_validated(
    features: Tensor, labels: Tensor, classes: int, folds: Tensor, cs: Sequence[float], advance: Callable[[float], None]
) -> Fit:
    """Each class weighs the same. `cs` are scikit-learn's C, tried upwards until the held-out loss rises."""
    counts = torch.bincount(labels, minlength=classes)
    emphasis = len(labels) / (counts > 0).sum() / counts[labels]
    names, fold_of = folds.unique(return_inverse=True)
    # One row of weights for each fold, and a last for all the images.
    weights = emphasis * (fold_of != torch.arange(len(names) + 1, device=folds.device)[:, None])
    _, spreads, directions = torch.svd_lowrank(features, min(_MAIN_DIRECTIONS, *features.shape), niter=1)
    batches = list(itertools.batched(range(len(names) + 1), max(_MOST_OUTPUTS // classes, 1)))
    best, lowest = None, math.inf
    for done, c in enumerate(sorted(cs)):
        logits = features.new_empty(len(labels), classes)
        for batch in batches:
            weight, bias = _solve(features, labels, classes, weights[batch, :], c, spreads, directions)
            for position, fold in enumerate(batch):
                logits[fold_of == fold] = functional.linear(features[fold_of == fold], weight[position], bias[position])
        loss = float(emphasis @ functional.cross_entropy(logits, labels, reduction="none"))
        if best and not loss < lowest:
            break
        best, lowest = Fit(weight[-1].clone(), bias[-1].clone(), c, logits), loss
        advance((done + 1) / len(cs))
    assert best
    return best


@torch.enable_grad()
def _solve(
    features: Tensor, labels: Tensor, classes: int, weights: Tensor, c: float, spreads: Tensor, directions: Tensor
) -> tuple[Tensor, Tensor]:
    """(fit, class, feature) weights and (fit, class) biases: a fit for each row of the images' `weights`."""
    shape = len(weights), classes
    shrinking = (1 + _TYPICAL_CURVATURE * c * spreads**2) ** -0.5 - 1
    bias_scale = (_TYPICAL_CURVATURE * c * len(labels)) ** -0.5
    free = features.new_zeros(math.prod(shape), features.shape[1] + 1, requires_grad=True)

    def parameters() -> tuple[Tensor, Tensor]:
        return free[:, :-1] + (free[:, :-1] @ directions * shrinking) @ directions.T, bias_scale * free[:, -1]

    def objective() -> Tensor:
        weight, bias = parameters()
        logits = (weight @ features.T + bias[:, None]).unflatten(0, shape)
        losses = functional.cross_entropy(logits, labels.expand(len(weights), -1), reduction="none")
        # The slight penalty on the biases keeps that of a class finite in a fold that lacks it.
        value = c * (weights * losses).sum() + (weight.square().sum() + 0.01 * c * bias.square().sum()) / 2
        (free.grad,) = torch.autograd.grad(value, free)
        return value

    tolerances: dict[str, Any] = {"tolerance_grad": 0, "tolerance_change": _TOLERANCE * c * len(labels)}
    torch.optim.LBFGS([free], max_iter=200, history_size=8, line_search_fn="strong_wolfe", **tolerances).step(objective)
    weight, bias = parameters()
    return weight.detach().unflatten(0, shape), bias.detach().unflatten(0, shape)
