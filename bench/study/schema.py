"""The keys of a study file."""

import itertools
import math
from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from bench.fusion import STRATEGIES
from bench.study.cells import Cell, naming_settings, needs_tag, setting_text
from bench.study.code import Code, Sources, or_code
from bench.study.data import DataSettings
from bench.study.fields import FilePath, LongText, OneOrMore, Settings, Text, Texts
from bench.study.presets import complete
from bench.study.recipe import CODE_SETTINGS, Recipe, without_tag
from bench.study.search import SearchSettings

MOST_RUNS = 20_000
MOST_RUNS_PER_TRIAL = 50
BASELINE = "Baseline"
ANY_SET = "*"

Values = Annotated[tuple[Any, ...], OneOrMore, Field(min_length=1)]


def _by_set(files: Any) -> Any:
    if not files or isinstance(files, list):
        raise ValueError("must be one file, or a file for each set, as in {test: a.csv, validation: b.csv}")
    return files if isinstance(files, dict) else {ANY_SET: files}


def _pairs(pairs: Any) -> Any:
    """One pair may stand alone."""
    if isinstance(pairs, list) and pairs and all(isinstance(name, str) for name in pairs):
        return [pairs]
    if not isinstance(pairs, list | tuple):
        raise ValueError("must be a list of pairs, as in [[First, Second]]")
    return pairs


def _pair(names: Any) -> Any:
    if not isinstance(names, list | tuple) or len(names) != 2 or any(isinstance(name, dict) for name in names):
        raise ValueError(
            'must be two names, as in [First, Second]; quote one with a comma or a colon: "Level 1: 64 px"'
        )
    return names


class FusionSettings(Settings):
    name: Text
    """The fusion's name in the report."""
    strategy: Annotated[LongText, or_code(STRATEGIES)] = "mean"
    """How members' probabilities are combined; or FILE.py:NAME."""
    where: dict[str, Values] = Field(default_factory=dict)
    """Only runs with these values of these settings."""
    per: Texts = ()
    """One fusion for each value of these settings."""
    of: Texts = ()
    """In place of runs, these models by name, at least one of them from `report.predictions`."""


class ReportSettings(Settings):
    fusions: tuple[FusionSettings, ...] = ()
    """Fusions to report beside the default ones."""
    headline: Text | None = None
    """The name of the declared fusion, or of the ablation's change, to lead with."""
    predictions: dict[Text, Annotated[dict[Text, FilePath], BeforeValidator(_by_set)]] = Field(default_factory=dict)
    """Models from elsewhere, each with its file of predictions or a file for each set."""
    compare: Annotated[
        tuple[Annotated[tuple[LongText, LongText], BeforeValidator(_pair)], ...], BeforeValidator(_pairs)
    ] = ()
    """Pairs of models to compare, first minus second."""
    margin: float = Field(default=1.0, gt=0, le=100)
    """How many points below the headline a cheaper model may be and still count as its match."""
    resamples: int = Field(default=2000, ge=100, le=100_000)
    """Bootstrap resamples."""
    metadata: Texts = ("age", "sex", "site")
    """The columns that stacking may use. Others, such as how a diagnosis was confirmed, can give it away."""
    subgroups: Texts = ()
    """More columns to score by. A column that is named neither here nor in `metadata` is never stored."""
    gallery: bool = False
    """Embed examples of right and wrong cases. They are patients' images."""
    baselines: Annotated[tuple[FilePath, ...], OneOrMore] = ()
    """Files of published results to add to the built-in ones."""

    @property
    def names_models(self) -> bool:
        return bool(self.predictions or self.compare)

    @property
    def stored_columns(self) -> tuple[str, ...]:
        return (*self.metadata, *self.subgroups, "skin_tone")


