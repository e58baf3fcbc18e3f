"""A study's numbers, each computed once."""

from collections.abc import Sequence
from functools import cached_property

from bench.analysis.ablation import arms
from bench.analysis.baselines import Literature
from bench.analysis.choices import Choices
from bench.analysis.comparisons import Pair, compare
from bench.analysis.effects import contrasts, mixing_controls, variance_shares
from bench.analysis.evaluation import Evaluation
from bench.analysis.history import History
from bench.analysis.models import Model, Models
from bench.analysis.named_models import NamedModels, check_names
from bench.analysis.predictions import Predictions
from bench.analysis.uncertainty import Difference, Score
from bench.study import ReportSettings


class Analysis:
    """Needs at least one finished member."""

    def __init__(self, predictions: Predictions, settings: ReportSettings) -> None:
        self.predictions, self.settings = predictions, settings
        self.split, self.truth = predictions.reported_split, predictions.reported.truth
        check_names(predictions, settings)
        self.models = Models(predictions, settings)
        self.named = NamedModels(predictions, self.models, settings)
        self.pairs = [Pair.of(self.named, names) for names in settings.compare]
        self.headline, self.history = self.models.headline, History(predictions)
        self.probabilities = self.headline.probabilities[self.split]
        """The headline's, on the reported split."""
        sets = {name: Evaluation(name, split, settings.resamples) for name, split in predictions.splits.items()}
        self.sets = sets
        self.reported, self.external = sets[self.split], [sets[name] for name in predictions.external]
        self.evaluations = [self.reported, *self.external]
        self.bootstrap, self.scale = self.reported.bootstrap, predictions.scale
        self.margin = settings.margin / 100 * self.scale.best
        """As a difference in score. A point is a hundredth of the metric's range."""
        formats = {study.data.format for study in predictions.studies}
        self.literature = Literature(predictions.reported, formats, settings.baselines)
        basis = sets["validation"] if predictions.validation else self.reported
        self.choices = Choices(self.models, basis, self.margin)
        runs = {run.first: self.score(run) for run in self.models.runs}
        self.contrasts = contrasts(predictions, runs, self.bootstrap)
        self.variance = variance_shares(predictions.axes, runs)
        self.controls = mixing_controls(predictions, self.models, self.bootstrap)
        self.comparisons = {each.name: compare(self.pairs, {"": each}) for each in self.evaluations}
        """By set, those of the declared pairs that can be compared on it."""
        self.ablations = {
            (study.name, each.name): arms(study, self.models.runs, each)
            for study in predictions.studies
            for each in self.evaluations
            if study.ablation and each.truth.has_score(predictions.task.metric)
        }
        """By study and set."""

    def score(self, model: Model) -> Score:
        return self.reported.score(model)

    def validation_score(self, model: Model) -> float | None:
        split = self.predictions.validation
        if not split or model.rule.fitted or "validation" not in model.probabilities:
            return None
        return split.truth.score(model.as_scored("validation", split.truth))

    def mean_score(self, models: Sequence[Model]) -> Score:
        return Score.mean([self.score(model) for model in models])

    @cached_property
    def against_headline(self) -> dict[Model, Difference]:
        """Each fusion and the best run, minus the headline, as one Holm family."""
        headline, members = self.headline, set(self.headline.members)
        named = [*self.models.fusions, self.choices.best_level1, self.choices.best_run]
        whole = [model for model in named if not model.first.is_ablated]  # those have their own table
        others = [model for model in whole if set(model.members) != members or model.strategy != headline.strategy]
        return self.reported.against(headline, others)

    @cached_property
    def rivals(self) -> list[Model]:
        """The models of `against_headline`, each under one of its names."""
        return list(dict.fromkeys(self.reported.distinct(self.against_headline).values()))
