"""`data.where` and `data.on_missing`: which rows of a table are used."""

import re
from collections.abc import Sequence

import pandas as pd

from bench.data.sources import is_absent
from bench.data.tables import CsvTable, each_distinct, whole_number
from bench.errors import Refused, suggestion
from bench.study import SourceSettings
from bench.text import counted, plain

_MOST_LISTED = 60


def select_rows(tables: Sequence[CsvTable], settings: SourceSettings) -> tuple[list[pd.Series], list[str]]:
    """Whether `data.where` keeps each row of each table, and notes. A table that lacks the column keeps none."""
    kept = [pd.Series(True, table.rows.index) for table in tables]
    for name, values in settings.where.items():
        cells = {n: table.rows[found[0]] for n, table in enumerate(tables) if (found := table.find([name]))}
        if not cells:
            choices = suggestion(name, dict.fromkeys(column for table in tables for column in table.header))
            raise Refused(f'data.where names the column "{name}", which the data does not have; {choices}')
        present = {_spelling(cell): cell or '""' for cell in pd.concat(cells.values()).unique()}
        for value in values:
            if _spelling(value) not in present:
                choices = suggestion(value, sorted(present.values()), _MOST_LISTED) if any(present) else "it is empty"
                raise Refused(f'data.where asks for "{value}" under "{name}", which no row has; {choices}')
        wanted = set(map(_spelling, values))
        for n in range(len(tables)):
            kept[n] &= n in cells and each_distinct(cells[n], _spelling).isin(wanted)
    if not any(mask.any() for mask in kept):
        raise Refused("no row meets every condition under data.where; remove one, or give it more values")
    for table, mask in zip(tables, kept, strict=True):
        table.require_images(mask)
    left_out = sum(int((~mask).sum()) for mask in kept)
    return kept, [f"Left out {counted(left_out, 'row')} of the table, by data.where."] if left_out else []


def without_unlabelled(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    if not (count := int((rows["label"] == "").sum())):
        return rows, []
    if count == len(rows):
        raise Refused("no row has a diagnosis; name another column under data.columns.label, or check data.where")
    return rows[rows["label"] != ""], [f"Left out {counted(count, 'row')} with no diagnosis."]


def without_missing(rows: pd.DataFrame, settings: SourceSettings) -> tuple[pd.DataFrame, list[str]]:
    """Rows that stay are refused only when they are decoded, so those of a dropped class need no images."""
    if settings.on_missing == "refuse" or not (absent := rows["source"].map(is_absent)).any():
        return rows, []
    first = rows.loc[absent, "source"].iloc[0]
    if absent.all():
        raise Refused(f"none of the table's images is there ({first}: {first.reason}); correct data.path")
    count = counted(int(absent.sum()), "row")
    return rows[~absent], [f"Left out {count} whose image is missing, by data.on_missing ({first}: {first.reason})."]


def _spelling(value: str) -> str:
    """The same for "Clinical: close-up" and "clinical:close up", and for 1 and 1.0."""
    return re.sub(r"_?(\W)_?", r"\1", plain(whole_number(value)))