class Study(Settings):
    name: Text
    """Names the MLflow experiment and the report's folder."""
    data: DataSettings
    recipe: dict[str, Any] = Field(default_factory=dict)
    """Settings that every run shares."""
    sweep: dict[str, Values] = Field(default_factory=dict)
    """Settings to vary; every combination is run."""
    ablation: dict[Text, Any] = Field(default_factory=dict)
    """Changes to the recipe, each run alone beside it. Once loaded, each has a name and its settings."""
    repeats: int = Field(default=1, ge=1)
    """Runs per combination, each with its own seed."""
    seed: int = Field(default=0, ge=0)
    """Decides splits, subsets and every run's seed."""
    search: SearchSettings | None = None
    """Sample settings within a budget, in place of running every combination."""
    report: ReportSettings = ReportSettings()

    _sources: Sources = PrivateAttr(default_factory=dict)

    @property
    def sources(self) -> Sources:
        """The user's code. Only a study that was loaded from its file has any."""
        return self._sources

    @property
    def code(self) -> list[Code]:
        named = (value for key in CODE_SETTINGS for value in self.values(key))
        return list(filter(None, map(Code.parse, [*named, *(fusion.strategy for fusion in self.report.fusions)])))

    def values(self, setting: str) -> list[Any]:
        """Each that the file gives this setting, under `recipe`, `sweep` or `ablation`."""
        written = [each[setting] for each in (self.recipe, *self.ablation.values()) if setting in each]
        return [*self.sweep.get(setting, ()), *written]

    @property
    def files(self) -> list[str]:
        """Of weights and of code."""
        weights = (recipe.weights_file for recipe in self.recipes)
        return sorted({*filter(None, weights), *(code.file for code in self.code)})

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        per_recipe = self.repeats * (self.data.folds or 1)
        if self.search and per_recipe > MOST_RUNS_PER_TRIAL:
            raise ValueError(f"asks for {per_recipe:,} runs in each trial; the limit is {MOST_RUNS_PER_TRIAL}")
        if (runs := (math.prod(map(len, self.grid.values())) + len(self.ablation)) * per_recipe) > MOST_RUNS:
            raise ValueError(f"asks for {runs:,} runs; the limit is {MOST_RUNS:,}")
        return self

    @property
    def grid(self) -> dict[str, tuple[Any, ...]]:
        """The values that make `recipes` and `cells`. A search has each range's two ends, which are only checked."""
        ranges = self.search.ranges if self.search else {}
        return {
            **self.sweep,
            **{key: (span.setting(span.low), span.setting(span.high)) for key, span in ranges.items()},
        }

    @cached_property
    def recipes(self) -> list[Recipe]:
        """A method runs once however the settings that it ignores vary, and a needed parent is added."""
        recipes: dict[str, Recipe] = {}
        grid = self.grid
        combinations = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        for settings in (*combinations, *self.ablation.values()):
            asked = Cell(self._recipe_with(settings))
            for cell in filter(None, (asked.parent, asked)):
                recipes.setdefault(cell.identity, cell.recipe)
        return list(recipes.values())

    @cached_property
    def arms(self) -> dict[str, Recipe]:
        """An ablation's recipes by name, the baseline first."""
        changes = {BASELINE: {}, **self.ablation} if self.ablation else {}
        return {name: self._recipe_with(change) for name, change in changes.items()}

    @property
    def headline_arm(self) -> str:
        return self.report.headline if self.report.headline in self.ablation else BASELINE

    def arm_of(self, recipe: Recipe) -> str:
        """Every run of a study without an ablation counts as its baseline."""
        return self._arm_names[Cell(recipe).identity] if self.ablation else BASELINE

    @cached_property
    def _arm_names(self) -> dict[str, str]:
        cells = {name: Cell(recipe) for name, recipe in self.arms.items()}
        parents = {cell.parent.identity: f"The network of {name}" for name, cell in cells.items() if cell.parent}
        return parents | {cell.identity: name for name, cell in cells.items()}

    @property
    def validates_out_of_fold(self) -> bool:
        """Whether, with no validation images, each run's cross-validation of its training images stands in for them."""
        is_wanted = not self.data.holds_out_validation and not self.data.score_train
        return is_wanted and all(recipe.kind.scores_out_of_fold for recipe in self.recipes)

    @cached_property
    def cells(self) -> list[Cell]:
        return self._cells_of(self.recipes)

    def trial_settings(self, choices: Mapping[str, float]) -> dict[str, Any]:
        """From a range's sampled value, or the position of a swept one."""
        assert self.search
        swept = {key: values[int(choices[key])] for key, values in self.sweep.items()}
        return {**swept, **{key: span.setting(choices[key]) for key, span in self.search.ranges.items()}}

    def trial_cells(self, choices: Mapping[str, float]) -> list[Cell]:
        return self._cells_of([self._recipe_with(self.trial_settings(choices))])

    def _recipe_with(self, settings: Mapping[str, Any]) -> Recipe:
        recipe = complete(Recipe.model_validate({**self.recipe, **settings}))
        if "architecture" in recipe.code and recipe.freeze == "auto":  # its stages are unknown, and may be untrained
            recipe = recipe.model_copy(update={"freeze": "none"})
        return recipe.with_sources(self._sources)

    def _cells_of(self, recipes: Iterable[Recipe]) -> list[Cell]:
        folds: list[int | None] = [*range(1, self.data.folds + 1)] if self.data.folds else [None]
        repeats = range(1, self.repeats + 1)
        return [Cell(*parts) for parts in itertools.product(recipes, repeats, folds)]

    @cached_property
    def axes(self) -> list[str]:
        """The settings that vary between runs."""
        names = dict.fromkeys([*self.grid, *itertools.chain(*self.ablation.values()), "method"])
        return [name for name in names if len({getattr(recipe, name) for recipe in self.recipes}) > 1]

    def run_name(self, cell: Cell, only: Container[str] | None = None) -> str:
        """Such as "resnet18, 128 px, adam, repeat 2". The weight tag stays only where it tells two apart."""
        settings = cell.settings
        if not needs_tag(cell.recipe.architecture, self.values("architecture")):
            settings["architecture"] = without_tag(cell.recipe.architecture)
        named = naming_settings(cell, self.axes, self.repeats)
        return ", ".join(
            setting_text(key, settings[key], self.values(key)) for key in named if only is None or key in only
        )
