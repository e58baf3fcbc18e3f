"""Read a public data set by its record in `layouts`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bench.data.catalogue import PUBLIC_DATASETS
from bench.data.finder import Finder
from bench.data.formats.joining import Joined, join_tables, locate, with_copies
from bench.data.formats.layouts import LAYOUTS, File, Layout
from bench.data.formats.missing import missing_data
from bench.data.formats.table import with_sources
from bench.data.groups import read_groups
from bench.data.labels import GROUP_COLUMNS, agreeing_column, is_undiagnosed, label_columns, read_classes
from bench.data.manifest import Manifest, combine
from bench.data.metadata import metadata_name, read_metadata
from bench.data.selection import select_rows, without_missing, without_unlabelled
from bench.data.sources import MissingSource
from bench.data.split_columns import find_splits
from bench.data.tables import CsvTable, each_distinct, read_table
from bench.errors import Refused
from bench.study import DataSettings, SourceSettings
from bench.study.data import SPLIT_NAMES
from bench.text import plain


def read_public(path: Path, settings: SourceSettings) -> Manifest:
    if path.is_file():
        raise Refused(f"data.path is a file, and the format {settings.format} needs the folder that holds the data")
    layout, finder = LAYOUTS[settings.format], Finder(path)
    joined = _open_splits(layout, finder, settings)
    if chosen := _official_splits(settings):
        for split in chosen.keys() - joined.keys():
            raise Refused(f"data.splits names {split}, and {path} has no official {split} labels")
        joined, settings = {split: joined[split] for split in chosen}, settings.model_copy(update={"splits": None})
    masks, notes = select_rows([each.table for each in joined.values()], settings)
    parts = []
    classes: list[str] = []
    for (split, each), kept in zip(joined.items(), masks, strict=True):
        each.require_rows(kept)
        labels, taken, found = _labels(each, kept, layout, settings)
        classes += found
        if not kept.any():
            continue
        rows, more = _rows(each.table, labels[kept], taken, chosen.get(split, split), finder, settings)
        absent = rows["source"].map(lambda source: isinstance(source, MissingSource))
        if not absent.all():  # Dataverse's copy of ISIC 2018 lacks the image that the challenge does not score
            parts.append(rows[~(absent & rows["image"].isin(layout.unscored_images))])
            notes += more
        elif _is_needed(split, settings) or (split in layout.folders and settings.on_missing == "refuse"):
            raise _missing(finder, f"{split} images, only their labels (are they still zipped?)", settings)
        else:
            notes.append(f"The official {split} labels are there but none of their images, so they are not used.")
    if not parts:
        raise _missing(finder, "images, only their labels (are they still zipped?)", settings)
    rows, unlabelled = without_unlabelled(combine(parts))
    rows, missing = without_missing(rows, settings)
    names = tuple(dict.fromkeys(classes))
    return Manifest(
        rows.reset_index(drop=True),
        names,
        layout.scored if names == layout.classes else (),
        layout.metric,
        layout.unscored_images,
        (*notes, *unlabelled, *missing),
    )


def _open_splits(layout: Layout, finder: Finder, settings: SourceSettings) -> dict[str, Joined]:
    joined = {}
    for split, files in layout.tables.items():
        paths = {file: locate(file, finder) for file in files}
        if paths[files[0]]:
            for file in files:
                if file.is_needed and not paths[file]:
                    raise _missing(finder, file, settings)
            found = [(file, path) for file, path in paths.items() if path]
            joined[split] = join_tables(found, settings.columns.image, _wanted(layout, settings))
        elif _is_needed(split, settings) or (
            split in layout.folders and any(f"{layout.folders[split]}/" in file for file in finder.files)
        ):
            raise _missing(finder, files[0], settings)
    if not joined:
        raise _missing(finder, layout.tables["train"][0], settings)
    return joined


def _official_splits(settings: SourceSettings) -> dict[str, str]:
    """Where `splits` names official splits, and no column's values: the split that each becomes."""
    named = {
        SPLIT_NAMES.get(plain(name), ""): split for split, names in (settings.splits or {}).items() for name in names
    }
    return {} if settings.columns.split or "" in named or len(LAYOUTS[settings.format].tables) == 1 else {**named}


