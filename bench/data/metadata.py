"""The columns that describe an image or its patient, under the same names in every format."""

import re
import unicodedata
from collections.abc import Mapping

import pandas as pd

from bench.data.manifest import METADATA
from bench.data.tables import CsvTable, each_distinct, known
from bench.text import plain

_NAMES = {
    **dict.fromkeys(["age_approximate", "age_approx"], "age"),
    **dict.fromkeys(["localization", "anatom_site_general", "anatom_site_general_challenge"], "site"),
    "gender": "sex",
}
_SKIN_TONE = re.compile(
    r"(fit[sz]patrick|fst|(fitzpatrick_?)?(skin_?(tone|type)|(skin_?)?phototype))(_?(class|scale|type))?"
)
# As metadata, another column of diagnoses would hand a stacker the answer.
_DIAGNOSES = re.compile(
    r"label|class|target|category|dx|disease|(benign_)?malignant|diagnosis(_\d|_full)?|iddx_\w+|\w+_partition_label"
)


def metadata_name(column: str, renamed: Mapping[str, str] = {}) -> str:
    name = plain(column)
    return renamed.get(name) or ("skin_tone" if _SKIN_TONE.fullmatch(name) else _NAMES.get(name, name))


def read_metadata(table: CsvTable, taken: list[str], renamed: Mapping[str, str] = {}) -> pd.DataFrame:
    metadata: dict[str, pd.Series] = {}
    for column in table.other_columns(taken):
        name = metadata_name(column, renamed)
        if not _DIAGNOSES.fullmatch(name) and (METADATA + name not in metadata or plain(column) == "skin_tone"):
            metadata[METADATA + name] = each_distinct(table.rows[column], _skin_tone if name == "skin_tone" else _value)
    return pd.DataFrame(metadata, table.rows.index)


def _value(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", known(cell)).lower()
    if re.fullmatch(r"[+-]?\d+(\.\d+(e[+-]?\d+)?|e[+-]\d+|,\d\d?)", cell):
        return f"{float(cell.replace(',', '.')):.10g}"
    return cell


def _skin_tone(cell: str) -> str:
    """Fitzpatrick17k writes -1 where it is unknown."""
    return "" if (value := _value(cell)).startswith("-") else value
