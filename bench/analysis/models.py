"""Everything that a report scores: single runs, the three fusion levels, and the other strategies."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bench.analysis.cost import Cost
from bench.analysis.predictions import Member, Predictions, grouped
from bench.analysis.users_fusion import fuse_or_recall, users_rule
from bench.fusion import STRATEGIES, Evidence, Rule, Unavailable, mean, reweighted, weighted_mean
from bench.metrics import MANY_CLASSES, DecisionMetric, Truth
from bench.papers import PAPERS
from bench.results.trials import best_first
from bench.study import FusionSettings, ReportSettings
from bench.study.code import Code
from bench.study.schema import BASELINE
from bench.text import content_digest, plain

_ALONE = mean(1, None)
_UNFINISHED = "none of its runs is finished"


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    kind: str
    settings: dict[str, Any]
    """The settings that its members share and are grouped by."""
    members: tuple[Member, ...]
    wanted: int
    """How many members it has in a finished study."""
    probabilities: dict[str, np.ndarray]
    has_equal_priors: bool
    """Whether `probabilities` take every class to be equally common."""
    untrained: int = 0
    """How many of the wanted members are not finished."""
    strategy: str = "mean"
    parts: Sequence["Model"] = ()
    """What `rule` fuses: runs, or the fusions of the level below. A run has none."""
    rule: Rule = _ALONE
    prior_factors: np.ndarray | None = None
    """(part, 1, class) factors that give the parts the same class priors, where theirs differ."""
    decisions: dict[str, np.ndarray] = field(default_factory=dict)
    """By set, where a file of predictions gives them: they need not be its most probable classes."""

    def as_scored(self, image_set: str, truth: Truth) -> np.ndarray:
        """What the truth's metric reads: the probabilities, or the model's own decisions as zeros and ones."""
        if image_set in self.decisions and isinstance(truth.metric, DecisionMetric):
            return np.eye(len(truth.task.classes))[self.decisions[image_set]]
        return self.probabilities[image_set]

    @property
    def first(self) -> Member:
        """A run's only member. In a fusion, it stands for what the members share."""
        return self.members[0]

    def apply(self, probabilities: Mapping[Member, np.ndarray]) -> np.ndarray:
        """Its (image, class) probabilities for new images, from each member's. Those images have no metadata."""
        if not self.parts:
            return probabilities[self.first]
        stack = _stacked([part.apply(probabilities) for part in self.parts], self.prior_factors)
        return self.rule.apply(stack, pd.DataFrame())

    @property
    def weights(self) -> dict[Member, float]:
        """Each member's, through every level. Empty if the rule is no weighted mean."""
        if not self.parts:
            return {self.first: 1.0}
        if self.rule.weights is None:
            return {}
        shares = zip(self.parts, self.rule.weights.tolist(), strict=True)
        return {member: share * weight for part, share in shares for member, weight in part.weights.items()}

    @property
    def prevalence(self) -> np.ndarray:
        """Each class's share of the training images. An absent class counts as one image, as in training."""
        counts = np.maximum([member.class_counts for member in self.members], 1.0)
        return (counts / counts.sum(1, keepdims=True)).mean(0)

    @property
    def risk_factors(self) -> np.ndarray:
        return self.prevalence if self.has_equal_priors else np.ones_like(self.prevalence)

    def risks(self, probabilities: np.ndarray) -> np.ndarray:
        """Its probabilities as a person reads them, at the training prevalence. Scores and decisions come before."""
        return reweighted(probabilities, self.risk_factors) if self.has_equal_priors else probabilities

    @property
    def decision_rule(self) -> str:
        if self.has_equal_priors:
            return (
                "The decision is the class that would be most probable if all were equally common, "
                "so it can be a rare class that is not the most probable."
            )
        return "The decision is the most probable class."

    @property
    def risk_basis(self) -> str:
        images = "validation" if self.rule.is_stacker and not self.has_equal_priors else "training"
        return f"Probabilities assume that each class is as common as in the {images} images."

    @cached_property
    def cost(self) -> Cost:
        return Cost.of(self.members)

    @property
    def size(self) -> str:
        return str(self.wanted) if len(self.members) == self.wanted else f"{len(self.members)} of {self.wanted}"


