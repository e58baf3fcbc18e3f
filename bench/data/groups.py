"""From columns of patient and lesion ids to the groups that a split keeps whole."""

import itertools
import re
import unicodedata

import pandas as pd

from bench.data.hints import names_lesion, names_patient
from bench.data.manifest import ID, linked
from bench.data.tables import each_distinct, known, whole_number
from bench.text import plain

_NEGATIVE = re.compile(r"-\d+([.,]0+)?")
# Leading zeros, and any separator but one between two numbers.
_PADDING = re.compile(r"(?<!\d)0+(?=\d)|(?<![\d\W_])[\W_]+|[\W_]+(?![\d\W_])")
_FILLER = re.compile(r"\D*(0+|9{2,})")


def read_ids(cells: pd.Series) -> pd.Series:
    """One spelling for each id, and "" where it is unknown."""
    ids = each_distinct(cells, id_spelling)
    # Hashes can be negative too, but then there are many.
    negative = [value for value in ids.unique() if value[:1] == "-" and _NEGATIVE.fullmatch(value)]
    return ids.mask(ids.isin(negative), "") if 0 < len(negative) <= 2 else ids


def id_spelling(cell: str) -> str:
    return whole_number(known(unicodedata.normalize("NFC", cell))).upper()


def placeholders(ids: pd.Series) -> list[str]:
    """Ids with so many more rows than the others that they may stand for "unknown"."""
    counts = ids[ids != ""].value_counts()
    has_digit = [bool(re.search(r"\d", value)) for value in counts.index[:4]]
    is_filler = [_FILLER.fullmatch(counts.index[n]) or (has_digit[-1] and not has) for n, has in enumerate(has_digit)]
    for many in range(len(has_digit) - 1, 0, -1):
        smallest, next_largest = counts.iloc[many - 1], counts.iloc[many]
        if all(is_filler[:many]) and smallest >= max(5, 2 * next_largest):
            return list(counts.index[:many])
        if len(counts) > 2 * many and smallest >= max(10, len(ids) / 10, 5 * next_largest):
            return list(counts.index[:many])
    return []


def without_counters(ids: pd.DataFrame) -> pd.DataFrame:
    """Blank the lesion numbers that restart within each patient, which would chain the patients together."""
    ids = ids.copy()
    for inner, outer in itertools.permutations(ids.columns, 2):
        is_named = names_lesion(inner) and not names_lesion(outer)
        if names_patient(inner) or (not is_named and ids[inner].nunique() >= ids[outer].nunique()):
            continue
        pairs = ids.loc[(ids[inner] != "") & (ids[outer] != ""), [inner, outer]].drop_duplicates()
        owners, patients = pairs[inner].value_counts(), pairs[outer].nunique()
        shared = owners[owners > 1]
        if shared.empty:
            continue
        # A few lesions under two patients are typing errors, and it is safer to keep those patients together.
        is_common = shared.max() > 4 or shared.sum() > len(pairs) / 2
        starts_alike = shared.max() >= 0.8 * patients and len(pairs) > patients
        if is_common and (is_named or starts_alike):
            ids[inner] = ids[inner].mask(ids[inner].isin(shared.index), "")
    return ids


def join_ids(ids: pd.DataFrame) -> pd.Series:
    """Rows that share a lesion or a patient get the same group, named by the first of its ids."""
    ids = pd.DataFrame({name: each_distinct(values, _without_padding) for name, values in ids.items()}, ids.index)
    if ids.shape[1] == 1:
        return ids.iloc[:, 0]
    names = pd.Series("", index=ids.index, dtype=object)
    for column, values in ids.items():
        names = names.where((names != "") | (values == ""), plain(column) + " " + values)
    if ids.empty:
        return names
    codes, ordered = pd.factorize(names, sort=True)
    first = pd.Series(codes).groupby(linked([values for _, values in ids.items()])).transform("min")
    return pd.Series(ordered[first.to_numpy()], ids.index, dtype=object)


def _without_padding(value: str) -> str:
    """Makes one id of P-001, P 1 and P001, or of 00021 and 21."""
    return _PADDING.sub("", value) or value


def read_groups(columns: pd.DataFrame) -> pd.DataFrame:
    ids = pd.DataFrame({name: read_ids(cells) for name, cells in columns.items()}, columns.index)
    return as_groups(without_counters(ids))


def count_people(rows: pd.DataFrame) -> dict[str, dict[str, tuple[int, int]]]:
    """For patients and for lesions, where the data names them: by split, how many, and the images with no such id."""
    found, patients = {}, pd.Series("", rows.index, dtype=object)
    for kind, is_named in (("patients", names_patient), ("lesions", names_lesion)):
        ids = pd.Series("", rows.index, dtype=object)
        for column in (name for name in rows if name.startswith(ID) and is_named(name.removeprefix(ID))):
            ids = ids.mask(ids == "", each_distinct(rows[column].fillna(""), _without_padding))
        if (ids != "").any():
            # A lesion's id may repeat across patients.
            by_split = (patients + " " + ids).where(ids != "").groupby(rows["split"])
            found[kind] = {str(split): (own.nunique(), int(own.isna().sum())) for split, own in by_split}
        patients = ids
    return found


def as_groups(ids: pd.DataFrame) -> pd.DataFrame:
    """The manifest's columns: `group`, and each of the ids."""
    return ids.rename(columns=lambda name: ID + plain(name)).assign(group=join_ids(ids))
