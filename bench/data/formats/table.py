"""A CSV file or workbook with one row per image."""

import functools
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bench.data.finder import Finder
from bench.data.formats.missing import missing_data
from bench.data.id_columns import find_groups
from bench.data.labels import ISIC2017_CLASSES, find_labels
from bench.data.manifest import Manifest, combine
from bench.data.metadata import read_metadata
from bench.data.name_groups import name_groups
from bench.data.selection import select_rows, without_missing, without_unlabelled
from bench.data.split_columns import find_splits
from bench.data.tables import CsvTable, load_table
from bench.study import SourceSettings
from bench.text import counted, plain


def read_table_format(path: Path, settings: SourceSettings) -> Manifest:
    if not path.is_file():
        raise missing_data(path, "table: the format table needs the CSV file or workbook itself")
    folder = Path(settings.images or path.parent)
    if not folder.is_dir():
        raise missing_data(folder, "images", key="data.images")
    return read_rows(load_table(path, settings.columns.image, settings.sheet), folder, settings)


def read_rows(table: CsvTable, folder: Path, settings: SourceSettings) -> Manifest:
    """`folder` holds the images."""
    (kept,), notes = select_rows([table], settings)
    labels, label_columns, classes = find_labels(table, kept, settings)
    labelled, unlabelled_notes = without_unlabelled(labels[kept].to_frame("label"))
    table, labels = replace(table, rows=table.rows.loc[labelled.index]), labelled["label"]
    splits, split_columns, split_notes = find_splits(table, label_columns, settings)
    notes += [*unlabelled_notes, *split_notes]
    taken = [*label_columns, *split_columns]
    beside = [table.path.parent, folder] if table.path.is_file() else [folder]
    groups, group_columns, group_notes = find_groups(table, labels, taken, settings, beside)
    rows = pd.DataFrame({"image": table.rows[table.image], "label": labels, "split": splits}).join(groups)
    rows = rows.join(read_metadata(table, [*taken, *group_columns])).dropna(subset="split")
    distinct = with_sources(table, rows, Finder(folder))
    if repeated := len(rows) - len(distinct):
        notes.append(f"Left out {counted(repeated, 'repeated row')} of the table.")
    distinct, missing_notes = without_missing(distinct, settings)
    groups, name_notes = name_groups(distinct, settings, with_folders=True)
    notes += [*missing_notes, *group_notes, *name_notes]
    if len(label_columns) == 1 and table.has_header and plain(label_columns[0]) != "label":
        notes.insert(0, f'The labels are from the column "{label_columns[0]}".')
    scored = classes[:2] if classes == ISIC2017_CLASSES else ()
    return Manifest(combine([distinct.assign(group=groups)]), classes, scored, notes=tuple(notes))


def with_sources(table: CsvTable, rows: pd.DataFrame, finder: Finder) -> pd.DataFrame:
    """Find each row's file. A repeated row counts once; one that contradicts another is refused."""
    found = list(map(functools.cache(finder.find), rows["image"]))  # a bare name may fit thousands of files
    rows = rows.assign(image=[name for name, _ in found], source=[source for _, source in found])
    rows = rows.drop_duplicates(["source", "split", "label"])
    table.refuse_rows(rows.duplicated(["source", "split"]), "gives its image a second, different label")
    return rows
