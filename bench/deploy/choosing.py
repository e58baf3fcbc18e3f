"""Find the model that a user names, and what rebuilding its members takes."""

import functools
from collections.abc import Iterator
from pathlib import Path

from bench.analysis.models import Model, Models
from bench.analysis.named_models import HEADLINE
from bench.analysis.predictions import Member, Predictions
from bench.data.sources import file_identity
from bench.errors import Refused, suggestion
from bench.study import Recipe
from bench.study.code import Sources
from bench.text import plain


def find_model(predictions: Predictions, name: str | None) -> Model:
    """Refuses a fusion that lacks members, since it would not predict as the finished one does."""
    models, fix = Models(predictions, predictions.studies[0].report), "or name a finished model with --model"
    name = None if name == HEADLINE else name
    if name is None and models.headline_fault:
        raise Refused(f"{models.headline_fault}; change the study, {fix}")
    model = models.headline if name is None else _named(models, name)
    if model.untrained:
        called = "the headline" if name is None else f'"{model.name}"'
        raise Refused(
            f"{called} has only {model.wanted - model.untrained} of its {model.wanted} members; `bench run` the "
            f'study to its end, take out settings that keep failing, {fix}, such as "{models.runs[0].name}"'
        )
    return model


def _named(models: Models, name: str) -> Model:
    def candidates() -> Iterator[Model]:
        yield from (*models.runs, *models.level2, *models.level1, *models.declared, *models.means)
        yield from models.strategies

    for form in (str, plain):
        if found := next((model for model in candidates() if form(model.name) == form(name)), None):
            return found
    known = dict.fromkeys(model.name for model in (*models.fusions, *candidates()))
    raise Refused(f'the report has no run or fusion "{name}"; {suggestion(name, known)}')


def as_trained(model: Model, sources: Sources) -> dict[Member, Recipe]:
    """The frozen layers are not stored, so they must come from the same weights as in training."""
    identity, recipes = functools.cache(file_identity), {}
    for member in model.members:
        recipe, known = member.recipe, member.runs[0].provenance
        changes = {"freeze": known.get("frozen_through", recipe.freeze)}
        if code := recipe.code.get("architecture"):
            code.load(sources)  # a refusal should come before the images are decoded
        elif recipe.weights == "pretrained":
            changes["architecture"] = known["weight_tag"]
        if (file := recipe.weights_file) and identity(Path(file)) != known["weight_tag"]:
            raise Refused(f"{file} has changed since the study ran; put the old file back, or run it again")
        recipes[member] = recipe.model_copy(update=changes).with_sources(sources)
    return recipes
