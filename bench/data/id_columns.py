"""Find the columns that tie images together, use those that certainly do, and ask about the others."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bench.data.groups import as_groups, id_spelling, placeholders, read_ids, without_counters
from bench.data.hints import names_birth, names_id, names_lesion, names_metadata, names_patient
from bench.data.labels import GROUP_COLUMNS
from bench.data.questions import ignoring, question, with_columns
from bench.data.side_tables import side_columns
from bench.data.tables import CsvTable
from bench.study import SourceSettings
from bench.text import counted, plain

_QUANTITY = re.compile(
    r"[<>~≤≥+$€£-]? ?\d+([.,'\s]\d+)*( [^\W\d]+\.?| ?[%+°$€£]|[CM]M\w?|KG|LBS?|PX|Y|YO|YRS?|S)?"  # 5 MM
    r"|(0|[1-9]\d{0,2}) ?[-–/] ?[1-9]\d{0,2}( ?[^\W\d]+)?|[\d.,]+ ?[X×] ?[\d.,]+( ?[^\W\d]+)?"  # 40-49, 600X450
    r"|\d{1,4}[-/. ](\d\d?|[^\W\d]{3,9})[-/. ]\d{1,4}\b.*|\d{4}-\d\d-\d\dT.*|\d\d?:\d\d.*"  # dates and times
    r"|[^\W\d]{3,9}\.? (\d\d?,? )?(19|20)\d\d|(19|20)\d\d-?[QW]\d+|\d\.\d+E[+-]?\d+"
    r"|[A-Z]\d\d\.\d+|P?T\d[A-D]?(N\d.*)?"  # ICD codes and tumour stages
)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,' ]\d{3})+")
_YEAR_OR_DATE = re.compile(r"(19|20)\d\d([01]\d([0-3]\d)?)?")


def find_groups(
    table: CsvTable, labels: pd.Series, taken: Collection[str], settings: SourceSettings, folders: Sequence[Path]
) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Each row's group and ids, the columns that gave it, and notes. `taken` columns have another use."""
    columns = settings.columns
    ignored = {plain(name) for name in (*columns.ignore, *taken, table.image)}
    own = table.rows[table.other_columns(ignored)]
    own_ids = _certain(own, columns.group)
    cells, origins = own, dict.fromkeys(own.columns, table.path)
    if not _knows_patients(own_ids) or len(own_ids.columns) < len(columns.group):
        beside, paths = side_columns(table, own_ids, labels, folders, ignored, columns.group)
        cells, origins = own.assign(**beside), origins | paths
    for name in columns.group:
        if plain(name) not in map(plain, cells.columns):
            cells = cells.assign(**{table.require(name): table.rows[table.require(name)]})
    given = own_ids if cells.equals(own) else _certain(cells, columns.group)

    notes = [
        f'Images that share a value of "{name}" in {origins[name].name} stay together.'
        for name in given.columns
        if not columns.group and (plain(name) not in GROUP_COLUMNS or origins[name] != table.path)
    ]
    ids = without_counters(given.mask(given.isin([id_spelling(value) for value in settings.unknown_ids or ()]), ""))
    grouped = as_groups(ids)
    groups = grouped["group"]
    if settings.unknown_ids is None:
        for name, values in ids.items():
            if name in own:
                _ask_about_merged_cells(table.path, name, own[name])
            if not _is_counter(name, values):
                _ask_about_placeholders(origins.get(name, table.path), name, values)
    if not _knows_patients(ids):
        for name in cells.columns.difference(ids.columns, sort=False):
            if count := _count_if_ids(name, cells, labels, groups):
                raise question(
                    f'{origins[name]}: the column "{name}" looks like the ids of {count:,} patients or lesions, '
                    "whose images would otherwise land on both sides of the split",
                    {
                        "images that share its value belong together": with_columns(columns, group=[*ids, name]),
                        "it holds no such ids": ignoring(columns, name),
                    },
                )
    for name, values in () if columns.group else ids.items():
        if _is_counter(name, values):
            raise question(
                f'{origins[name]}: the column "{name}" seems to count the lesions of each patient, and no column names '
                "the patient (if one does, list it under columns.group)",
                {
                    "it does count them": ignoring(columns, name),
                    "each number is one lesion": with_columns(columns, group=[*ids]),
                },
            )
    if len(ids.columns) and (alone := int((groups == "").sum())):
        notes.append(f"No patient or lesion is known for {counted(alone, 'image')}, so no id ties them to others.")
    return grouped, list(ids.columns), notes


def _ask_about_placeholders(path: Path, name: str, ids: pd.Series) -> None:
    if doubtful := placeholders(ids):
        raise question(
            f'{path}: {ids.isin(doubtful).sum():,} of {len(ids):,} rows have {" or ".join(doubtful)} under "{name}", '
            "far more than have any other id",
            {'that stands for "unknown"': {"unknown_ids": doubtful}, "it is a real id": {"unknown_ids": []}},
        )


def _ask_about_merged_cells(path: Path, name: str, cells: pd.Series) -> None:
    """A spreadsheet saves a merged cell as its value in the first row, and nothing in the others."""
    is_blank = (cells == "").to_numpy()
    gaps, written = (is_blank[1:] & ~is_blank[:-1]).sum(), cells[~is_blank]
    if not is_blank[0] and written.is_unique and gaps >= max(4, len(written) / 4):
        raise question(
            f'{path}: no id under "{name}" is written twice, and {is_blank.sum():,} cells below them are empty, as '
            "merged cells are. If they mean the id above, fill it in",
            {"those ids are unknown": {"unknown_ids": []}},
        )


