"""The keys of a study file."""

import itertools
import math
from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from bench.fusion import STRATEGIES
from bench.study.cells import Cell, naming_settings, needs_tag, setting_text
from bench.study.code import Code, Sources, or_code
from bench.study.fields import Choice, FilePath, LongText, Metric, OneOrMore, Settings, Text, Texts
from bench.study.presets import complete
from bench.study.recipe import CODE_SETTINGS, Recipe, without_tag
from bench.study.search import SearchSettings

DATA_PATHS = ("path", "images", "extra_melanomas")
MOST_RUNS = 20_000
MOST_RUNS_PER_TRIAL = 50
HOLD_OUT_HINT = "take validation out of data.train_on, or set data.folds"

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_AnySpelling = BeforeValidator(lambda name: SPLIT_NAMES.get(str(name).lower(), name))
SplitName = Annotated[Literal["train", "validation", "test"], _AnySpelling]
TrainedSplit = Annotated[Literal["train", "validation"], _AnySpelling]
Values = Annotated[tuple[Any, ...], OneOrMore, Field(min_length=1)]
_FORMATS_OF_KEYS = {
    **dict.fromkeys(["columns", "splits", "names", "unknown_ids"], ("table", "folders")),
    "images": ("table",),
    "subfolders": ("folders",),
    "extra_melanomas": ("isic2017",),
    "count": ("synthetic",),
}


class Columns(Settings):
    image: Text | None = None
    """The column of image paths or ids."""
    label: Texts = ()
    """The column of labels, or the one-hot columns."""
    split: Text | None = None
    """The column that says `train`, `validation` or `test`."""
    group: Texts = ()
    """The columns of lesion or patient ids."""
    ignore: Texts = ()
    """Columns that are only metadata, though they look like ids, a split or labels."""


class DataSettings(Settings):
    format: Annotated[Literal["isic2017", "isic2018", "folders", "table", "medmnist", "synthetic"], Choice]
    """How the data is laid out."""
    path: FilePath | None = None
    """The folder, CSV or `.npz` file."""
    train_on: Annotated[tuple[TrainedSplit, ...], OneOrMore] | None = None
    """The splits to train on."""
    limit: int | None = Field(default=None, ge=2)
    """At most this many images per split, stratified."""
    positive: Text | None = None
    """With two classes, the disease."""
    classes: dict[Text, Texts] = Field(default_factory=dict)
    """New class names, each with the classes that it renames or merges."""
    rest: Text | None = None
    """One name for every class that `classes` leaves out."""
    drop: Texts = ()
    """Classes to leave out."""
    metric: Metric | None = None
    """The headline metric, in place of the data set's official one."""
    validation_fraction: float = Field(default=0.15, gt=0, lt=0.9)
    """The share of training images held out where there is no validation split."""
    test_fraction: float = Field(default=0.2, gt=0, lt=0.9)
    """The share of training images held out where there is no test split."""
    folds: int | None = Field(default=None, ge=2, le=100)
    """Cross-validate over the training images in this many grouped folds."""
    on_leak: Annotated[Literal["drop", "refuse", "keep"], Choice] = "drop"
    """What happens to an image that certainly repeats a held-out one."""
    on_near_duplicate: Annotated[Literal["keep", "drop"], Choice] = "drop"
    """What happens to an image whose content shows the photograph or the lesion of a held-out one."""
    score_test: bool = True
    """False keeps the test set sealed while choices are made: the report is then on validation."""
    score_train: bool = False
    """Also store probabilities for the training images."""
    columns: Columns = Columns()
    """For `table`, and tables beside `folders`: column names, where they are not the usual ones."""
    splits: dict[SplitName, Texts] | None = None
    """The top folders, or the split column's values, that make each split. `{}` says that folders are classes."""
    subfolders: Annotated[Literal["by-name", "by-path", "ignore"], Choice] | None = None
    """For `folders`: how the subfolders of a class group its images."""
    names: Annotated[Literal["ids", "ignore"], Choice] | None = None
    """Whether the images' file names, or a table's folders, tell the patient or lesion."""
    unknown_ids: Texts | None = None
    """Values that stand for an unknown patient or lesion. `[]` says that even the commonest id is real."""
    images: FilePath | None = None
    """For `table`: the folder of images, where it is not the CSV's."""
    extra_melanomas: FilePath | None = None
    """For `isic2017`: the folder of ISIC 2016, whose other melanomas join the training set."""
    count: int = Field(default=240, ge=30, le=1_000_000)
    """For `synthetic`: how many images to generate."""

    @property
    def trained_splits(self) -> tuple[str, ...]:
        return self.train_on or (("train", "validation") if self.folds else ("train",))

    @property
    def holds_out_validation(self) -> bool:
        return bool(self.folds) or "validation" not in self.trained_splits

    def scores(self, role: str) -> bool:
        """Whether the images of a set in this role get probabilities."""
        return {"train": self.score_train, "validation": True, "test": self.score_test}[role]

    @model_validator(mode="after")
    def _fits_format(self) -> Self:
        if self.path is None and self.format != "synthetic":
            raise ValueError(f"needs a path for the format {self.format}")
        if self.train_on is not None and "train" not in self.train_on:
            raise ValueError("has a train_on without train; write [train] or [train, validation]")
        if not self.score_test and not self.holds_out_validation:
            raise ValueError(f"has score_test: false and nothing else to score; {HOLD_OUT_HINT}")
        for key, owners in _FORMATS_OF_KEYS.items():
            if self.format not in owners and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"has {key}, which only the format {' or '.join(owners)} reads")
        if self.format == "folders" and (self.columns.image or self.columns.label or self.columns.split):
            raise ValueError("has columns other than group and ignore, which only the format table reads")
        if self.splits:
            names = [name for names in self.splits.values() for name in names]
            if not self.splits.get("train") or len(set(names)) < len(names):
                raise ValueError("must have train under splits, and each name there only once")
        return self


