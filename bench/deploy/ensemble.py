"""A study's model as torch modules, from the weights in its store."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import safetensors.torch

from bench.analysis.models import Model
from bench.analysis.predictions import Member, Predictions
from bench.deploy.choosing import as_trained
from bench.deploy.modules import Branch, WeightedMean, scored_views
from bench.errors import Refused
from bench.results import StoredRun
from bench.study import Recipe
from bench.study.cells import value_text
from bench.text import byte_size
from bench.training.fingerprint import require_same_weights
from bench.training.job import RunFailed

MOST_BYTES = 1.9e9  # both ONNX and LiteRT files end at 2 GB


class TrainedRun(NamedTuple):
    member: Member
    recipe: Recipe
    stored: StoredRun


class Ensemble(WeightedMean):
    """A run or a weighted mean of runs, as one graph."""

    def __init__(self, predictions: Predictions, model: Model, weights_of: Callable[[StoredRun], bytes]) -> None:
        require_exportable(model)
        size, is_trained, member_shares, branches, shares = 0, model.first.class_counts > 0, model.weights, [], []
        for runs in runs_by_branch(predictions, model):
            branches.append(branch := empty_branch(model, runs, Branch))
            size += sum(parameter.nbytes for parameter in branch.frozen.parameters())
            for member, recipe, run in runs:
                weights = weights_of(run)
                if (size := size + len(weights)) > MOST_BYTES:
                    raise Refused(f'"{model.name}" is over {byte_size(MOST_BYTES)}; choose a smaller one with --model')
                branch.add(recipe, int(is_trained.sum()), safetensors.torch.load(weights))
                shares.append(member_shares[member] / len(member.runs))
        super().__init__(branches, shares, is_trained, model.risk_factors)
        self.predictions, self.model, self.name, self.classes = predictions, model, model.name, predictions.task.classes


def runs_by_branch(predictions: Predictions, model: Model) -> list[list[TrainedRun]]:
    groups: dict[object, list[TrainedRun]] = defaultdict(list)
    for member, recipe in as_trained(model, predictions.sources).items():
        groups[recipe.group_key, scored_views(recipe)] += [TrainedRun(member, recipe, run) for run in member.runs]
    return list(groups.values())


def empty_branch(model: Model, runs: list[TrainedRun], kind: Callable[[Recipe], Any]) -> Any:
    """The frozen layers that these runs share, which must be those that they were trained on."""
    branch = kind(runs[0].recipe)
    try:
        for run in runs:
            require_same_weights(branch.fingerprint, run.stored.fingerprint, run.recipe.architecture)
    except RunFailed as failure:
        raise Refused(f'"{model.name}" cannot be exported: {failure}') from None
    return branch


def why_not_one_graph(model: Model) -> str:
    """Empty if it can be."""
    if not model.weights:
        return f"only means and weighted means can, and it is a {value_text('strategy', model.strategy)} fusion"
    if others := [member.recipe.kind for member in model.members if not member.recipe.kind.network]:
        return f"its method, {others[0].title}, is not a single network"
    return "" if model.prior_factors is None else "its members assume different class priors"


def require_exportable(model: Model) -> None:
    if reason := why_not_one_graph(model):
        raise Refused(f'"{model.name}" cannot be one graph: {reason}. Choose another with --model, or --format mlflow')
