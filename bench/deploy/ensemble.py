"""A run or a weighted mean of runs as one torch module, from resized bytes to probabilities and a decision."""

import pkgutil
from collections import defaultdict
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
from bench.training.methods.familiar import Familiar, watching
from bench.training.methods.probe.features import OUT_OF_FOLD
from bench.training.preprocess import turn

MOST_BYTES = 1.9e9  # both ONNX and LiteRT files end at 2 GB


class Branch(nn.Module):
    """Runs that share their frozen layers and views."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.resize, self.views = Resize(recipe.resolution, recipe.fit), _views(recipe)
        self.network = pkgutil.resolve_name(str(recipe.kind.network))(recipe)
        self.frozen, self.models, self.familiar = self.network.frozen, nn.ModuleList(), nn.ModuleDict()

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


class Ensemble(nn.Module):
    """One (1, side, side, 3) uint8 image per resize in; (1, class) probabilities, a decision and unfamiliarity out."""

    risk_factors: Tensor
    mixing: Tensor
    """(1, run) shares."""
    widening: Tensor
    """(trained class, class)"""

    def __init__(self, predictions: Predictions, model: Model, weights_of: Callable[[StoredRun], bytes]) -> None:
        super().__init__()
        _require_exportable(model)
        self.model, self.name, self.classes = model, model.name, predictions.task.classes
        self.register_buffer("risk_factors", torch.tensor(model.risk_factors, dtype=torch.float32))
        self.register_buffer("widening", torch.eye(len(self.classes))[torch.tensor(model.first.class_counts > 0)])
        branches: dict[object, Branch] = {}
        size, weights_by_member, shares = 0, model.weights, defaultdict(list)
        for member, recipe in as_trained(model, predictions.sources).items():
            if (key := (recipe.group_key, _views(recipe))) not in branches:
                branches[key] = Branch(recipe)
                size += sum(parameter.nbytes for parameter in branches[key].frozen.parameters())
            for run in member.runs:
                try:
                    require_same_weights(branches[key].network.fingerprint, run.fingerprint, recipe.architecture)
                except RunFailed as failure:
                    raise Refused(f'"{model.name}" cannot be exported: {failure}') from None
                weights = weights_of(run)
                if (size := size + len(weights)) > MOST_BYTES:
                    raise Refused(f'"{model.name}" is over {byte_size(MOST_BYTES)}; choose a smaller one with --model')
                branches[key].add(recipe, len(self.widening), safetensors.torch.load(weights))
                shares[key].append(weights_by_member[member] / len(member.runs))
        self.register_buffer("mixing", torch.tensor([[share for each in shares.values() for share in each]]))
        self.branches = nn.ModuleList(branches.values())
        self.declining_runs = sum(len(branch.familiar) for branch in branches.values())
        self.resizes = sorted({branch.resize for branch in branches.values()})
        self._inputs = [self.resizes.index(branch.resize) for branch in branches.values()]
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
