"""Tables as records and as CSV, with the numbers in full."""

import csv
import io
import math
from typing import Any

from bench.reporting.blocks import Number, Table, column_names
from bench.text import spreadsheet_text


def records(table: Table) -> list[dict[str, Any]]:
    """Scores from 0 to 1, times in seconds, memory in bytes; None where undefined."""
    rows = []
    for cells in table.grid:
        row: dict[str, Any] = {}
        for column, cell in zip(table.columns, cells, strict=True):
            row[column] = cell.defined if isinstance(cell, Number) else str(cell) or None
            if isinstance(cell, Number):
                row |= {f"{column} {name}": None if math.isnan(value) else value for name, value in cell.more.items()}
        rows.append(row)
    return rows


def to_csv(table: Table) -> str:
    rows, buffer = records(table), io.StringIO()
    columns = column_names(rows)
    lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    quoted = ([spreadsheet_text(value) if isinstance(value, str) else value for value in line] for line in lines)
    csv.writer(buffer, lineterminator="\n").writerows(quoted)
    return buffer.getvalue()
