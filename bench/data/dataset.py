"""A study's images, split, decoded and audited."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bench.data.decoding import Resize
from bench.data.manifest import METADATA
from bench.data.metadata import metadata_name
from bench.data.pixels import load_pixels
from bench.data.splits import assign_folds
from bench.results import Audit, SplitRecord, Task
from bench.study import Recipe
from bench.text import digest, plain

_INNER_FOLDS = 5


@dataclass(frozen=True)
class Dataset:
    rows: pd.DataFrame
    """The manifest, with each image's fold (0 for none) and `Facts`, by split and then by name."""
    task: Task
    audit: Audit
    resizes: tuple[Resize, ...]
    scored_splits: tuple[str, ...]
    split_record: SplitRecord = field(default_factory=SplitRecord)
    listing: str = ""
    _digests: dict[object, str] = field(default_factory=dict)

    def split(self, name: str) -> pd.DataFrame:
        return self.rows[self.rows["split"] == name]

    @cached_property
    def trained_classes(self) -> list[str]:
        """The network's outputs. They come from training labels alone, so no test label can retrain."""
        present = set(self.split("train")["label"])
        return [name for name in self.task.classes if name in present]

    @cached_property
    def evaluated_sets(self) -> list[str]:
        return list(self.evaluated_rows(None)["split"].unique())

    def training_rows(self, fold: int | None) -> pd.DataFrame:
        pool = self.split("train")
        return pool[pool["fold"] != fold]

    def evaluated_rows(self, fold: int | None, split: str | None = None) -> pd.DataFrame:
        """What a run scores, with its held-out fold as `validation`. A run of no one fold holds out each in turn."""
        is_held_out = self.rows["fold"] == fold if fold else self.rows["fold"] > 0
        rows = self.rows.assign(split=self.rows["split"].mask(is_held_out, "validation"))
        return rows[rows["split"].isin([name for name in self.scored_splits if split in (None, name)])]

    def training_digest(self, fold: int | None) -> str:
        if fold not in self._digests:
            rows = self.training_rows(fold)[["content", "label"]]
            self._digests[fold] = digest([self.trained_classes, rows.to_numpy().tolist()])
        return self._digests[fold]

    def evaluation_digest(self, fold: int | None, split: str | None = None) -> str:
        if (fold, split) not in self._digests:
            rows = self.evaluated_rows(fold, split)[["image", "content", "split", "label"]]
            self._digests[fold, split] = digest([self.task.model_dump(exclude={"metric"}), rows.to_numpy().tolist()])
        return self._digests[fold, split]

    def pixels(self, split: str, resize: Resize) -> np.ndarray:
        rows = self.split(split)
        return load_pixels(rows["source"].tolist(), rows["content"].tolist(), resize, self.resizes)

    def frames(self, split: str, side: int) -> list[np.ndarray]:
        """Whole images with their aspect ratios kept, so each has its own shape."""
        frame = Resize(side, "frame")
        sizes = [frame.size(*size) for size in self.split(split)[["width", "height"]].to_numpy().tolist()]
        parts = np.split(self.pixels(split, frame), np.cumsum([3 * width * height for width, height in sizes])[:-1])
        return [part.reshape(height, width, 3) for part, (width, height) in zip(parts, sizes, strict=True)]

    def calibration(self, split: str, fold: int | None) -> tuple[np.ndarray, np.ndarray]:
        """A run's training or validation labels, as positions among the trained classes, and grouped inner folds."""
        rows = self.training_rows(fold) if split == "train" else self.evaluated_rows(fold, split)
        return pd.Index(self.trained_classes).get_indexer(rows["label"]), assign_folds(rows, _INNER_FOLDS, 0)

    def with_inner_folds(self) -> "Dataset":
        """For methods that cross-validate within one run. The images of `also` are still in no fold."""
        pool, rows = self.training_rows(None), self.rows.copy()
        rows.loc[pool.index, "fold"] = self.calibration("train", None)[1] * (pool["origin"] == "")
        return replace(self, rows=rows, _digests={})

    def columns(self, named: Collection[str]) -> dict[str, Any]:
        """The manifest as a snapshot holds it. A column that the study does not name may identify a patient."""
        images = self.rows[["image", "split", "label", "group", "fold", "content", "width", "height"]]
        return {"images": images.to_dict("list"), "metadata": named_metadata(self.rows, named)}


def named_metadata(rows: pd.DataFrame, named: Collection[str]) -> dict[str, list[str]]:
    """A column may be named as its table had it, and is then stored under that name."""
    names: dict[str, str] = {}
    for name in map(plain, named):
        names.setdefault(METADATA + (name if METADATA + name in rows else metadata_name(name)), name)
    return {names[column]: rows[column].tolist() for column in rows.columns if column in names}


def wanted_resizes(recipes: Collection[Recipe]) -> tuple[list[Resize], list[Resize]]:
    """The squares that networks see, and the other sizes that crops and descriptors are made from."""
    seen = {Resize(recipe.resolution, recipe.fit) for recipe in recipes if not recipe.kind.sees_frames}
    also = {Resize(recipe.warp_source, recipe.fit) for recipe in recipes if recipe.warp_source}
    also |= {Resize(recipe.fisher_frame, "frame") for recipe in recipes if recipe.kind.sees_frames}
    return sorted(seen), sorted(also - seen)
