"""Trained runs as torch modules that take one resized image. They need no study and no store."""

import pkgutil
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bench.data.decoding import Resize
from bench.fusion import reweighted
from bench.study import Recipe
from bench.training.methods.familiar import Familiar, watching
from bench.training.methods.probe.features import OUT_OF_FOLD
from bench.training.preprocess import turn


class Branch(nn.Module):
    """Runs that share their frozen layers and views."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.resize, self.views = Resize(recipe.resolution, recipe.fit), scored_views(recipe)
        self.network = pkgutil.resolve_name(str(recipe.kind.network))(recipe)
        self.frozen, self.models, self.familiar = self.network.frozen, nn.ModuleList(), nn.ModuleDict()
        self.fingerprint = self.network.fingerprint

    def add(self, recipe: Recipe, classes: int, state: dict[str, Tensor]) -> None:
        """`state` has a run's stored tensors."""
        if familiar := Familiar.take_from(state):
            self.familiar[str(len(self.models))] = familiar
        state.pop(OUT_OF_FOLD, None)
        self.models.append(self.network.trainable(recipe, classes, 0))
        self.models[-1].load_state_dict(state)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """(run, trained class) probabilities, and the (1,) sum of the runs' unfamiliarity."""
        views = image.float()
        if self.views > 1:
            views = turn(views, torch.arange(self.views))
        activations, probabilities, unfamiliarity = self.frozen(views), [], torch.zeros(1)
        for index, model in enumerate(self.models):
            with watching(model, self.network.watched, dict(self.familiar.items()).get(str(index))) as seen:
                # Each model gets a copy, because its first layer may change its input in place.
                probabilities.append(model(activations.clone()).softmax(1).mean(0, keepdim=True))
            unfamiliarity = sum((each[:1] for each in seen), unfamiliarity)
        return torch.cat(probabilities), unfamiliarity


class WeightedMean(nn.Module):
    """One (1, side, side, 3) uint8 image per resize in; (1, class) probabilities, a decision and unfamiliarity out."""

    mixing: Tensor
    widening: Tensor
    risk_factors: Tensor

    def __init__(
        self, branches: Sequence[Any], shares: Sequence[float], is_trained: np.ndarray, risk_factors: np.ndarray
    ) -> None:
        """`shares` are those of the branches' runs, in order. The two arrays have a value for each class."""
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.register_buffer("mixing", torch.tensor([shares]))
        self.register_buffer("widening", torch.eye(len(is_trained))[torch.tensor(is_trained)])
        self.register_buffer("risk_factors", torch.tensor(risk_factors, dtype=torch.float32))
        self.declining_runs = sum(len(branch.familiar) for branch in branches)
        self.resizes = sorted({branch.resize for branch in branches})
        self._inputs = [self.resizes.index(branch.resize) for branch in branches]
        self.input_names = [f"image_{side}_{fit}" for side, fit in self.resizes]
        # LiteRT's converter reads a large weight's memory as if it were not channels-last.
        self.eval().requires_grad_(False).to(memory_format=torch.contiguous_format)

    def forward(self, *images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fused, unfamiliarity = self.measured(*images)
        return reweighted(fused, self.risk_factors), fused.argmax(1).int(), unfamiliarity

    def fused(self, *images: Tensor) -> Tensor:
        """The probabilities that are scored and decided on."""
        return self.measured(*images)[0]

    def measured(self, *images: Tensor) -> tuple[Tensor, Tensor]:
        """Those, and the mean unfamiliarity over the runs that can tell; 0 if none can."""
        outputs = [branch(images[index]) for branch, index in zip(self.branches, self._inputs, strict=True)]
        probabilities, unfamiliarity = (torch.cat(each) for each in zip(*outputs, strict=True))
        return self.mixing @ probabilities @ self.widening, unfamiliarity.sum(0, True) / max(self.declining_runs, 1)


def scored_views(recipe: Recipe) -> int:
    return 1 if "test_views" in recipe.ignored else recipe.test_views
