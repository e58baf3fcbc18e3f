"""Find the column that says which images are held out, or ask."""

from collections.abc import Collection

import pandas as pd

from bench.data.hints import is_split_word, names_partition, split_called
from bench.data.labels import SPLIT_COLUMNS
from bench.data.questions import ignoring, question, some, with_columns
from bench.data.split_names import given_splits, guess_splits
from bench.data.tables import CsvTable, each_distinct, whole_number
from bench.errors import Refused
from bench.study import SourceSettings
from bench.text import counted

_MOST_FOLDS = 20


def find_splits(
    table: CsvTable, taken: Collection[str], settings: SourceSettings
) -> tuple[pd.Series, list[str], list[str]]:
    """Each row's split (NaN to leave it out), the column that gave it if any, and notes."""
    columns = settings.columns
    free = table.other_columns([*columns.ignore, *columns.group, *taken])
    named = [table.require(columns.split)] if columns.split else [n for n in table.find(SPLIT_COLUMNS) if n in free][:1]
    candidates = named or [name for name in free if _may_split(name, table.rows[name])]
    if not candidates:
        if settings.splits:
            raise Refused(f"{table.path} has no column for data.splits; name it under data.columns.split")
        return pd.Series("", table.rows.index, dtype=object), [], []
    name = max(candidates, key=lambda name: any(map(split_called, table.rows[name].unique())))
    cells = each_distinct(table.rows[name], whole_number)
    if settings.splits and len(candidates) == 1:
        splits = cells.map(given_splits(settings, list(cells.unique()), f'the column "{name}"'))
        left_out = counted(int(splits.isna().sum()), "image")
        return splits, [name], [f"Left out {left_out} that data.splits puts in no split."] if splits.hasnans else []
    splits = each_distinct(cells, split_called)
    unclear = splits == ""
    if named and unclear.mean() < 0.5 and (cells[unclear].is_unique or (cells == "").any()):  # typos, not other names
        table.refuse_rows(unclear, f"must have train, validation or test under {name}")
    with_split_names = [other for other in candidates if any(map(split_called, table.rows[other].unique()))]
    if not unclear.any() and len(with_split_names) == 1:
        return splits, [name], [] if named else [f'The column "{name}" gives the split.']
    sizes = cells[cells != ""].value_counts().to_dict()
    mapping = {"splits": guess_splits(sizes, name)} if unclear.any() else {}
    answers = {"it gives the split like this": with_columns(columns, split=name) | mapping}
    if not columns.split:
        answers["the split should be made without it"] = ignoring(columns, *candidates)
    others = f", and so does {some([other for other in candidates if other != name])}" if len(candidates) > 1 else ""
    raise question(f'{table.path}: the column "{name}" ({some(sorted(sizes))}) looks like a split{others}', answers)


def _may_split(name: str, cells: pd.Series) -> bool:
    values = cells.unique()
    if not 2 <= len(values) <= _MOST_FOLDS or not any(values):
        return False
    splits = set(map(split_called, values)) - {""}
    return names_partition(name) or len(splits) > 1 or (len(values) <= 4 and any(map(is_split_word, values)))