def _is_counter(name: str, ids: pd.Series) -> bool:
    """Whether the column numbers each patient's lesions from 1: its values are small, and 1 is the commonest."""
    if not names_lesion(name):
        return False
    counts = ids[ids != ""].value_counts()
    is_small = all(re.fullmatch(r"\D*0*\d\d?", value) for value in counts.index)
    if not is_small or not 0 < len(counts) <= 20:
        return False
    return counts.iloc[0] >= max(20, counts.sum() / 4) and counts.index[0].endswith("1")


def _certain(cells: pd.DataFrame, named: Sequence[str]) -> pd.DataFrame:
    """The ids in the columns that the study names or, if it names none, whose name and content agree."""
    by_name = {plain(name): name for name in cells.columns}
    usual = [by_name[plain(name)] for name in named or GROUP_COLUMNS if plain(name) in by_name]
    ids = {name: read_ids(cells[name]) for name in usual}
    for name in () if named else cells.columns.difference(usual, sort=False):
        if names_patient(name) or names_lesion(name):
            values = read_ids(cells[name])
            if _fits_name(name, values[values != ""]):
                ids[name] = values
    return pd.DataFrame(ids, cells.index, dtype=object)


def _fits_name(name: str, ids: pd.Series) -> bool:
    """A column called "lesion" may as well hold diagnoses, "case" a flag, and "lesion_no" a counter."""
    distinct = ids.unique()
    if names_patient(name):
        return len(distinct) > 3
    is_coded = _share(lambda value: re.search(r"\d", value), distinct) > 0.8
    return len(distinct) >= 8 and len(distinct) ** 2 >= len(ids) / 4 and (is_coded or names_id(name))


def _knows_patients(ids: pd.DataFrame) -> bool:
    return any(names_patient(name) and (values != "").mean() > 0.9 for name, values in ids.items())


def _count_if_ids(name: str, cells: pd.DataFrame, labels: pd.Series, groups: pd.Series) -> int:
    """How many ids the column has, if it looks like ids and ties together images that `groups` leaves apart."""
    distinct = cells[name].unique()
    if (names_metadata(name) and not names_birth(name)) or not 4 <= len(distinct) < len(cells):
        return 0
    first_values = [value for value in map(id_spelling, distinct[:200]) if value]
    is_birthday = names_birth(name) and _share(lambda value: len(value) >= 6, first_values) > 0.9
    has_thousands = _share(_THOUSANDS.fullmatch, first_values) > 0.9
    is_quantity = _share(lambda value: not value.isdecimal() and _QUANTITY.fullmatch(value), first_values) > 0.5
    if (is_quantity or names_birth(name)) and not is_birthday and not has_thousands:
        return 0
    ids = read_ids(cells[name].str.replace(r"\W", "", regex=True) if has_thousands else cells[name])
    # One row for each group, since the images of a lesion agree on everything.
    ids = ids[(groups == "") | ~pd.DataFrame({"group": groups, "id": ids}).duplicated()]
    ids = ids[~ids.isin(["", *placeholders(ids)])]
    counts = ids.value_counts()
    count, is_hinted = len(counts), names_id(name)
    if count == len(ids) or count < 4:
        return 0
    if names_patient(name):
        return count
    # Ids are many and small, where the categories of a site or a clinic are few and large.
    if count < 8 or count**2 < len(ids) / (10 if is_hinted else 4) or counts.iloc[0] > len(ids) / 4:
        return 0
    if is_hinted:
        return count
    if len(ids) - count < max(3, len(ids) / 20):
        return 0
    values = list(counts.index)
    if count**2 < len(ids) and (labels[ids.index].groupby(ids).nunique() > 1).mean() > 0.1:
        return 0
    if is_birthday:
        is_possible = True
    elif _share(str.isdecimal, values) > 0.9:
        is_possible = _are_serial([value for value in values if value.isdecimal()])
    elif _share(lambda value: re.search(r"\d", value) and value.count(" ") < 2, values) > 0.9:
        return count
    else:  # people's names, perhaps
        is_possible = count >= max(12, len(ids) / 10) and _share(lambda value: value.count(" ") < 4, values) > 0.9
    other_columns = [labels, *(cells[other] for other in cells.columns if other != name)]
    return count if is_possible and _rows_agree(ids, other_columns) else 0


def _are_serial(values: list[str]) -> bool:
    """Whether whole numbers were counted off or issued, and not measured."""
    if _share(_YEAR_OR_DATE.fullmatch, values) > 0.9:
        return False
    numbers = sorted(map(int, values))
    is_dense = len(numbers) >= max(15, 0.8 * (numbers[-1] - numbers[0]))
    is_padded = any(len(value) > 1 and value[0] == "0" for value in values)
    return is_padded or numbers[len(numbers) // 10] >= 250 or (is_dense and (numbers[0] <= 1 or numbers[0] % 100 <= 1))


def _rows_agree(ids: pd.Series, other_columns: list[pd.Series]) -> bool:
    """Whether rows with one id lie together, or agree on some other column far more often than chance has it."""
    codes = pd.factorize(ids)[0]
    order = np.argsort(codes, kind="stable")
    same = np.diff(codes[order]) == 0
    if (np.diff(order)[same] == 1).mean() > 0.9:
        return True
    for column in other_columns:
        values = pd.factorize(column[ids.index])[0]
        chance = ((np.bincount(values) / len(values)) ** 2).sum()
        agreement = (np.diff(values[order])[same] == 0).mean()
        if agreement - chance > max(0.7 * (1 - chance), 3 * np.sqrt(chance * (1 - chance) / same.sum())):
            return True
    return False


def _share(test: Callable[[str], object], values: Sequence[str]) -> float:
    sample = values[:: len(values) // 500 + 1]
    return sum(bool(test(value)) for value in sample) / max(len(sample), 1)
