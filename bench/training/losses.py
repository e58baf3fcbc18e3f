"""Each loss takes the classes' weights and the label smoothing, and gives a function of logits and labels."""

from collections.abc import Callable

from torch import Tensor, nn

from bench.study import Recipe
from bench.training import users_code

type Loss = Callable[[Tensor, Tensor], Tensor]

_FOCUS = 2


def cross_entropy(weights: Tensor | None, smoothing: float) -> Loss:
    return nn.CrossEntropyLoss(weights, label_smoothing=smoothing)


def focal(weights: Tensor | None, smoothing: float) -> Loss:
    """Cross-entropy in which an image counts less the surer the network is of its label (Lin et al., 2017)."""
    each = nn.CrossEntropyLoss(weights, reduction="none", label_smoothing=smoothing)

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        right = users_code.widened(logits).softmax(1).gather(1, labels[:, None])[:, 0]
        total = len(labels) if weights is None else weights[labels].sum()
        return ((1 - right) ** _FOCUS * each(logits, labels)).sum() / total

    return loss


LOSSES = {"cross-entropy": cross_entropy, "focal": focal}


def create_loss(recipe: Recipe, weights: Tensor | None) -> Loss:
    return users_code.loss(recipe) if "loss" in recipe.code else LOSSES[recipe.loss](weights, recipe.label_smoothing)