class Models:
    def __init__(self, predictions: Predictions, settings: ReportSettings) -> None:
        self._predictions = predictions
        self._metadata = {
            name: split.metadata[[column for column in map(plain, settings.metadata) if column in split.metadata]]
            for name, split in predictions.splits.items()
        }
        self._left_out: dict[str, str] = {}
        self._runs = {
            m: Model(predictions.member_name(m), "run", m.settings, (m,), 1, m.probabilities, m.recipe.has_equal_priors)
            for m in predictions.finished
        }
        self.runs = list(self._runs.values())
        self._positions = {member: index for index, member in enumerate(self._runs)}
        self._fused = [m for _, own in grouped(predictions.members, ["study"]) for m in _fused_members(own, self._runs)]
        unchanged = [member for member in predictions.members if not member.is_ablated]
        unfused = [member for member in set(unchanged) - set(self._fused) if member.settings["trial"] is None]
        self.unfused_resolutions = sorted({member.settings["resolution"] for member in unfused})
        self.cell_axes = [axis for axis in predictions.axes if axis != "optimiser"]
        self.network_axes = [axis for axis in self.cell_axes if axis not in ("resolution", "ablation")]

        self.level1 = self._means("level 1", self.runs, self.cell_axes, predictions.members)
        fused = set(self._fused)
        cells = [model for model in self.level1 if model.first in fused]
        self.level2 = self._means("level 2", cells, self.network_axes, self._fused)
        self.level3 = self._means("level 3", self.level2, [], self._fused)
        study = ["study"] if "study" in predictions.axes else []
        self.per_resolution = []
        if "resolution" in predictions.axes and self.network_axes != study:
            sized = [model for model in self.level1 if not model.first.is_ablated]
            self.per_resolution = self._means("all networks", sized, [*study, "resolution"], unchanged)
        self.per_study = self._means("study", self.level2, study, self._fused) if study else []
        self.declared = list(self._declared(settings))
        if predictions.is_ablation and not self.level3[0].first.is_ablated:
            self.level3 = [replace(self.level3[0], name=BASELINE)]
        elif len(self.level3[0].members) == 1:
            self.level3 = [replace(self.level3[0], name=predictions.member_name(self.level3[0].first))]
        self.headline, self.headline_fault = self.level3[0], ""
        """Why level 3 stands in for the declared headline, if it does."""
        if settings.headline and not (predictions.is_ablation and settings.headline == BASELINE):
            self._set_headline(settings.headline)

    def _set_headline(self, asked: str) -> None:
        study = self._predictions.studies[0]
        name = self._predictions.labelled(study, asked)
        if asked in study.arms:
            found = [m for m in self.level1 if m.first.study is study and m.first.settings["ablation"] == asked]
        else:
            found = [model for model in self.declared if model.name == name]
        if found:
            self.headline = found[0]
        else:
            reason = self._left_out.get(name, _UNFINISHED)
            self.headline_fault = f'the headline, "{name}", cannot be made: {reason}'

    @cached_property
    def strategies(self) -> list[Model]:
        """Fitted on first use, since predicting with a mean needs none of them."""
        if len(self.level3[0].members) == 1:
            return []
        fusions = [FusionSettings(name=each.title, strategy=key) for key, each in STRATEGIES.items() if key != "mean"]
        if len(self._predictions.task.classes) > MANY_CLASSES:
            reason = f"with over {MANY_CLASSES} classes they take long, so they are made only if report.fusions asks"
            self._left_out |= {fusion.name: reason for fusion in fusions}
            return []
        return [model for fusion in fusions for model in self._select("strategy", fusion, self._fused)]

    @property
    def left_out(self) -> dict[str, str]:
        """The fusions that cannot be made, with the reason."""
        _ = self.strategies  # fitting them records those that cannot be made
        return self._left_out

    @cached_property
    def means(self) -> list[Model]:
        """Each distinct one once, under the name of its highest level."""
        means = [*self.level1, *self.level2, *self.per_resolution, *self.per_study, *self.level3]
        return list({frozenset(model.members): model for model in means}.values())

    @property
    def fusions(self) -> list[Model]:
        return [*self.means, *self.strategies, *self.declared]

    @property
    def listed(self) -> list[Model]:
        """The study's own models, as `results.json` has them."""
        level1 = [model for model in self.level1 if model.name != self.level3[0].name]  # a baseline is both
        return list(dict.fromkeys([*self.runs, *level1, *self.fusions]))

    def runs_of(self, model: Model) -> list[Model]:
        return [self.runs[index] for index in sorted({self._positions[member] for member in model.members})]

    def _means(self, kind: str, parts: Sequence[Model], axes: list[str], wanted: Sequence[Member]) -> list[Model]:
        sizes = {tuple(where.values()): len(members) for where, members in grouped(wanted, axes)}
        return [
            self.fuse(self._name(kind, where, len(group)), kind, where, group, sizes[tuple(where.values())])
            for where, group in grouped(parts, axes)
        ]

    def _name(self, kind: str, where: dict[str, Any], parts: int) -> str:
        if self._predictions.is_search:
            return self._predictions.name(where).capitalize() or (
                "The best trial" if parts == 1 else f"The mean of the best {parts} trials"
            )
        if list(where) == ["ablation"]:
            return str(where["ablation"])
        return f"{kind.capitalize()}: {self._predictions.name(where)}" if where else f"{kind.capitalize()} fusion"

    def _declared(self, settings: ReportSettings) -> Iterator[Model]:
        """A declared fusion takes its own study's runs alone, so it is the same model in a joint report."""
        studies = self._predictions.studies
        for study, report in zip(studies, [settings, *(each.report for each in studies[1:])], strict=True):
            own = [member for member in self._predictions.members if member.study is study and not member.is_ablated]
            for fusion in (fusion for fusion in report.fusions if not fusion.of):
                name = self._predictions.labelled(study, fusion.name)
                yield from self._select("declared", fusion.model_copy(update={"name": name}), own)

    def _select(self, kind: str, fusion: FusionSettings, candidates: Sequence[Member]) -> list[Model]:
        """The fusions that these settings ask for; one that cannot be made is recorded as left out."""
        allowed = {k: [tuple(v) if isinstance(v, list) else v for v in values] for k, values in fusion.where.items()}
        matching = [m for m in candidates if all(m.settings[key] in values for key, values in allowed.items())]
        models = []
        for where, wanted in grouped(matching, fusion.per):
            name = f"{fusion.name}: {self._predictions.name(where)}" if where else fusion.name
            runs = [self._runs[member] for member in wanted if member in self._runs]
            try:
                models.append(self.fuse(name, kind, where, runs, len(wanted), fusion.strategy))
            except Unavailable as reason:
                self._left_out[name] = str(reason)
        return models

    def fuse(
        self, name: str, kind: str, where: dict[str, Any], parts: Sequence[Model], wanted: int, strategy: str = "mean"
    ) -> Model:
        """It has probabilities for the sets that all its parts have."""
        if not parts:
            raise Unavailable(_UNFINISHED)
        untrained = wanted - sum(len(part.members) for part in parts)
        wants_equal = self._predictions.reported.truth.wants_equal_priors
        factors = _prior_factors(parts, wants_equal, self._predictions.members[0])
        shared = [split for split in self._metadata if all(split in part.probabilities for part in parts)]
        stacks = {split: _stacked([part.probabilities[split] for part in parts], factors) for split in shared}
        held_out = self._predictions.validation if "validation" in shared else None
        evidence = Evidence(stacks["validation"], held_out.truth, self._metadata["validation"]) if held_out else None
        if code := Code.parse(strategy):
            rule = users_rule(code, self._predictions.sources)
            probabilities = fuse_or_recall(
                code, self._predictions, [key for part in parts for key in _identity(part)], stacks
            )
        else:
            rule = STRATEGIES[strategy].fit(len(parts), evidence)
            probabilities = {split: rule.apply(stack, self._metadata[split]) for split, stack in stacks.items()}
        # A fusion keeps its parts' priors where they agree. Otherwise, and in a stacker, it has the metric's.
        is_equal = wants_equal if factors is not None or rule.is_stacker else parts[0].has_equal_priors
        if rule.weights is not None and not rule.weights.all():
            kept = np.flatnonzero(rule.weights).tolist()
            parts, rule = [parts[index] for index in kept], weighted_mean(rule.weights[kept])
            factors = None if factors is None else factors[kept]
        members = tuple(member for part in parts for member in part.members)
        return Model(
            name, kind, where, members, wanted, probabilities, is_equal, untrained, strategy, parts, rule, factors
        )


