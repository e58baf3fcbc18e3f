"""Seeded, stratified splits that keep related images together.

Images are ordered by a hash of their name, so a split does not depend on the order of rows. An image that an
earlier run of the study placed stays where it was.
"""

import hashlib
import os

import numpy as np
import pandas as pd

from bench.data.manifest import isic_ids, linked, ranks
from bench.study import DataSettings


def missing_splits(rows: pd.DataFrame, settings: DataSettings) -> dict[str, float]:
    """Whichever of test and validation the data does not bring, with its share."""
    wanted = {"test": settings.test_fraction}
    if "validation" not in settings.trained_splits and not settings.folds:
        wanted["validation"] = settings.validation_fraction
    return {split: fraction for split, fraction in wanted.items() if not (rows["split"] == split).any()}


def recorded_splits(rows: pd.DataFrame, record: pd.DataFrame) -> pd.Series:
    """Where each image was, or "". It is known by its content wherever it now lies, or else by its name."""
    record = record.sort_values("split", key=ranks, kind="stable")
    found = pd.Series(None, rows.index, object)
    for keys in (["image", "content"], ["content"], ["image"]):
        known = record[(record[keys] != "").all(axis=1)].drop_duplicates(keys, keep="last")
        found = found.fillna(rows[keys].merge(known, how="left", on=keys)["split"].set_axis(rows.index))
    return found.fillna("")


def complete_splits(rows: pd.DataFrame, missing: dict[str, float], seed: int) -> pd.DataFrame:
    """Hold the missing splits out from the training images. The column `recorded` says where each image was."""
    rows = rows.assign(split=rows["split"].replace("", "train"))
    for split, fraction in missing.items():
        if len(pool := rows[rows["split"] == "train"]):
            rows.loc[pool.index[_hold_out(pool, split, fraction, seed)], "split"] = split
    return rows


def limit_splits(rows: pd.DataFrame, limit: int, seed: int) -> pd.DataFrame:
    """At most `limit` images per split, recorded ones first, in the classes' proportions and with every class."""
    shuffled = rows.iloc[np.lexsort((_draws(rows["image"], f"{seed}|limit"), rows["recorded"] == ""))]
    classes = shuffled.groupby(["split", "label"])
    place = classes.cumcount()
    priority = ((place + 0.5) / classes["image"].transform("size") + (shuffled["recorded"] == "")).where(place > 0, 0)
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


def _hold_out(pool: pd.DataFrame, split: str, fraction: float, seed: int) -> np.ndarray:
    unit_of_row, units = _units(pool, f"{seed}|{split}")
    was_held = (pool["recorded"] == split).to_numpy()
    is_placed = (pool["recorded"] != "").to_numpy() & was_held.any()
    units["held"], units["placed"] = (units.index.isin(unit_of_row[flags]) for flags in (was_held, is_placed))
    chosen = units.index[units["held"]].tolist()
    for _, stratum in units.groupby("stratum"):
        held, free = stratum.loc[stratum["held"], "size"], stratum.loc[~stratum["placed"], "size"]
        wanted, taken = fraction * stratum["size"].sum() - held.sum(), []
        for unit, size in free.items():
            if size <= 2 * wanted:  # taking it brings the count nearer
                taken.append(unit)
                wanted -= size
        # Every class gets into both sides where it has the groups for it.
        if not taken and held.empty and len(free):
            taken = [free.idxmin()]
        chosen += taken[: max(len(stratum) - len(held) - 1, 0)]
    # An image that was trained on does not follow a relative into the held-out set; the audit leaves it out.
    return np.isin(unit_of_row, chosen) & (was_held | ~is_placed)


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
