"""From a study's data settings to split, decoded and audited images."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bench.data.audit import find_conflicts, find_near_duplicates, find_repeats
from bench.data.classes import define_task, regroup
from bench.data.decoding import Square
from bench.data.formats import read_manifest
from bench.data.manifest import METADATA, SPLITS
from bench.data.pixels import Advance, Facts, inspect_images, load_pixels
from bench.data.splits import assign_folds, complete_splits, limit_splits
from bench.errors import Refused, listing
from bench.results import Audit, Finding, Task
from bench.study import DataSettings, Recipe
from bench.text import counted, digest

_INNER_FOLDS = 5


@dataclass(frozen=True)
class Dataset:
    rows: pd.DataFrame
    """The manifest, with each image's fold (0 for none) and `Facts`, by split and then by name."""
    task: Task
    audit: Audit
    squares: tuple[Square, ...]
    scored_splits: tuple[str, ...]
    _digests: dict[object, str] = field(default_factory=dict)

    def split(self, name: str) -> pd.DataFrame:
        return self.rows[self.rows["split"] == name]

    @cached_property
    def trained_classes(self) -> list[str]:
        """The network's outputs. They come from training labels alone, so no test label can retrain."""
        present = set(self.split("train")["label"])
        return [name for name in self.task.classes if name in present]

    def training_rows(self, fold: int | None) -> pd.DataFrame:
        pool = self.split("train")
        return pool[pool["fold"] != fold]

    def evaluated_rows(self, fold: int | None) -> pd.DataFrame:
        """What a run scores, with its held-out fold as `validation`."""
        rows = self.rows.assign(split=self.rows["split"].mask(self.rows["fold"] == fold, "validation"))
        return rows[rows["split"].isin(self.scored_splits)]

    def validation_rows(self, fold: int | None) -> pd.DataFrame:
        return self.evaluated_rows(fold).query("split == 'validation'")

    def training_digest(self, fold: int | None) -> str:
        if fold not in self._digests:
            rows = self.training_rows(fold)[["content", "label"]]
            self._digests[fold] = digest([self.trained_classes, rows.to_numpy().tolist()])
        return self._digests[fold]

    def evaluation_digest(self, fold: int | None, split: str | None = None) -> str:
        if (fold, split) not in self._digests:
            rows = self.evaluated_rows(fold)[["image", "content", "split", "label"]]
            rows = rows[rows["split"] == split] if split else rows
            self._digests[fold, split] = digest([self.task.model_dump(exclude={"metric"}), rows.to_numpy().tolist()])
        return self._digests[fold, split]

    def pixels(self, split: str, square: Square) -> np.ndarray:
        rows = self.split(split)
        return load_pixels(rows["source"].tolist(), rows["content"].tolist(), square, self.squares)

    def frames(self, split: str, side: int) -> list[np.ndarray]:
        """Whole images with their aspect ratios kept, so each has its own shape."""
        frame = Square(side, "frame")
        sizes = [frame.size(*size) for size in self.split(split)[["width", "height"]].to_numpy().tolist()]
        parts = np.split(self.pixels(split, frame), np.cumsum([3 * width * height for width, height in sizes])[:-1])
        return [part.reshape(height, width, 3) for part, (width, height) in zip(parts, sizes, strict=True)]

    def calibration(self, split: str, fold: int | None) -> tuple[np.ndarray, np.ndarray]:
        """A run's training or validation labels, as positions among the trained classes, and grouped inner folds."""
        rows = self.training_rows(fold) if split == "train" else self.validation_rows(fold)
        return pd.Index(self.trained_classes).get_indexer(rows["label"]), assign_folds(rows, _INNER_FOLDS, 0)

    def columns(self) -> dict[str, Any]:
        """The manifest as a snapshot holds it."""
        metadata = [name for name in self.rows.columns if name.startswith(METADATA)]
        return {
            "images": self.rows[["image", "split", "label", "group", "fold", "content", "width", "height"]].to_dict(
                "list"
            ),
            "metadata": {name.removeprefix(METADATA): self.rows[name].tolist() for name in metadata},
        }


def wanted_squares(recipes: Collection[Recipe]) -> tuple[list[Square], list[Square]]:
    """The squares that networks see, and the other sizes that crops and descriptors are made from."""
    seen = {Square(recipe.resolution, recipe.fit) for recipe in recipes if recipe.method == "finetune"}
    also = {Square(recipe.warp_source, recipe.fit) for recipe in recipes if recipe.warp_source}
    also |= {Square(recipe.fisher_frame, "frame") for recipe in recipes if recipe.method != "finetune"}
    return sorted(seen), sorted(also - seen)


