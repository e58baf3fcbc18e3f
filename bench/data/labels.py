"""What the columns of a label table mean."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from bench.data.groups import read_groups
from bench.data.hints import names_diagnosis, names_labels, names_metadata, names_partition
from bench.data.questions import question, some, with_columns
from bench.data.tables import CsvTable, each_distinct, known, whole_number
from bench.study.data import Columns, SourceSettings
from bench.text import counted, plain

ISIC2017_CLASSES = ("melanoma", "seborrheic_keratosis", "nevus")
SPLIT_COLUMNS = ("split", "set", "subset", "partition")
GROUP_COLUMNS = ("group", "group_id", "patient_id", "patient", "lesion_id")
ARCHIVE_LABELS = ("diagnosis_1", "benign_malignant")
MALIGNANCY = {"0": "benign", "false": "benign", "1": "malignant", "true": "malignant"}

_ARCHIVE_COLUMNS = ("isic_id", "attribution", "copyright_license")
_LABELS = ("label", "benign_malignant", "dx", "class", "diagnosis", "target", "category")
_MOST_LABELS = 1000
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?A]")
_TRUTHS = {**dict.fromkeys(["0", "false", "f", "no", "n"], "0"), **dict.fromkeys(["1", "true", "t", "yes", "y"], "1")}


def read_labels(table: CsvTable) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """A challenge's table as the image, label and group of each line, and the classes."""
    labels, classes = read_classes(table, label_columns(table, Columns()))
    groups = read_groups(table.rows[table.find(GROUP_COLUMNS)])["group"]
    return pd.DataFrame({"image": table.rows[table.image], "label": labels, "group": groups}), classes


def find_labels(
    table: CsvTable, kept: pd.Series, settings: SourceSettings
) -> tuple[pd.Series, list[str], tuple[str, ...]]:
    """Each row's label, the columns that gave it, and the classes. Only the Archive's labels may be "" if `kept`."""
    columns, is_archive = settings.columns, len(table.find(_ARCHIVE_COLUMNS)) == len(_ARCHIVE_COLUMNS)
    if columns.label:
        names = [table.require(name) for name in columns.label]
    elif plain(table.image) == "ddi_file" and (names := table.find(["malignant"])):
        labels = each_distinct(read_classes(table, names, kept)[0], lambda label: MALIGNANCY.get(label.lower(), ""))
        table.refuse_rows(kept & (labels == ""), "must have True or False under malignant")
        return labels, names, ("benign", "malignant")
    elif is_archive and (names := table.find(ARCHIVE_LABELS)) and set(table.find(_LABELS)[:1]) <= set(names):
        names = [agreeing_column(table, names, kept, columns)]
    elif len(names := label_columns(table, columns)) > 1:
        _ask_about_dummies(table, names, columns)
    else:
        _ask_about_other_diagnoses(table, names[0], columns)
    if is_archive and len(names) == 1:
        kept = kept & (table.rows[names[0]] != "")
    labels, classes = read_classes(table, names, kept)
    return labels, names, classes


def agreeing_column(
    table: CsvTable, names: list[str], kept: pd.Series, columns: Columns, spellings: Mapping[str, str] = {}
) -> str:
    """The first of several columns that should all hold the same labels."""

    def spelt(cell: str) -> str:
        return spellings.get(label := whole_number(cell).casefold(), label)

    for name in names[1:]:
        if (
            differ := kept & (each_distinct(table.rows[names[0]], spelt) != each_distinct(table.rows[name], spelt))
        ).any():
            raise question(
                f'{table.path}: "{names[0]}" and "{name}" disagree in {counted(int(differ.sum()), "row")}, '
                f"first in line {differ.idxmax()}",
                {f'the labels are under "{each}"': with_columns(columns, label=each) for each in names},
            )
    return names[0]


def is_undiagnosed(cells: pd.Series, settings: SourceSettings) -> pd.Series:
    """Empty, or a word such as "unknown" that the study does not name as a class."""
    return cells.isin([cell for cell in cells.unique() if not known(cell) and plain(cell) not in settings.named_labels])


def one_spelling(names: pd.Series) -> pd.Series:
    """Names that differ only in case or spacing become their commonest spelling."""
    spellings: dict[str, str] = {}
    counts = Counter(names)
    for name in sorted(counts, key=lambda name: (-counts[name], name.swapcase())):
        spellings.setdefault(_class_key(name), unicodedata.normalize("NFC", " ".join(name.split())))
    return names.map({name: spellings[_class_key(name)] for name in counts})


def _class_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def label_columns(table: CsvTable, columns: Columns) -> list[str]:
    others = table.other_columns([*columns.ignore, *columns.group, columns.split or ""])
    named = [name for name in table.find(_LABELS) if name in others]
    # ISIC 2020 has three columns of labels; its task is benign against malignant.
    if len(named) == 1 or (named and plain(named[0]) in ("label", "benign_malignant", "dx")):
        return named[:1]
    if not named:
        numbers = table.numbers(others)
        flags = [name for name in others if numbers[name].isin([0, 1]).mean() > 0.5 and not names_partition(name)]
        if len(flags) > 1:
            return flags
        if len(others) == 1 and (not table.has_header or flags):
            return others
    candidates = named or _label_candidates(table, others)[0] or others
    raise question(
        f"{table.path}: cannot tell which of the columns {', '.join(named or others)} holds the labels",
        {f'it is "{name}"': with_columns(columns, label=name) for name in candidates[:4]},
    )


