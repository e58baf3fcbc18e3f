"""Seeded, stratified splits that keep a lesion's or patient's images together.

Images are ordered by a hash of their name, so a split does not depend on the order of rows, and adding
or relabelling an image moves few others.
"""

import hashlib
import os

import numpy as np
import pandas as pd

from bench.data.manifest import Manifest, isic_ids, linked
from bench.study import DataSettings


def complete_splits(manifest: Manifest, settings: DataSettings, seed: int) -> Manifest:
    """Hold out from the training images whichever of test and validation the data does not bring."""
    rows = manifest.rows.assign(split=manifest.rows["split"].replace("", "train"))
    wanted = {"test": settings.test_fraction}
    if "validation" not in settings.trained_splits and not settings.folds:
        wanted["validation"] = settings.validation_fraction
    notes = []
    for split, fraction in wanted.items():
        if not (rows["split"] == split).any():
            pool = rows[rows["split"] == "train"]
            rows.loc[pool.index[_hold_out(pool, fraction, f"{seed}|{split}")], "split"] = split
            how = "stratified and grouped" if (pool["group"] != "").any() else "stratified"
            notes.append(f"The data has no {split} split: {fraction:.0%} of the training images are held out, {how}.")
    return manifest.with_rows(rows, *notes)


def limit_splits(rows: pd.DataFrame, limit: int, seed: int) -> pd.DataFrame:
    """At most `limit` images per split, in the classes' proportions, with every class that fits."""
    shuffled = rows.iloc[np.argsort(_draws(rows["image"], f"{seed}|limit"))]
    classes = shuffled.groupby(["split", "label"])
    place = classes.cumcount()
    priority = ((place + 0.5) / classes["image"].transform("size")).where(place > 0, 0)
    return shuffled.loc[priority.sort_values(kind="stable").index].groupby("split").head(limit).sort_index()


def assign_folds(pool: pd.DataFrame, folds: int, seed: int) -> np.ndarray:
    """A fold from 1 to `folds` for each row."""
    unit_of_row, units = _units(pool, f"{seed}|folds")
    fold_of_unit = np.zeros(len(units), int)
    totals = np.zeros(folds)
    for _, stratum in units.groupby("stratum"):
        sizes = np.zeros(folds)
        for unit, size in stratum["size"].sort_values(ascending=False, kind="stable").items():
            fold = np.lexsort((totals, sizes))[0]
            fold_of_unit[unit] = fold + 1
            sizes[fold] += size
            totals[fold] += size
    return fold_of_unit[unit_of_row]


def _hold_out(pool: pd.DataFrame, fraction: float, salt: str) -> np.ndarray:
    if pool.empty:
        return np.zeros(0, bool)
    unit_of_row, units = _units(pool, salt)
    chosen: list[int] = []
    for _, stratum in units.groupby("stratum"):
        wanted, taken = fraction * stratum["size"].sum(), []
        for unit, size in stratum["size"].items():
            if size <= 2 * wanted:  # taking it brings the count nearer
                taken.append(unit)
                wanted -= size
        # Every class gets into both sides where it has the groups for it.
        chosen += (taken or [stratum["size"].idxmin()])[: len(stratum) - 1]
    return np.isin(unit_of_row, chosen)


def _units(pool: pd.DataFrame, salt: str) -> tuple[np.ndarray, pd.DataFrame]:
    """Sets of images that must stay together, in seeded order. A unit's stratum is its rarest class."""
    keys = [pool["group"], isic_ids(pool["image"]), *([pool["pixels"]] if "pixels" in pool else [])]
    unit_of_row = linked(keys)
    rarity = pool["label"].value_counts().sort_index().rank(method="first")
    table = pd.DataFrame({"stratum": pool["label"].map(rarity).to_numpy(), "draw": _draws(pool["image"], salt)})
    units = table.groupby(unit_of_row).agg(stratum=("stratum", "min"), draw=("draw", "min"), size=("draw", "size"))
    return unit_of_row, units.sort_values("draw")


def _draws(names: pd.Series, salt: str) -> np.ndarray:
    hashes = b"".join(hashlib.blake2b(os.fsencode(f"{salt}|{name}"), digest_size=8).digest() for name in names)
    return np.frombuffer(hashes, "<u8")