class FusionSettings(Settings):
    name: Text
    """The fusion's name in the report."""
    strategy: Annotated[LongText, or_code(STRATEGIES)] = "mean"
    """How members' probabilities are combined; or FILE.py:NAME."""
    where: dict[str, Values] = Field(default_factory=dict)
    """Only runs with these values of these settings."""
    per: Texts = ()
    """One fusion for each value of these settings."""


class ReportSettings(Settings):
    fusions: tuple[FusionSettings, ...] = ()
    """Fusions to report beside the default ones."""
    headline: Text | None = None
    """The name of the declared fusion to lead with."""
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


class Study(Settings):
    name: Text
    """Names the MLflow experiment and the report's folder."""
    data: DataSettings
    recipe: dict[str, Any] = Field(default_factory=dict)
    """Settings that every run shares."""
    sweep: dict[str, Values] = Field(default_factory=dict)
    """Settings to vary; every combination is run."""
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
        swept = (value for key in CODE_SETTINGS for value in self.sweep.get(key) or [self.recipe.get(key)])
        return list(filter(None, map(Code.parse, [*swept, *(fusion.strategy for fusion in self.report.fusions)])))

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
        if (runs := math.prod(map(len, self.grid.values())) * per_recipe) > MOST_RUNS:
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
        for values in itertools.product(*grid.values()):
            asked = Cell(self._recipe_with(dict(zip(grid, values, strict=True))))
            for cell in filter(None, (asked.parent, asked)):
                recipes.setdefault(cell.identity, cell.recipe)
        return list(recipes.values())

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
        names = dict.fromkeys([*self.grid, "method"])
        return [name for name in names if len({getattr(recipe, name) for recipe in self.recipes}) > 1]

    def run_name(self, cell: Cell, only: Container[str] | None = None) -> str:
        """Such as "resnet18, 128 px, adam, repeat 2". The weight tag stays only where it tells two apart."""
        settings = cell.settings
        if not needs_tag(cell.recipe.architecture, self.sweep.get("architecture", ())):
            settings["architecture"] = without_tag(cell.recipe.architecture)
        named = naming_settings(cell, self.axes, self.repeats)
        return ", ".join(
            setting_text(key, settings[key], self.sweep.get(key, ())) for key in named if only is None or key in only
        )
