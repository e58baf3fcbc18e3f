"""Excel workbooks as text, for the one table reader."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from bench.errors import Refused, first_line, missing_library

SUFFIXES = (".xlsx", ".xlsm")

# The library warns of styles and extensions that it would lose in saving, and nothing is saved.
warnings.filterwarnings("ignore", module="openpyxl")


def read_sheets(path: Path, most_bytes: int) -> dict[str, str]:
    """Each visible sheet as CSV, with one line for each of its rows."""
    try:
        import openpyxl
    except ImportError as error:
        raise missing_library(str(path), error) from None
    try:
        with path.open("rb") as file:
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > most_bytes:
                raise Refused(f"it unpacks to over {most_bytes // 2**20} MB")
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return {sheet.title: _as_csv(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except Exception as error:  # a damaged workbook raises errors of many kinds
        raise Refused(
            f'{path} cannot be read as a workbook ({first_line(error)}); save it without a password, or as "CSV UTF-8"'
        ) from None


def _as_csv(sheet: Any) -> str:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_shown, row) for row in sheet.iter_rows())
    return text.getvalue()


def _shown(cell: Any) -> str:
    if cell.value is None:
        return ""
    if cell.data_type == "n" and cell.value % 1 == 0:
        # The format 000 shows the number 7 as 007.
        return f"{int(cell.value):0{len(cell.number_format) if re.fullmatch('0+', cell.number_format) else 1}}"
    if isinstance(cell.value, datetime.datetime):
        return str(cell.value).removesuffix(" 00:00:00")
    return re.sub(r"[\r\n]+", " ", str(cell.value))