def prepare(
    settings: DataSettings,
    seed: int,
    squares: Sequence[Square] = (),
    advance: Advance = lambda done, total: None,
    also: Sequence[Square] = (),
) -> Dataset:
    manifest = regroup(read_manifest(settings, seed), settings)
    task = define_task(manifest, settings)
    manifest = complete_splits(manifest, settings, seed)
    rows, notes = manifest.rows, list(manifest.notes)
    if settings.limit:
        rows = limit_splits(rows, settings.limit, seed)
    rows = rows.assign(split=rows["split"].mask(rows["split"].isin(settings.trained_splits), "train"))
    if settings.folds and (rows["split"] == "validation").any():
        rows = rows[rows["split"] != "validation"]
        notes.append("The validation split is not used: the folds take its place, and train_on leaves it out.")
    rows = rows.iloc[np.lexsort((rows["image"].to_numpy(), rows["split"].map(SPLITS.index)))].reset_index(drop=True)
    facts = inspect_images(rows["source"].tolist(), [*squares, *also], advance)
    rows = rows.join(pd.DataFrame(facts, columns=list(Facts._fields)))

    conflicts = [*manifest.findings, *find_conflicts(rows)]
    rows, leaks = _settle_leaks(rows, settings.on_leak)
    rows["fold"] = 0
    _require_enough(rows, settings, leaks)
    if settings.folds:
        pool = rows[rows["split"] == "train"]
        rows.loc[pool.index, "fold"] = folds = assign_folds(pool, settings.folds, seed)
        if len(set(folds)) < settings.folds:
            raise Refused(f"data.folds is {settings.folds}, but there are only {len(set(folds))} groups to train on")
    near = find_near_duplicates(rows)
    if settings.on_near_duplicate == "drop":
        rows = rows[~rows["image"].isin([finding.image for finding in near])].reset_index(drop=True)
        near = [finding.model_copy(update={"dropped": True}) for finding in near]
        _require_enough(rows, settings, [*leaks, *near])
    audit = Audit(
        findings=(*leaks, *conflicts, *near),
        notes=(*notes, *_absences(rows, task), *_upsampling(rows, squares)),
        has_groups=bool((rows["group"] != "").any()),
    )
    return Dataset(rows.drop(columns="thumbnail"), task, audit, (*squares, *also), settings.scored_splits)


def _settle_leaks(rows: pd.DataFrame, policy: str) -> tuple[pd.DataFrame, list[Finding]]:
    repeats = find_repeats(rows)
    if repeats and policy == "refuse":
        headline = f"data.on_leak is refuse, and the audit found {counted(len(repeats), 'leak')}:"
        raise Refused(listing(headline, map(str, repeats.values())))
    if policy == "keep":
        return rows, list(repeats.values())
    dropped = [finding.model_copy(update={"dropped": True}) for finding in repeats.values()]
    return rows.drop(index=list(repeats)).reset_index(drop=True), dropped


def _require_enough(rows: pd.DataFrame, settings: DataSettings, leaks: list[Finding]) -> None:
    cause = f" once {counted(len(leaks), 'repeat')} of held-out images are left out ({leaks[0]})" if leaks else ""
    labels = rows.loc[rows["split"] == "train", "label"]
    if labels.nunique() < 2 or len(labels) < 2 * (settings.folds or 1):
        found = f"{counted(len(labels), 'image')} of {counted(labels.nunique(), 'class', 'classes')}"
        raise Refused(f"there is too little to train on{cause}: {found}; add images, or check the splits")
    for split in ("test", *["validation"] * (not settings.score_test and not settings.folds)):
        if not (rows["split"] == split).any():
            raise Refused(f"no {split} images can be held out: each class needs more lesions or patients")


def _absences(rows: pd.DataFrame, task: Task) -> list[str]:
    return [
        f"The {split} split has no {', '.join(absent)}: "
        + ("the networks cannot predict it." if split == "train" else "its scores there are undefined.")
        for split, labels in rows.groupby("split", sort=False)["label"].unique().items()
        if (absent := [name for name in task.classes if name not in list(labels)])
    ]


def _upsampling(rows: pd.DataFrame, squares: Sequence[Square]) -> list[str]:
    sizes = rows[["width", "height"]]
    notes = []
    for resolution, fit in sorted(squares):
        sides = sizes.max(axis=1) if fit == "pad" else sizes.min(axis=1)
        if small := int((sides < resolution).sum()):
            notes.append(
                f"At {resolution} px, {small:,} of {len(rows):,} images are upsampled "
                f"(from {sides[sides < resolution].median():.0f} px at the median), which adds no detail."
            )
    return list(dict.fromkeys(notes))