def _label_candidates(table: CsvTable, names: list[str]) -> tuple[list[str], list[str]]:
    """The columns that could hold labels, and those of them whose name or values suggest diagnoses."""
    values = {name: table.rows[name].unique() for name in names}
    possible = [name for name in names if 2 <= len(values[name]) <= min(_MOST_LABELS, len(table.rows) / 2)]
    likely = [name for name in possible if names_labels(name) or any(map(names_diagnosis, values[name]))]
    return likely or [name for name in possible if not names_metadata(name) and not names_partition(name)], likely


def _ask_about_other_diagnoses(table: CsvTable, chosen: str, columns: Columns) -> None:
    """A column called "class" or "category" may hold skin types, with the diagnoses beside it."""
    labels = table.rows[chosen]
    if plain(chosen) not in ("class", "category", "target") or any(map(names_diagnosis, labels.unique()[:200])):
        return
    for name in _label_candidates(table, table.other_columns([chosen, *columns.ignore]))[1]:
        cells = table.rows[name]
        # If the chosen column only encodes those diagnoses, there is nothing to ask.
        if any(map(names_diagnosis, cells.unique())) and (labels.groupby(cells).nunique() > 1).mean() > 0.5:
            raise question(
                f'{table.path}: the column "{name}" holds diagnoses, and "{chosen}" holds something else',
                {f'the labels are under "{each}"': with_columns(columns, label=each) for each in (name, chosen)},
            )


def _ask_about_dummies(table: CsvTable, flags: list[str], columns: Columns) -> None:
    """One-hot columns may as well encode sex or site, with the diagnosis in a column of its own."""
    # pandas and R write a variable's name before each of its values.
    starts = [flags[0][: match.end()] for match in re.finditer(r"[_.=: ]", flags[0])]
    prefix = max((start for start in starts if all(flag.startswith(start) for flag in flags)), key=len, default="")
    are_diagnoses = names_labels(prefix) or any(names_diagnosis(flag.removeprefix(prefix)) for flag in flags)
    if are_diagnoses and _are_one_hot(table, flags):
        return
    taken = [*flags, *SPLIT_COLUMNS, *GROUP_COLUMNS, *columns.ignore, *columns.group]
    candidates, likely = _label_candidates(table, table.other_columns(taken))
    if likely or (not are_diagnoses and (candidates or prefix or any(map(names_metadata, flags)))):
        answers = {f'the labels are under "{name}"': with_columns(columns, label=name) for name in candidates[:3]}
        if not answers or _are_one_hot(table, flags):
            answers["those columns are the classes"] = with_columns(columns, label=flags)
        raise question(f"{table.path}: the 0/1 columns {some(flags)} may not be the labels", answers)


def _are_one_hot(table: CsvTable, flags: list[str]) -> bool:
    return bool((replace(table, rows=table.rows[:1000]).numbers(flags).sum(axis=1) <= 1).mean() > 0.5)


def read_classes(
    table: CsvTable, columns: list[str], kept: pd.Series | bool = True
) -> tuple[pd.Series, tuple[str, ...]]:
    """Each row's label, and the classes of all rows. A bad label is refused in a `kept` row, and "" in any other."""
    if len(columns) > 1:
        return _one_hot(table, columns, kept)
    labels = table.rows[columns[0]]
    table.refuse_rows((labels == "") & kept, "has no label; label or remove the row")
    is_error = labels.isin([label for label in labels.unique() if _SPREADSHEET_ERROR.fullmatch(label)])
    table.refuse_rows(is_error & kept, "has a spreadsheet error for a label")
    labels = one_spelling(each_distinct(labels.mask(is_error, ""), whole_number))
    written = [label for label in labels.unique() if known(label)]
    if len(written) > 2 and all(label.casefold() in _TRUTHS for label in written):
        labels = each_distinct(labels, lambda label: _TRUTHS.get(label.casefold(), label))
    return labels, tuple(sorted(set(labels) - {""}, key=str.casefold))


def _one_hot(table: CsvTable, columns: list[str], kept: pd.Series | bool) -> tuple[pd.Series, tuple[str, ...]]:
    flags = table.numbers(columns)
    are_flags = flags.isin([0, 1]).all(axis=1)
    table.refuse_rows(~are_flags & kept, f"must have 0 or 1 under {', '.join(columns)}")
    # ISIC 2017 leaves its third class implicit.
    if sorted(map(plain, columns)) == list(ISIC2017_CLASSES[:2]):
        flags = flags.rename(columns=plain)[list(ISIC2017_CLASSES[:2])]
        flags["nevus"] = 1 - flags.max(axis=1)
    problem = f"must have exactly one 1 under {', '.join(columns)}; data.columns.label names the class columns"
    is_one_hot = are_flags & (flags.sum(axis=1) == 1)
    table.refuse_rows(~is_one_hot & kept, problem)
    labels, classes = flags.fillna(0).idxmax(axis=1).where(is_one_hot, ""), tuple(flags.columns)
    return labels, classes if classes == ISIC2017_CLASSES else tuple(sorted(classes, key=str.casefold))
