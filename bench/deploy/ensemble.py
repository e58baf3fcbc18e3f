"""A run or a weighted mean of runs as one torch module, from resized bytes to probabilities and a decision."""

import pkgutil
from collections.abc import Callable

import safetensors.torch
import torch
from torch import Tensor, nn

from bench.analysis.models import Model
from bench.analysis.predictions import Predictions
from bench.data.decoding import Resize
from bench.deploy.choosing import as_trained
from bench.errors import Refused
from bench.fusion import reweighted
from bench.results import StoredRun
from bench.study import Recipe
from bench.study.cells import value_text
from bench.text import byte_size
from bench.training.fingerprint import require_same_weights
from bench.training.job import RunFailed
from bench.training.methods.probe.features import OUT_OF_FOLD
from bench.training.preprocess import turn

MOST_BYTES = 1.9e9  # both ONNX and LiteRT files end at 2 GB


class _Branch(nn.Module):
    """Runs that share their frozen layers and views."""

    mixing: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.resize, self.views = Resize(recipe.resolution, recipe.fit), _views(recipe)
        self.network = pkgutil.resolve_name(str(recipe.kind.network))(recipe)
        self.frozen, self.models = self.network.frozen, nn.ModuleList()
        self.register_buffer("mixing", torch.zeros(0))

    def add(self, recipe: Recipe, weights: bytes, mixing: Tensor) -> None:
        """`mixing` takes the run's outputs to its share of the study's classes."""
        self.models.append(self.network.trainable(recipe, len(mixing), 0))
        stored = safetensors.torch.load(weights)
        stored.pop(OUT_OF_FOLD, None)
        self.models[-1].load_state_dict(stored)
        self.mixing = torch.cat([self.mixing, mixing])

    def forward(self, image: Tensor) -> Tensor:
        views = image.float()
        if self.views > 1:
            views = turn(views, torch.arange(self.views))
        activations = self.frozen(views)
        # Each model gets a copy, because its first layer may change its input in place.
        each = [model(activations.clone()).softmax(1).mean(0, keepdim=True) for model in self.models]
        return torch.cat(each, dim=1) @ self.mixing


class Ensemble(nn.Module):
    """One (1, side, side, 3) uint8 image per resize in; (1, class) probabilities and a (1,) decision out."""

    risk_factors: Tensor

    def __init__(self, predictions: Predictions, model: Model, weights_of: Callable[[StoredRun], bytes]) -> None:
        super().__init__()
        _require_exportable(model)
        self.model, self.name, self.classes = model, model.name, predictions.task.classes
        self.register_buffer("risk_factors", torch.tensor(model.risk_factors, dtype=torch.float32))
        branches: dict[object, _Branch] = {}
        size, shares = 0, model.weights
        for member, recipe in as_trained(model, predictions.sources).items():
            if (key := (recipe.group_key, _views(recipe))) not in branches:
                branches[key] = _Branch(recipe)
                size += sum(parameter.nbytes for parameter in branches[key].frozen.parameters())
            outputs = torch.eye(len(self.classes))[torch.tensor(member.class_counts > 0)]
            for run in member.runs:
                try:
                    require_same_weights(branches[key].network.fingerprint, run.fingerprint, recipe.architecture)
                except RunFailed as failure:
                    raise Refused(f'"{model.name}" cannot be exported: {failure}') from None
                weights = weights_of(run)
                if (size := size + len(weights)) > MOST_BYTES:
                    raise Refused(f'"{model.name}" is over {byte_size(MOST_BYTES)}; choose a smaller one with --model')
                branches[key].add(recipe, weights, outputs * shares[member] / len(member.runs))
        self.branches = nn.ModuleList(branches.values())
        self.resizes = sorted({branch.resize for branch in branches.values()})
        self._inputs = [self.resizes.index(branch.resize) for branch in branches.values()]
        self.input_names = [f"image_{side}_{fit}" for side, fit in self.resizes]
        # LiteRT's converter reads a large weight's memory as if it were not channels-last.
        self.eval().requires_grad_(False).to(memory_format=torch.contiguous_format)

    def forward(self, *images: Tensor) -> tuple[Tensor, Tensor]:
        fused = self.fused(*images)
        return reweighted(fused, self.risk_factors), fused.argmax(1).int()

    def fused(self, *images: Tensor) -> Tensor:
        """The probabilities that are scored and decided on."""
        first, *rest = (branch(images[index]) for branch, index in zip(self.branches, self._inputs, strict=True))
        return sum(rest, first)


def _views(recipe: Recipe) -> int:
    return 1 if "test_views" in recipe.ignored else recipe.test_views


def _require_exportable(model: Model) -> None:
    if not model.weights:
        reason = f"only means and weighted means can, and it is a {value_text('strategy', model.strategy)} fusion"
    elif others := [member.recipe.kind for member in model.members if not member.recipe.kind.network]:
        reason = f"its method, {others[0].title}, is not a single network"
    elif model.prior_factors is not None:
        reason = "its members assume different class priors"
    else:
        return
    raise Refused(f'"{model.name}" cannot be exported: {reason}. Choose another with --model, or use bench predict')