def _prior_factors(parts: Sequence[Model], wants_equal: bool, otherwise: Member) -> np.ndarray | None:
    """A part that the study did not train is taken to have the class counts of `otherwise`."""
    is_equal = np.array([part.has_equal_priors for part in parts], int)
    if is_equal.min() == is_equal.max():
        return None
    counts = np.maximum([(part.first if part.members else otherwise).class_counts for part in parts], 1.0)
    return (counts ** (is_equal - wants_equal)[:, None])[:, None, :]


def _identity(model: Model) -> list[str]:
    """What decides its probabilities: its runs, or the numbers in its file."""
    if model.parts:
        return [model.strategy, *(key for part in model.parts for key in _identity(part))]
    if model.members:
        return [run.evaluation_key for run in model.first.runs]
    return [content_digest(each.tobytes()) for each in model.probabilities.values()]


def _stacked(probabilities: list[np.ndarray], prior_factors: np.ndarray | None) -> np.ndarray:
    stack = np.stack(probabilities)
    return stack if prior_factors is None else reweighted(stack, prior_factors)


def _fused_members(members: list[Member], finished: Container[Member]) -> list[Member]:
    """Those of one study's members that make levels 2 and 3."""
    search, trials = members[0].study.search, members[0].stored.trials
    best = {trial.number for trial in best_first(trials)[: search.fuse if search else 0]}

    def is_fused(settings: dict[str, Any]) -> bool:
        if settings["trial"] is not None:
            return settings["trial"] in best
        paper = PAPERS.get(settings["preset"])
        return not paper or settings["resolution"] >= paper.smallest_fused

    unchanged = [member for member in members if not member.is_ablated]
    fused = [member for member in unchanged if is_fused(member.settings)]
    return next((each for each in (fused, unchanged) if any(member in finished for member in each)), members)
