"""Logistic regression on far more features than images, with its penalty chosen by cross-validation.

Pooled layers are strongly correlated, which slows L-BFGS. So their main directions are scaled down first, and the folds
share each pass over the features. With few images, the fit is made in the smaller space that those images span.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_MAIN_DIRECTIONS = 128
_TOLERANCE = 1e-5  # of the loss that the class frequencies alone would have
_MOST_OUTPUTS = 64  # folds times classes, in one pass
_BLOCK = 2048  # features that are held in double precision at a time
_MOST_SPANNED = 4096  # images; with more, their inner products take longer than the shorter passes save


class Fit(NamedTuple):
    weight: Tensor
    """(class, feature)"""
    bias: Tensor
    c: float
    out_of_fold: Tensor
    """(image, class) logits, each from a fit without that image's fold."""


def _coordinates(features: Tensor) -> Tensor:
    """(image, image), lower triangular, with the same inner products as the features and so the same fits."""
    # float32 would blur the weak directions, which matter under a light penalty.
    blocks = (block.double().numpy() for block in features.split(_BLOCK, 1))
    products = torch.as_tensor(sum(each @ each.T for each in blocks))  # NumPy computes half of a symmetric product
    products.diagonal().mul_(1 + 1e-10).add_(1e-10)  # equal images would leave it singular
    return torch.linalg.cholesky(products)


class Regression:
    def __init__(self, features: Tensor, labels: Tensor, classes: int, device: torch.device) -> None:
        """`features` are standardised, and they and `labels` are on the CPU."""
        priors = labels.bincount(minlength=classes).clamp(min=1) / len(labels)
        self._entropy, self._curvature = float(-priors @ priors.log()), 0.6 * float((priors * (1 - priors)).mean())
        self._spanning = None
        if len(features) <= min(features.shape[1] // 2, _MOST_SPANNED):
            self._spanning = features, (coordinates := _coordinates(features))
            features = coordinates.float().contiguous()
        _, spreads, directions = torch.svd_lowrank(features, min(_MAIN_DIRECTIONS, *features.shape), niter=1)
        self._features, self._labels, self._classes = features.to(device), labels.to(device), classes
        self._spreads, self._directions = spreads.to(device), directions.to(device)
        # As a fixed offset, the frequencies stay out of the fitted biases.
        self._offsets = priors.log().to(device)

    def cross_validated(
        self, folds: Tensor, cs: Sequence[float], equal_priors: bool, advance: Callable[[float], None]
    ) -> Fit:
        """`cs` multiply the summed loss, against half the squared weights. They are tried upwards while that helps."""
        names, fold_of = folds.unique(return_inverse=True)
        # A row for each fold, and a last with all the images.
        is_fitted_on = (fold_of != torch.arange(len(names) + 1)[:, None]).to(self._features.device)
        offsets = self._offsets * (not equal_priors)
        best, lowest = None, math.inf
        for done, c in enumerate(sorted(cs)):
            logits = self._features.new_zeros(len(folds), self._classes)
            for batch in is_fitted_on.split(max(_MOST_OUTPUTS // self._classes, 1)):
                for is_seen, weight, bias in zip(batch, *self._solve(batch, c), strict=True):
                    logits = logits.where(is_seen[:, None], functional.linear(self._features, weight, bias))
            loss = float(functional.cross_entropy(logits + self._offsets, self._labels))
            if best and not loss < lowest:
                break
            best, lowest = Fit(weight.clone(), bias + offsets, c, logits + offsets), loss
            advance((done + 1) / len(cs))
        assert best
        if self._spanning is None:
            return best
        features, coordinates = self._spanning
        mixes = torch.linalg.solve_triangular(coordinates, best.weight.cpu().double(), upper=False, left=False)
        weight = torch.cat([mixes @ block.double() for block in features.split(_BLOCK, 1)], 1)
        return best._replace(weight=weight.float())

    @torch.enable_grad()
    def _solve(self, is_fitted_on: Tensor, c: float) -> tuple[Tensor, Tensor]:
        """(fit, class, feature) weights and (fit, class) biases, from (fit, image) flags."""
        features, directions, shape = self._features, self._directions, (len(is_fitted_on), self._classes)
        shrinking = (1 + self._curvature * c * self._spreads**2) ** -0.5 - 1
        bias_scale = (self._curvature * c * len(features) + 1e-12) ** -0.5
        free = features.new_zeros(math.prod(shape), features.shape[1] + 1, requires_grad=True)

        def parameters() -> tuple[Tensor, Tensor]:
            return free[:, :-1] + (free[:, :-1] @ directions * shrinking) @ directions.T, bias_scale * free[:, -1]

        def objective() -> Tensor:
            weight, bias = parameters()
            logits = (weight @ features.T + bias[:, None]).unflatten(0, shape) + self._offsets[:, None]
            losses = functional.cross_entropy(logits, self._labels.expand(shape[0], -1), reduction="none")
            # The slight penalty on the biases keeps that of a class finite in a fold that lacks it.
            value = c * ((losses * is_fitted_on).sum() + 0.005 * bias.square().sum()) + weight.square().sum() / 2
            (free.grad,) = torch.autograd.grad(value, free)
            return value

        options: dict[str, Any] = {"max_iter": 200, "history_size": 8, "line_search_fn": "strong_wolfe"}
        tolerance = _TOLERANCE * c * len(features) * self._entropy
        torch.optim.LBFGS([free], tolerance_grad=0, tolerance_change=tolerance, **options).step(objective)
        weight, bias = parameters()
        return weight.detach().unflatten(0, shape), bias.detach().unflatten(0, shape)
