"""The one shape that every format is read into."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bench.results.sets import image_sets

METADATA, ID = "metadata:", "id:"


@dataclass(frozen=True)
class Manifest:
    rows: pd.DataFrame
    """Columns image, source, label, split and group ("" where unknown), `metadata:<name>`, and `id:<name>` for
    each column of ids that made the groups."""
    classes: tuple[str, ...]
    scored: tuple[str, ...] = ()
    """The classes in the official mean AUC, where that is not all of them."""
    metric: str = "auc"
    unscored_images: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def with_rows(self, rows: pd.DataFrame, *notes: str) -> "Manifest":
        return replace(self, rows=rows.reset_index(drop=True), notes=(*self.notes, *notes))


def combine(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack partial rows, filling in what a part does not know."""
    rows = pd.concat([part.astype(object) for part in parts], ignore_index=True)
    return rows.reindex(columns=list(dict.fromkeys([*rows.columns, "split", "group"]))).astype(object).fillna("")


def images_by_class(rows: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Counts, with a column for each split that has images, and a last row of totals."""
    counts = pd.crosstab(rows["label"], rows["split"]).reindex(classes, fill_value=0)
    counts = counts[[each.name for each in image_sets(counts)]]
    return pd.concat([counts, counts.sum().to_frame("All").T])


def ranks(splits: pd.Series) -> pd.Series:
    return splits.map({each.name: each.rank for each in image_sets(splits.unique())})


def isic_ids(images: pd.Series) -> pd.Series:
    """The archive id in each file name, or "". It names one photograph in every ISIC year."""
    return images.str.upper().str.extract(r"(ISIC_\d{7})(?!\d)[^/]*$", expand=False).fillna("")


def linked(keys: Sequence[pd.Series]) -> np.ndarray:
    """A number per row, equal for rows that any chain of equal, non-empty keys joins."""
    starts, ends = [], []
    for key in keys:
        values = key.to_numpy()
        known = np.flatnonzero(values != "")
        codes = pd.factorize(values[known])[0]
        starts.append(known)
        ends.append(known[np.unique(codes, return_index=True)[1]][codes])
    return components(np.concatenate(starts), np.concatenate(ends), len(keys[0]))


def components(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` nodes, equal for those that the edges join, as SciPy's `connected_components` gives.

    Importing that takes longer than reading most data sets.
    """
    roots = np.arange(count)
    while not np.array_equal(first := roots[starts], second := roots[ends]):
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(roots, roots[roots]):
            roots = roots[roots]
    return np.unique_inverse(roots).inverse_indices
