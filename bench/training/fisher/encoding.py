"""The Gaussian mixture, and the improved Fisher vector as batched matrix products."""

import warnings
from typing import NamedTuple

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn

_TINY = 1e-12


class Mixture(NamedTuple):
    weights: Tensor
    """(component,)"""
    means: Tensor
    """(component, width)"""
    variances: Tensor


def fit_mixture(descriptors: Tensor, components: int, seed: int) -> Mixture:
    if len(descriptors) < max(components, 2):
        raise ValueError(f"{len(descriptors)} descriptors cannot fit {components} fisher_components; use fewer")
    # In standard units, one variance floor suits every layer, and float32 is exact enough.
    centre, spread = descriptors.mean(0), descriptors.std(0).clamp(min=1e-6)
    model = GaussianMixture(
        components, covariance_type="diag", reg_covar=1e-3, tol=0.01, init_params="k-means++", random_state=seed % 2**32
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a codebook need not be at its optimum
        model.fit(((descriptors - centre) / spread).numpy())
    weights, means, variances = (
        torch.tensor(values, dtype=descriptors.dtype) for values in (model.weights_, model.means_, model.covariances_)
    )
    return Mixture(weights, means * spread + centre, variances * spread**2)


class Encoder:
    def __init__(self, mixture: Mixture, device: torch.device) -> None:
        weights, means, self._variances = (part.to(device) for part in mixture)
        weights = weights.clamp(min=_TINY)[:, None]
        # The sums below are differences of squares, which lose fewer digits around the origin.
        self._centre = (weights * means).sum(0)
        self._means = means - self._centre
        self._quadratic = torch.cat([self._means / self._variances, -0.5 / self._variances], dim=1)
        self._constant = weights.log()[:, 0] - 0.5 * (self._means**2 / self._variances + self._variances.log()).sum(1)
        self._first_scale = (weights * self._variances).rsqrt()
        self._second_scale = (2 * weights).rsqrt() / self._variances
        self.size = 2 * means.numel()

    def __call__(self, descriptors: Tensor) -> Tensor:
        """(image, descriptor, width) to (image, 2 × component × width): mean gradients, then variance gradients."""
        centred = descriptors - self._centre
        powers = torch.cat([centred, centred * centred], dim=2)
        posterior = nn.functional.linear(powers, self._quadratic, self._constant).softmax(2)
        # Subnormal numbers would slow the next product many times over.
        posterior = nn.functional.threshold(posterior, _TINY, 0).transpose(1, 2)
        mass = posterior.sum(2, keepdim=True)
        sums, squares = (posterior @ powers).chunk(2, dim=2)
        first = sums - mass * self._means
        second = squares - (sums + first) * self._means - mass * self._variances
        # Dividing by the number of descriptors is left out: the normalisation undoes it.
        vectors = torch.stack([first * self._first_scale, second * self._second_scale], dim=1).flatten(1)
        return nn.functional.normalize(vectors.abs().sqrt_().copysign_(vectors), dim=1)
