"""Frozen layers are not stored with a run, so the run notes what they were, and checks before it scores again."""

import numpy as np
from torch import nn

from bench.training.job import RunFailed

_SAMPLED_VALUES = 4096
# A hash would differ between machines, which round drawn or resampled weights differently.
_TOLERANCE = 1e-3


def fingerprint(backbone: nn.Module) -> str:
    """A few projections of the starting weights, in which each tensor counts alike."""
    patterns = np.cos(np.outer((1, 2, 3), np.arange(1, 2 * _SAMPLED_VALUES) ** 1.5))
    total = np.zeros(len(patterns))
    for tensor in backbone.state_dict().values():
        if tensor.is_floating_point() and tensor.numel():
            values = tensor.flatten()[:: max(1, tensor.numel() // _SAMPLED_VALUES)].double().numpy()
            size = np.linalg.norm(values)
            total += patterns[:, : len(values)] @ values / (size + 1e-9) + np.log1p(size)
    return " ".join(f"{value:.5f}" for value in total)


def require_same_weights(found: str, recorded: str, architecture: str) -> None:
    if any(
        abs(float(one) - float(other)) > _TOLERANCE for one, other in zip(found.split(), recorded.split(), strict=False)
    ):
        raise RunFailed(
            f"the starting weights of {architecture} are not those that the run was trained on; "
            "put the old ones back, or delete the run in the MLflow UI to have it trained again"
        )
