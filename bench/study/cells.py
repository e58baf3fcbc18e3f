"""A cell is one training run that a study asks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from bench.study.code import Code
from bench.study.recipe import Recipe, without_tag
from bench.text import digest


@dataclass(frozen=True)
class Cell:
    recipe: Recipe
    repeat: int = 1
    fold: int | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Cell":
        """From stored settings. One that is newer than the stored run had its default."""
        recipe = Recipe.model_validate({key: value for key, value in settings.items() if key in Recipe.model_fields})
        return cls(recipe, settings["repeat"], settings.get("fold"))

    @property
    def settings(self) -> dict[str, Any]:
        fold = {} if self.fold is None else {"fold": self.fold}
        return {**self.recipe.model_dump(mode="json"), "repeat": self.repeat, **fold}

    @property
    def identity(self) -> str:
        """Equal for cells of one study that would train the same thing."""
        ignored = self.recipe.ignored
        return digest({key: value for key, value in self.settings.items() if key not in ignored})

    @property
    def parent(self) -> "Cell | None":
        """The run whose network this one starts from."""
        method = self.recipe.kind.parent
        return replace(self, recipe=self.recipe.model_copy(update={"method": method})) if method else None

    @property
    def twins(self) -> list["Cell"]:
        """The cells that differ only in how they score, and so train the same weights."""
        if not {"test_views", "priors"} <= self.recipe.kind.settings:
            return []
        changes = [{"test_views": views, "priors": priors} for views in (1, 8) for priors in ("as-trained", "equal")]
        recipes = [self.recipe.model_copy(update=change) for change in changes]
        return [replace(self, recipe=recipe) for recipe in recipes if recipe.model_dump() != self.recipe.model_dump()]

    def seed(self, study_seed: int) -> int:
        """It depends on no setting, so the runs of a comparison get the same random numbers."""
        return int(digest([study_seed, self.repeat, self.fold])[:15], 16)

    def training_key(self, *, architecture: str, weights: str, training_data: str, seed: int) -> str:
        """Hash what decides the trained weights.

        `architecture` is the resolved name, `weights` the identity of the starting weights and
        `training_data` a digest of the training images and labels.
        """
        settings = self.recipe.model_dump(mode="json", exclude_defaults=True, exclude={"preset", *self.recipe.ignored})
        return digest(
            {
                "settings": {
                    **settings,
                    "architecture": architecture,
                    "weights": weights,
                    **self.recipe.code_identities,
                },
                "data": training_data,
                "seed": seed,
                "repeat": self.repeat,
                "revision": self.recipe.kind.revision,
            }
        )


def naming_settings(cell: Cell, axes: Iterable[str], repeats: int) -> list[str]:
    """The settings in a run's name, in MLflow and in the report."""
    names = ["architecture", "resolution", *axes]
    if repeats > 1:
        names.append("repeat")
    if cell.fold:
        names.append("fold")
    return [name for name in dict.fromkeys(names) if name not in cell.recipe.ignored]


def needs_tag(architecture: str, among: Iterable[str]) -> bool:
    """Whether only its weight tag tells it from another."""
    return any(other != architecture and without_tag(other) == without_tag(architecture) for other in among)


def value_text(key: str, value: Any, among: Iterable[Any] = ()) -> str:
    """A file is named by as much of its path as tells it from the values in `among`."""
    if key == "weights" or Code.parse(value):
        parts, others = PurePath(value).parts, [PurePath(str(other)).parts for other in among if other != value]
        depth = next((n for n in range(1, len(parts)) if all(parts[-n:] != other[-n:] for other in others)), len(parts))
        return "/".join(parts[-depth:])
    if isinstance(value, list | tuple):
        return " ".join(f"{item:g}" for item in value) or "none"
    return f"{value} px" if key == "resolution" else f"{value:g}" if isinstance(value, float) else str(value)


def setting_text(key: str, value: Any, among: Iterable[Any] = ()) -> str:
    speaks_for_itself = key in ("architecture", "resolution", "optimiser", "preset", "method")
    text = value_text(key, value, among)
    return text if speaks_for_itself else f"{key.replace('_', ' ')} {text}"
