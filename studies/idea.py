"""Code for a study to name, as in `loss: idea.py:loss`. Editing this file retrains the runs that use it."""

import numpy as np
import torch
from torch import Tensor, nn


def loss(logits: Tensor, labels: Tensor) -> Tensor:
    """(image, class) logits and (image,) labels to a scalar. This one also rewards doubt."""
    entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()
    return nn.functional.cross_entropy(logits, labels) - 0.1 * entropy


def network() -> nn.Module:
    """Normalised (image, 3, side, side) to (image, features). The classifier is added for you."""
    return nn.Sequential(
        nn.Conv2d(3, 32, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def augmentation(images: Tensor) -> Tensor:
    """(image, 3, side, side) from 0 to 1, on the training device, to the same."""
    gains = 0.8 + 0.4 * torch.rand(len(images), 3, 1, 1, device=images.device)
    return (images * gains).clamp(0, 1)


def fusion(members: np.ndarray) -> np.ndarray:
    """(member, image, class) probabilities to (image, class) ones."""
    medians = np.median(members, axis=0)
    return medians / medians.sum(1, keepdims=True)
