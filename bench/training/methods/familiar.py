"""How unlike its training images a picture is: one measure for every method, from features that it computes anyway.

Training images lie close to a few main directions of their standardised features. A picture's unfamiliarity is its
distance from those directions, in units of a limit that almost no lesion reaches. Above 1, it is declined.
"""

import contextlib
from collections.abc import Iterator
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

PREFIX = "familiar."
"""Of its tensors among a run's stored weights."""
MOST_IMAGES = 512
_MOST_DIRECTIONS = 24
_FOLDS = 4
# The limit is this multiple of the distance that 99% of left-out training images stay within. Other clinics' images lie
# further out, and declining a melanoma is the costly error.
_MARGIN = 1.15


class Familiar(nn.Module):
    """From (image, feature) to each image's unfamiliarity."""

    mean: Tensor
    scale: Tensor
    directions: Tensor

    def __init__(self, mean: Tensor, scale: Tensor, directions: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)
        self.register_buffer("directions", directions)

    def forward(self, features: Tensor) -> Tensor:
        scaled = (_rooted(features) - self.mean) / self.scale
        return (scaled - scaled @ self.directions.T @ self.directions).square().sum(1).sqrt()

    @classmethod
    def take_from(cls, state: dict[str, Tensor]) -> Self | None:
        """Remove it from a run's stored tensors. Runs of release 0.1.0 have none."""
        own = {name.removeprefix(PREFIX): state.pop(name) for name in list(state) if name.startswith(PREFIX)}
        return cls(**own) if own else None


def summarised(layer: Tensor) -> Tensor:
    """A layer's output as (image, feature) on the CPU: each channel's mean and deviation over the picture."""
    layer = layer.to(torch.get_default_dtype())
    if layer.ndim == 2:
        return layer.cpu().clone()  # the next layer may change it in place
    if layer.ndim > 3:
        is_channels_last = layer.shape[1] == layer.shape[2] != layer.shape[3]
        layer = layer.flatten(1, -2) if is_channels_last else layer.flatten(2).transpose(1, 2)
    mean = layer.mean(1)
    return torch.cat([mean, (layer - mean[:, None]).square().mean(1).sqrt()], dim=1).cpu()


@contextlib.contextmanager
def watching(model: nn.Module, layer: str | None, measure: nn.Module | None) -> Iterator[list[Tensor]]:
    """For each pass, `measure` of that layer's output, or else of the model's input. Without one, nothing."""
    seen: list[Tensor] = []
    if not measure:
        yield seen
        return

    def see(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor | None = None) -> None:
        seen.append(measure(summarised(inputs[0] if output is None else output)))

    with model.get_submodule(layer).register_forward_hook(see) if layer else model.register_forward_pre_hook(see):
        yield seen


def sample_rows(labels: np.ndarray) -> np.ndarray:
    """The training images to fit on. Classes take turns, so that a rare one is as familiar as a common one."""
    shuffled = pd.Series(labels).sample(frac=1, random_state=0)
    turns = shuffled.groupby(shuffled).cumcount()
    return turns.sort_values(kind="stable").index[:MOST_IMAGES].to_numpy(copy=True)


def fit_familiar(features: Tensor) -> dict[str, Tensor]:
    """The tensors to store, from the features of `sample_rows`."""
    features, folds = features.cpu(), torch.arange(len(features)) % _FOLDS
    left_out = torch.cat([_unit(features[folds != fold])(features[folds == fold]) for fold in folds.unique()])
    familiar = _unit(features)
    familiar.scale *= (_MARGIN * left_out.quantile(0.99)).clamp(min=1e-6)
    return familiar.state_dict(prefix=PREFIX)


def _rooted(features: Tensor) -> Tensor:
    """Signed square roots, so that a missing feature stands out as well as a strong one."""
    return features / (features.abs() + 1e-6).sqrt()


def _unit(features: Tensor) -> Familiar:
    """Before the limit is known."""
    deviation, mean = torch.std_mean(rooted := _rooted(features), 0, correction=0)
    scale = deviation + 0.01 * deviation.mean() + 1e-6  # some features never vary in training
    scaled = ((rooted - mean) / scale).nan_to_num(0, 0, 0)  # a run that diverged is told so when it scores
    count = min(_MOST_DIRECTIONS, max(min(features.shape) // 8, 1))
    mixes = torch.linalg.eigh((scaled @ scaled.T).double()).eigenvectors.flip(1)[:, :count].to(scaled)
    return Familiar(mean, scale, nn.functional.normalize(mixes.T @ scaled, dim=1))
