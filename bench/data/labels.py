"""What the columns of a label table mean."""

import re
import unicodedata
from collections import Counter

import pandas as pd

from bench.data.manifest import METADATA, linked
from bench.data.tables import UNKNOWN, Table, plain
from bench.errors import Refused
from bench.study.schema import SPLIT_NAMES, Columns

ISIC2017_CLASSES = ("melanoma", "seborrheic_keratosis", "nevus")

_LABELS = ("label", "benign_malignant", "dx", "class", "diagnosis", "target", "category")
_SPLITS = ("split", "set", "subset", "partition")
_GROUPS = ("group", "group_id", "patient_id", "patient", "lesion_id")
_METADATA_NAMES = {
    **dict.fromkeys(["age_approximate", "age_approx"], "age"),
    **dict.fromkeys(["localization", "anatom_site_general", "anatom_site_general_challenge"], "site"),
    "gender": "sex",
}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?A]")
_NO_COLUMNS = Columns()


def read_labels(table: Table, columns: Columns = _NO_COLUMNS) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Manifest rows without their sources, indexed by line, and the classes."""
    label_columns = [table.require(name) for name in columns.label] or _label_columns(table)
    split_columns = [table.require(columns.split)] if columns.split else table.find(_SPLITS)[:1]
    group_columns = [table.require(name) for name in columns.group] or table.find(_GROUPS)
    labels, classes = (_one_hot if len(label_columns) > 1 else _named)(table, label_columns)
    rows = pd.DataFrame({"image": table.rows[table.image], "label": labels})
    rows["split"] = _splits(table, split_columns[0]) if split_columns else ""
    rows["group"] = read_groups(table, group_columns)
    # Other columns of diagnoses stay out: as metadata they would hand a stacker the answer.
    return rows.join(read_metadata(table, [*label_columns, *split_columns, *group_columns])), classes


def read_groups(table: Table, columns: list[str]) -> pd.Series:
    """Rows that share a lesion or a patient get the same group, named by the first of its ids."""
    if not columns:
        return pd.Series("", index=table.rows.index, dtype=object)
    ids = [table.rows[column].map(lambda cell: _number(_known(cell)).upper()) for column in columns]
    if len(ids) == 1:
        return ids[0]
    names = pd.Series("", index=table.rows.index, dtype=object)
    for column, values in zip(columns, ids, strict=True):
        names = names.where((names != "") | (values == ""), plain(column) + " " + values)
    return names.groupby(linked(ids)).transform("min")


def read_metadata(table: Table, taken: list[str]) -> pd.DataFrame:
    rest = table.rows.drop(columns=[table.image, *taken, *table.find(_LABELS)])
    rest.columns = [METADATA + _METADATA_NAMES.get(plain(name), plain(name)) for name in rest.columns]
    return rest.loc[:, ~rest.columns.duplicated()].map(_metadata_value)


def one_spelling(names: pd.Series) -> pd.Series:
    """Names that differ only in case or spacing become their commonest spelling."""
    spellings: dict[str, str] = {}
    counts = Counter(names)
    for name in sorted(counts, key=lambda name: (-counts[name], name.swapcase())):
        spellings.setdefault(_class_key(name), unicodedata.normalize("NFC", " ".join(name.split())))
    return names.map({name: spellings[_class_key(name)] for name in counts})


def _class_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _label_columns(table: Table) -> list[str]:
    others = [name for name in table.rows.columns if name != table.image]
    named = table.find(_LABELS)
    # ISIC 2020 has three columns of labels; its task is benign against malignant.
    if len(named) == 1 or (named and plain(named[0]) in ("label", "benign_malignant", "dx")):
        return named[:1]
    if not named:
        numbers = table.numbers(others)
        flags = [name for name in others if numbers[name].isin([0, 1]).mean() > 0.5]
        if len(flags) > 1:
            return flags
        if len(others) == 1 and (not table.has_header or flags):
            return others
    raise Refused(
        f"{table.path}: cannot tell which of the columns {', '.join(named or others)} holds the labels; "
        'call it "label", or name it under data.columns.label'
    )


def _named(table: Table, columns: list[str]) -> tuple[pd.Series, tuple[str, ...]]:
    labels = table.rows[columns[0]]
    table.refuse_rows(labels == "", "has no label; label or remove the row")
    table.refuse_rows(labels.map(_SPREADSHEET_ERROR.fullmatch).notna(), "has a spreadsheet error for a label")
    labels = one_spelling(labels.map(_number))
    return labels, tuple(sorted(set(labels), key=str.casefold))


def _one_hot(table: Table, columns: list[str]) -> tuple[pd.Series, tuple[str, ...]]:
    flags = table.numbers(columns)
    table.refuse_rows(~flags.isin([0, 1]).all(axis=1), f"must have 0 or 1 under {', '.join(columns)}")
    # ISIC 2017 leaves its third class implicit.
    if sorted(map(plain, columns)) == list(ISIC2017_CLASSES[:2]):
        flags = flags.rename(columns=plain)[list(ISIC2017_CLASSES[:2])]
        flags["nevus"] = 1 - flags.max(axis=1)
    problem = f"must have exactly one 1 under {', '.join(columns)}; data.columns.label names the class columns"
    table.refuse_rows(flags.sum(axis=1) != 1, problem)
    classes = tuple(flags.columns)
    return flags.idxmax(axis=1), classes if classes == ISIC2017_CLASSES else tuple(sorted(classes, key=str.casefold))


def _splits(table: Table, column: str) -> pd.Series:
    splits = table.rows[column].map(lambda name: SPLIT_NAMES.get(plain(name), ""))
    table.refuse_rows(splits == "", f"must have train, validation or test under {column}")
    return splits


def _known(cell: str) -> str:
    return "" if cell.lower() in UNKNOWN or _SPREADSHEET_ERROR.fullmatch(cell) else cell


def _metadata_value(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", _known(cell)).lower()
    if re.fullmatch(r"[+-]?\d+(\.\d+(e[+-]?\d+)?|,\d\d?)", cell):
        return f"{float(cell.replace(',', '.')):.10g}"
    return cell


def _number(cell: str) -> str:
    """Spreadsheets and pandas write the same whole number as 1, 1.0 or 1,00."""
    whole = re.fullmatch(r"(\d+)[.,]0{1,2}", cell)
    return whole[1] if whole else cell
