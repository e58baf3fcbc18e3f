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
        mass, moments = self._statistics(descriptors)
        sums, squares = moments.chunk(2, dim=2)
        first = torch.addcmul(sums, mass, self._means, value=-1)
        second = squares.addcmul_(sums.add_(first), self._means, value=-1).addcmul_(mass, self._variances, value=-1)
        # Dividing by the number of descriptors is left out: the normalisation undoes it.
        vectors = torch.stack([first.mul_(self._first_scale), second.mul_(self._second_scale)], dim=1).flatten(1)
        return nn.functional.normalize(vectors.abs().sqrt_().copysign_(vectors), dim=1)

    def _statistics(self, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        """Per image and component: the sum of posteriors, and the weighted sums of descriptors and their squares."""
        images, count, width = descriptors.shape
        components = len(self._means)
        if not count:
            return descriptors.new_zeros(images, components, 1), descriptors.new_zeros(images, components, 2 * width)
        powers = descriptors.new_empty(images, count, 2 * width)
        torch.square(torch.sub(descriptors, self._centre, out=powers[..., :width]), out=powers[..., width:])
        # A 1 × 1 convolution is the same product, and on a CPU over twice as fast as matmul.
        logits = nn.functional.conv2d(
            powers[None].permute(0, 3, 1, 2), self._quadratic[..., None, None], self._constant
        )
        posterior = nn.functional.threshold(logits[0].permute(1, 2, 0).softmax(2), _TINY, 0)
        # In many dimensions nearly every posterior vanishes, so the second product is a sparse one.
        image, place, component = posterior.nonzero(as_tuple=True)
        bags, order = (image * components + component).sort(stable=True)
        starts = torch.searchsorted(bags, torch.arange(images * components, device=bags.device))
        rows, weights = (image * count + place)[order], posterior[image, place, component][order]
        moments = nn.functional.embedding_bag(
            rows, powers.flatten(0, 1), starts, mode="sum", per_sample_weights=weights
        )
        return posterior.sum(1)[..., None], moments.view(images, components, -1)