def _is_needed(split: str, settings: SourceSettings) -> bool:
    """A further source may be only a test split."""
    return split == "train" and isinstance(settings, DataSettings)


def _missing(finder: Finder, what: File | str, settings: SourceSettings) -> Refused:
    if isinstance(what, File):
        what = " or ".join(f"{name}.csv" for name in what.names.split("|"))
    return missing_data(finder.root, what, settings.format if settings.format in PUBLIC_DATASETS else None)


def _wanted(layout: Layout, settings: SourceSettings) -> Callable[[str], bool] | None:
    """Which columns to read, where the labels' is known beforehand. ISIC 2024 has 55, and few are needed."""
    if not layout.label:
        return None
    columns = settings.columns
    names = (*layout.label, *layout.groups, *settings.where, *columns.label, *columns.group, columns.split or "")
    return lambda name: plain(name) in map(plain, names) or metadata_name(name, layout.renamed) in layout.metadata


def _labels(
    joined: Joined, kept: pd.Series, layout: Layout, settings: SourceSettings
) -> tuple[pd.Series, list[str], tuple[str, ...]]:
    """Each row's label ("" if it is undiagnosed), the columns that gave it, and the classes."""
    table = joined.table
    if settings.columns.label:
        columns = [table.require(name) for name in settings.columns.label]
    elif layout.label:
        if not (names := table.find(layout.label)):
            raise Refused(
                f"{table.path} has no column {' or '.join(layout.label)}; check data.path and data.format, "
                f"or name one of {', '.join(table.header)} under data.columns.label"
            )
        columns = [agreeing_column(table, names, kept, settings.columns, layout.spellings)]
    else:
        columns = table.find(layout.classes)
        columns = (
            columns
            if len(columns) >= max(3, len(layout.classes) - 1)
            else label_columns(joined.first, settings.columns)
        )
    is_official = bool(layout.classes) and (not settings.columns.label or columns[0] in table.find(layout.label))
    holder, lines = joined.holder(columns)
    used = pd.Series(holder.rows.index.isin(lines[kept]), holder.rows.index)
    if not is_official and len(columns) == 1:
        holder = replace(holder, rows=holder.rows[~is_undiagnosed(holder.rows[columns[0]], settings)])
    labels, classes = read_classes(holder, columns, used[holder.rows.index])
    if is_official:
        spellings = {**layout.spellings, **{name.casefold(): name for name in layout.classes}}
        labels, classes = each_distinct(labels, lambda label: spellings.get(label.casefold(), "")), layout.classes
        holder.refuse_rows(used & (labels == ""), f"is of none of the classes {', '.join(classes)}")
    return labels.reindex(lines, fill_value="").set_axis(lines.index), columns, classes


def _rows(
    table: CsvTable, labels: pd.Series, taken: list[str], split: str, finder: Finder, settings: SourceSettings
) -> tuple[pd.DataFrame, list[str]]:
    """The manifest's rows for those that `labels` has, and notes."""
    layout, columns, notes = LAYOUTS[settings.format], settings.columns, []
    usual = [name for name in table.find(layout.groups or GROUP_COLUMNS) if name not in table.find(columns.ignore)]
    ids = [table.require(name) for name in columns.group] or usual
    groups = read_groups(table.rows[ids])
    if layout.copies and (path := locate(layout.copies, finder)):
        groups["group"] = with_copies(groups["group"], table.rows[table.image], read_table(path, layout.copies.key))
    if split == "train" and layout.groups and (groups["group"] == "").all():
        notes.append(f"No {' or '.join(layout.groups)} is known, so no id keeps a lesion's images together.")
    table = replace(table, rows=table.rows.loc[labels.index])
    rows = pd.DataFrame({"image": table.rows[table.image], "label": labels}).join(groups)
    rows["split"] = split
    if columns.split or settings.splits:
        rows["split"], _, split_notes = find_splits(table, taken, settings)
        notes += split_notes
    others = [name for name in table.rows.columns if metadata_name(name, layout.renamed) not in layout.metadata]
    rows = rows.join(read_metadata(table, [*taken, *others], layout.renamed)).dropna(subset="split")
    return with_sources(table, rows, finder), notes
