"""Everything that a report scores: single runs, the three fusion levels, and the other strategies."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bench.analysis.cost import Cost
from bench.analysis.fusion import STACKERS, STRATEGIES, Evidence, Unavailable, reweighted
from bench.analysis.predictions import Member, Predictions, Split, grouped
from bench.results.trials import best_first
from bench.study import FusionSettings, ReportSettings
from bench.text import plain

# Mahbod et al. leave their smallest size out of levels 2 and 3.
SMALLEST_FUSED = 65
STRATEGY_NAMES = {
    "mean": "Arithmetic mean",
    "geometric": "Geometric mean",
    "rank": "Rank mean",
    "vote": "Majority vote",
    "weighted": "Weighted mean",
    "greedy": "Greedy selection",
    "stacking": "Stacking",
    "stacking-metadata": "Stacking with metadata",
}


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
    strategy: str = "mean"
    fitted: bool = False
    """Fitted on validation predictions, which therefore flatter it."""
    weights: dict[str, float] = field(default_factory=dict)
    untrained: int = 0
    """How many of the wanted members are not finished."""
    has_equal_priors: bool = False
    """Whether `probabilities` take every class to be equally common."""
    mixes_priors: bool = False
    """Whether its parts were converted to the same priors before fusion."""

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
        images = "validation" if self.strategy in STACKERS and not self.has_equal_priors else "training"
        return f"Probabilities assume that each class is as common as in the {images} images."

    @cached_property
    def cost(self) -> Cost:
        return Cost.of(self.members)

    @property
    def size(self) -> str:
        return str(self.wanted) if len(self.members) == self.wanted else f"{len(self.members)} of {self.wanted}"


class Models:
    def __init__(self, predictions: Predictions, settings: ReportSettings) -> None:
        self._predictions, self._metadata = predictions, settings.metadata
        self._left_out: dict[str, str] = {}
        self.runs = [
            Model(
                predictions.member_name(member),
                "run",
                member.settings,
                (member,),
                1,
                member.probabilities,
                **self._priors([member]),
            )
            for member in predictions.finished
        ]
        self._fused = [
            member for _, own in grouped(predictions.members, ["study"]) for member in _fused_members(predictions, own)
        ]
        unfused = [m for m in set(predictions.members) - set(self._fused) if m.settings["trial"] is None]
        self.unfused_resolutions = sorted({member.settings["resolution"] for member in unfused})
        self.cell_axes = [axis for axis in predictions.axes if axis != "optimiser"]
        self.network_axes = [axis for axis in self.cell_axes if axis != "resolution"]

        self.level1 = self._means("level 1", self.runs, self.cell_axes, predictions.members)
        fused = set(self._fused)
        cells = [model for model in self.level1 if model.members[0] in fused]
        self.level2 = self._means("level 2", cells, self.network_axes, self._fused)
        self.level3 = self._means("level 3", self.level2, [], self._fused)
        study = ["study"] if "study" in predictions.axes else []
        self.per: dict[str, list[Model]] = {"resolution": [], "study": []}
        if "resolution" in predictions.axes and self.network_axes != study:
            self.per["resolution"] = self._means(
                "all networks", self.level1, [*study, "resolution"], predictions.members
            )
        if study:
            self.per["study"] = self._means("study", self.level2, study, self._fused)
        reports = [settings, *(each.report for each in predictions.studies[1:])]
        self.declared = [
            model
            for each, report in zip(predictions.studies, reports, strict=True)
            for fusion in report.fusions
            for model in self._declare(each.name, fusion)
        ]
        if len(self.level3[0].members) == 1:
            self.level3 = [replace(self.level3[0], name=predictions.member_name(self.level3[0].members[0]))]
        headline = settings.headline and self._declared_name(predictions.studies[0].name, settings.headline)
        self.headline = next((m for m in self.declared if m.name == headline), self.level3[0])
        self.headline_fault = ""
        """Why level 3 stands in for the declared headline, if it does."""
        if headline and self.headline.name != headline:
            self.headline_fault = f'the headline, "{headline}", cannot be made: {self._left_out[headline]}'

    @cached_property
    def strategies(self) -> list[Model]:
        """Fitted on first use, since predicting with a mean needs none of them."""
        defaults = [FusionSettings(name=name, strategy=key) for key, name in STRATEGY_NAMES.items() if key != "mean"]
        several = len(self.level3[0].members) > 1
        return [m for fusion in defaults if several for m in self._fuse("strategy", fusion, self._fused)]

    @property
    def left_out(self) -> dict[str, str]:
        """The fusions that cannot be made, with the reason."""
        _ = self.strategies  # only trying one tells
        return self._left_out

    @cached_property
    def means(self) -> list[Model]:
        """Each distinct one once, under the name of its highest level."""
        means = [*self.level1, *self.level2, *self.per["resolution"], *self.per["study"], *self.level3]
        return list({frozenset(model.members): model for model in means}.values())

    @property
    def fusions(self) -> list[Model]:
        return [*self.means, *self.strategies, *self.declared]

    def _means(self, kind: str, parts: Sequence[Model], axes: list[str], wanted: Sequence[Member]) -> list[Model]:
        sizes = {tuple(where.values()): len(members) for where, members in grouped(wanted, axes)}
        return [
            Model(
                self._name(kind, where, len(group)),
                kind,
                where,
                tuple(member for part in group for member in part.members),
                sizes[tuple(where.values())],
                {
                    split: stack.mean(0)
                    for split, stack in self._stacked([(p.members[0], p.probabilities) for p in group]).items()
                },
                untrained=sizes[tuple(where.values())] - sum(len(part.members) for part in group),
                **self._priors([part.members[0] for part in group]),
            )
            for where, group in grouped(parts, axes)
        ]

    def _name(self, kind: str, where: dict[str, Any], parts: int) -> str:
        if self._predictions.is_search:
            return self._predictions.name(where).capitalize() or (
                "The best trial" if parts == 1 else f"The mean of the best {parts} trials"
            )
        return f"{kind.capitalize()}: {self._predictions.name(where)}" if where else f"{kind.capitalize()} fusion"

    def _declare(self, study: str, fusion: FusionSettings) -> list[Model]:
        """A declared fusion takes its own study's runs alone, so it is the same model in a joint report."""
        own = [member for member in self._predictions.members if member.settings["study"] == study]
        return self._fuse("declared", fusion.model_copy(update={"name": self._declared_name(study, fusion.name)}), own)

    def _declared_name(self, study: str, name: str) -> str:
        return f"{study}: {name}" if len(self._predictions.studies) > 1 else name

    def _fuse(self, kind: str, fusion: FusionSettings, candidates: Sequence[Member]) -> list[Model]:
        allowed = {k: [tuple(v) if isinstance(v, list) else v for v in values] for k, values in fusion.where.items()}
        matching = [m for m in candidates if all(m.settings[key] in values for key, values in allowed.items())]
        models = []
        for where, wanted in grouped(matching, fusion.per):
            name = f"{fusion.name}: {self._predictions.name(where)}" if where else fusion.name
            try:
                models.append(self._apply(Model(name, kind, where, (), len(wanted), {}, fusion.strategy), wanted))
            except Unavailable as reason:
                self._left_out[name] = str(reason)
        return models

    def _apply(self, model: Model, wanted: list[Member]) -> Model:
        predictions, members = self._predictions, [member for member in wanted if member.probabilities]
        if not members:
            raise Unavailable("none of its runs is finished")
        stacks = self._stacked([(member, member.probabilities) for member in members])
        held_out = predictions.validation
        known = Evidence(stacks["validation"], held_out.truth, self._known(held_out)) if held_out else None
        rule = STRATEGIES[model.strategy](known)
        probabilities = {
            name: rule.combine(stacks[name], self._known(split)) for name, split in predictions.splits.items()
        }
        weights = {}
        if rule.weights is not None:
            weights = {member: float(weight) for member, weight in zip(members, rule.weights, strict=True) if weight}
        return replace(
            model,
            members=tuple(weights or members),
            probabilities=probabilities,
            fitted=rule.fitted,
            untrained=len(wanted) - len(members),
            weights={predictions.member_name(member): weight for member, weight in weights.items()},
            **self._priors(members, model.strategy),
        )

    def _priors(self, members: Sequence[Member], strategy: str = "mean") -> dict[str, Any]:
        """A fusion keeps its members' priors where they agree. Otherwise, and in a stacker, it has the metric's."""
        kinds = {member.recipe.has_equal_priors for member in members}
        has_own = len(kinds) > 1 or strategy in STACKERS
        is_equal = self._predictions.task.metric == "balanced-accuracy" if has_own else all(kinds)
        return {"has_equal_priors": is_equal, "mixes_priors": len(kinds) > 1}

    def _stacked(self, parts: Sequence[tuple[Member, dict[str, np.ndarray]]]) -> dict[str, np.ndarray]:
        """(part, image, class) by split. Parts that assume different class priors are first given the metric's."""
        stacks = {split: np.stack([known[split] for _, known in parts]) for split in self._predictions.splits}
        priors = self._priors([member for member, _ in parts])
        if not priors["mixes_priors"]:
            return stacks
        is_equal, wants_equal = [member.recipe.has_equal_priors for member, _ in parts], priors["has_equal_priors"]
        counts = np.maximum([member.class_counts for member, _ in parts], 1.0)
        factors = (counts ** (np.array(is_equal, int) - wants_equal)[:, None])[:, None, :]
        return {split: reweighted(stack, factors) for split, stack in stacks.items()}

    def _known(self, split: Split) -> pd.DataFrame:
        return split.metadata[[name for name in map(plain, self._metadata) if name in split.metadata]]


def _fused_members(predictions: Predictions, members: list[Member]) -> list[Member]:
    """Those of one study's members that make levels 2 and 3."""
    best = {
        (study.name, trial.number)
        for study, stored in zip(predictions.studies, predictions.stored, strict=True)
        for trial in best_first(stored.trials)[: study.search.fuse if study.search else 0]
    }

    def is_fused(settings: dict[str, Any]) -> bool:
        if settings["trial"] is not None:
            return (settings["study"], settings["trial"]) in best
        return settings["resolution"] >= SMALLEST_FUSED or settings["preset"] != "mahbod2020"

    fused = [member for member in members if is_fused(member.settings)]
    return fused if any(member.probabilities for member in fused) else members
