"""A cell is one training run that a study asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from bench.study.recipe import Recipe
from bench.text import digest

# Raise a method's revision when a fix changes its results, so that no stale run is reused.
REVISIONS = {"finetune": 1, "fisher": 1, "finetune-fisher": 1}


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
        return digest({key: value for key, value in self.settings.items() if key not in self.recipe.ignored})

    @property
    def parent(self) -> "Cell | None":
        """The run whose network this one starts from."""
        if self.recipe.method != "finetune-fisher":
            return None
        return replace(self, recipe=self.recipe.model_copy(update={"method": "finetune"}))

    def training_key(self, *, architecture: str, weights: str, training_data: str, seed: int) -> str:
        """Hash what decides the trained weights.

        `architecture` is the resolved name, `weights` the identity of the starting weights and
        `training_data` a digest of the training images and labels.
        """
        settings = self.recipe.model_dump(mode="json", exclude_defaults=True, exclude={"preset", *self.recipe.ignored})
        return digest(
            {
                "settings": {**settings, "architecture": architecture, "weights": weights},
                "data": training_data,
                "seed": seed,
                "repeat": self.repeat,
                "revision": REVISIONS[self.recipe.method],
            }
        )


def value_text(key: str, value: Any) -> str:
    if key == "weights":
        return PurePath(value).name
    if isinstance(value, list | tuple):
        return " ".join(f"{item:g}" for item in value) or "none"
    return f"{value} px" if key == "resolution" else f"{value:g}" if isinstance(value, float) else str(value)


def setting_text(key: str, value: Any) -> str:
    speaks_for_itself = key in ("architecture", "resolution", "optimiser", "preset", "method")
    return value_text(key, value) if speaks_for_itself else f"{key.replace('_', ' ')} {value_text(key, value)}"
