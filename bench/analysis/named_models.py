"""The models that a study file can name: the study's own, those of `report.predictions`, and fusions of both."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bench.analysis.models import Model, Models
from bench.analysis.predictions import Predictions
from bench.errors import Refused, listing
from bench.fusion import Unavailable
from bench.study import FusionSettings, ReportSettings
from bench.text import plain

HEADLINE = "headline"


class NamedModels:
    def __init__(self, predictions: Predictions, models: Models, settings: ReportSettings) -> None:
        self._predictions, self._models, self._settings = predictions, models, settings
        self.outside = [_outside(predictions, name) for name in settings.predictions]
        """Models that the study did not train, or not alone. Each has probabilities for the sets that it covers."""
        self.left_out: dict[str, str] = {}
        """The fusions with such a model that cannot be made, with the reason."""
        declared = [fusion for fusion in settings.fusions if fusion.of]
        headline = models.headline.name
        means = [
            FusionSettings.model_construct(name=f"{headline} + {n}", of=(HEADLINE, n)) for n in settings.predictions
        ]
        for fusion in (*means, *declared):
            try:
                self.outside.append(self._fuse(fusion))
            except Unavailable as reason:
                self.left_out[fusion.name] = str(reason)

    def find(self, name: str) -> Model | None:
        """Case and the kind of separator do not matter. A joint report leads the first study's names with its own."""
        known = [*self._models.listed, *self.outside]
        spellings = [self._predictions.labelled(self._predictions.studies[0], name), name]
        for form in (str, plain):
            for spelling in map(form, spellings):
                if found := next((model for model in known if form(model.name) == spelling), None):
                    return found
        return self._models.headline if plain(name) == HEADLINE else self._renamed.get(plain(name))

    @cached_property
    def _renamed(self) -> dict[str, Model | None]:
        """A joint report's models, by the names that they have in the first study's own report."""
        if not self._predictions.is_joint or not (alone := Predictions(self._predictions.stored[:1])).members:
            return {}
        here = {_composition(model): model for model in self._models.listed}
        return {
            plain(model.name): here.get(_composition(model))
            for model in Models(alone.as_planned(), self._settings).listed
        }

    def why_absent(self, name: str) -> str:
        reasons = {plain(other): reason for other, reason in (self._models.left_out | self.left_out).items()}
        return f'"{name}" is missing, as {reasons.get(plain(name), "it is not finished")}'

    def _fuse(self, fusion: FusionSettings) -> Model:
        parts = []
        for name in fusion.of:
            if not (part := self.find(name)):
                raise Unavailable(self.why_absent(name))
            parts.append(part)
        model = self._models.fuse(fusion.name, "with predictions", {}, parts, 0, fusion.strategy)
        untrained = sum(part.untrained for part in parts)
        rule = replace(model.rule, fitted=any(each.rule.fitted for each in (model, *parts)))
        return replace(model, wanted=len(model.members) + untrained, untrained=untrained, rule=rule)


def check_names(predictions: Predictions, settings: ReportSettings) -> None:
    """Refuse a name that no model will have once every run is finished. A search's names are known only after it."""
    if not settings.names_models or not predictions.members:
        return
    planned = predictions.as_planned()
    models = Models(planned, settings)
    named = NamedModels(planned, models, settings)
    own = [*(model.name for model in models.listed if model.kind != "run"), *models.left_out]
    runs, added = [run.name for run in models.runs], [*(model.name for model in named.outside), *named.left_out]
    taken = {HEADLINE, *map(plain, own + runs)}
    for name in added:
        if plain(name) in taken:
            raise Refused(f'two of the report\'s models would be called "{name}"; rename yours under report')
        taken.add(plain(name))
    first = predictions.studies[0]
    asked = {name: f"report.fusions: {fusion.name}" for fusion in settings.fusions for name in fusion.of}
    asked |= {name: "report.compare" for pair in settings.compare for name in pair}
    for name, place in asked.items():
        if not named.find(name) and taken.isdisjoint(map(plain, [name, predictions.labelled(first, name)])):
            problem = f'{place} names "{name}", which is no model. Put a name with a comma or a colon in quotes, and'
            raise Refused(listing(f"{problem} choose from:", dict.fromkeys([HEADLINE, *added, *own, *runs])))


def _composition(model: Model) -> tuple[str, frozenset[str]]:
    return model.strategy, frozenset(str(member.settings) for member in model.members)


def _outside(predictions: Predictions, name: str) -> Model:
    """Its probabilities are taken to be at the training prevalence, as `bench predict` writes them."""
    probabilities, decisions = {}, {}
    for image_set, stored in predictions.stored[0].snapshot.predictions.get(name, {}).items():
        if split := predictions.splits.get(image_set):
            kept = np.isin(stored.rows, split.rows.index)  # a joint report may score fewer external images
            probabilities[image_set] = np.array(stored.probabilities)[kept]
            if stored.decisions:
                decisions[image_set] = np.array(stored.decisions)[kept]
    return Model(name, "predictions", {}, (), 0, probabilities, has_equal_priors=False, decisions=decisions)
