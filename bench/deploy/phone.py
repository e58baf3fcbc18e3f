"""Which of a study's models suits a phone. Only validation images have a say."""

import pkgutil
from dataclasses import dataclass

import numpy as np

from bench.analysis.models import Model, Models
from bench.analysis.predictions import Member, Predictions
from bench.deploy.choosing import as_trained, find_model
from bench.deploy.ensemble import why_not_one_graph
from bench.metrics import METRICS

MOST_MODEL_BYTES = 24.9e6  # with the runtime, 40 MB
MOST_FLOPS = 13e9  # under 2 s in a browser, on one core


@dataclass(frozen=True)
class _Layers:
    """What the runs of one group cost, for one view."""

    shared_weights: int
    own_weights: int
    shared_flops: float
    own_flops: float


class Phone:
    def __init__(self, predictions: Predictions) -> None:
        self._predictions, self._models = predictions, Models(predictions, predictions.studies[0].report)
        self._layers: dict[object, _Layers] = {}

    def best_model(self) -> Model:
        """The headline if it fits; else the best that does; else the one that comes nearest."""
        headline, models = find_model(self._predictions, None), self._models
        ranked = [headline, *sorted([*models.runs, *models.means, *models.declared], key=self._rank)]
        candidates = [model for model in ranked if not model.untrained and not why_not_one_graph(model)]
        for model in candidates:
            if self._load(model) <= 1:
                return model
        return min(candidates, key=self._load, default=headline)

    def most_views(self, model: Model) -> int:
        """Views are given up only where validation images can tell what that costs."""
        own = max(map(views_of, model.members))
        if not (self._predictions.stored[0].snapshot.manifest["split"] == "validation").any():
            return own
        return next((views for views in (8, 4, 2) if views <= own and self.flops(model, views) <= MOST_FLOPS), 1)

    def flops(self, model: Model, most_views: int) -> float:
        shared, own = {}, 0.0
        for member in model.members:
            layers, views = self._layers_of(member), min(views_of(member), most_views)
            shared[member.recipe.group_key, views_of(member)] = views * layers.shared_flops
            own += views * len(member.runs) * layers.own_flops
        return sum(shared.values()) + own

    def price(self, model: Model) -> str:
        """What `model` gives up against the headline. Test scores are only told, after the choice."""
        headline, predictions = self._models.headline, self._predictions
        if model.weights == headline.weights:
            return ""
        scores = []
        for name in ("validation", "test"):
            if split := predictions.splits.get(name):
                own, best = (
                    predictions.scale.text(split.truth.score(m.probabilities[name])) for m in (model, headline)
                )
                scores.append(f"{own} against {best} on the {name} images")
        if self._load(model) > 1:
            reason = "No model does, and this one comes nearest"
        elif "validation" in predictions.splits:
            reason = "Of the models that do, this is the best on validation images"
        else:
            reason = "Of the models that do, this has the most members, and then the highest resolution"
        return (
            f'The headline, "{headline.name}", does not suit a phone. {reason}. '
            f"Its {METRICS[predictions.task.metric].name} is {', and '.join(scores)}."
        )

    def _rank(self, model: Model) -> tuple[float, ...]:
        validation = self._predictions.splits.get("validation")
        score = validation.truth.score(model.probabilities["validation"]) if validation else 0
        return -np.nan_to_num(score), -len(model.members), -model.first.recipe.resolution

    def _load(self, model: Model) -> float:
        """As a multiple of what a phone is asked to bear, at one byte for each weight."""
        shared = {(m.recipe.group_key, views_of(m)): self._layers_of(m).shared_weights for m in model.members}
        weights = sum(shared.values()) + sum(len(m.runs) * self._layers_of(m).own_weights for m in model.members)
        return max(weights / MOST_MODEL_BYTES, self.flops(model, self.most_views(model)) / MOST_FLOPS)

    def _layers_of(self, member: Member) -> _Layers:
        if (key := member.recipe.group_key) not in self._layers:
            run = next(run for run in self._models.runs if run.first is member)
            recipe = as_trained(run, self._predictions.sources)[member].model_copy(update={"probe_views": 1})
            network = pkgutil.resolve_name(str(recipe.kind.network))(recipe)
            profile, frozen = network.profile, sum(each.numel() for each in network.frozen.parameters())
            self._layers[key] = _Layers(frozen, profile.trunk_parameters, profile.frozen_flops, profile.trunk_flops)
        return self._layers[key]


def views_of(member: Member) -> int:
    recipe = member.recipe
    return recipe.probe_views if "test_views" in recipe.ignored else recipe.test_views
