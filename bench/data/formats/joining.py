"""Find a public data set's tables by name, at any depth, and join them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from bench.data.finder import Finder
from bench.data.formats.layouts import File
from bench.data.manifest import components, isic_ids, linked
from bench.data.tables import CsvTable, load_table
from bench.text import plain


@dataclass(frozen=True)
class Joined:
    table: CsvTable
    """The first table's rows, with the columns of all."""
    first: CsvTable
    others: list[tuple[File, CsvTable, pd.Series]]
    """Each with its line for each of those rows, or 0."""

    def require_rows(self, kept: pd.Series) -> None:
        for file, other, lines in self.others:
            if file.is_needed:
                self.first.refuse_rows(kept & (lines == 0), f"is not in {other.path}; get that file again")

    def holder(self, columns: Sequence[str]) -> tuple[CsvTable, pd.Series]:
        """The table that has these columns and its lines, so that a bad label is named where it is written."""
        own = self.first, self.first.rows.index.to_series()
        tables = [own, *((other, lines) for _, other, lines in self.others), (self.table, own[1])]
        return next((table, lines) for table, lines in tables if set(columns) <= set(table.rows.columns))


def locate(file: File, finder: Finder) -> Path | None:
    found = (finder.named(re.escape(name) + r"(\.(csv|tab|tsv))?") for name in file.names.split("|"))
    return next(filter(None, found), None)


def join_tables(found: Sequence[tuple[File, Path]], image: str | None, wants: Callable[[str], bool] | None) -> Joined:
    first = load_table(found[0][1], image, wants=wants)
    rows, header, others = first.rows.copy(), list(first.header), []
    for file, path in found[1:]:
        if path == first.path:
            continue
        other = load_table(path, file.key, wants=wants)
        ours = _keys(first.rows[first.require(file.key) if file.key else first.image])
        theirs = _keys(other.rows[other.image])
        if file.is_needed:
            other.refuse_rows(theirs.duplicated() & ~other.rows.duplicated(), "contradicts an earlier row")
        theirs = theirs.drop_duplicates()
        lines = pd.Series(theirs.index, theirs.to_numpy()).reindex(ours, fill_value=0).set_axis(rows.index)
        spelling = {plain(name): name for name in rows.columns}
        for name in other.other_columns([first.image]):
            cells = other.rows[name].reindex(lines, fill_value="").set_axis(rows.index)
            column = spelling.get(plain(name), name)
            rows[column] = cells.where(cells != "", rows.get(column, ""))
        header += other.header
        others.append((file, other, lines))
    return Joined(replace(first, rows=rows, unread=tuple(header)), first, others)


def with_copies(groups: pd.Series, images: pd.Series, pairs: CsvTable) -> pd.Series:
    """Merge the groups of each pair of images."""
    codes, names = pd.factorize(_keys(pd.concat([pairs.rows.iloc[:, 0], pairs.rows.iloc[:, 1]])))
    firsts, seconds = codes.reshape(2, -1)
    photographs = pd.Series(components(firsts, seconds, len(names)).astype(str), names, dtype=object)
    copies = photographs.reindex(_keys(images), fill_value="").set_axis(groups.index)
    groups = groups.mask((groups == "") & (copies != ""), images)
    return groups.groupby(linked([groups, copies])).transform("min")


def _keys(names: pd.Series) -> pd.Series:
    """An ISIC id is the same with or without a suffix such as `_downsampled`."""
    ids = isic_ids(names)
    return ids.where(ids != "", names.str.upper())
