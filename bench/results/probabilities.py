"""`probabilities.csv`: `image,split,label`, then one column per class."""

import io

import pandas as pd

from bench.text import from_spreadsheet_text, spreadsheet_text

ID_COLUMNS = ["image", "split", "label"]


def probabilities_to_csv(table: pd.DataFrame) -> str:
    texts = table.select_dtypes(exclude="number")
    quoted = table.assign(**{name: texts[name].map(spreadsheet_text, na_action="ignore") for name in texts})
    # Nine digits give a float32 back exactly.
    return quoted.rename(columns=spreadsheet_text).to_csv(index=False, float_format="%.9g", lineterminator="\n")


def probabilities_from_csv(text: str) -> pd.DataFrame:
    table = pd.read_csv(io.StringIO(text), dtype=dict.fromkeys(ID_COLUMNS, str), na_filter=False)
    table = table.astype(dict.fromkeys(table.columns[len(ID_COLUMNS) :], "float32"))
    for column in ID_COLUMNS:
        table[column] = table[column].str.removeprefix("'")
    return table.rename(columns=from_spreadsheet_text)
