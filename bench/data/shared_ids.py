"""Which patient and lesion ids mean the same in two sources: those of one file or folder, and the ISIC Archive's."""

import os
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bench.data.groups import join_ids
from bench.data.manifest import ID, components
from bench.data.tables import each_distinct
from bench.study import SourceSettings
from bench.text import plain

_ARCHIVE_ID = re.compile(r"(IP|IL|HAM|BCN|MSK\d)_\d{7}")


def with_owners(rows: pd.DataFrame, source: SourceSettings, key: str) -> pd.DataFrame:
    """Each id becomes "OWNER|COLUMN|ID", and each group "OWNER|GROUP"."""
    place = os.path.realpath(source.path) if source.path else key
    is_archive = source.format.startswith("isic") or source.format == "milk10k"
    owned = {"group": owned_by(place, rows["group"])}
    for name in _id_columns(rows):
        ids = join_ids(rows[[name]])
        owned[name] = owned_by(f"{'ISIC' if is_archive else place}|{name}", ids)
        is_known = each_distinct(rows[name], lambda value: value if _ARCHIVE_ID.fullmatch(value) else "") != ""
        owned[name] = owned[name].mask(is_known, "ISIC||" + ids)
    return rows.assign(**owned)


def owned_by(owner: str, ids: pd.Series) -> pd.Series:
    return each_distinct(ids, lambda value: value and f"{owner}|{value}")


def shared_groups(rows: pd.DataFrame, without: Sequence[str] = ()) -> pd.Series:
    """A name per row, equal for rows that their groups, or any id but those in the columns `without`, tie together."""
    names = ["group", *(name for name in _id_columns(rows) if name not in without)]
    values = rows[names].fillna("").to_numpy()
    positions, columns = np.nonzero(values != "")
    codes, ids = pd.factorize(values[positions, columns])
    tied = components(positions, len(rows) + codes, len(rows) + len(ids))[: len(rows)]
    return pd.Series(tied, rows.index).astype(str)


def coinciding(rows: pd.DataFrame, others: pd.DataFrame) -> int:
    """How many ids of `rows` are spelt like one of `others` that has another owner."""
    ours, theirs = ({*each[_id_columns(each)].fillna("").to_numpy().ravel()} - {""} for each in (rows, others))
    spellings = {value.rpartition("|")[2] for value in theirs}
    return len({value.rpartition("|")[2] for value in ours - theirs} & spellings)


def as_one(sources: Sequence[SourceSettings]) -> SourceSettings | None:
    """Where these choose rows of one table, a source with the rows and the id columns of them all."""
    first, *others = sources
    if not others or first.format != "table" or not any(source.where for source in sources):
        return None
    wheres = [{plain(name): values for name, values in source.where.items()} for source in sources]
    where = {name: sum((each[name] for each in wheres), ()) for name in wheres[0] if all(name in w for w in wheres)}
    groups = tuple(dict.fromkeys(name for source in sources for name in source.columns.group))
    columns = first.columns.model_copy(update={"group": groups})
    return first.model_copy(update={"where": where, "columns": columns, "on_missing": "drop"})


def _id_columns(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows.columns if name.startswith(ID)]
